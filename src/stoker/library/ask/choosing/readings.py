"""A second opinion on an English question: the words that a reader model marks as its answer."""

import re
from typing import TYPE_CHECKING, NamedTuple

from stoker.library.ask.choosing.statements import Statement
from stoker.library.language import is_latin
from stoker.library.naming import label_of
from stoker.library.passage import Passage

if TYPE_CHECKING:
    from stoker.api.retrieval.spans import SpanFinder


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


class Reader:
    """For one question. It reads each text once, and only when asked."""

    def __init__(self, question: str, finder: "SpanFinder") -> None:
        self._question, self._finder = question, finder
        self._found: dict[tuple[Passage, int, int], Reading | None] = {}

    def of_passage(self, passage: Passage) -> Reading | None:
        return self._read(passage, 0, len(passage.text))

    def of_statement(self, statement: Statement) -> Reading | None:
        return self._read(statement.passage, statement.start, statement.end)

    def _read(self, passage: Passage, start: int, end: int) -> Reading | None:
        if (key := (passage, start, end)) not in self._found:
            label = f"{label_of(passage)}. "
            text, shift = label + re.sub(r"\s", " ", passage.text[start:end]), start - len(label)
            span = self._finder.find(self._question, text, len(label)) if is_latin(passage.text) else None
            self._found[key] = span and Reading(passage, span.start + shift, span.end + shift, span.margin)
        return self._found[key]
