"""Blocks into pieces of a size that retrieves well: a paragraph each, with crumbs joined and long ones cut.

Sizes are in bytes of UTF-8, since a Chinese character says about as much as three Latin letters.
"""

import bisect
import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from stoker.library.document import HEADING_SEPARATOR, Block, Document, Piece
from stoker.library.punctuation import CLOSERS, ends_sentence

LARGEST = 1400  # about 230 English words
_JOINED = 600  # items and fragments are gathered up to here
_FRAGMENT = 100  # shorter text with no full stop says little alone
_CRUMB = 40  # shorter text says little even as a sentence
_STACKED_TITLES = 4
_HEADING_CHARACTERS = 200
_HEADING_JOINT = 2  # tokens, for whatever is put between a heading and the text

_ABBREVIATIONS = "Mr Mrs Ms Dr Prof St No Art Sec Fig vs cf al".split()  # noqa: SIM905
_NOT_ABBREVIATED = r"(?<!\b[^\W\d]\.)" + "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS)
SENTENCE_END = re.compile(
    rf"[。！？]+[{CLOSERS}]*|[.!?…।؟]{_NOT_ABBREVIATED}(?<!\n\d\.)[{CLOSERS}]*(?=\s+[^\sa-z])|\n\s*\n"
)
# Where to cut, best first. A cut falls at the end of a match.
_BOUNDARIES = (
    SENTENCE_END,
    re.compile(r"；|;(?=\s)| \|(?= )|[.!?](?=\s)"),
    re.compile(r"\n"),
    re.compile(r"[，、：]|[,:](?=\s)"),
    re.compile(r"\s"),
    re.compile(r"[,;/&>}\]-]"),
)

Counter = Callable[[str], int]
Load = Callable[[str], float]  # how much of a piece a text fills: it fits up to 1


def split(document: Document, count_tokens: Counter | None = None, limit: int | None = None) -> list[Piece]:
    """Pieces that hold all of the document's text, each within `limit` tokens together with its heading."""
    pieces: list[Piece] = []
    headings: dict[str | None, tuple[str | None, Load]] = {}
    for group in _groups(document.blocks):
        first, last = group[0], group[-1]
        if last.heading not in headings:
            headings[last.heading] = _room_beside(last.heading, count_tokens, limit)
        heading, load = headings[last.heading]
        text = first.text + "".join(block.gap + block.text for block in group[1:])
        lines = _Lines(group)
        for start, end in _cuts(text, load):
            pieces.append(Piece(text[start:end], first.page, lines.of(start, end), heading, first.part))
    return pieces


class _Lines:
    """The file's lines for spans of a group's text."""

    def __init__(self, group: list[Block]) -> None:
        self._starts: list[int] = []
        self._lines: list[tuple[int, int] | None] = []
        start = -len(group[0].gap)
        for block in group:
            start += len(block.gap)
            self._starts.append(start)
            if block.lines and block.lines[1] - block.lines[0] == block.text.count("\n"):
                self._starts += (start + match.end() for match in re.finditer("\n", block.text))
                self._lines += ((line, line) for line in range(block.lines[0], block.lines[1] + 1))
            else:  # its text is not laid out as the file is
                self._lines.append(block.lines)
            start += len(block.text)

    def of(self, start: int, end: int) -> tuple[int, int] | None:
        first, last = (self._lines[bisect.bisect(self._starts, place) - 1] for place in (start, end - 1))
        return (first[0], last[1]) if first and last else None


def _size(text: str) -> int:
    return len(text.encode())


