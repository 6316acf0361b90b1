"""DOC and RTF, by anydoc, which keeps their automatic numbers, notes and merged cells.

Only its native `to_document` is called, which has no code for the network. Its hosted OCR is an option of the
Python functions that write Markdown.
"""

import contextlib
import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import anydoc

from stoker.library.document import Document
from stoker.library.readers.office import doc_runs
from stoker.library.readers.source import damaged, encrypted, too_large, too_old
from stoker.library.readers.structure import inline, tables
from stoker.library.readers.structure.numbering import spelled_number
from stoker.library.readers.structure.outline import Draft, as_item, outlined

_NUMBERS = {
    "lower_alpha": "lowerLetter",
    "upper_alpha": "upperLetter",
    "lower_roman": "lowerRoman",
    "upper_roman": "upperRoman",
}
_CONTROL = re.compile(rb"\\(?:[^a-z]|([a-z]+)(-?\d{1,10})? ?)")
_FONT = re.compile(rb"\\f(\d+)[^;]{0,300}?[ }](Symbol|Wingdings(?: 2)?)(?:\{[^{}]*\})?;")
_FONT_MARKS = {"Symbol": "\ufdd6", "Wingdings": "\ufdd7", "Wingdings 2": "\ufdd8"}
_LOOSE = " " + "".join(_FONT_MARKS.values())
_FORM_FIELD = re.compile(rb"\{\\\*\\formfield((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*+\})*+)\}([ }]*\{\\fldrslt ?)")
# anydoc resolves bold and italics through groups and styles, but knows neither raised text nor fonts. So in
# RTF these two carry what it would lose.
_CARRIERS = {b"super": rb"\i ", b"nosupersub": rb"\i0 ", b"sub": rb"\i0 ", b"i": rb"\ul0 ", b"b": rb"\ul0 "}


def read(path: Path) -> Document:
    content = path.read_bytes()
    is_rtf = content.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{\\rt")
    try:
        document = anydoc.to_document(_carrying(content) if is_rtf else content, "rtf" if is_rtf else "doc")
    except anydoc.EncryptedError:
        raise encrypted(path) from None
    except anydoc.ResourceLimitError as error:
        raise too_large(path, str(error)) from None
    except anydoc.ConvertError as error:
        raise too_old(path) if "FIB magic" in str(error) else damaged(path, error) from None
    return outlined(list(_Walk(document, None if is_rtf else _looks(path)).blocks(document.blocks)))


def _carrying(content: bytes) -> bytes:
    """Raised text becomes italic, a symbol font bold after its mark, and hidden text struck."""
    fonts = dict(_FONT.findall(content, 0, 1 << 20))
    if b"\\bin" in content:  # raw bytes must keep their length
        content = _without_bytes(content)

    def changed(control: re.Match[bytes]) -> bytes:
        word, number = control[1], control[2] or b""
        if word == b"f":
            font = fonts.get(number, b"").decode()
            return (rb"\b{\uc0\u%d }" % ord(_FONT_MARKS[font]) if font else rb"\b0") + control[0]
        if word in (b"v", b"striked"):
            return rb"\strike" + number + b" "
        return _CARRIERS.get(word, control[0])

    return _CONTROL.sub(changed, _FORM_FIELD.sub(_form_value, content))


def _without_bytes(content: bytes) -> bytes:
    parts, start = [], 0
    for control in re.finditer(rb"\\\\|\\bin(\d{1,10}) ?", content):
        if control[1] and control.start() >= start:
            parts.append(content[start : control.start()])
            start = control.end() + int(control[1])
    return b"".join([*parts, content[start:]])


def _form_value(field: re.Match[bytes]) -> bytes:
    """What a tick box or a list shows, as the result of its field."""
    numbers = {name: int(value) for name, value in re.findall(rb"\\ff(type|res|defres)(\d{1,3})", field[1])}
    choice = numbers.get(b"defres", 0) if numbers.get(b"res", 25) == 25 else numbers[b"res"]
    if numbers.get(b"type") == 1:
        return field[2] + rb"{\uc0\u%d  }" % ord(inline.box(bool(choice))[0])
    entries = re.findall(rb"\{\\\*\\ffl ([^{}]*)\}", field[1])
    return field[2] + b"{%b}" % b"".join(entries[choice : choice + 1])


def _looks(path: Path) -> dict[str, list[str]]:
    with contextlib.suppress(
        OSError, LookupError, struct.error
    ):  # anydoc reads some files that are this broken
        return doc_runs.paragraphs_as_shown(path)
    return {}


class _Walk:
    def __init__(self, document: anydoc.Document, looks: dict[str, list[str]] | None) -> None:
        self._notes = {note.id: note for note in document.notes}
        self._looks = looks
        self._font = ""  # of bold text in RTF

    def blocks(self, blocks: Sequence[anydoc.Block]) -> Iterator[Draft]:
        for block in blocks:
            if block.list:
                yield from self._list(block.list)
            elif block.table:
                yield from self._table(block.table)
            elif block.blocks:
                yield from self.blocks(block.blocks)
            else:
                yield from self._paragraph(block)

    def _paragraph(self, block: anydoc.Block) -> Iterator[Draft]:
        inlines = [inner for each in block.content or () for inner in each.content or [each]]
        text = block.text or inline.settled("".join(map(self._words, inlines)))
        if self._looks and (
            shown := self._looks.get(doc_runs.bare("".join(each.text or "" for each in inlines)))
        ):
            text = shown.pop(0)
        if text := re.sub(" +", " ", text).strip():
            yield Draft(text, "title", block.level) if block.level and len(text) < 500 else Draft(text)
        for each in inlines:
            if (note := self._notes.pop(each.note_id or "", None)) and (words := self._flat(note.blocks)):
                yield Draft(words, "item")

    def _words(self, part: anydoc.Inline) -> str:
        if part.kind == "checkbox":
            return inline.box(bool(part.checked))
        text, style = "\n" if part.kind == "line_break" else part.text or "", part.style
        if style and style.strike:
            return ""
        if style is None or self._looks is not None:
            return inline.in_font(text)
        fonts = {mark: font for font, mark in _FONT_MARKS.items()}
        words = ""
        for run in re.split(f"([{''.join(fonts)}])", text):
            if run in fonts:
                self._font = fonts[run]
            else:
                words += inline.in_font(run, self._font * style.bold)
        text = words
        return inline.raised(text) if style.italic else text

    def _flat(self, blocks: Sequence[anydoc.Block]) -> str:
        return " ".join(" ".join(draft.text for draft in self.blocks(blocks)).split())

    def _list(self, listing: anydoc.List) -> Iterator[Draft]:
        for number, item in enumerate(listing.items, listing.start):
            label = item.marker_label or f"{spelled_number(number, _NUMBERS.get(listing.marker, 'decimal'))}."
            drafts = self.blocks(item.blocks)
            for first in itertools.islice(drafts, 1):
                first.text = f"{'•' if listing.marker == 'bullet' else label.strip(_LOOSE)} {first.text}"
                yield as_item(first)
            yield from drafts

    def _table(self, table: anydoc.Table) -> Iterator[Draft]:
        grid = table.grid
        if all(len(row) < 2 for row in grid):  # a frame around ordinary text
            return (
                draft for row in grid for slot in row if slot.cell for draft in self.blocks(slot.cell.blocks)
            )
        rows = [
            [
                self._flat(slot.cell.blocks)
                if slot.cell
                else tables.ABOVE
                if slot.origin_col == at
                else tables.LEFT
                for at, slot in enumerate(row)
            ]
            for row in grid
        ]
        return iter(tables.table_drafts(rows))
