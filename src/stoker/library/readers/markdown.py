"""Markdown. The parser says where blocks start; their text is the file's own, markup and all."""

import itertools
import re
from pathlib import Path

from markdown_it import MarkdownIt

from stoker.library.document import Document
from stoker.library.readers import plain
from stoker.library.readers.source import read_text
from stoker.library.readers.structure.outline import outlined

_MAX_LINES = 250_000  # the parser keeps a kilobyte or two for each
_FRONT_MATTER = re.compile(r"---[ \t]*\n(?=[\w-]+:)(?:.*\n){1,200}?(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_ITEMS = {"list_item_open": 1, "fence": 0, "code_block": 0}  # by their depth


def read(path: Path) -> Document:
    text, warnings = read_text(path, _MAX_LINES)
    lines = text.split("\n")
    skipped = front[0].count("\n") + 1 if (front := _FRONT_MATTER.match(text)) else 0
    # Tables pass as paragraphs, which spares a token for every cell.
    tokens = MarkdownIt("commonmark").disable("inline").parse("\n" * skipped + "\n".join(lines[skipped:]))
    if not skipped and not any(token.type in ("heading_open", "fence") for token in tokens):
        return plain.parsed(text, warnings)
    starts = {
        token.map[0]: place
        for place, token in enumerate(tokens)
        if token.map and token.level == _ITEMS.get(token.type, 0) and lines[token.map[0]].strip()
    }
    first = next(number for number, line in enumerate(lines) if line.strip())
    after_titles = (token.map[1] for token in tokens if token.type == "heading_open" and token.map)
    edges = sorted({first, *starts, *(n for n in after_titles if n < len(lines) and lines[n].strip())})
    drafts = list(plain.line_drafts(text, lines, itertools.pairwise([*edges, len(lines)])))
    inline = MarkdownIt("commonmark")
    for draft, edge in zip(drafts, edges, strict=True):
        token = tokens[starts[edge]] if edge in starts else None
        if token and token.type == "heading_open" and len(draft.text) < 1000:
            draft.kind, draft.level = "title", int(token.tag[1])
            draft.title = _without_markup(inline, tokens[starts[edge] + 1].content)
        elif token is None or token.type in _ITEMS:
            draft.kind = "item"
    return outlined(drafts, warnings)


def _without_markup(parser: MarkdownIt, title: str) -> str:
    parts = parser.parseInline(re.sub(r"\{#[\w-]+\}$", "", title))[0].children or []
    return "".join(
        " " if "break" in part.type else part.content for part in parts if part.type != "html_inline"
    )
