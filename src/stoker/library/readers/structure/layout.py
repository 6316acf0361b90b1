"""Lines into paragraphs, whether they are hard-wrapped or a paragraph each, with blank lines or without."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence

from stoker.library.punctuation import ends_sentence
from stoker.library.readers.structure import titles
from stoker.library.readers.structure.titles import width

ITEM = re.compile(
    r"[-*+]\s|[•●▪◦·\uf0b7]|\(?(?:\d{1,3}|[a-z])[.)]\s|\d{1,3}、|[（(][\d一二三四五六七八九十]{1,3}[）)]"
)
_RULE = re.compile(r"([=~^*#_—-])\1{2,}")
_MARGINS = range(24, 200)  # columns at which people wrap
_STANZA = 400  # columns; a short run of lines between blank ones is one paragraph


def is_rule(line: str) -> bool:
    return len(line) < 200 and _RULE.fullmatch(line.strip()) is not None


def paragraphs(lines: Sequence[str], margin: float | None = None) -> Iterator[tuple[int, int]]:
    """Ranges of lines. A line that may be a title is a range of its own."""
    margin, start = margin or _margin(lines), 0
    for filled, run in itertools.groupby(lines, key=lambda line: bool(line.strip())):
        stop = start + sum(1 for _ in run)
        if filled:
            is_stanza = stop - start < 12 and sum(map(width, lines[start:stop])) <= _STANZA
            is_stanza &= any(
                line.strip() for line in (*lines[max(start - 2, 0) : start], *lines[stop : stop + 2])
            )
            first = start
            for place in range(start + 1, stop):
                if _breaks(lines[place - 1], lines[place], place - 1 == first, margin, is_stanza):
                    yield first, place
                    first = place
            yield first, stop
        start = stop


def _margin(lines: Sequence[str]) -> float | None:
    """The usual width of the lines that stop in mid-sentence, if the text is hard-wrapped."""
    broken = [
        columns
        for line, following in itertools.pairwise(map(str.rstrip, lines))
        if following
        and (columns := width(line)) in _MARGINS
        and not ends_sentence(line)
        and not titles.chapter_level(line.strip())
    ]
    if not broken:
        return None
    margin = statistics.median_high(broken)
    longer = sum(width(line.rstrip()) > 1.3 * margin for line in lines)
    return margin if 4 * longer < len(broken) else None


def _breaks(above: str, below: str, above_is_first: bool, margin: float | None, is_stanza: bool) -> bool:
    """Whether a paragraph ends between two lines."""
    last, line = above.strip(), below.strip()
    if is_rule(line) or is_rule(last) or _is_marked(line) or (above_is_first and _is_marked(last)):
        return True
    if above_is_first and titles.chapter_level(last) and not line[0].islower():
        return True
    next_word = re.match(r"[!-~]*", line[:20])
    is_full = (
        margin is not None and width(above.rstrip()) + len(next_word[0] if next_word else "") >= 0.88 * margin
    )
    is_finished = ends_sentence(last) or last.endswith((":", "：", ";", "；"))
    if ITEM.match(line) and (is_finished or not is_full or ITEM.match(last)):
        return True
    if is_finished or not is_full:
        if titles.chapter_level(line) or titles.article_label(line):
            return True
        if is_finished and _indent(below) > _indent(above) and not ITEM.match(last):
            return True
    if line[0].islower() or last.endswith((",", "，", "、")):
        return False
    if is_full:
        return is_finished and below.startswith("\u3000")
    if above_is_first and titles.likely_level(last):
        return True
    return not is_stanza


def _is_marked(line: str) -> bool:
    return re.match(r"#{1,6} \S", line) is not None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
