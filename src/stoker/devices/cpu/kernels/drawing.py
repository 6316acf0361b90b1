"""Top-k, top-p, min-p and the draw in one call: `engine/sampler.py`'s arithmetic, with no Python between.

A draw is a race. Each token waits an exponential time, divided by its weight, and the first to arrive wins:
Gumbel's trick. A token's time depends only on its id and the draw's key, so two models whose weights are
alike, such as a model and its draft, mostly draw the same token.
"""

import math
import operator
from collections.abc import Collection
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder, Variable
from stoker.devices.cpu.jit.kernel import kernel
from stoker.devices.cpu.jit.types import F32, F64, I32, I64, U64
from stoker.devices.cpu.jit.values import Pointer, Value, fold_lanes, maximum, minimum, where
from stoker.devices.cpu.kernels.buffers import require
from stoker.devices.cpu.kernels.functions import exp, log1p
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.device import MOST_BANNED, MOST_CANDIDATES, NO_NOISE
from stoker.options import Sampling

_CHUNK = 4 * LANES
RESULT, KEY = 3, 4  # among a drawer's words


class Drawer:
    def __init__(self, target: Target, sampling: Sampling) -> None:
        top_k, temperature = sampling.top_k, sampling.temperature
        require(1 <= top_k <= MOST_CANDIDATES and temperature > 0, "a short list and a temperature")
        # The scores' address and count, the number of banned tokens, the result, the key, the banned tokens.
        words, doubt = np.zeros(5 + MOST_BANNED, np.int64), np.zeros(1, np.float32)
        self.words, self._words, self._doubt = words, words.data, doubt.data
        self.call = _draw(target).bind(
            1,
            words=words,
            doubt=doubt,
            best=np.zeros(top_k, np.float32),
            ids=np.zeros(top_k, np.int64),
            top_k=top_k,
            temperature=temperature,
            top_p=sampling.top_p,
            min_p=sampling.min_p,
        )

    def draw(
        self, scores: NDArray[np.float32], banned: Collection[int], key: int
    ) -> tuple[int, float] | None:
        self.aim(scores, banned, key)
        self.call.run_here()
        return (token, self._doubt[0]) if (token := self._words[RESULT]) >= 0 else None

    def aim(self, scores: NDArray[np.float32], banned: Collection[int], key: int) -> None:
        """Readies its call. The caller keeps the scores alive."""
        require(scores.dtype == np.float32 and scores.strides == (4,), "a row of scores")
        words = self._words
        words[0], words[1], words[2], words[KEY] = scores.ctypes.data, len(scores), len(banned), key
        for place, token in enumerate(banned, 5):
            words[place] = token


def race(target: Target, ids: NDArray[np.int64], weights: NDArray[np.float32], key: int) -> int:
    require(
        len(ids) == len(weights) > 0 and ids.dtype == np.int64 and weights.dtype == np.float32,
        "a weight for each id",
    )
    winner = np.zeros(1, np.int64)
    _race(target).bind(1, ids=ids, weights=weights, count=len(ids), key=key, winner=winner).run_here()
    return int(winner[0])


@kernel
def _race(k: Builder) -> None:
    ids, weights, key = k.array("ids", I64), k.array("weights", F32), k.integer("key")
    k.array("winner", I64)[0] = ids[_first(k, ids, weights, k.integer("count"), key)[0]]


def _first(k: Builder, ids: Pointer, weights: Pointer, count: Value, key: Value) -> tuple[Value, Value]:
    """The winner's place and time. A tie goes to the earlier place."""
    winner, soonest = k.variable(I64), k.variable(F32, math.inf)
    with (
        k.loop(0, count) as place,
        k.when((time := _waiting(ids[place], key) / weights[place]) < soonest.value),
    ):
        winner.value, soonest.value = place, time
    return winner.value, soonest.value


def _waiting(token: Value, key: Value) -> Value:
    """-ln(1 - u), with u from the token's place in the key's SplitMix64 sequence."""
    bits = key.view(U64) + token.view(U64) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    share = ((bits ^ bits >> 31) >> 2 | 1).view(I64)  # of 2 ** 62, and neither none nor all of it
    return where(~key.equals(NO_NOISE), log1p(share.to(F32) / ((1 << 62) - share).to(F32)), 1)


@kernel
def _draw(k: Builder) -> None:
    words, doubt = k.array("words", I64), k.array("doubt", F32)
    best, ids, top_k = k.array("best", F32), k.array("ids", I64), k.integer("top_k")
    temperature, top_p, min_p = (k.integer(name).view(F64) for name in ("temperature", "top_p", "min_p"))
    count = minimum(top_k, words[1])
    finite = _shortlist(k, words[0].pointer_to(F32), words[1], (words + 5, words[2]), best, ids, count)
    words[RESULT] = -1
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
        chosen, time = _first(k, ids, best, kept.value, words[KEY])
        words[RESULT] = ids[chosen]
        best[chosen] = 0  # the others race again, those that were cut too
        doubt[0] = time / _first(k, ids, best, count, words[KEY])[1]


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
