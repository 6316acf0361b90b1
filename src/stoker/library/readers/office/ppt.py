"""PPT, the binary format of PowerPoint 97 to 2003, by office-oxide, which keeps slides and raised text.

The package is an extra, because its wheel for x86 Linux needs glibc 2.34.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.source import damaged, encrypted, too_old
from stoker.library.readers.structure import inline, tables
from stoker.library.readers.structure.outline import Draft, outlined
from stoker.library.readers.structure.slides import slide_drafts

Node = dict[str, Any]


def read(path: Path) -> Document:
    drafts: list[Draft] = []
    for number, slide in enumerate(_slides_of(path), 1):
        title = " ".join(_flat(each) for each in slide["elements"] if each["type"] == "heading")
        body = _drafts([each for each in slide["elements"] if each["type"] != "heading"])
        drafts += slide_drafts(number, title, body, _flat(slide.get("speaker_notes", [])))
    return outlined(drafts)


def _slides_of(path: Path) -> list[Node]:
    try:
        import office_oxide
    except ImportError:
        raise InputError(
            f'{path} is in the format of PowerPoint 97. Save it as .pptx, or run: pip install "stoker[ppt]"'
        ) from None
    try:
        return list(office_oxide.Document.from_bytes(path.read_bytes(), "ppt").to_ir()["sections"])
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
