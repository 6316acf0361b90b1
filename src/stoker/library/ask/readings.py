"""A second opinion on an English question: the words that a reader model marks as its answer."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from stoker.library.ask.statements import Statement
from stoker.library.language import is_latin
from stoker.library.naming import label_of
from stoker.library.passage import Passage

if TYPE_CHECKING:
    from stoker.api.retrieval.spans import SpanFinder

_MOST_READ = 3


class Reading(NamedTuple):
    passage: Passage
    start: int
    end: int
    margin: float  # above 0, the reader prefers it to no answer

    @property
    def text(self) -> str:
        return " ".join(self.passage.text[self.start : self.end].split())

    def marks(self, statement: Statement) -> bool:
        return statement.overlaps(self.passage, self.start, self.end)


def readings_of(question: str, passages: Sequence[Passage], reader: "SpanFinder") -> list[Reading]:
    found = []
    for passage in passages[:_MOST_READ]:
        label = f"{label_of(passage)}. "
        text = label + re.sub(r"\s", " ", passage.text)
        if is_latin(passage.text) and (span := reader.find(question, text, len(label))):
            found.append(Reading(passage, span.start - len(label), span.end - len(label), span.margin))
    return found
