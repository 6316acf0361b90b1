"""Whether a sentence of the model's follows from the passages, and whether it answers the question."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

from stoker.library.ask.citations import MOST_QUOTES, Quote, Quotes
from stoker.library.ask.readings import Reading
from stoker.library.ask.statements import Statement, names_a_stranger, statements_in
from stoker.library.ask.words import (
    contradicts,
    coverage,
    crosses_scripts,
    is_english,
    single_words,
    words_of,
)
from stoker.library.language import is_latin
from stoker.library.naming import label_of, labelled
from stoker.library.numerals import numbers_in
from stoker.library.passage import Passage

if TYPE_CHECKING:
    from stoker.api.retrieval.classifier import Classifier

_LONGEST_QUOTED = 450  # bytes: more is a passage, not an answer
_SHORT = 150  # bytes
_HALF = 0.5
_CLOSE = 2 / 3  # of the question's words, in a passage
_RESTATED = 0.8  # of the question's words
# A request that no one statement answers.
_SURVEY = re.compile(
    r"(?i)\b(?:summar|overview|outline|describe|explain)|[总總][结結]|概[括述]|介[绍紹]|解[释釋]"
)
_YES_OR_NO = re.compile(r"\W*(?:(yes|是的?|可以|能|有)|no|不是|不可以|不能|[没沒]有)(?:\W+|$)", re.IGNORECASE)


class Support:
    def __init__(
        self,
        question: str,
        passages: Sequence[Passage],
        answering: Sequence[Statement],
        checker: "Callable[[], Classifier | None] | None",
        readings: Callable[[], list[Reading] | None],
    ) -> None:
        """`checker` is None if no reranker has weighed the statements: then only words are compared.

        `readings` takes time, so it is asked only in doubt. It gives None if it cannot read the question.
        """
        self._readings = readings
        self.question, self.passages = question, passages
        self._asked, self._checker = words_of(question), checker
        self._quotes = Quotes(question, passages)
        self._statements = [each for passage in passages for each in statements_in(passage)]
        self._answering = [each for each in answering if each.passage in passages]
        self.needs_answer = bool(self._asked) and not _SURVEY.search(question)

    @property
    def is_sure(self) -> bool:
        return bool(self._answering) or not self.needs_answer

    @property
    def is_marked(self) -> bool:
        """Whether the reader finds an answer."""
        return any(reading.is_sure for reading in self._readings() or ())

    @property
    def is_hopeless(self) -> bool:
        """Whether nothing that the model might write could be shown."""
        if not self.passages:
            return True
        return not (
            self.is_sure or self._checker is None or is_english(self.question) or self._is_first_close
        )

    @property
    def _is_first_close(self) -> bool:
        return coverage(self._asked, words_of(labelled(self.passages[0]))) >= _CLOSE

    def last_resort(self) -> tuple[str, list[Quote]] | None:
        """The statement that is itself the answer where the model's wording fails, with its quotes."""
        if not self._answering or not self.needs_answer or (readings := self._readings()) is None:
            return self.best()
        marked = [each.statements[0] for each in readings if each.is_sure and not each.statements[1:]]
        return self.best([each for each in marked if each == self._answering[0]])

    def agreed(self, claim: str) -> tuple[str, list[Quote]] | None:
        """The answer, if the model gives the one that the reader marks: two that err seldom err alike.

        It is the model's sentence if that follows from the text, and else the text's own words.
        """
        if (readings := self._readings()) is None:
            return self._located(claim)
        for reading in readings:
            passage = reading.statements[0].passage
            overlaps = (q for q in self._quotes if q.start < reading.end and reading.start < q.end)
            quotes = [quote for quote in overlaps if quote.passage == passage][:MOST_QUOTES]
            if not quotes or not reading.is_in(claim, self._asked):
                continue
            premise = f"{label_of(passage)}. {' '.join(each.text for each in reading.statements)}"
            if self._has_numbers(claim, premise) and self._entails(premise, claim):
                return claim, quotes
            is_named = coverage(self._asked, words_of(labelled(passage))) >= _HALF
            # Both models take sick leave for holidays. The reranker alone has its doubts.
            if reading.is_sure and is_named and (passage.relevance or 0) > 0:
                is_whole = self._answering[:1] == reading.statements and not reading.statements[0].is_row
                return (is_whole and self.best()) or (reading.text, quotes)
        return None

    def _located(self, claim: str) -> tuple[str, list[Quote]] | None:
        """Where no reader can agree: the one sentence of a close passage that has the model's numbers."""
        stated = self._numbers_added(claim)
        if not (stated and self._checker and self._is_first_close) or names_a_stranger(
            self.question, self.passages
        ):
            return None
        found = [each for each in statements_in(self.passages[0]) if self._has_numbers(claim, each.text)]
        is_plain = len(found) == 1 and not found[0].is_row and found[0].is_about(self.question)
        return self.best(found) if is_plain else None

    def best(self, among: Sequence[Statement] | None = None) -> tuple[str, list[Quote]] | None:
        for statement in (self._answering if among is None else among)[:1]:
            text = " ".join(statement.text.lstrip("-*+• ").split())
            if len(text.encode()) <= _LONGEST_QUOTED and not crosses_scripts(self.question, text):
                quotes = [each for each in self._quotes if _holds(statement, each)]
                if statement.is_row:
                    values = [each for each in quotes if not words_of(each.text) <= self._asked] or quotes
                    quotes = sorted(values, key=lambda each: -len(each.words & self._asked))[:1]
                return (text, quotes[:MOST_QUOTES]) if quotes else None
        return None

    def original_of(self, claim: str) -> tuple[str, list[Quote]] | None:
        """The best statement, if a first sentence only rewords it in a way that no check would catch.

        The checker misses swapped roles, and reads only English.
        """
        if (
            not (self._checker and self.needs_answer)
            or _YES_OR_NO.match(claim)
            or (best := self.best()) is None
        ):
            return None
        text, quotes = best[0], self._quotes.supporting(claim, self._is_best)
        if self._answering[0].is_row or not quotes or not all(map(self._is_best, quotes)):
            return None
        is_short = len(text.encode()) <= _SHORT
        if is_english(self.question):
            return best if is_short and words_of(claim) == words_of(text) else None
        return best if is_short or len(numbers_in(text, spelled=False)) > 1 else None

    def disagrees(self, claim: str) -> bool:
        """Whether the model answers from elsewhere than the best statement, so that neither is sure."""
        quotes = [] if self._says_nothing(claim) else self._quotes.supporting(claim, self._is_best)
        if quotes or not self._answering:
            return bool(quotes) and not any(map(self._is_best, quotes))
        read = " ".join(passage.text for passage in self.passages)
        return self._has_numbers(claim, read) and not self._has_numbers(claim, self._answering[0].labelled)

    def _is_best(self, quote: Quote) -> bool:
        return any(_holds(statement, quote) for statement in self._answering[:1])

    def quotes_for(self, claim: str, *, is_first: bool) -> list[Quote]:
        """None at all if it may not be shown. An answer's first sentence must also answer the question."""
        if bare := _YES_OR_NO.fullmatch(claim):
            text, quotes = self.best() or ("", [])
            return quotes if contradicts(self.question, text) != bool(bare[1]) else []
        if self._says_nothing(claim) or self._quotes.misquotes(claim):
            return []
        if crosses_scripts(claim, self.question) and len(words_of(claim) - self._asked) > 4:
            return []
        quotes = self._quotes.supporting(claim, lambda each: self._is_answering([each]))
        if not quotes or self._quotes.invents(claim):
            return self._translated(claim)
        statements = [each for each in self._statements if any(_holds(each, quote) for quote in quotes)]
        premise = " ".join(each.text for each in statements)
        if not self._has_numbers(claim, f"{label_of(quotes[0].passage)} {premise}"):
            return []
        if any(self._mistakes_column(claim, each) for each in statements if each.is_row):
            return []
        is_entailed = self._entails(f"{label_of(quotes[0].passage)}. {premise}", claim)
        # The checker was trained on prose, so it may fail to see what a row says.
        if is_entailed is False and not all(each.is_row for each in statements):
            return []
        if not is_entailed and (contradicts(claim, premise) or not self._has_subject(claim, quotes)):
            return []
        if is_first and self.needs_answer and not self._answers(claim, statements, is_entailed):
            return []
        return quotes

    def _says_nothing(self, claim: str) -> bool:
        """It only repeats the question, or a heading."""
        added = single_words(claim) - self._asked
        return not _YES_OR_NO.match(claim) and any(added <= words_of(label_of(p)) for p in self.passages)

    def _answers(self, claim: str, statements: list[Statement], is_entailed: bool | None) -> bool:
        if is_entailed and coverage(self._asked, words_of(claim)) >= _RESTATED:
            return any(each.is_about(self.question) for each in statements)
        if stated := self._numbers_added(claim):  # else a number could come from a statement beside the point
            statements = [each for each in statements if any(stated & n for n in numbers_in(each.text))]
        if self._checker is None:
            return any(coverage(self._asked, words_of(each.labelled)) > 0.5 for each in statements)
        return any(each in self._answering for each in statements)

    def _mistakes_column(self, claim: str, row: Statement) -> bool:
        """Whether the row has another number, under a name that is closer to the question."""
        stated = self._numbers_added(claim)
        cells = [cell.rpartition(": ") for cell in row.text.split(" | ")]
        named = [
            (len(words_of(name) & self._asked), bool(stated & set().union(*numbers)))
            for name, _, value in cells
            if (numbers := numbers_in(value, spelled=False))
        ]
        return any(is_stated for _, is_stated in named) and not max(named)[1]

    def _numbers_added(self, claim: str) -> set[Decimal]:
        given = set().union(*numbers_in(self.question))
        return set().union(*(values for values in numbers_in(claim, spelled=False) if not values & given))

    def _is_answering(self, quotes: list[Quote]) -> bool:
        return any(_holds(statement, quote) for statement in self._answering for quote in quotes)

    def _has_subject(self, claim: str, quotes: list[Quote]) -> bool:
        """What it takes from the question stands in the passage, unless a reranker sees the same sense."""
        if self._checker and self._is_answering(quotes):
            return True
        around = set[str]().union(*(words_of(labelled(quote.passage)) for quote in quotes))
        taken = words_of(claim) & self._asked
        return not taken or coverage(taken, around) == 1

    def _has_numbers(self, claim: str, premise: str) -> bool:
        known = set().union(*numbers_in(premise), *numbers_in(self.question))
        return all(values & known for values in numbers_in(claim, spelled=False))

    def _translated(self, claim: str) -> list[Quote]:
        """Across languages only a number can be checked."""
        stated = self._numbers_added(claim)
        for statement in self._answering[:1]:
            if crosses_scripts(claim, statement.text) and self._has_numbers(claim, statement.text):
                quotes = (each for each in self._quotes if _holds(statement, each))
                return [each for each in quotes if any(stated & n for n in numbers_in(each.text))][:1]
        return []

    def _entails(self, premise: str, claim: str) -> bool | None:
        """None if no model can tell."""
        if not (self._checker and is_english(self.question) and is_latin(premise) and is_latin(claim)):
            return None
        if (checker := self._checker()) is None:
            return None
        (result,) = checker.classify([(" ".join(premise.split()), claim)], too_long="cut")
        return result.label == "entailment"


def _holds(statement: Statement, quote: Quote) -> bool:
    return statement.passage == quote.passage and quote.start < statement.end and statement.start < quote.end
