"""A second opinion on an English question: the words that a reader model marks as its answer."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from stoker.library.ask.statements import Statement, names_a_stranger, statements_in
from stoker.library.ask.words import coverage, words_of
from stoker.library.language import is_latin
from stoker.library.naming import label_of
from stoker.library.numerals import numbers_in
from stoker.library.passage import Passage

if TYPE_CHECKING:
    from stoker.api.retrieval.spans import SpanFinder

_MOST_READ = 3
_LEAST_MARGIN = -1.5


class Reading(NamedTuple):
    statements: list[Statement]  # that it lies in
    start: int
    end: int
    is_sure: bool  # whether the reader prefers it to no answer

    @property
    def text(self) -> str:
        return " ".join(self.statements[0].passage.text[self.start : self.end].split())

    def is_in(self, claim: str, asked: set[str]) -> bool:
        if numbers := numbers_in(self.text, spelled=False):
            stated = set().union(*numbers_in(claim))
            return 2 * sum(bool(values & stated) for values in numbers) >= len(numbers)
        return coverage(words_of(self.text) - asked, words_of(claim)) >= 0.5


def readings_of(question: str, passages: Sequence[Passage], reader: "SpanFinder") -> list[Reading]:
    """The surest first."""
    if not passages or names_a_stranger(question, passages):
        return []
    found = []
    for passage in passages[:_MOST_READ]:
        if not is_latin(passage.text):
            continue
        label = f"{label_of(passage)}. "
        span = reader.find(question, label + re.sub(r"\s", " ", passage.text), len(label))
        if span is None or span.margin < _LEAST_MARGIN:
            continue
        start, end = span.start - len(label), span.end - len(label)
        within = [each for each in statements_in(passage) if each.start < end and start < each.end]
        is_about = within and all(each.is_about(question) for each in within)
        if is_about and words_of(passage.text[start:end]) - words_of(question):
            found.append((span.margin, Reading(within, start, end, span.margin > 0)))
    return [reading for _, reading in sorted(found, key=lambda each: -each[0])]
