"""The less usual ways to narrow a draw, as llama.cpp defines them. The rules of `sampler.py` hold here too.

`gaps` are logits less the best one's, over the temperature, and `weights` are their exponentials.
Each function gives the places that it keeps.
"""

import decimal
import functools
import math

import numpy as np
from numpy.typing import NDArray

from stoker.models.device import Floats, Ids

Doubles = NDArray[np.float64]
_DECIMALS = decimal.Context(prec=20, rounding=decimal.ROUND_HALF_EVEN, traps=[])
_LN_2 = 0.6931471805599453
_RANKS_FITTED = 100  # by the first Mirostat


def ln(value: float) -> float:
    """libm's last bit differs among systems."""
    return float(_DECIMALS.ln(_DECIMALS.create_decimal_from_float(float(value))))


def power(base: float, exponent: float) -> float:
    if base == 0 or exponent == 0:
        return float(exponent == 0)
    return float(_DECIMALS.exp(_DECIMALS.create_decimal_from_float(ln(base) * exponent)))


def total(values: Floats | Doubles) -> float:
    return float(np.cumsum(values, dtype=np.float64)[-1])


def within_sigmas(scores: Floats, count: float) -> Ids:
    finite = scores[scores > -np.inf].astype(np.float64)
    spread = finite - total(finite) / len(finite)
    return np.flatnonzero(scores >= finite.max() - count * math.sqrt(total(spread * spread) / len(finite)))


def entropy(gaps: Doubles, weights: Floats) -> float:
    return max(ln(total(weights)) - total(gaps * weights) / total(weights), 0)


def dynamic_temperature(
    gaps: Doubles, weights: Floats, middle: float, reach: float, exponent: float
) -> float:
    """The less sure the model is, the higher."""
    least, doubt = max(middle - reach, 0), entropy(gaps, weights) / ln(len(gaps)) if len(gaps) > 1 else 0
    return max(least + (middle + reach - least) * power(min(doubt, 1), exponent), 1e-9)


def typical(gaps: Doubles, weights: Floats, share: float) -> Ids:
    """Those whose surprise is nearest to the expected one, up to this share of the probability."""
    order = np.argsort(np.abs(gaps - total(gaps * weights) / total(weights)), kind="stable")
    reached = np.searchsorted(np.cumsum(weights[order], dtype=np.float64), share * total(weights), "right")
    return order[: reached + 1]


def without_top_choices(weights: Floats, threshold: float) -> Ids:
    """XTC: of those that are at least this likely, only the least likely stays."""
    order = np.argsort(-weights, kind="stable")
    return order[max(np.count_nonzero(weights >= np.float64(threshold * total(weights))) - 1, 0) :]


class Mirostat:
    """Holds a reply's surprise near a target, by moving a bound on it. Both are in bits."""

    def __init__(self, version: int, target: float, rate: float) -> None:
        self._version, self._target, self._rate = version, target, rate
        self._bound = 2 * target

    def kept(self, gaps: Doubles, weights: Floats, vocabulary: int) -> Ids:
        if self._version == 2:
            return np.flatnonzero((gaps >= ln(total(weights)) - self._bound * _LN_2) | (gaps == 0))
        order = np.argsort(-gaps, kind="stable")
        falls = -np.diff(gaps[order[:_RANKS_FITTED]])
        if not falls.any():
            return order
        steps = _rank_steps()[: len(falls)]
        zipf = total(steps * falls) / total(steps * steps)
        excess = zipf - 1 or 1e-9
        count = power(excess * power(2, self._bound) / (1 - power(vocabulary, -excess)), 1 / zipf)
        return order[: max(int(min(count, len(order))), 1)]

    def observe(self, probability: float) -> None:
        self._bound -= self._rate * (-ln(probability) / _LN_2 - self._target)


@functools.cache
def _rank_steps() -> Doubles:
    return np.array([ln((rank + 1) / rank) for rank in range(1, _RANKS_FITTED)])
