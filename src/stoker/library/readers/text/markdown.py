"""Markdown. The parser says where blocks start; but for tables, their text is the file's own."""

import dataclasses
import itertools
import re
from pathlib import Path

from markdown_it import MarkdownIt

from stoker.library.document import Document
from stoker.library.readers.source import read_text
from stoker.library.readers.structure import tables
from stoker.library.readers.structure.outline import Draft, outlined
from stoker.library.readers.text import plain
from stoker.library.readers.web import html

_MAX_LINES = 250_000  # the parser keeps a kilobyte or two for each
_FRONT_MATTER = re.compile(r"---[ \t]*\n(?=[\w-]+:)(?:.*\n){1,200}?(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_EMBEDDED = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{64,}")  # a picture's bytes
_RULER = re.compile(r"(?=.*\|) {0,8}\|? *:?-+:? *(?:\| *:?-+:? *)*\|? *")
_ITEMS = {"list_item_open": 1, "fence": 0, "code_block": 0}  # by their depth


def read(path: Path) -> Document:
    text, warnings = read_text(path, _MAX_LINES)
    text, rows = _with_named_rows(_EMBEDDED.sub("", text))
    lines = text.split("\n")
    skipped = front[0].count("\n") + 1 if (front := _FRONT_MATTER.match(text)) else 0
    # Tables pass as paragraphs, which spares a token for every cell.
    tokens = MarkdownIt("commonmark").disable("inline").parse("\n" * skipped + "\n".join(lines[skipped:]))
    if (
        not skipped
        and not rows
        and "</table>" not in text
        and not any(token.type in ("heading_open", "fence") for token in tokens)
    ):
        return plain.parsed(text, warnings)
    starts = {
        token.map[0]: place
        for place, token in enumerate(tokens)
        if token.map and token.level == _ITEMS.get(token.type, 0) and lines[token.map[0]].strip()
    }
    first = next(number for number, line in enumerate(lines) if line.strip())
    after_titles = (token.map[1] for token in tokens if token.type == "heading_open" and token.map)
    edges = sorted({first, *starts, *rows, *(n for n in after_titles if n < len(lines) and lines[n].strip())})
    drafts = list(plain.line_drafts(text, lines, itertools.pairwise([*edges, len(lines)])))
    inline = MarkdownIt("commonmark")
    for draft, edge in zip(drafts, edges, strict=True):
        token = tokens[starts[edge]] if edge in starts else None
        if token and token.type == "heading_open" and len(draft.text) < 1000:
            draft.kind, draft.level = "title", int(token.tag[1])
            draft.title = _without_markup(inline, tokens[starts[edge] + 1].content)
        elif token is None or token.type in _ITEMS:
            draft.kind = "item"
    return outlined([each for draft in drafts for each in _without_html(draft, path)], warnings)


def _with_named_rows(text: str) -> tuple[str, list[int]]:
    """Each row of a table stays on its line. Also those lines, from 0."""
    named: list[int] = []
    lines, fence, done = text.split("\n"), "", 0
    for place, line in enumerate(lines):
        if mark := re.match(r" *(`{3,}(?!.*`)|~{3,})", line):
            fence = "" if fence and mark[1].startswith(fence) else fence or mark[1]
        elif not fence and place > done and "|" in lines[place - 1] and _RULER.fullmatch(line):
            done = next((end for end in range(place + 1, len(lines)) if "|" not in lines[end]), len(lines))
            rows = [_cells(row) for row in (lines[place - 1], *lines[place + 1 : done])]
            texts = tables.row_texts(rows, marked=1)[1:]
            lines[place + 1 : done] = [text or "|" for text in texts]
            named += range(place + 1, done)
    return "\n".join(lines), named


def _cells(row: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", row.strip().removeprefix("|").removesuffix("|"))
    return [re.sub(r"<br ?/?>", " ", cell).replace("\\|", "|").strip() for cell in cells]


def _without_html(draft: Draft, path: Path) -> list[Draft]:
    """Tables with merged cells can only be written as HTML."""
    if (
        not re.match(r"(?i)(?:<(?:html|body|div|center)[^<>]*>\s*)*<table", draft.text)
        or "</table>" not in draft.text
    ):
        return [draft]
    rows = html.Walk().drafts_of(html.parsed(draft.text.encode(), str(path))[0])
    return [dataclasses.replace(row, lines=draft.lines) for row in rows]


def _without_markup(parser: MarkdownIt, title: str) -> str:
    parts = parser.parseInline(re.sub(r"\{#[\w-]+\}$", "", title))[0].children or []
    return "".join(
        " " if "break" in part.type else part.content for part in parts if part.type != "html_inline"
    )
