"""Word documents, as they read with every tracked change accepted."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.archive import Archive, Element, local_name, opened
from stoker.library.readers.office.docx_styles import Styles, attribute, is_on, setting, whole_number
from stoker.library.readers.office.drawings import Link, graphic_drafts, links_of, related
from stoker.library.readers.structure import formulas, inline, tables, titles
from stoker.library.readers.structure.outline import Draft, as_item, outlined

# Page breaks: typed by the author, asked for by a style, and recorded by Word when it last laid the text out.
# XML cannot hold these characters, and Python takes them for white space.
_TYPED, _STYLED, _RECORDED = "\f", "\x1c", "\v"
_BREAKS = re.compile(f"([{_TYPED}{_STYLED}{_RECORDED}])")
_CHARACTERS = {
    "tab": "\t",
    "ptab": "\t",
    "cr": "\n",
    "noBreakHyphen": "-",
    "lastRenderedPageBreak": _RECORDED,
}
_UNSEEN = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "Fallback", "rt"}


def read(path: Path) -> Document:
    with opened(path) as archive:
        package = related(archive, "")
        main = package.get("officeDocument", "word/document.xml")
        body = archive.xml(main).find("{*}body") if main in archive else None
        if body is None:
            raise InputError(f"{path} is a zip archive, but no Word document. Give it its true suffix.")
        parts = related(archive, main) | package
        styles, numbering, facts, *notes = (
            archive.xml(parts[kind]) if kind in parts else None
            for kind in ("styles", "numbering", "extended-properties", "footnotes", "endnotes")
        )
        walk = _Walk(archive, links_of(archive, main), body, Styles(styles, numbering), notes)
        pages = None if facts is None else whole_number(facts.findtext("{*}Pages") or "", 0)
        if any(setting(each, "type") in ("oddPage", "evenPage") for each in body.iter("{*}sectPr")):
            pages = -1  # the blank pages before such sections are not recorded
        drafts = _paged(list(walk.blocks(body)), pages)
        if not drafts and archive.has_folder("word/media"):
            raise InputError(f"{path} holds only pictures. Save it as PDF, whose scanned pages can be read.")
    warnings = []
    if body.find(".//{*}altChunk") is not None:
        warnings.append(f"{path} embeds another file, which is left out. Save it anew in Word.")
    return outlined(drafts, warnings)


def _form_value(field: Element) -> str:
    """What a tick box or a list shows is in no run of text."""
    if (box := field.find("{*}checkBox")) is not None:
        return inline.box(is_on(box, "default" if box.find("{*}checked") is None else "checked"))
    choice = field.find("{*}ddList")
    place = whole_number(setting(choice, "result") or setting(choice, "default"), 0)
    entries = field.findall("{*}ddList/{*}listEntry")
    return attribute(entries[place], "val") if place < len(entries) else ""


def _within(parent: Element, *names: str) -> Iterator[Element]:
    """Children with these names, through content controls and other wrappers."""
    for child in parent:
        if local_name(child) in names:
            yield child
        elif local_name(child) not in _UNSEEN:
            yield from _within(child, *names)


class _Walk:
    def __init__(
        self, archive: Archive, links: dict[str, Link], body: Element, styles: Styles, notes: list[Element]
    ) -> None:
        self._archive, self._links = archive, links
        self._styles = styles
        self._notes = {
            (f"{local_name(note)}Reference", attribute(note, "id")): note
            for part in notes
            if part is not None
            for note in part
        }
        # A section's settings stand at its end, but say how it starts.
        sections = body.findall(".//{*}pPr/{*}sectPr") + body.findall("{*}sectPr")
        self._page_enders = {
            section
            for section, following in itertools.pairwise(sections)
            if setting(following, "type") not in ("continuous", "nextColumn")
        }

    def blocks(self, parent: Element) -> Iterator[Draft]:
        for child in _within(parent, "p", "tbl"):
            if len(child):
                yield from self._paragraph(child) if local_name(child) == "p" else self._table(child)

    def _paragraph(self, paragraph: Element) -> Iterator[Draft]:
        asides: list[Element] = []
        text = re.sub("  +", " ", inline.settled("".join(self._words(paragraph, paragraph, asides))))
        is_deleted = paragraph.find("{*}pPr/{*}rPr/{*}del") is not None and not text.strip()
        number = None if is_deleted else self._styles.next_number(paragraph)
        style, level = self._styles.name(paragraph), self._styles.level(paragraph)
        if style.startswith("toc"):
            text = "".join(_BREAKS.findall(text))
        if number and (words := text.lstrip()):
            text = f"{text[: -len(words)]}{number} {words}"
        if self._styles.starts_page(paragraph):
            yield Draft(_STYLED)
        if text.strip() and len(text) < 500 and (level or style == "title"):
            yield Draft(text, "title", level or titles.UNNUMBERED, _BREAKS.sub("", text))
        else:
            yield Draft(text) if number is None else as_item(Draft(text))
        for aside in asides:
            if local_name(aside) in ("chart", "relIds"):
                yield from graphic_drafts(self._archive, self._links, aside)
            elif words := _BREAKS.sub("", self._flat(aside)):
                yield Draft(words, "item")
        if paragraph.find("{*}pPr/{*}sectPr") in self._page_enders:
            yield Draft(_TYPED)

    def _words(self, parent: Element, paragraph: Element, asides: list[Element]) -> Iterator[str]:
        """Notes, text boxes and charts go to `asides`, to follow their paragraph."""
        for child in parent:
            name = local_name(child)
            if name == "t":
                yield inline.in_font(child.text or "", self._styles.look(parent, paragraph).font)
            elif name == "sym" and re.fullmatch("[0-9A-Fa-f]{1,4}", code := attribute(child, "char")):
                yield inline.in_font(chr(min(int(code, 16), 0xF0FF)), attribute(child, "font"))
            elif name == "br":
                yield _TYPED if attribute(child, "type") == "page" else "\n"
            elif name in _CHARACTERS:
                yield _CHARACTERS[name]
            elif name in ("oMath", "oMathPara"):
                yield formulas.linear(child)
            elif name == "ffData":
                yield _form_value(child)
            elif name in ("txbxContent", "chart", "relIds"):
                asides.append(child)
            elif name.endswith("noteReference"):
                if (note := self._notes.pop((name, attribute(child, "id")), None)) is not None and len(note):
                    asides.append(note)
            elif name == "r":
                look = self._styles.look(child, paragraph)
                text = "".join(self._words(child, paragraph, [] if look.is_void else asides))
                if look.is_void:
                    yield _RECORDED * text.count(_RECORDED)
                else:
                    yield inline.raised(text) if look.is_raised else text
            elif name not in _UNSEEN and not is_on(child.find("{*}sdtPr"), "showingPlcHdr"):
                yield from self._words(child, paragraph, asides)

    def _flat(self, parent: Element) -> str:
        return re.sub(r"[ \t\n]+", " ", " ".join(draft.text for draft in self.blocks(parent))).strip(" ")

    def _table(self, table: Element) -> Iterator[Draft]:
        rows = [row for row in _within(table, "tr") if row.find("{*}trPr/{*}del") is None]
        cells = [list(_within(row, "tc")) for row in rows]
        if all(len(row) < 2 for row in cells):  # a frame around ordinary text
            yield from (draft for row in cells for cell in row for draft in self.blocks(cell))
            return
        texts: list[list[str]] = []
        turns = []
        for row, row_cells in zip(rows, cells, strict=True):
            columns = [""] * min(whole_number(setting(row.find("{*}trPr"), "gridBefore"), 0), 64)
            for cell in row_cells:
                settings = cell.find("{*}tcPr")
                merges = (("vMerge", tables.ABOVE), ("hMerge", tables.LEFT))
                marks = (
                    mark
                    for key, mark in merges
                    if is_on(settings, key) and setting(settings, key) != "restart"
                )
                columns.append(next(marks, None) or self._flat(cell))
                columns += [tables.LEFT] * (min(whole_number(setting(settings, "gridSpan"), 1), 64) - 1)
            # Each cell of a row that runs over a page records the same break.
            turns.append(max(("".join(_BREAKS.findall(text)) for text in columns), key=len, default=""))
            texts.append([_BREAKS.sub("", text).strip() for text in columns])
        marked = sum(
            1 for _ in itertools.takewhile(lambda row: is_on(row.find("{*}trPr"), "tblHeader"), rows)
        )
        for turn, draft in zip(turns, tables.table_drafts(texts, marked), strict=True):
            yield from (Draft(turn), draft)


def _paged(drafts: list[Draft], pages: int | None) -> list[Draft]:
    """Drafts cut at page breaks. They get numbers only if Word recorded the breaks of all its `pages`."""
    paged: list[Draft] = []
    filled: Counter[int] = Counter()
    page, is_recorded = 1, False
    for draft in drafts:
        level = draft.level
        for part in _BREAKS.split(draft.text):
            if part in (_TYPED, _STYLED, _RECORDED):
                page += part == _TYPED or filled[page] > 0  # Word also records the breaks that were typed
                is_recorded |= part == _RECORDED
            elif text := part.strip():
                paged.append(Draft(text, draft.kind, level, draft.title, page, gap=draft.gap))
                filled[page] += 1
                level = None
    if not is_recorded or (pages and pages not in (page, max(filled, default=0))):
        for draft in paged:
            draft.page = None
    return paged
