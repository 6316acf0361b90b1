"""Excel workbooks: each row of each sheet that is shown, with its cells as their formats show them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stoker.errors import InputError
from stoker.library.document import Document, Part
from stoker.library.readers.archive import Archive, Element, local_name, opened
from stoker.library.readers.office import drawings
from stoker.library.readers.office.numbers import BUILT_IN, displayed
from stoker.library.readers.source import MAX_CELLS, TooManyCells
from stoker.library.readers.structure import inline, tables
from stoker.library.readers.structure.outline import Draft, outlined
from stoker.library.readers.structure.sheets import Row, sheet_drafts

_REFERENCE = re.compile(r"\$?([A-Z]{1,3})\$?([0-9]{1,7})")
_ESCAPE = re.compile(r"_x(00[0-9A-Fa-f]{2})_")


class _Style(NamedTuple):
    code: str = "General"
    font: Element = None


def read(path: Path) -> Document:
    drafts: list[Draft] = []
    warnings = []
    with opened(path) as archive:
        main = drawings.related(archive, "").get("officeDocument", "xl/workbook.xml")
        if main not in archive or main.endswith(".bin"):
            raise InputError(f"{path} is a zip archive, but no .xlsx workbook. Save it as one.")
        root, links = archive.xml(main), drawings.links_of(archive, main)
        book = _Book(archive, main, root)
        for entry in root.iterfind("{*}sheets/{*}sheet"):
            name, link = entry.get("name", ""), links.get(drawings.link_id(entry))
            if entry.get("state", "visible") != "visible":
                warnings.append(f"{path} hides its sheet {name!r}, which is left out.")
            elif link is None or link.member not in archive:
                warnings.append(f"{path} lacks its sheet {name!r}.")
            else:
                drafts += sheet_drafts(path, book.rows(link.member), name)
                drafts += _text_boxes(archive, link.member, name)
    if book.lacks_results:
        warnings.append(
            f"{path} holds formulas without their results. Open it in a spreadsheet, and save it."
        )
    return outlined(drafts, warnings)


def _text_boxes(archive: Archive, member: str, sheet: str) -> Iterator[Draft]:
    if drawing := drawings.related(archive, member).get("drawing"):
        for box in archive.xml(drawing).iter("{*}txBody"):
            yield Draft(drawings.flat_text(box), "record", 2, "", part=Part(sheet=sheet))


def _index(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 10 else 0


def _column(letters: str) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - 64
    return number - 1


def _in_look(text: str, font: Element) -> str:
    for setting in () if font is None else font:
        name, value = local_name(setting), setting.get("val", "1")
        if name == "strike" and value in ("1", "true"):
            return ""
        if name in ("name", "rFont") and inline.is_symbol_font(value):
            text = inline.in_font(text, value)
        elif value == "superscript":
            text = inline.raised(text)
    return text


def _string(item: Element) -> str:
    """Without the hints for pronunciation, which stand beside its runs."""
    runs = (_in_look(run.findtext("{*}t") or "", run.find("{*}rPr")) for run in item.iterfind("{*}r"))
    text = (item.findtext("{*}t") or "") + "".join(runs)
    text = _ESCAPE.sub(lambda match: "_" if match[1].upper() == "005F" else " ", text)
    return " ".join(inline.settled(inline.in_font(text)).split())


class _Book:
    def __init__(self, archive: Archive, main: str, root: Element) -> None:
        self._archive = archive
        parts = drawings.related(archive, main)
        self._strings = [_string(item) for item in archive.each(parts.get("sharedStrings"), "si")]
        self._styles = list(_styles(archive.xml(parts["styles"]))) if "styles" in parts else []
        settings = root.find("{*}workbookPr")
        self._from_1904 = settings is not None and settings.get("date1904") in ("1", "true")
        self._slots = 0
        self.lacks_results = False

    def rows(self, member: str) -> list[Row]:
        rows: dict[int, list[str]] = {}
        number = 0
        for element in self._archive.each(member, "row", "mergeCell"):
            if local_name(element) == "mergeCell":
                self._merge(rows, element.get("ref", ""))
                continue
            number, column = _index(element.get("r")) or number + 1, -1
            for cell in element:
                column = _column(place[1]) if (place := _REFERENCE.match(cell.get("r", ""))) else column + 1
                if len(cell) and (text := self._text(cell)):
                    self._put(rows.setdefault(number, []), column, text)
        return [Row(number, number, cells) for number, cells in sorted(rows.items())]

    def _put(self, row: list[str], column: int, text: str) -> None:
        self._slots += max(column + 1 - len(row), 1)
        if self._slots > MAX_CELLS:
            raise TooManyCells
        row += [""] * (column + 1 - len(row))
        row[column] = text

    def _merge(self, rows: dict[int, list[str]], reference: str) -> None:
        if len(corners := _REFERENCE.findall(reference)) != 2:
            return
        (left, top), (right, bottom) = ((_column(letters), int(digits)) for letters, digits in corners)
        bottom = min(bottom, next(reversed(rows), 0))
        self._slots += max(bottom - top, 0)
        if self._slots > MAX_CELLS:
            raise TooManyCells
        for number in filter(rows.__contains__, range(top, bottom + 1)):
            for column in range(left + (number == top), min(right, left + tables.WIDEST_SPAN) + 1):
                self._put(rows[number], column, tables.LEFT if column > left else tables.ABOVE)

    def _text(self, cell: Element) -> str:
        kind, value, place = cell.get("t", "n"), cell.findtext("{*}v") or "", _index(cell.get("s"))
        style = self._styles[place] if place < len(self._styles) else _Style()
        if kind == "inlineStr":
            text = "".join(map(_string, cell.iterfind("{*}is")))
        elif not value:
            self.lacks_results |= kind != "str" and cell.find("{*}f") is not None
            return ""
        elif kind == "s":
            text = "".join(self._strings[_index(value) : _index(value) + 1])
        elif kind == "b":
            text = "TRUE" if value in ("1", "true") else "FALSE"
        else:
            text = displayed(value, style.code, from_1904=self._from_1904) if kind == "n" else value.strip()
        return text if style.font is None else inline.settled(_in_look(text, style.font))


def _styles(root: Element) -> Iterator[_Style]:
    own = root.iterfind("{*}numFmts/{*}numFmt")
    codes = BUILT_IN | {_index(format.get("numFmtId")): format.get("formatCode", "") for format in own}
    fonts = {
        place: font
        for place, font in enumerate(root.iterfind("{*}fonts/{*}font"))
        if _in_look("a", font) != "a"
    }
    for style in root.iterfind("{*}cellXfs/{*}xf"):
        yield _Style(
            codes.get(_index(style.get("numFmtId")), "General"), fonts.get(_index(style.get("fontId")))
        )
