"""Which statement answers the question, if any: the signs of several models, weighed together.

`benchmarks/documents/fit.py` finds the weights. Their sum is the logarithm of a statement's odds.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from stoker.library.ask.choosing.quantities import asks_for_one, lacks_number, lacks_unit
from stoker.library.ask.choosing.readings import Reader, Reading
from stoker.library.ask.choosing.statements import Statement
from stoker.library.ask.words import coverage, crosses_scripts, latin_names_in, without, words_of
from stoker.library.naming import labelled, name_of
from stoker.library.numerals import clauses_named, clauses_opened, has_numbers, numbers_added
from stoker.library.passage import Passage

if TYPE_CHECKING:
    from stoker.api.retrieval.reranker import Reranker


class Signs(NamedTuple):
    always: float = 1
    fit: float = 0  # the reranker's logit
    unread_fit: float = 0  # the same where no reader helps, and it counts for more
    lag: float = 0  # behind the best statement's
    is_first: float = 0  # whether it stands in the search's best passage
    has_every_word: float = 0  # of the question
    lacks_name: float = 0  # of the question, which its document's passages do not have
    lacks_quantity: float = 0  # which the question asks for
    lacks_unit: float = 0
    crosses_scripts: float = 0
    crosses_idly: float = 0  # although the best passage is in the question's script
    doubt: float = 0  # the logarithm of the chat model's chance of refusing
    holds: float = 0  # this share of the words that the chat model adds to the question, times its sureness
    lacks_numbers: float = 0  # of the chat model
    is_read: float = 0  # whether the reader knows its language
    margin: float = 0  # of the reader's mark in its passage, over there being no answer
    is_marked: float = 0
    lead: float = 0  # the margin, if the mark is in this statement and is preferred
    margin_alone: float = 0  # when it reads only this statement, which it does for the likeliest few


WEIGHTS = Signs(
    always=-2.39,
    fit=0.08,
    unread_fit=0.49,
    lag=0.21,
    is_first=0.53,
    has_every_word=1.04,
    lacks_name=-0.41,
    lacks_quantity=-1.26,
    lacks_unit=-3.3,
    crosses_scripts=0.95,
    crosses_idly=-3.36,
    doubt=-0.31,
    holds=2.39,
    lacks_numbers=-0.9,
    is_read=-0.99,
    margin=0.18,
    is_marked=1.49,
    lead=0.16,
    margin_alone=0.1,
)
LEAST_ODDS = 1.0
_SURE = 0.5  # the reranker's logit
_LEAST_DOUBT = 0.001
_WIDEST_MARGIN = 8.0
_PASSAGES_READ, _STATEMENTS_READ = 3, 2
_NEARLY_AS_LIKELY = 2.0  # in odds
_CLOSED = re.compile(r"(?i)^(?:is|are|was|were|do|does|did|can|may|must|will|has|have)\b|[吗嗎]|是否")


class Weighing:
    def __init__(
        self,
        question: str,
        passages: Sequence[Passage],
        statements: list[Statement],
        reranker: "Reranker | None",
        reader: Callable[[], Reader | None],
    ) -> None:
        """`reader` gives None if none knows the question's language."""
        self._question, self._asked, self._reader = question, words_of(question), reader
        clauses = set(clauses_named(question))
        opened = [
            each for each in statements if clauses <= {*clauses_opened(each.passage.heading, each.text)}
        ]
        self._clause = opened[0] if clauses and len(opened) == 1 else None  # models hardly tell numbers apart
        if reranker is None:
            statements = [x for x in statements if coverage(self._asked, words_of(x.labelled)) > 0.5]
        self._signs = self._first_signs(statements, passages, reranker) if statements else {}
        self.doubt = 0.0
        """The chat model's chance of refusing, once it is known."""
        self._sureness: float | None = None

    def hear(self, piece: str, logprob: float) -> None:
        """The chance of the chat model's first word that is not the question's tells how sure it is."""
        if self._sureness is None and words_of(piece) and piece.strip().lower() not in self._question.lower():
            self._sureness = math.exp(logprob)

    def keep(self, passages: Sequence[Passage]) -> None:
        self._signs = {each: signs for each, signs in self._signs.items() if each.passage in passages}
        self._clause = self._clause if self._clause and self._clause.passage in passages else None

    @property
    def likeliest(self) -> Statement | None:
        """Before any other model is asked, and only if the reranker thinks that it answers."""
        fits = {each: signs.fit for each, signs in self._signs.items() if signs.fit > 0}
        first = next(iter(self._signs)).passage if fits else None
        return self._clause or max(fits, key=lambda each: fits[each] + (each.passage == first), default=None)

    @property
    def is_hopeless(self) -> bool:
        """Whether nothing that the chat model might write could make a statement likely enough."""
        best_cases = (
            signs._replace(holds=not signs.crosses_scripts, margin_alone=signs.is_read * _WIDEST_MARGIN)
            for signs in self._read().values()
        )
        return not self._clause and all(odds(signs) < LEAST_ODDS for signs in best_cases)

    def choose(self, claim: str) -> Statement | None:
        """`claim` is the chat model's first sentence."""
        found = self._odds(claim)
        likely = [each for each in found if found[each] >= LEAST_ODDS]
        # A small model takes "student members pay" for "members pay", which the reranker does not.
        first = (each for each in likely if not self._signs[each].lag and asks_for_one(self._question))
        exact = (x for x in first if self._asked <= words_of(x.text) and not self._signs[x].lacks_quantity)
        return self._clause or next(exact, None) or max(likely, key=found.__getitem__, default=None)

    def is_named(self, statement: Statement) -> bool:
        """Whether it opens the clause whose number the question gives."""
        return statement == self._clause

    def is_sure_of(self, statement: Statement) -> bool:
        """Whether the reranker alone takes it for the answer, in whatever words."""
        return self.is_named(statement) or self._signs[statement].fit >= _SURE

    def with_neighbour(self, statement: Statement, claim: str) -> Statement:
        """Joined with the sentence beside it, if that is the next in odds and nearly as likely."""
        found = self._odds(claim)
        least = found.pop(statement) - _NEARLY_AS_LIKELY
        rival = max(found, key=found.__getitem__, default=statement)
        is_close = found.get(rival, -math.inf) > least and not self.is_named(statement)
        return (is_close and statement.joined(rival)) or statement

    def signs(self, claim: str) -> dict[Statement, Signs]:
        added, numbers = words_of(claim) - self._asked, numbers_added(claim, self._question)
        added = added or (self._asked if _CLOSED.search(self._question) else added)  # as in "Yes."
        sureness = bool(added) * (1 if self._sureness is None else self._sureness)
        found = {
            each: signs._replace(
                holds=0 if signs.crosses_scripts else sureness * coverage(added, words_of(each.text)),
                lacks_numbers=not has_numbers(each.text, numbers),
            )
            for each, signs in self._read().items()
        }
        if reader := self._reader() if found else None:
            for each in sorted(found, key=lambda each: -odds(found[each]))[:_STATEMENTS_READ]:
                if odds(found[each]._replace(margin_alone=_WIDEST_MARGIN)) >= LEAST_ODDS:
                    found[each] = found[each]._replace(margin_alone=_margin(reader.of_statement(each)))
        return found

    def marked_in(self, statement: Statement) -> Reading | None:
        """If the reader prefers that to no answer."""
        reading = (reader := self._reader()) and reader.of_statement(statement)
        return reading if reading and reading.margin > 0 else None

    def _odds(self, claim: str) -> dict[Statement, float]:
        return {each: odds(signs) for each, signs in self.signs(claim).items()}

    def _read(self) -> dict[Statement, Signs]:
        reader = self._reader() if self._signs else None
        passages = list(dict.fromkeys(each.passage for each in self._signs))[:_PASSAGES_READ]
        found = {}
        for each, signs in self._signs.items():
            reading = reader.of_passage(each.passage) if reader and each.passage in passages else None
            is_marked = bool(reading and reading.marks(each))
            is_read = bool(reader) and not signs.crosses_scripts
            found[each] = signs._replace(
                unread_fit=0 if is_read else signs.fit,
                doubt=math.log(self.doubt + _LEAST_DOUBT),
                is_read=is_read,
                margin=_margin(reading),
                is_marked=is_marked,
                lead=is_marked * max(_margin(reading), 0),
            )
        return found

    def _first_signs(
        self, statements: list[Statement], passages: Sequence[Passage], reranker: "Reranker | None"
    ) -> dict[Statement, Signs]:
        question, names = self._question, latin_names_in(self._question)
        if reranker:
            whole = reranker.score(question, [each.labelled for each in statements], too_long="cut").tolist()
            fits = [(a + b) / 2 for a, b in zip(whole, _focused(question, statements, reranker), strict=True)]
        else:  # as a logit: sure with every word, and unlikely with half of them
            whole = fits = [16 * coverage(self._asked, words_of(each.labelled)) - 9 for each in statements]
        known: dict[str, set[str]] = {}
        for passage in passages:
            known.setdefault(passage.source, set()).update(words_of(labelled(passage)))
        found = {}
        for each, logit, fit in zip(statements, whole, fits, strict=True):
            words, crosses = known[each.passage.source], crosses_scripts(question, each.passage.text)
            found[each] = Signs(
                fit=fit,
                lag=logit - max(whole),
                is_first=each.passage == passages[0],
                has_every_word=self._asked <= words_of(each.labelled),
                lacks_name=not crosses and not names <= words,
                lacks_quantity=lacks_number(question, each.text),
                lacks_unit=lacks_unit(question, each.labelled if each.is_row else each.text),
                crosses_scripts=crosses,
                crosses_idly=crosses and not crosses_scripts(question, passages[0].text),
            )
        return found


def odds(signs: Signs) -> float:
    return math.fsum(sign * weight for sign, weight in zip(signs, WEIGHTS, strict=True))


def _margin(reading: Reading | None) -> float:
    return min(max(reading.margin, -_WIDEST_MARGIN), _WIDEST_MARGIN) if reading else 0


def _focused(question: str, statements: Sequence[Statement], reranker: "Reranker") -> list[float]:
    """Without the words that only name the document, which favour any statement that repeats them."""
    groups: dict[str, list[Statement]] = {}
    for each in statements:
        rest = without(question, f"{name_of(each.passage.source)} {each.passage.title or ''}")
        groups.setdefault(rest if words_of(rest) else question, []).append(each)
    logits: dict[Statement, float] = {}
    for rest, group in groups.items():
        scores = reranker.score(rest, [each.text for each in group], too_long="cut")
        logits |= zip(group, scores.tolist(), strict=True)
    return [logits[each] for each in statements]
