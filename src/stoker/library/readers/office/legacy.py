"""XLS and PPT, the binary formats of Office 97 to 2003, by office-oxide, which keeps rows and slides."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import office_oxide

from stoker.library.document import Document
from stoker.library.readers.source import damaged, encrypted, ole_suffix, too_old
from stoker.library.readers.structure import inline, tables
from stoker.library.readers.structure.outline import Draft, outlined
from stoker.library.readers.structure.sheets import Row, sheet_drafts
from stoker.library.readers.structure.slides import slide_drafts

Node = dict[str, Any]


def read(path: Path) -> Document:
    drafts: list[Draft] = []
    warnings = []
    is_workbook = ole_suffix(path) == ".xls"
    for number, section in enumerate(_sections_of(path, "xls" if is_workbook else "ppt"), 1):
        elements, name = section["elements"], section.get("title", "")
        if not is_workbook:
            title = " ".join(_flat(each) for each in elements if each["type"] == "heading")
            body = _drafts([each for each in elements if each["type"] != "heading"])
            drafts += slide_drafts(number, title, body, _flat(section.get("speaker_notes", [])))
        elif section.get("hidden"):
            warnings.append(f"{path} hides its sheet {name!r}, which is left out.")
        else:
            rows = (row for each in elements if each["type"] == "table" for row in _grid(each))
            drafts += sheet_drafts(path, [Row(at, at, row) for at, row in enumerate(rows, 1)], name)
            # Where the library leaves rows out, it says so in a paragraph.
            warnings += [
                f"{path}, sheet {name!r}: {text}"
                for each in elements
                if "truncated" in (text := _flat(each) if each["type"] == "paragraph" else "")
            ]
    return outlined(drafts, warnings)


def _sections_of(path: Path, format: Literal["ppt", "xls"]) -> list[Node]:
    try:
        return list(office_oxide.Document.from_bytes(path.read_bytes(), format).to_ir()["sections"])
    except office_oxide.OfficeOxideError as error:
        if "missing stream" in str(error):
            raise too_old(path) from None
        is_locked = "encrypt" in str(error).lower() or "password" in str(error).lower()
        raise encrypted(path) if is_locked else damaged(path, error) from None


def _paragraphs_in(node: Any) -> Iterator[list[Node]]:
    """The runs of each, however deep it lies."""
    if isinstance(node, dict) and node.get("type") in ("paragraph", "heading"):
        yield node["content"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _paragraphs_in(child)


def _text_of(runs: list[Node]) -> str:
    words = []
    for run in runs:
        text = (
            "" if run.get("strikethrough") else inline.in_font(run.get("text", " "), run.get("font_name", ""))
        )
        words.append(inline.raised(text) if run.get("vertical_align") == "superscript" else text)
    return " ".join(inline.settled("".join(words)).split())


def _flat(node: Any) -> str:
    return node if isinstance(node, str) else " ".join(map(_text_of, _paragraphs_in(node))).strip()


def _grid(table: Node) -> list[list[str]]:
    cells = (
        [(_flat(cell["content"]), cell["col_span"], cell["row_span"]) for cell in row["cells"]]
        for row in table["rows"]
    )
    return tables.bounded(tables.gridded(cells))


def _drafts(elements: list[Node]) -> Iterator[Draft]:
    for element in elements:
        if element["type"] == "table":
            yield from tables.table_drafts(_grid(element))
        else:
            yield from (Draft(_text_of(runs)) for runs in _paragraphs_in(element))
