"""Top-k, top-p, min-p and the draw in one call: `engine/sampler.py`'s arithmetic, with no Python between."""

import math
import operator
from collections.abc import Collection
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder, Variable
from stoker.devices.cpu.jit.kernel import kernel
from stoker.devices.cpu.jit.types import F32, F64, I32, I64
from stoker.devices.cpu.jit.values import Pointer, Value, fold_lanes, maximum, minimum
from stoker.devices.cpu.kernels.buffers import require
from stoker.devices.cpu.kernels.functions import exp
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.device import MOST_BANNED, MOST_CANDIDATES
from stoker.options import (
    Sampling,
)

_CHUNK = 4 * LANES


class Drawer:
    def __init__(self, target: Target, sampling: Sampling) -> None:
        top_k, temperature = sampling.top_k, sampling.temperature
        require(1 <= top_k <= MOST_CANDIDATES and temperature > 0, "a short list and a temperature")
        # The scores' address and count, the number of banned tokens, the result, and the banned tokens.
        words, point = np.zeros(4 + MOST_BANNED, np.int64), np.zeros(1, np.float64)
        self._words, self._point = words.data, point.data.cast("B").cast("d")
        self._call = _draw(target).bind(
            1,
            words=words,
            point=point,
            best=np.zeros(top_k, np.float32),
            ids=np.zeros(top_k, np.int64),
            top_k=top_k,
            temperature=temperature,
            top_p=sampling.top_p,
            min_p=sampling.min_p,
        )

    def draw(self, scores: NDArray[np.float32], banned: Collection[int], point: float) -> int | None:
        """The token at `point`, in [0, 1), of the distribution. None if a score is not finite."""
        require(scores.dtype == np.float32 and scores.strides == (4,), "a row of scores")
        words, self._point[0] = self._words, point
        words[0], words[1], words[2] = scores.ctypes.data, len(scores), len(banned)
        for place, token in enumerate(banned, 4):
            words[place] = token
        self._call.run_here()
        return words[3] if words[3] >= 0 else None


@kernel
def _draw(k: Builder) -> None:
    words, point = k.array("words", I64), k.array("point", F64)[0]
    best, ids, top_k = k.array("best", F32), k.array("ids", I64), k.integer("top_k")
    temperature, top_p, min_p = (k.integer(name).view(F64) for name in ("temperature", "top_p", "min_p"))
    count = minimum(top_k, words[1])
    finite = _shortlist(k, words[0].pointer_to(F32), words[1], (words + 4, words[2]), best, ids, count)
    words[3] = -1
    with k.when(finite & (best[0] > -math.inf)):
        peak, total = best[0].to(F64), k.variable(F64)
        with k.loop(0, count) as place:
            best[place] = exp(((best[place].to(F64) - peak) / temperature).to(F32))
            total.value += best[place].to(F64)
        lightest = maximum(min_p, minimum((1 - top_p) * total.value / count.to(F64) / 2, 1)).to(F32)
        kept, mass = k.variable(I64), k.variable(F64)
        with k.repeat() as leave_if:
            mass.value += best[kept.value].to(F64)
            kept.value += 1
            leave_if(kept.value.equals(count) | (top_p < 1) & (mass.value >= top_p * total.value))
            leave_if(~((best[kept.value] > 0) & (best[kept.value] >= lightest)))
        chosen, bound = k.variable(I64), k.variable(F64)
        with k.repeat() as leave_if:
            bound.value += best[chosen.value].to(F64)
            leave_if((chosen.value + 1).equals(kept.value) | (bound.value > point * mass.value))
            chosen.value += 1
        words[3] = ids[chosen.value]


def _shortlist(
    k: Builder,
    scores: Pointer,
    length: Value,
    banned: tuple[Pointer, Value],
    best: Pointer,
    ids: Pointer,
    count: Value,
) -> Value:
    """Fills `best` and `ids` from the highest, ties to the lower id. Gives whether all scores are finite."""
    with k.loop(0, count) as place:
        best[place] = -math.inf

    def consider(start: Value, stop: Value) -> None:
        with k.loop(start, stop) as token, k.when(scores[token] > best[count - 1]):
            bans = k.variable(I64)
            with k.loop(0, banned[1]) as index, k.when(banned[0][index].equals(token)):
                bans.value += 1
            with k.when(bans.value.equals(0)):
                rank = Variable(count - 1)
                with k.repeat() as leave_if:
                    leave_if(rank.value.equals(0))
                    leave_if(best[rank.value - 1] >= scores[token])
                    best[rank.value], ids[rank.value] = best[rank.value - 1], ids[rank.value - 1]
                    rank.value -= 1
                best[rank.value], ids[rank.value] = scores[token], token

    # x - x has no bit set exactly if x is finite.
    whole, bits, last_bits = length - length % _CHUNK, k.variable(I32[LANES]), k.variable(I32)
    with k.loop(0, whole, _CHUNK) as first:
        vectors = [scores.load(first + start, LANES) for start in range(0, _CHUNK, LANES)]
        bits.value |= reduce(operator.or_, ((x - x).view(I32) for x in vectors))
        with k.when(fold_lanes(reduce(maximum, vectors), maximum) > best[count - 1]):
            consider(first, first + _CHUNK)
    consider(whole, length)
    with k.loop(whole, length) as token:
        last_bits.value |= (scores[token] - scores[token]).view(I32)
    return ((fold_lanes(bits.value, operator.or_) | last_bits.value) & 0x7FFFFFFF).equals(0)
