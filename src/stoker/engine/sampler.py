"""From logits to a token, with the same bits on every machine.

NumPy only compares, and does single IEEE operations or strictly sequential sums (`cumsum`).
"""

import decimal
import hashlib
import struct
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stoker.models.device import MOST_BANNED, MOST_CANDIDATES, NO_NOISE, Device, Draw, Floats, Ids
from stoker.options import Sampling

_DECIMALS = decimal.Context(prec=20, rounding=decimal.ROUND_HALF_EVEN)


@dataclass(frozen=True)
class TokenLogprob:
    """Under the model's own distribution, before any sampling setting."""

    token: int
    logprob: float
    top: tuple[tuple[int, float], ...]  # the likeliest tokens with their log-probabilities


class Sampler:
    """Chooses the tokens of one reply."""

    def __init__(self, device: Device, settings: Sampling, prompt: Sequence[int], seed: int, choice: int = 0):
        self._device, self._settings = device, settings
        self._seed, self._choice = seed, choice
        self._history = list(prompt)
        self._counts: Counter[int] = Counter()
        self._biased = np.array(list(settings.logit_bias), np.intp)
        self._biases = np.array(list(settings.logit_bias.values()), np.float32)
        penalties = (settings.repetition_penalty - 1, settings.presence_penalty, settings.frequency_penalty)
        self._adjusts = bool(settings.logit_bias) or any(penalties)
        top_k = settings.top_k if settings.temperature else 1
        self._draw = None
        if 1 <= top_k <= MOST_CANDIDATES and np.isfinite(self._biases).all():
            self._draw = device.drawer(
                settings if settings.temperature else settings.changed(top_k=1, temperature=1)
            )

    def sample_quickly(self, logits: Floats, banned: Collection[int]) -> int | None:
        """What `sample` gives, for the usual settings and finite logits. Otherwise None."""
        if self._draw is None or len(banned) > MOST_BANNED:
            return None
        if self._adjusts:
            with np.errstate(over="ignore", invalid="ignore"):
                logits = self._adjusted(logits, ())
        drawn = self._draw(logits, banned, self._key())
        return drawn[0] if drawn else None

    def sample(self, logits: Floats, banned: Collection[int] = ()) -> int:
        """The token at the next position. `accept` remembers it."""
        return self._device.race(*self.candidates(logits, banned), self._key())

    def guess(self, logits: Floats, ahead: int) -> tuple[int, float] | None:
        """From another model's logits: a `Draw` of the token that lies `ahead` of the next one."""
        if self._adjusts:
            with np.errstate(over="ignore", invalid="ignore"):
                logits = np.maximum(self._adjusted(logits, ()), np.finfo(np.float32).min)
        return self._guess(logits, (), self._key(ahead) if self._settings.temperature else NO_NOISE)

    @cached_property
    def _guess(self) -> Draw:
        settings = self._settings
        if not settings.temperature:
            return self._device.drawer(settings.changed(top_k=2, temperature=1))
        return self._device.drawer(
            settings.changed(top_k=min(settings.top_k or MOST_CANDIDATES, MOST_CANDIDATES))
        )

    def _key(self, ahead: int = 0) -> int:
        """With no state, a token's draw cannot depend on what else was computed."""
        place = struct.pack("<3Q", self._seed, self._choice, len(self._history) + ahead)
        return int.from_bytes(hashlib.blake2b(place, digest_size=8).digest(), "little") >> 1

    def has_choice(self, logits: Floats, banned: Collection[int]) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            return bool(self._adjusted(logits, banned).max() > -np.inf)

    def accept(self, token: int) -> None:
        self._history.append(token)
        self._counts[token] += 1

    def candidates(self, logits: Floats, banned: Collection[int] = ()) -> tuple[Ids, Floats]:
        """The tokens that can be drawn, and weights in proportion to their probabilities."""
        settings = self._settings
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            scores = self._adjusted(logits, banned)
            if settings.temperature == 0:
                return np.array([scores.argmax()]), np.ones(1, np.float32)
            ids = highest(scores, settings.top_k) if settings.top_k else np.arange(len(scores))
            gaps = (scores[ids].astype(np.float64) - scores.max()) / settings.temperature
            weights = self._device.exponentials(gaps.astype(np.float32))
        # The best token's weight is 1, so min-p is a bound on weights. Top-p counts those below it too.
        total = np.cumsum(weights, dtype=np.float64)[-1]
        # Tokens this light add up to less than top-p leaves out, so they need no sorting.
        lightest = max(settings.min_p, min((1 - settings.top_p) * total / len(ids) / 2, 1))
        kept = np.flatnonzero((weights > 0) & (weights >= np.float32(lightest)))
        if settings.top_p < 1:
            kept = kept[np.argsort(-weights[kept], kind="stable")]
            reached = np.searchsorted(np.cumsum(weights[kept], dtype=np.float64), settings.top_p * total)
            kept = kept[: reached + 1]
        return ids[kept], weights[kept]

    def _adjusted(self, logits: Floats, banned: Collection[int]) -> Floats:
        settings, scores = self._settings, logits.copy()
        scores[self._biased] += self._biases
        if settings.repetition_penalty != 1 and settings.repetition_window:
            recent = (
                self._history
                if settings.repetition_window < 0
                else self._history[-settings.repetition_window :]
            )
            seen, penalty = np.array(recent, np.intp), np.float32(settings.repetition_penalty)
            scores[seen] = np.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
        if self._counts and (settings.presence_penalty or settings.frequency_penalty):
            counts = np.array(list(self._counts.values()), np.float32)
            scores[list(self._counts)] -= counts * settings.frequency_penalty + settings.presence_penalty
        if banned:
            scores[list(banned)] = -np.inf
        return scores


def highest(scores: Floats, count: int) -> Ids:
    """The ids of the `count` highest scores, from the highest. Among equals, the lower id wins."""
    if count < len(scores):
        # If `count` groups each reach a score, so do `count` tokens: a cheap bound that leaves few.
        groups = min(4 * count, len(scores))
        peaks = scores[: len(scores) // groups * groups].reshape(-1, groups).max(0)
        ids = np.flatnonzero(scores >= np.partition(peaks, -count)[-count])
    else:
        ids = np.arange(len(scores))
    return ids[np.argsort(-scores[ids], kind="stable")[:count]]


def log_probabilities(device: Device, logits: Floats, token: int, alternatives: int) -> TokenLogprob:
    peak = logits.max()
    total = np.cumsum(device.exponentials(logits - peak), dtype=np.float64)[-1]
    log_total = float(_DECIMALS.ln(_DECIMALS.create_decimal_from_float(total)))

    def logprob(of: int) -> float:
        return float(logits[of]) - float(peak) - log_total

    top = highest(logits, alternatives).tolist() if alternatives else []
    return TokenLogprob(token, logprob(token), tuple((other, logprob(other)) for other in top))