def _room_beside(heading: str | None, count: Counter | None, limit: int | None) -> tuple[str | None, Load]:
    """The heading, shortened to a third of the limit at most, and the measure of the room that it leaves."""
    while heading and (
        len(heading) > _HEADING_CHARACTERS or (count and limit and count(heading) > limit / 3)
    ):
        _, nested, inner = heading.partition(HEADING_SEPARATOR)
        kept = min(len(heading) * 3 // 4, _HEADING_CHARACTERS) - 1
        heading = inner if nested else heading[:kept].rstrip() + "…" if kept > 0 else None
    if count is None or limit is None:
        return heading, lambda text: _size(text) / LARGEST
    room = limit - (count(heading) + _HEADING_JOINT if heading else 0)
    return heading, partial(_load, count, max(room, 1))


def _load(count: Counter, room: int, text: str) -> float:
    return max(count(text) / room, _size(text) / LARGEST)


def _groups(blocks: list[Block]) -> Iterator[list[Block]]:
    group: list[Block] = []
    size = 0  # without the titles
    for block, following in itertools.zip_longest(blocks, blocks[1:]):
        if group and not _continues(group[-1], size, block, following):
            yield group
            group, size = [], 0
        if size == 0 and block.kind != "title" and len(group) > _STACKED_TITLES:  # a table of contents
            yield [replace(title, heading=None) for title in group[:-1]]
            group = group[-1:]
        group.append(block)
        size += 0 if block.kind == "title" else _size(block.text)
    if group:
        yield group


def _continues(last: Block, size: int, block: Block, following: Block | None) -> bool:
    """Whether a block shares a piece with those before it, which end in `last` and hold `size` bytes."""
    if (block.page, block.part) != (last.page, last.part) or "record" in (last.kind, block.kind):
        return False
    if last.kind == "title":
        return True
    if block.kind == "title" or block.heading != last.heading:
        return False
    if size < _CRUMB:
        return True
    if _leads_in(last.text):
        return size < _JOINED
    if _leads_in(block.text) or (ends_sentence(last.text) and _is_label(block, following)):
        return False
    if _is_fragment(last.text) and size < _FRAGMENT:
        return True
    if last.kind == block.kind == "item" or _is_fragment(last.text) or _is_fragment(block.text):
        return size + _size(block.text) <= _JOINED or _size(block.text) < _CRUMB <= _JOINED - size // 2
    return _size(block.text) < _CRUMB and size < _JOINED


def _leads_in(text: str) -> bool:
    """A question before its answer, or the words before a list."""
    return text.endswith((":", "：")) or (
        text.rstrip("*_").endswith(("?", "？")) and _size(text) < 2 * _FRAGMENT
    )


def _is_label(block: Block, following: Block | None) -> bool:
    """A fragment such as a term, which belongs to what comes after it."""
    if following is None or following.kind == "title":
        return False
    return (following.page, following.heading) == (block.page, block.heading) and _is_fragment(block.text)


def _is_fragment(text: str) -> bool:
    return _size(text) < _FRAGMENT and not ends_sentence(text)


def _cuts(text: str, load: Load) -> Iterator[tuple[int, int]]:
    """Spans of about equal size that fit. Only text near a cut is measured, so time is linear."""
    start, window = 0, LARGEST
    while start < len(text):
        if text[start].isspace():
            start += 1
            continue
        rest = len(text) - start
        sample = text[start : start + window]
        filled = load(sample)
        if filled <= 1 and rest <= window:
            yield start, len(text)
            return
        reach = max(1, min(int(len(sample) / filled), rest))
        window = min(2 * reach, LARGEST)
        while True:
            end = _boundary(text, start, rest // math.ceil(rest / reach), reach)
            part = text[start:end].rstrip()
            if len(part) == 1 or load(part) <= 1:
                break
            reach = max(1, len(part) * 9 // 10)
        yield start, start + len(part)
        start = end


def _boundary(text: str, start: int, aim: int, reach: int) -> int:
    """The best kind of boundary within `reach` characters of `start`, and of those the nearest to `aim`."""
    if start + reach >= len(text):
        return len(text)
    least = max(1, aim // 3)
    for pattern in _BOUNDARIES:
        ends = [match.end() for match in pattern.finditer(text, start, start + reach + 8)]
        if ends := [end for end in ends if start + least <= end <= min(start + reach, len(text) - least)]:
            return min(ends, key=lambda end: abs(end - start - aim))
    return start + max(1, aim)
