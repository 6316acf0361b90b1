"""XLS, the binary workbook of Excel up to 2003, by xlrd."""

import io
from pathlib import Path

import xlrd

from stoker.library.document import Document
from stoker.library.readers.office.numbers import displayed
from stoker.library.readers.source import damaged, encrypted
from stoker.library.readers.structure import inline, tables
from stoker.library.readers.structure.outline import Draft, outlined
from stoker.library.readers.structure.sheets import Row, sheet_drafts


def read(path: Path) -> Document:
    try:
        book = xlrd.open_workbook(
            file_contents=path.read_bytes(),
            logfile=io.StringIO(),
            formatting_info=True,
            ragged_rows=True,
            ignore_workbook_corruption=True,  # its test is stricter than Excel, and fails many exports
        )
    except MemoryError:
        raise
    except Exception as error:  # the library has no class for most of its faults
        raise encrypted(path) if "encrypted" in str(error) else damaged(path, error) from None
    drafts: list[Draft] = []
    warnings = []
    for sheet in book.sheets():
        if sheet.visibility:
            warnings.append(f"{path} hides its sheet {sheet.name!r}, which is left out.")
        else:
            drafts += sheet_drafts(path, _rows(book, sheet), sheet.name)
    return outlined(drafts, warnings)


def _rows(book: xlrd.Book, sheet: xlrd.sheet.Sheet) -> list[Row]:
    grid = [[_text(book, cell) for cell in sheet.row(number)] for number in range(sheet.nrows)]
    for top, bottom, left, right in sheet.merged_cells:
        right = min(right, left + tables.WIDEST_SPAN)
        for number, cells in enumerate(grid[top:bottom], top):
            cells += [""] * (right - len(cells))
            for column in range(left + (number == top), right):
                cells[column] = tables.LEFT if column > left else tables.ABOVE
    return [Row(number, number, cells) for number, cells in enumerate(grid, 1)]


def _text(book: xlrd.Book, cell: xlrd.sheet.Cell) -> str:
    if cell.ctype in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK):
        return ""
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return "TRUE" if cell.value else "FALSE"
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return str(xlrd.error_text_from_code.get(cell.value, ""))
    style = book.xf_list[cell.xf_index] if cell.xf_index < len(book.xf_list) else None
    text = str(cell.value)
    if cell.ctype != xlrd.XL_CELL_TEXT:
        form = style and book.format_map.get(style.format_key)
        code = (form and form.format_str) or ("yyyy-mm-dd" if cell.ctype == xlrd.XL_CELL_DATE else "General")
        text = displayed(text, code, from_1904=bool(book.datemode))
    for font in book.font_list[style.font_index : style.font_index + 1] if style else ():
        text = "" if font.struck_out else inline.in_font(text, font.name)
    return " ".join(inline.settled(text).split())
