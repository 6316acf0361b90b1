"""Which tokens a head scores. Most of a guess would go to its output matrix, of which a text needs little.

It ranks the vocabulary's bands by what the text and the model's own candidates have lately shown. No fixed
part would do, because each language has its tokens elsewhere.
"""

from collections.abc import Sequence

import numpy as np

from stoker.engine.sampler import highest
from stoker.engine.speculation import Chance
from stoker.models.device import BAND, Floats, Ids

# The shares of the vocabulary that it may score, with the chance of a token outside, until texts show theirs.
_FIRST_MISSES = {1 / 8: 0.12, 1 / 4: 0.06, 1 / 2: 0.02}
_MISS_COST = 0.5  # of a step: a token that is left out is a rare one, and might not have been guessed anyway
_CANDIDATES, _TEMPERATURE = 256, 2  # hot, since the unlikely candidates are the words that come later
_FADING = 0.95  # for each round of guesses
_AHEAD = 3  # tokens, which such a round is about


class Coverage:
    """How much of the vocabulary is worth scoring. A model's replies share it."""

    def __init__(self, cost: float) -> None:
        """`cost` is that of scoring it all, as a share of the model's step."""
        self._cost = cost
        self._misses = {share: Chance(first, 256, weight=32) for share, first in _FIRST_MISSES.items()}

    @property
    def share(self) -> float:
        losses = {share: _MISS_COST * missed.value for share, missed in self._misses.items()} | {1: 0}
        return min(losses, key=lambda share: losses[share] + share * self._cost)

    def record(self, rank: float) -> None:
        """Of a token that came: the share of the bands that were ranked before its own."""
        for share, missed in self._misses.items():
            missed.record(rank >= share)


class Shortlist:
    """One reply's. It works only when it is asked for bands, so a head that rests costs nothing here."""

    def __init__(self, coverage: Coverage, vocabulary: int) -> None:
        self._coverage = coverage
        self._heat = np.zeros(-(-vocabulary // BAND))
        self._prior = 1 / (1000 + np.arange(len(self._heat)))  # tokenizers give common tokens low ids
        self._ranking: Floats | None = None
        self._known = 0
        self.logits: Floats | None = None
        """The model's own, from which its last token was drawn."""

    def bands(self, tokens: Sequence[int]) -> Ids:
        """For the guesses that follow these tokens, in rising order."""
        new, self._known = np.array(tokens[self._known :], np.int64) // BAND, len(tokens)
        if self._ranking is not None:
            for band in new[:_AHEAD]:
                self._coverage.record(np.count_nonzero(self._ranking > self._ranking[band]) / len(self._heat))
        self._heat *= _FADING
        self._heat[new] += 1
        logits, self.logits = self.logits, None
        if logits is None:  # the text alone would miss too much
            self._ranking = None
            return np.arange(len(self._heat))
        top = highest(logits, _CANDIDATES)
        np.add.at(self._heat, top // BAND, np.exp((logits[top] - np.float64(logits[top[0]])) / _TEMPERATURE))
        self._ranking = ranking = (self._heat + self._prior).astype(np.float32)
        dropped = int(len(ranking) * (1 - self._coverage.share))
        return np.flatnonzero(ranking >= np.partition(ranking, dropped)[dropped])
