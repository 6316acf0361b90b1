"""Which of the retrieved passages are worth a model's time, and how well they match the question."""

import enum
from collections.abc import Sequence
from pathlib import PurePath

from stoker.library.ask.words import coverage, words_of
from stoker.library.naming import labelled
from stoker.library.passage import Passage

# A reranker's logit is the logarithm of the odds that a passage answers.
_EVEN = 0.0
_THOUSAND_TO_ONE = 6.9
_HUNDRED_TO_ONE = 4.6


class Match(enum.IntEnum):
    NONE = enum.auto()
    WEAK = enum.auto()
    STRONG = enum.auto()
    FULL = enum.auto()


def _covered(asked: set[str], passage: Passage) -> float:
    text = f"{PurePath(passage.source).name}\n{labelled(passage)}"
    return coverage(asked, words_of(text))


def _match(asked: set[str], passage: Passage) -> Match:
    """Rerankers know questions, and underrate requests such as "Summarize…", so the words count too."""
    covered, relevance = _covered(asked, passage), passage.relevance
    if not asked:  # as in "What is this about?"
        return Match.STRONG
    if relevance is not None and relevance < -_THOUSAND_TO_ONE:
        return Match.WEAK if covered > 0.5 else Match.NONE
    if covered == 1 and len(asked) > 1:
        return Match.FULL
    return Match.STRONG if covered > 0.5 or (relevance is not None and relevance > _EVEN) else Match.WEAK


def weigh(question: str, passages: Sequence[Passage]) -> tuple[Match, list[Passage]]:
    """The best match among the passages, and those that could add to the first one, in their order."""
    asked = words_of(question)
    matches = {passage: match for passage in passages if (match := _match(asked, passage)) != Match.NONE}
    if not matches:
        return Match.NONE, []
    first, *others = matches
    if first.relevance is not None and asked:
        least = first.relevance - _HUNDRED_TO_ONE
        others = [other for other in others if other.relevance is None or other.relevance > least]
    elif covered := _covered(asked, first):  # else the words tell nothing: a vector found it
        others = [other for other in others if _covered(asked, other) > covered * 2 / 3]
    chosen = [first, *others]
    return max(matches[passage] for passage in chosen), chosen
