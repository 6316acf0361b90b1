"""Guessing a reply's next tokens, so that one step can check several: what pays, and prompt lookup."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

MOST_DRAFTED = 11
_OVERHEAD = 0.05  # of a step: what checking any draft costs, with a margin
_FIRST_COST = 0.2
# For matches of 2, 3, ... tokens, the chance that the next token repeats too, until the text shows its own.
_FIRST_CHANCES = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85)
_SHORTEST, _LONGEST = 2, 1 + len(_FIRST_CHANCES)
_CANDIDATES = 16
# A draft model's guesses are graded by how close their runner-up came. Each grade has its own chance.
_DOUBTS = (0.01, 0.05, 0.15, 0.35, 0.65)
_FIRST_GRADE_CHANCES = (0.95, 0.85, 0.7, 0.55, 0.45, 0.3)
_LOST = 12  # wrong guesses in a row. The grades learn one by one, and would take far more to give up


class Pace:
    """What one more token in a step costs, as a share of a step of one."""

    def __init__(self) -> None:
        self.cost = _FIRST_COST
        self.single = 0.0  # the seconds of such a step, once one was timed

    def record(self, tokens: int, seconds: float) -> None:
        if tokens == 1:
            self.single += (seconds - self.single) * (0.2 if self.single else 1)
            self.cost += (_FIRST_COST - self.cost) * 0.01  # so that a bad spell is tried again
        elif self.single:
            self.cost += (min(max((seconds / self.single - 1) / (tokens - 1), 0.05), 1) - self.cost) * 0.2


class Chance:
    """How often a kind of guess has lately been right."""

    def __init__(self, first: float, memory: int = 24, weight: int = 4) -> None:
        """`first` counts as `weight` outcomes."""
        self.value, self._weight, self._memory = first, weight, memory

    def record(self, outcome: float) -> None:
        self._weight = min(self._weight + 1, self._memory)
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

    def propose(self, tokens: Sequence[int], most: int, cost: float, least: float = 0) -> list[int]:
        """Nothing, unless the first guess has at least the chance `least`."""
        for end in range(self._known + 1, len(tokens) + 1):
            self._see(tokens, end)
        self._known = max(self._known, len(tokens))
        if not self._matched or self._chance(self._matched).value < least:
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


class Odds:
    """What a draft model's guesses have lately been worth, and what they cost. Times are in plain steps."""

    def __init__(self, cost: float) -> None:
        self.cost = cost  # of making a guess
        self._chances = [Chance(first, 64) for first in _FIRST_GRADE_CHANCES]
        self._shares = [Chance(1 / len(self._chances), 64) for _ in self._chances]  # of all guesses
        self._tokens, self._time = Chance(1), Chance(1)  # of a round
        self._wrong = 0  # in a row

    @property
    def is_lost(self) -> bool:
        """Then nothing pays, until a guess that was made on trial proves right."""
        return self._wrong >= _LOST

    @property
    def mean(self) -> float:
        return self._gain(1, 0)

    def chance(self, doubt: float) -> float:
        return self._chances[bisect.bisect(_DOUBTS, doubt)].value

    def pays_to_check(self, reached: float, cost: float) -> bool:
        """For a guess that is right, with all before it, by the chance `reached`."""
        return not self.is_lost and reached > self._rate * cost

    def pays_to_guess(self, reached: float, cost: float) -> bool:
        """One more, after such a guess."""
        return not self.is_lost and self._gain(reached, self._rate * cost) > self._rate * self.cost

    def record(self, doubt: float, right: bool) -> None:
        grade = bisect.bisect(_DOUBTS, doubt)
        self._chances[grade].record(right)
        self._wrong = 0 if right else self._wrong + 1
        for other, share in enumerate(self._shares):
            share.record(other == grade)

    def record_round(self, tokens: int, time: float) -> None:
        self._tokens.record(tokens)
        self._time.record(time)

    @property
    def _rate(self) -> float:
        """The tokens that time is worth."""
        return max(self._tokens.value / self._time.value, 1)

    def _gain(self, reached: float, price: float) -> float:
        """A guess that proves too doubtful is not checked, so it loses nothing more."""
        grades = zip(self._shares, self._chances, strict=True)
        return sum(share.value * max(reached * chance.value - price, 0) for share, chance in grades)
