"""Which of the retrieved passages are worth a model's time."""

from collections.abc import Sequence

from stoker.library.ask.words import coverage, words_of
from stoker.library.naming import labelled
from stoker.library.passage import Passage

# A reranker's logit is the logarithm of the odds that a passage answers.
_THOUSAND_TO_ONE = 6.9
_FIFTY_TO_ONE = 3.9
_ALWAYS_READ = 2  # the search's other stages may know better than the reranker


def worth_reading(question: str, passages: Sequence[Passage]) -> list[Passage]:
    """The first that may answer, and those that could add to it, in their order."""
    asked = words_of(question)
    if not asked:  # as in "What is this about?"
        return list(passages)
    covered = {each: coverage(asked, words_of(labelled(each))) for each in passages}
    # Rerankers know questions, and underrate requests such as "Summarize…", so the words count too.
    kept = [each for each in passages if (each.relevance or 0) >= -_THOUSAND_TO_ONE or covered[each] > 0.5]
    if not kept:
        return []
    first, *others = kept
    if first.relevance is not None:
        least = first.relevance - _FIFTY_TO_ONE
        near = [each for each in kept if each.relevance is None or each.relevance > least]
        return [each for place, each in enumerate(passages) if place < _ALWAYS_READ or each in near]
    if covered[first]:  # else the words tell nothing: a vector found it
        others = [other for other in others if covered[other] > covered[first] * 2 / 3]
    return [first, *others]
