"""Word documents, as they read with every tracked change accepted."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.archive import Archive, Element, linked, opened
from stoker.library.readers.docx_styles import Styles, attribute, is_on, setting, whole_number
from stoker.library.readers.structure import tables, titles
from stoker.library.readers.structure.outline import RAISED, Draft, outlined, with_carets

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
_FULLEST_PAGE = 6000  # columns of text


def read(path: Path) -> Document:
    with opened(path) as archive:
        main = _related(archive, "").get("officeDocument", "word/document.xml")
        body = archive.xml(main).find("{*}body") if main in archive else None
        if body is None:
            raise InputError(f"{path} is a zip archive, but no Word document. Save it as .docx or PDF.")
        related = _related(archive, main)
        styles, numbering, *notes = (
            archive.xml(related[kind]) if related.get(kind, "") in archive else None
            for kind in ("styles", "numbering", "footnotes", "endnotes")
        )
        drafts = _paged(list(_Walk(body, Styles(styles, numbering), notes).blocks(body)))
        if not drafts and archive.has_folder("word/media"):
            raise InputError(f"{path} holds only pictures, as a scan does. Run OCR on it.")
    warnings = []
    if body.find(".//{*}altChunk") is not None:
        warnings.append(f"{path} embeds another file, which is left out. Save it anew in Word.")
    if related.keys() & {"chart", "diagramData"}:
        warnings.append(f"{path} has charts or SmartArt, whose text is left out.")
    return outlined(drafts, warnings)


def _related(archive: Archive, name: str) -> dict[str, str]:
    """The members that one refers to, by their kind."""
    folder, slash, base = name.rpartition("/")
    listing = f"{folder}{slash}_rels/{base}.rels"
    links = archive.xml(listing) if listing in archive else ()
    return {link.get("Type", "").rpartition("/")[2]: linked(name, link.get("Target", "")) for link in links}


def _name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _is_raised(run: Element | None) -> bool:
    return run is not None and setting(run.find("{*}rPr"), "vertAlign") == "superscript"


def _within(parent: Element, *names: str) -> Iterator[Element]:
    """Children with these names, through content controls and other wrappers."""
    for child in parent:
        if _name(child) in names:
            yield child
        elif _name(child) not in _UNSEEN:
            yield from _within(child, *names)


class _Walk:
    def __init__(self, body: Element, styles: Styles, notes: list[Element]) -> None:
        self._styles = styles
        self._notes = {
            (f"{_name(note)}Reference", attribute(note, "id")): note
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
                yield from self._paragraph(child) if _name(child) == "p" else self._table(child)

    def _paragraph(self, paragraph: Element) -> Iterator[Draft]:
        asides: list[Element] = []
        text = with_carets("".join(self._words(paragraph, asides)))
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
        elif (
            number is not None
            and not titles.article_label(text.strip())
            and not titles.chapter_level(text.strip())
        ):
            yield Draft(text, "paragraph" if titles.likely_level(text.strip()) else "item", gap="\n")
        else:
            yield Draft(text)
        for aside in asides:
            if words := _BREAKS.sub("", self._flat(aside)):
                yield Draft(words, "item")
        if paragraph.find("{*}pPr/{*}sectPr") in self._page_enders:
            yield Draft(_TYPED)

    def _words(self, parent: Element, asides: list[Element]) -> Iterator[str]:
        """Notes and text boxes go to `asides`, to follow their paragraph."""
        for child in parent:
            name = _name(child)
            if name == "t":
                yield child.text or ""
            elif name == "br":
                yield _TYPED if attribute(child, "type") == "page" else "\n"
            elif name in _CHARACTERS:
                yield _CHARACTERS[name]
            elif name == "txbxContent":
                asides.append(child)
            elif name.endswith("noteReference"):
                if (note := self._notes.pop((name, attribute(child, "id")), None)) is not None and len(note):
                    asides.append(note)
            elif name not in _UNSEEN and not (name == "r" and is_on(child.find("{*}rPr"), "vanish")):
                if _is_raised(child) and not _is_raised(child.getprevious()):
                    yield RAISED
                yield from self._words(child, asides)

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
        for row in cells:
            columns: list[str] = []
            for cell in row:
                settings = cell.find("{*}tcPr")
                continues = is_on(settings, "vMerge") and setting(settings, "vMerge") != "restart"
                above = texts[-1][len(columns) :][:1] if continues and texts else []
                columns.append(above[0][:200] if above else self._flat(cell))
                columns += [""] * (min(whole_number(setting(settings, "gridSpan"), 1), 64) - 1)
            # Each cell of a row that runs over a page records the same break.
            turns.append(max(("".join(_BREAKS.findall(text)) for text in columns), key=len, default=""))
            texts.append([_BREAKS.sub("", text).strip() for text in columns])
        has_header = is_on(rows[0].find("{*}trPr"), "tblHeader")
        for turn, draft in zip(turns, tables.table_drafts(texts, has_header=has_header), strict=True):
            yield from (Draft(turn), draft)


def _paged(drafts: list[Draft]) -> list[Draft]:
    """Drafts cut at page breaks. They get page numbers only if the breaks can be all that there are."""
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
                filled[page] += titles.width(text)
                level = None
    if len(filled) < 2 or (not is_recorded and max(filled.values()) > _FULLEST_PAGE):
        for draft in paged:
            draft.page = None
    return paged
