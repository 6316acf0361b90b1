"""The sentences and rows of the passages, and which of them could answer the question."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from stoker.library.ask.citations import made_of, sentence_spans
from stoker.library.ask.words import (
    abbreviations_in,
    coverage,
    crosses_scripts,
    initials_of,
    mistakes_a_name,
    terms_for,
    titled_in,
    words_of,
)
from stoker.library.naming import label_of, labelled
from stoker.library.numerals import ordinals_in
from stoker.library.passage import Passage

LONGEST_ANSWER = 450  # bytes: more is a passage
ITEM = re.compile(r"\s*(?:[-*+•●]\s|[(（]?(?:\d{1,2}|[a-z一二三四五六七八九十])[.)）、．])")
_MOST_WEIGHED = 32
_YEAR = re.compile(r"(?<![\d.,])(?:19|20)\d\d(?!\d|[.,]\d{3})")
_NAME = re.compile(r"(?:^|(?<=\| ))[^|\n]+?[:：] ")
_OBJECT = re.compile(r"\b(for|in|at|of|to|from) (\w+)")
_ROW = re.compile(r"^.* \| .*$", re.MULTILINE)


@dataclass(frozen=True)
class Statement:
    passage: Passage
    start: int
    end: int
    is_row: bool

    @property
    def text(self) -> str:
        return self.passage.text[self.start : self.end]

    @property
    def labelled(self) -> str:
        """Its subject may stand only in a heading, or in its document's name."""
        return f"{label_of(self.passage)}\n{self.text}"

    def overlaps(self, passage: Passage, start: int, end: int) -> bool:
        return passage == self.passage and start < self.end and self.start < end

    def joined(self, other: "Statement") -> "Statement | None":
        """If they are sentences side by side, and together short enough for an answer."""
        if other.passage != self.passage or self.is_row or other.is_row:
            return None
        both = replace(self, start=min(self.start, other.start), end=max(self.end, other.end))
        between = self.passage.text[min(self.end, other.end) : max(self.start, other.start)]
        return both if not between.strip() and len(both.text.encode()) <= LONGEST_ANSWER else None

    def is_about(self, question: str) -> bool:
        """Not one of another year, name or rank, nor a row that the question omits. Models miss those."""
        asked_years = set(_YEAR.findall(question))
        for scope in (self.text * self.is_row, labelled(self.passage)):
            if asked_years and (years := set(_YEAR.findall(scope))) and years.isdisjoint(asked_years):
                return False
        if mistakes_a_name(question, self.labelled):
            return False
        ranks = ordinals_in(self.labelled)
        if any(ranks.get(noun, asked).isdisjoint(asked) for noun, asked in ordinals_in(question).items()):
            return False
        if not self.is_row or crosses_scripts(question, self.labelled):
            return True
        asked = words_of(question)
        values = [cell.rpartition(": ")[2] for cell in self.text.split(" | ")]
        short = abbreviations_in(question)
        if asked & words_of(" ".join(values)) or short & {*values, *map(initials_of, values)}:
            return True
        has_all = coverage(asked, words_of(self.labelled)) == 1 and all(map(words_of, short))
        return has_all or self._is_form

    @property
    def _is_form(self) -> bool:
        """Its names are its own, so it is not one of many records that the question must tell apart."""
        names = set(_NAME.findall(self.text))
        others = [set(_NAME.findall(row)) for row in _ROW.findall(self.passage.text) if row != self.text]
        return len(names) > 1 and any(others) and all(map(names.isdisjoint, others))


def statements_in(passage: Passage) -> Iterator[Statement]:
    text, start = passage.text, 0
    if made_of(passage) == "records" and " | " in text:  # a value may hold line ends
        yield Statement(passage, 0, len(text), True)
        return
    for row in _ROW.finditer(text):
        yield from (Statement(passage, *span, False) for span in sentence_spans(text, start, row.start()))
        yield Statement(passage, *row.span(), True)
        start = row.end()
    yield from (Statement(passage, *span, False) for span in sentence_spans(text, start, len(text)))


def candidates(
    question: str, passages: Sequence[Passage], is_near: Callable[[str, Passage], bool]
) -> list[Statement]:
    """In the order of the passages. `is_near` tells whether a passage's document has a word."""
    asked = words_of(question)
    named = [each for each in passages if not _names_a_stranger(question, each, is_near)]
    statements = (each for passage in named for each in _with_lists(list(statements_in(passage))))
    telling = (each for each in statements if _tells(each, asked) and each.is_about(question))
    return [each for each in telling if not _names_another(question, each, is_near)][:_MOST_WEIGHED]


def _with_lists(statements: list[Statement]) -> Iterator[Statement]:
    """A lead-in takes in what follows, if that is short: the items of a list, or else one statement."""
    for place, each in enumerate(statements):
        listing = each
        if each.text.endswith((":", "：")) and not each.is_row:
            following = statements[place + 1 : place + 1 + _MOST_WEIGHED]
            taken = list(itertools.takewhile(_is_item, following)) or following[:1]
            if taken and not taken[-1].is_row:
                listing = replace(each, end=taken[-1].end)
        yield listing if len(listing.text.encode()) <= LONGEST_ANSWER else each


def _is_item(statement: Statement) -> bool:
    text = statement.passage.text
    return bool(ITEM.match(text, text.rfind("\n", 0, statement.start) + 1))


def _tells(statement: Statement, asked: set[str]) -> bool:
    """A heading, a question or a lead-in answers nothing."""
    text = statement.text
    only_names = words_of(text) <= asked or text.strip("#=-*_ \n") in label_of(statement.passage)
    is_open = text.endswith(("?", "？", ":", "：")) and not statement.is_row
    return text.endswith((".", "。")) or not (only_names or is_open)


def _names_a_stranger(question: str, passage: Passage, is_near: Callable[[str, Passage], bool]) -> bool:
    """A reranker hardly tells one name from another."""
    if crosses_scripts(question, passage.text):
        return False
    lacking = titled_in(question) - words_of(labelled(passage))
    return not all(any(is_near(term, passage) for term in terms_for(name)) for name in lacking)


def _names_another(question: str, statement: Statement, is_near: Callable[[str, Passage], bool]) -> bool:
    """It says "for Oslo" where a question without capitals says "for london", which the document lacks."""
    if not question[1:].islower():
        return False
    asked, own = words_of(question), words_of(statement.labelled)
    taken = {
        word for word, name in _OBJECT.findall(statement.text) if name.istitle() and words_of(name) - asked
    }
    rivals = (words_of(name) - own for word, name in _OBJECT.findall(question) if word in taken)
    return not all(is_near(x, statement.passage) for x in set().union(*rivals))
