"""From logits to a token, with the same bits on every machine.

NumPy only compares, and does single IEEE operations or strictly sequential sums (`cumsum`).
"""

import hashlib
import struct
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stoker.engine import narrowing
from stoker.engine.repeats import Repeats
from stoker.models.device import MOST_BANNED, MOST_CANDIDATES, NO_NOISE, Device, Draw, Floats, Ids, Stride
from stoker.options import Sampling


@dataclass(frozen=True)
class TokenLogprob:
    """Under the model's own distribution, before any sampling setting."""

    token: int
    logprob: float
    top: tuple[tuple[int, float], ...]  # the likeliest tokens with their log-probabilities


class Sampler:
    """Chooses the tokens of one reply."""

    def __init__(
        self,
        device: Device,
        settings: Sampling,
        prompt: Sequence[int],
        seed: int,
        choice: int = 0,
        piece: Callable[[int], bytes] = lambda token: b"",
    ) -> None:
        """`piece` gives a token's text."""
        self._device, self._settings = device, settings
        self._seed, self._choice = seed, choice
        self._history = list(prompt)
        self._counts: Counter[int] = Counter()
        self._biased = np.array(list(settings.logit_bias), np.intp)
        self._biases = np.array(list(settings.logit_bias.values()), np.float32)
        penalties = (settings.repetition_penalty - 1, settings.presence_penalty, settings.frequency_penalty)
        is_dry = settings.dry_multiplier and settings.dry_penalty_last_n
        self._repeats = Repeats(settings, piece, prompt) if is_dry else None
        self._adjusts = bool(settings.logit_bias or is_dry) or any(penalties)
        self._mirostat = None
        if settings.mirostat and settings.temperature:
            self._mirostat = narrowing.Mirostat(
                settings.mirostat, settings.mirostat_tau, settings.mirostat_eta
            )
        narrows = (settings.typical_p < 1, settings.top_n_sigma > 0, settings.xtc_probability, self._mirostat)
        is_usual = not (settings.temperature and (any(narrows) or settings.dynatemp_range))
        top_k = settings.top_k if settings.temperature else 1
        self._drawing = settings if settings.temperature else settings.changed(top_k=1, temperature=1)
        self._draw = None
        if is_usual and 1 <= top_k <= MOST_CANDIDATES and np.isfinite(self._biases).all():
            self._draw = device.drawer(self._drawing)

    def sample_quickly(self, logits: Floats, banned: Collection[int]) -> int | None:
        """What `sample` gives, for the usual settings and finite logits. Otherwise None."""
        if self._draw is None or len(banned) > MOST_BANNED:
            return None
        if self._adjusts:
            with np.errstate(over="ignore", invalid="ignore"):
                logits = self._adjusted(logits, ())
        drawn = self._draw(logits, banned, self._key())
        return drawn[0] if drawn else None

    def stride(self, steps: int, banned: Collection[int], ends: Collection[int]) -> Stride | None:
        """For a device to draw what `sample` would, unless the settings need Python between two tokens."""
        if self._draw is None or self._adjusts or len(ends) > MOST_BANNED:
            return None
        return Stride(self._drawing, [self._key(ahead) for ahead in range(steps)], banned, ends)

    def sample(self, logits: Floats, banned: Collection[int] = ()) -> int:
        """The token at the next position. `accept` remembers it."""
        ids, weights = self.candidates(logits, banned)
        token = self._device.race(ids, weights, self._key())
        if self._mirostat:
            self._mirostat.observe(float(weights[ids == token][0]) / narrowing.total(weights))
        return token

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

    def _key(self, ahead: int = 0, purpose: bytes = b"") -> int:
        """With no state, a token's draw cannot depend on what else was computed."""
        place = struct.pack("<3Q", self._seed, self._choice, len(self._history) + ahead)
        return int.from_bytes(hashlib.blake2b(place + purpose, digest_size=8).digest(), "little") >> 1

    def has_choice(self, logits: Floats, banned: Collection[int]) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            return bool(self._adjusted(logits, banned).max() > -np.inf)

    def accept(self, token: int) -> None:
        self._history.append(token)
        self._counts[token] += 1
        if self._repeats:
            self._repeats.accept(token)

    def candidates(self, logits: Floats, banned: Collection[int] = ()) -> tuple[Ids, Floats]:
        """The tokens that can be drawn, and weights in proportion to their probabilities."""
        settings = self._settings
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            scores = self._adjusted(logits, banned)
            if settings.temperature == 0:
                return np.array([scores.argmax()]), np.ones(1, np.float32)
            ids = self._likeliest(scores)
            gaps = scores[ids].astype(np.float64) - scores.max()
            temperature = settings.temperature
            if settings.dynatemp_range and not self._mirostat:
                moving = temperature, settings.dynatemp_range, settings.dynatemp_exponent
                temperature = narrowing.dynamic_temperature(gaps, self._weights(gaps), *moving)
            weights = self._weights(gaps := gaps / temperature)
        if self._mirostat:
            kept = self._mirostat.kept(gaps, weights, len(scores))
            kept = kept[weights[kept] > 0]
            return ids[kept], weights[kept]
        if settings.typical_p < 1:
            kept = narrowing.typical(gaps, weights, settings.typical_p)
            ids, weights = ids[kept], self._weights(gaps[kept] - gaps[kept].max())
        kept = self._within_top_p_and_min_p(weights)
        if settings.xtc_probability and self._key(purpose=b"xtc") < settings.xtc_probability * 2**63:
            kept = kept[narrowing.without_top_choices(weights[kept], settings.xtc_threshold)]
        return ids[kept], weights[kept]

    def _likeliest(self, scores: Floats) -> Ids:
        settings = self._settings
        if settings.top_n_sigma > 0 and not self._mirostat:
            ids = narrowing.within_sigmas(scores, settings.top_n_sigma)
            return ids[highest(scores[ids], settings.top_k)] if settings.top_k else ids
        ids = (
            highest(scores, settings.top_k)
            if settings.top_k and not self._mirostat
            else np.arange(len(scores))
        )
        return ids[scores[ids] > -np.inf]

    def _weights(self, gaps: narrowing.Doubles) -> Floats:
        return self._device.exponentials(gaps.astype(np.float32))

    def _within_top_p_and_min_p(self, weights: Floats) -> Ids:
        # The best token's weight is 1, so min-p is a bound on weights. Top-p counts those below it too.
        settings, total = self._settings, narrowing.total(weights)
        # Tokens this light add up to less than top-p leaves out, so they need no sorting.
        lightest = max(settings.min_p, min((1 - settings.top_p) * total / len(weights) / 2, 1))
        kept = np.flatnonzero((weights > 0) & (weights >= np.float32(lightest)))
        if settings.top_p < 1:
            kept = kept[np.argsort(-weights[kept], kind="stable")]
            reached = np.searchsorted(np.cumsum(weights[kept], dtype=np.float64), settings.top_p * total)
            kept = kept[: reached + 1]
        return kept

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
        if self._repeats and (penalties := self._repeats.penalties()):
            scores[list(penalties)] -= np.array(list(penalties.values()), np.float32)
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
    log_total = narrowing.ln(narrowing.total(device.exponentials(logits - peak)))

    def logprob(of: int) -> float:
        return float(logits[of]) - float(peak) - log_total

    top = highest(logits, alternatives).tolist() if alternatives else []
    return TokenLogprob(token, logprob(token), tuple((other, logprob(other)) for other in top))
