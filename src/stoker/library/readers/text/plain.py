"""Plain text, with titles as people type them."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from stoker.library.document import Document
from stoker.library.readers.source import read_text
from stoker.library.readers.structure import layout, titles
from stoker.library.readers.structure.outline import Draft, outlined


def read(path: Path) -> Document:
    return parsed(*read_text(path))


def parsed(text: str, warnings: list[str]) -> Document:
    lines = text.split("\n")
    ranges = [(start, stop) for start, stop in layout.paragraphs(lines) if not layout.is_rule(lines[start])]
    drafts = list(line_drafts(text, lines, ranges))
    underlines: dict[str, int] = {}  # levels, in the order of first use
    for draft, (start, stop) in zip(drafts, ranges, strict=True):
        below = lines[stop].strip() if stop < len(lines) else ""
        is_short = stop - start == 1 and len(draft.text) <= titles.LONGEST and re.search(r"\w", draft.text)
        if is_short and (marked := re.match(r"(#{1,6}) +(\S.*)", draft.text)):
            draft.kind, draft.level, draft.title = "title", len(marked[1]), marked[2]
        elif is_short and layout.is_rule(below) and not draft.text.endswith((".", "。", "”")):
            draft.kind, draft.level = "title", underlines.setdefault(below[0], len(underlines) + 1)
        elif layout.ITEM.match(draft.text) and not titles.likely_level(draft.text):
            draft.kind = "item"
    return outlined(drafts, warnings, plain=True)


def line_drafts(text: str, lines: Sequence[str], ranges: Iterable[tuple[int, int]]) -> Iterator[Draft]:
    """One for each range, whose first line must not be blank, with the very text that lies between them."""
    offsets = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
    end = 0
    for first, stop in ranges:
        start = offsets[first] + len(lines[first]) - len(lines[first].lstrip())
        body = text[start : offsets[stop]].rstrip()
        yield Draft(body, lines=(first + 1, first + 1 + body.count("\n")), gap=text[end:start])
        end = start + len(body)
