"""Whether a sentence of the model's follows from the passages, and what is shown if the first does not."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import TYPE_CHECKING, NamedTuple

from stoker.library.ask import excerpts
from stoker.library.ask.choosing.statements import Statement, statements_in
from stoker.library.ask.choosing.weighing import Weighing
from stoker.library.ask.citations import MOST_QUOTES, Quote, Quotes
from stoker.library.ask.phrases import phrases_for
from stoker.library.ask.words import (
    contradicts,
    coverage,
    crosses_scripts,
    is_english,
    is_qualified,
    numbers_among,
    single_words,
    wording,
    words_of,
)
from stoker.library.language import is_latin
from stoker.library.naming import label_of, labelled
from stoker.library.numerals import has_numbers, numbers_added, numbers_in
from stoker.library.passage import Passage

if TYPE_CHECKING:
    from stoker.api.retrieval.classifier import Classifier

_SHORT = 150  # bytes
_NEARLY = 0.6  # of their words, which two sentences share
# A request that no one statement answers.
_SURVEY = re.compile(
    r"(?i)\b(?:summar|overview|outline|describe|explain)|[总總][结結]|概[括述]|介[绍紹]|解[释釋]"
)
_YES_OR_NO = re.compile(r"\W*(?:(yes|是的?|可以|能|有)|no|不是|不可以|不能|[没沒]有)(?:\W+|$)", re.IGNORECASE)


class Shown(NamedTuple):
    text: str
    quotes: list[Quote]
    is_last: bool = False  # the model has gone astray, so no more of its text is wanted


class Support:
    def __init__(
        self,
        question: str,
        passages: Sequence[Passage],
        weighing: Weighing,
        checker: "Callable[[], Classifier | None] | None",
    ) -> None:
        """Without a `checker`, only words are compared."""
        self.question, self.passages, self.weighing = question, passages, weighing
        self._asked, self._checker = words_of(question), checker
        self._quotes = Quotes(question, passages)
        self._statements = [each for passage in passages for each in statements_in(passage)]
        self.needs_answer = bool(self._asked) and not _SURVEY.search(question)

    @property
    def is_hopeless(self) -> bool:
        return not self.passages or (self.needs_answer and self.weighing.is_hopeless)

    def opening(self, claim: str) -> Shown | None:
        """For the model's first sentence: itself, the words of the statement that answers, or nothing."""
        if (statement := self.weighing.choose(claim)) is None:
            return None
        has_every_word = self._asked <= words_of(statement.labelled)
        shown = statement if has_every_word else self.weighing.with_neighbour(statement, claim)
        original = self._quoted(shown, excerpts.whole(shown, self._asked))
        if bare := _YES_OR_NO.fullmatch(claim):
            agrees = has_every_word and contradicts(self.question, statement.text) != bool(bare[1])
            if original is None:
                return self._part_of(statement, claim)
            return Shown(claim, original.quotes) if agrees else original
        quotes = self.quotes_for(claim, statement)
        if quotes and original and self._may_hide_a_slip(claim, statement):
            return original._replace(is_last=not self._is_one_sentence(shown))
        if quotes and not self._is_disputed(claim, statement):
            return Shown(claim, quotes)
        if not self._checker and coverage(self._asked, words_of(statement.labelled)) < 1:
            return None
        if self._swaps_subject(claim, statement):
            return None
        if not has_every_word and self._looks_elsewhere(claim, statement):
            return None
        return original or self._part_of(statement, claim)

    def quotes_for(self, claim: str, answering: Statement | None = None) -> list[Quote]:
        """None at all if it may not be shown. Its numbers must be those of the statement that answers."""
        if self._says_nothing(claim) or self._quotes.misquotes(claim):
            return []
        if crosses_scripts(claim, self.question) and len(words_of(claim) - self._asked) > 4:
            return []
        own = [each for each in self._quotes if answering and _holds(answering, each)]
        if answering and not has_numbers(answering.labelled, numbers_added(claim, self.question)):
            return []
        if answering and crosses_scripts(claim, answering.text):
            return self._translated(claim, answering, own)
        quotes = self._quotes.supporting(claim, own.__contains__)
        if not quotes or self._quotes.invents(claim) or (answering and set(own).isdisjoint(quotes)):
            return []
        statements = [each for each in self._statements if any(_holds(each, quote) for quote in quotes)]
        label, premise = label_of(quotes[0].passage), " ".join(each.text for each in statements)
        if not has_numbers(f"{label} {premise}", numbers_added(claim, self.question)):
            return []
        if any(self._mistakes_column(claim, each) for each in statements if each.is_row):
            return []
        has_subject = self._has_subject(claim, [each.passage for each in quotes])
        if (relation := self._relation(f"{label}. {premise}", claim)) == "entailment":
            return quotes if has_subject or not _differs_in_one_place(claim, premise) else []
        is_prose = not all(each.is_row for each in statements)
        if is_prose and (relation or is_qualified(premise) > is_qualified(claim)):
            return []  # the checker was trained on prose, and without it a lost "not" would pass
        return quotes if has_subject and not contradicts(claim, premise) else []

    def _is_one_sentence(self, statement: Statement) -> bool:
        """In the question's language, so that the model's next sentence can follow it."""
        return statement in self._statements and not crosses_scripts(self.question, statement.text)

    def _quoted(self, statement: Statement, text: str | None) -> Shown | None:
        if text is None:
            return None
        if crosses_scripts(self.question, text):  # the default model changes facts when it translates
            text = phrases_for(self.question).quoting.format(text)
        quotes = [each for each in self._quotes if _holds(statement, each)]
        if statement.is_row:
            values = [each for each in quotes if not words_of(each.text) <= self._asked] or quotes
            quotes = sorted(values, key=lambda each: -len(each.words & self._asked))[:1]
        if len(quotes) > MOST_QUOTES:
            quotes = [replace(quotes[0], end=quotes[-1].end)]
        return Shown(text, quotes, True) if quotes else None

    def _part_of(self, statement: Statement, claim: str) -> Shown | None:
        """Of one that is too long, the clauses around what the reader marks, or else the model says."""
        if _YES_OR_NO.match(claim):  # the clause about the thing that is asked for
            answer = single_words(self.question) & words_of(statement.text)
        else:
            reading = self.weighing.marked_in(statement)
            answer = single_words(reading.text if reading else claim) - self._asked
        return self._quoted(statement, excerpts.around(statement, answer))

    def _looks_elsewhere(self, claim: str, statement: Statement) -> bool:
        """Whether the model answers from another statement, so that one of the two is wrong."""
        added = single_words(claim) - self._asked
        if not added or coverage(added, words_of(statement.text)) > 0.5 or self.weighing.is_named(statement):
            return False
        return not self.weighing.marked_in(statement) and bool(self.quotes_for(claim))

    def _swaps_subject(self, claim: str, statement: Statement) -> bool:
        """Whether it says of sick leave, say, what the statement says of holidays."""
        added = words_of(claim) - self._asked
        if not added or coverage(added, words_of(statement.labelled)) < 1:
            return False
        taken = single_words(claim) & self._asked
        if self.weighing.is_named(statement) or taken <= words_of(labelled(statement.passage)):
            return False
        said, own = words_of(claim), words_of(statement.text)
        is_alike = min(coverage(said, own), coverage(own, said)) >= _NEARLY
        if is_alike and not self.weighing.is_sure_of(statement):
            return True
        if statement.is_row:  # which the checker misreads
            return False
        relation = self._relation(f"{label_of(statement.passage)}. {statement.text}", claim)
        if relation == "contradiction":
            return True
        return is_alike and relation != "entailment" and _differs_in_one_place(claim, statement.text)

    def _may_hide_a_slip(self, claim: str, statement: Statement) -> bool:
        """The checker misses swapped roles, and reads only English."""
        if not self._checker or statement.is_row or _YES_OR_NO.match(claim):
            return False
        if crosses_scripts(self.question, statement.text):  # a translation may take the wrong number
            return len(numbers_added(statement.text, self.question)) > 1
        if not is_english(self.question):
            return True
        has_several = len(numbers_added(statement.text, self.question)) > 1
        if has_several and numbers_added(claim, self.question) and not self.weighing.marked_in(statement):
            return True
        is_short = len(statement.text.encode()) <= _SHORT
        return is_short and words_of(claim) == words_of(statement.text)

    def _is_disputed(self, claim: str, statement: Statement) -> bool:
        """Whether the reader finds another answer in the same statement."""
        if _YES_OR_NO.match(claim) or (reading := self.weighing.marked_in(statement)) is None:
            return False
        marked, numbers = words_of(reading.text) - self._asked, numbers_added(claim, self.question)
        if numbers and numbers_in(reading.text):
            return not any(has_numbers(reading.text, [number]) for number in numbers)
        return bool(marked) and marked.isdisjoint(words_of(claim))

    def _says_nothing(self, claim: str) -> bool:
        """It only repeats the question, or a heading."""
        added = single_words(claim) - self._asked
        return not _YES_OR_NO.match(claim) and any(added <= words_of(label_of(p)) for p in self.passages)

    def _mistakes_column(self, claim: str, row: Statement) -> bool:
        """Whether the row has another number, under a name that is closer to the question."""
        stated = set().union(*numbers_added(claim, self.question))
        cells = [cell.rpartition(": ") for cell in row.text.split(" | ")]
        named = [
            (len(words_of(name) & self._asked), bool(stated & set().union(*numbers)))
            for name, _, value in cells
            if (numbers := numbers_in(value, spelled=False))
        ]
        return any(is_stated for _, is_stated in named) and not max(named)[1]

    def _has_subject(self, claim: str, passages: Sequence[Passage]) -> bool:
        """What it takes from the question stands in the passages."""
        around = set[str]().union(*(words_of(labelled(passage)) for passage in passages))
        taken = words_of(claim) & self._asked
        return not taken or coverage(taken, around) == 1

    def _translated(self, claim: str, statement: Statement, quotes: list[Quote]) -> list[Quote]:
        """Across languages, only numbers and words in the document's own script can be checked."""
        numbers = numbers_added(claim, self.question, spelled=True)
        added = words_of(claim) - self._asked - numbers_among(words_of(claim))
        copied = {word for word in added if not crosses_scripts(word, statement.text)}
        if not copied <= words_of(statement.labelled) or self._mistakes_column(claim, statement):
            return []
        holding = (q for q in quotes if q.words & copied or any(has_numbers(q.text, [n]) for n in numbers))
        return list(holding)[:1]

    def _relation(self, premise: str, claim: str) -> str | None:
        """The checker's label, or None if no model can tell."""
        if not (self._checker and is_english(self.question) and is_latin(premise) and is_latin(claim)):
            return None
        if (checker := self._checker()) is None:
            return None
        (result,) = checker.classify([(" ".join(premise.split()), claim)], too_long="cut")
        return result.label


def _differs_in_one_place(claim: str, text: str) -> bool:
    matcher = SequenceMatcher(None, wording(claim).split(), wording(text).split())
    edits = [kind for kind, *_ in matcher.get_opcodes()]
    return edits[0] == "equal" and edits[1::2] == ["replace"]


def _holds(statement: Statement, quote: Quote) -> bool:
    return statement.overlaps(quote.passage, quote.start, quote.end)
