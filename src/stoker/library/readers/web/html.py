"""Web pages: the text that a reader sees, without scripts and navigation."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path

from lxml import etree

from stoker.errors import InputError
from stoker.library.document import Document, Kind
from stoker.library.readers.archive import Element
from stoker.library.readers.source import MAX_TAGS, codecs_for, damaged, too_large
from stoker.library.readers.structure import inline, tables, titles
from stoker.library.readers.structure.outline import Draft, outlined
from stoker.library.readers.web import looks
from stoker.system.text import decoded_by_guess, with_plain_line_ends

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_ITEMS = ("li", "dt", "dd", "pre")
_BLOCKS = {
    *(*_HEADINGS, *_ITEMS, "p", "div", "section", "article", "main", "aside", "header", "footer", "address"),
    *("blockquote", "ul", "ol", "dl", "table", "tr", "td", "th", "caption", "figure", "figcaption", "hr"),
    *("details", "summary", "form", "fieldset", "legend", "center", "body"),
}
_OUTSIDE_CELLS = (
    "boolean(.//text()[normalize-space()]"
    "[not(ancestor::*[self::td or self::th or self::caption or self::script or self::style or self::table]"
    "[1][not(self::table)])])"
)
_RUN = re.compile(
    r"<!--(?:-?>|.*?(?:--!?>|\Z))"
    r"|<(script|style)(?![\w-])[^>]*+(?<!/)>.*?(?:</\1[^>]*+>?|\Z)"
    r"""|<[a-z/!?](?:[^>=]++|=\s*+(?:"[^"]*+"|'[^']*+')?)*+>?"""
    r"|(?P<text>\S[^<\n]*)",
    re.DOTALL | re.IGNORECASE,
)
_CHARSET = re.compile(
    rb"""<(?:meta|\?xml)[^<>]{0,200}?(?:charset|encoding)\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE
)


def read(path: Path) -> Document:
    root, warnings = parsed(path.read_bytes(), str(path), with_lines=True)
    title = Draft("", level=titles.UNNUMBERED, title=_unmarked(root.findtext("head/title")))
    return outlined([title, *Walk().drafts_of(root)], warnings)


def parsed(content: bytes, name: str, *, with_lines: bool = False) -> tuple[Element, list[str]]:
    if content.count(b"<") + content.count(b"=") // 2 > MAX_TAGS:
        raise too_large(name, f"{MAX_TAGS:,} tags")
    declared = _CHARSET.search(content, 0, 4096)
    text, warnings = decoded_by_guess(content, name, codecs_for(declared[1].decode() if declared else ""))
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    # Browsers show what follows the end tags; the parser would drop it.
    text = with_plain_line_ends(text)
    text = re.sub(r"(?i)</(?:body|html)\s*>", "", _marked(text) if with_lines else text)
    root = etree.fromstring(text.encode(errors="replace") or b" ", parser)
    for error in parser.error_log.filter_from_fatals():
        if "depth" in error.message:
            raise InputError(f"{name} is nested too deeply: the limit is 2,048 levels.")
        raise damaged(name, error.message)
    if root is None:
        return etree.Element("html"), warnings
    looks.write_out(root)
    return root, warnings


def _marked(page: str) -> str:
    """With its line before each run of text: the parser counts lines only for start tags, and to 65,535."""
    line, counted = 1, 0

    def mark(run: re.Match[str]) -> str:
        nonlocal line, counted
        if run["text"] is None:
            return run[0]
        line, counted = line + page.count("\n", counted, run.start()), run.start()
        return f"\ufdd0{line}\ufdd1{run[0]}"

    return _RUN.sub(mark, page)


def _unmarked(text: str | None) -> str:
    return looks.LINE_MARK.sub("", text or "")


def _lines_in(text: str) -> list[int]:
    return [int(line) for line in looks.LINE_MARK.findall(text)]


class Walk:
    """Gathers drafts from one page, or from the pages of a book in turn."""

    def __init__(self) -> None:
        self._drafts: list[Draft] = []
        self._words: list[str] = []
        self._lines: list[int] = []  # of those words
        self._open: list[str] = []  # the headings and items around the present place
        self._page: int | None = None
        self._number = ""  # of the item whose text is to come

    def drafts_of(self, root: Element, entries: Mapping[str, Draft] | None = None) -> list[Draft]:
        """`entries` are those of a table of contents, by the id at which each starts."""
        self._drafts, entries = [], dict(entries or {})
        walker, skipped = etree.iterwalk(root, events=("start", "end")), None
        for event, element in walker:
            if event == "end":
                if element is not skipped and element.tag in _BLOCKS:
                    self._flush()
                    if element.tag in (*_HEADINGS, *_ITEMS):
                        self._open.pop()
                self._write(element.tail)
            elif looks.is_unseen(element) or self._turns_page(element) or self._takes_table(element):
                walker.skip_subtree()
                skipped = element
            else:
                self._enter(element, entries.pop(element.get("id") or element.get("name"), None))
        self._flush()
        return self._drafts

    def _enter(self, element: Element, entry: Draft | None) -> None:
        if element.tag in _BLOCKS:
            self._flush()
            if element.tag in (*_HEADINGS, *_ITEMS):
                self._open.append(element.tag)
        elif element.tag == "br":
            if self._words[-1:] == ["\n"] or "".join(self._words[-3:]).rstrip().endswith(("。", "。”")):
                self._flush()  # paragraphs, as many pages make them
            self._words.append("\n")
        if number := element.get(looks.NUMBER):
            self._number = f"{number} "
        if entry:
            self._drafts.append(entry)
        self._write(element.text)

    def _write(self, text: str | None) -> None:
        if text:
            self._lines += _lines_in(text)
            text = _unmarked(text)
        if text and self._open[-1:] == ["pre"]:
            self._words.append(text)
        elif text and (text.strip() or self._words[-1:] != ["\n"]):
            self._words.append(re.sub(r"[ \t\n\f\xa0]+", " ", text))

    def _flush(self) -> None:
        text, self._words = inline.settled("".join(self._words)).replace("\xad", "").strip(), []
        lines, self._lines = (self._lines[0], self._lines[-1]) if self._lines else None, []
        if not text:
            return
        text, self._number = self._number + text, ""
        tag = self._open[-1] if self._open else ""
        if tag != "pre":
            text = re.sub(r" ?\n ?", "\n", re.sub(" +", " ", text))
        kind: Kind = "item" if tag else "paragraph"
        if tag in _HEADINGS and len(text) < 500:  # a longer one lacks its end tag
            self._drafts.append(Draft(text, "title", int(tag[1]), page=self._page, lines=lines))
        else:
            self._drafts.append(Draft(text, kind, page=self._page, lines=lines, gap="\n" if tag else "\n\n"))

    def _turns_page(self, element: Element) -> bool:
        """Books mark where the pages of their printed edition start."""
        if "pagebreak" not in element.get("epub:type", "") + element.get("role", "") or len(element):
            return False
        self._flush()
        text = _unmarked(element.text)
        number = re.search(r"\d{1,6}", element.get("title") or element.get("aria-label") or text)
        self._page = int(number[0]) if number else None
        return len(text) < 20

    def _takes_table(self, table: Element) -> bool:
        """Unless it only lays the page out."""
        if table.tag != "table" or next(table.iterdescendants("table", "pre", *_HEADINGS), None) is not None:
            return False
        if table.xpath(_OUTSIDE_CELLS):
            return False
        shown = [row for row in table.iter("tr") if not looks.is_unseen(row)]
        rows = [[cell for cell in row.iter("td", "th") if not looks.is_unseen(cell)] for row in shown]
        texts = [[_cell_text(cell) for cell in row] for row in rows]
        if max(map(len, rows), default=0) < 2 or any(len(text) > 1000 for row in texts for text in row):
            return False
        self._flush()
        captions = list(table.iter("caption"))
        drafts = [Draft(_cell_text(caption), "item") for caption in captions]
        cells = (
            [
                (text, _span(cell, "colspan") or 1, _span(cell, "rowspan") or len(rows))
                for text, cell in zip(*row, strict=True)
            ]
            for row in zip(texts, rows, strict=True)
        )
        marked = sum(1 for _ in itertools.takewhile(_is_header_row, shown))
        drafts += tables.table_drafts(tables.bounded(tables.gridded(cells)), marked)
        for draft, element in zip(drafts, captions + shown, strict=True):
            lines = _lines_in("".join(element.itertext()))
            draft.page, draft.lines = self._page, (lines[0], lines[-1]) if lines else None
        self._drafts += drafts
        return True


def _cell_text(cell: Element) -> str:
    return " ".join(" ".join(draft.text for draft in Walk().drafts_of(cell)).split())


def _span(cell: Element, name: str) -> int:
    return int(digits[0]) if (digits := re.match(r"\s*[0-9]{1,5}", cell.get(name, ""))) else 1


def _is_header_row(row: Element) -> bool:
    named = [cell.tag for cell in row.iter("td", "th") if cell.tag == "th" or _cell_text(cell)]
    return row.getparent().tag == "thead" or (bool(named) and "td" not in named)
