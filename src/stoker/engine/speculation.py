"""Guessing a reply's next tokens, so that one step can check several. A guess changes only the speed."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from stoker.engine.cache.prefixes import PrefixCache
from stoker.engine.cache.stream import Stream
from stoker.engine.engine import Advance, Engine
from stoker.engine.prompt import Prompt, common_length
from stoker.engine.sampler import Sampler

MOST_DRAFTED = 11
_OVERHEAD = 0.15  # of a step: what checking any draft costs, with a margin
_FIRST_COST = 0.25
# For matches of 2, 3, ... tokens, the chance that the next token repeats too, until the text shows its own.
_FIRST_CHANCES = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85)
_SHORTEST, _LONGEST = 2, 1 + len(_FIRST_CHANCES)
_CANDIDATES = 16
_FIRST_MODEL_CHANCE = 0.75


class Pace:
    """What one more token in a step costs, as a share of a step of one."""

    def __init__(self) -> None:
        self.cost = _FIRST_COST
        self._single = 0.0

    def record(self, tokens: int, seconds: float) -> None:
        if tokens == 1:
            self._single += (seconds - self._single) * (0.2 if self._single else 1)
            self.cost += (_FIRST_COST - self.cost) * 0.01  # so that a bad spell is tried again
        elif self._single:
            self.cost += (min(max((seconds / self._single - 1) / (tokens - 1), 0.05), 1) - self.cost) * 0.2


class Chance:
    """How often a kind of guess has lately been right."""

    def __init__(self, first: float) -> None:
        self.value, self._weight = first, 4

    def record(self, outcome: float) -> None:
        self._weight = min(self._weight + 1, 24)
        self.value += (outcome - self.value) / self._weight


def best_length(chances: Iterable[float], cost: float) -> int:
    """How many guesses give the most tokens for the time, if each is right by its chance."""
    best, best_rate, reached, tokens = 0, 1.0, 1.0, 1.0
    for count, chance in enumerate(chances, 1):
        reached *= chance
        tokens += reached
        if (rate := tokens / (1 + _OVERHEAD + count * cost)) > best_rate:
            best, best_rate = count, rate
    return best


class Lookup:
    """Guesses that the text goes on as it did where its last tokens stood before.

    It is scored on every token, drafted or not, so learning that it does not pay costs no step.
    """

    def __init__(self, prompt_length: int) -> None:
        self._prompt_length = prompt_length
        self._following: defaultdict[tuple[int, int], list[int]] = defaultdict(list)  # a pair's ends
        self._chances = [Chance(first) for first in _FIRST_CHANCES]
        self._known = _SHORTEST - 1
        self._source, self._matched = 0, 0  # the guess is tokens[source], after this many equal tokens

    def propose(self, tokens: Sequence[int], most: int, cost: float) -> list[int]:
        for end in range(self._known + 1, len(tokens) + 1):
            self._see(tokens, end)
        self._known = max(self._known, len(tokens))
        if not self._matched:
            return []
        count = best_length((self._chance(self._matched + ahead).value for ahead in range(most)), cost)
        return list(itertools.islice(itertools.cycle(tokens[self._source : self._source + count]), count))

    def _see(self, tokens: Sequence[int], end: int) -> None:
        earlier = self._following[tokens[end - 2], tokens[end - 1]]
        right = bool(self._matched) and tokens[self._source] == tokens[end - 1]
        if self._matched:
            self._chance(self._matched).record(right)
        if right:
            self._source, self._matched = self._source + 1, self._matched + 1
        elif end >= self._prompt_length:
            matches = [(_match_length(tokens, place, end), place) for place in earlier[-_CANDIDATES:]]
            self._matched, self._source = max(matches, default=(0, 0))
        earlier.append(end)

    def _chance(self, matched: int) -> Chance:
        return self._chances[min(matched, _LONGEST) - _SHORTEST]


def _match_length(tokens: Sequence[int], place: int, end: int) -> int:
    length = _SHORTEST
    while length < min(place, _LONGEST) and tokens[place - length - 1] == tokens[end - length - 1]:
        length += 1
    return length


class DraftModel:
    """A smaller model with the same tokens, and its own prefix cache."""

    def __init__(self, engine: Engine, served: Engine, cache_bytes: int) -> None:
        self.engine = engine
        self.cache = PrefixCache(cache_bytes)
        self.cost = engine.decoder.weight_count / served.decoder.weight_count
        self.vocabulary = served.decoder.vocabulary


class ModelDrafts:
    """One reply's guesses from a draft model. Drawn with the reply's random numbers, more are right."""

    def __init__(self, model: DraftModel, sampler: Sampler, prompt: Prompt) -> None:
        self._model, self._sampler, self._prompt = model, sampler, prompt
        self._stream = model.engine.stream()
        self._guesses: list[int] = []
        self._start = model.engine.stream()  # as it was before them: a recurrence cannot go back so far
        self._chance = Chance(_FIRST_MODEL_CHANCE)

    def propose(self, tokens: Sequence[int], most: int, cost: float) -> list[int]:
        engine, stream = self._model.engine, self._settled(tokens)
        most = min(most, engine.capacity - len(tokens))
        count = best_length([self._chance.value] * most, cost + self._model.cost)
        unseen = list(tokens[stream.length : stream.length + engine.decoder.batch])
        if not count or max(unseen) >= engine.decoder.vocabulary:
            self._chance.value += (_FIRST_MODEL_CHANCE - self._chance.value) * 0.01  # to try again later
            return []
        if stream.length + len(unseen) < len(tokens):  # a long prompt is caught up with over several steps
            engine.step([Advance(stream, unseen, 0)])
            return []
        drafted: list[int] = []
        logits = np.full(self._model.vocabulary, -np.inf, np.float32)
        while len(drafted) < count and max(unseen) < engine.decoder.vocabulary:
            (rows,) = engine.step([Advance(stream, unseen, 1)])
            logits[: rows.shape[1]] = engine.finite(rows)[0, : len(logits)]
            unseen = [self._sampler.sample(logits, ahead=len(drafted))]
            drafted += unseen
            if len(drafted) == 1:
                self._start = stream.fork(stream.length)
        self._guesses = drafted
        return drafted

    def close(self, tokens: Sequence[int]) -> None:
        self._model.cache.add(self._prompt.with_ids(tokens), self._settled(tokens))

    def _settled(self, tokens: Sequence[int]) -> Stream:
        """The stream without the guesses that were wrong, and short of at least the last token."""
        right = common_length(self._guesses, tokens[self._start.length :])
        for place in range(min(right + 1, len(self._guesses), len(tokens) - self._start.length)):
            self._chance.record(place < right)
        if self._guesses:
            # If their step was braked, no token has come since, and even the start is one too far.
            length = min(self._start.length + right, len(tokens) - 1)
            self._stream = max(self._stream, self._start, key=lambda stream: stream.rewind_point(length))
            self._stream.rewind(self._stream.rewind_point(length))
            self._guesses, self._start = [], self._model.engine.stream()
        elif not self._stream.length:
            self._stream = self._model.cache.find(self._prompt.with_ids(tokens[:-1])).stream or self._stream
        return self._stream
