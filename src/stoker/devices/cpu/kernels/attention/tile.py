"""Some rows' attention to one page: their scores, the softmax of those, and the values weighed by it."""

import math
from functools import reduce

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import F32, I32, Layout
from stoker.devices.cpu.jit.values import Record, Value, fma, fold_lanes, maximum, minimum, where
from stoker.devices.cpu.kernels.attention.pages import Span
from stoker.devices.cpu.kernels.attention.storing import tile_of
from stoker.devices.cpu.kernels.functions import exp, tanh
from stoker.devices.cpu.kernels.matmul.prefetching import fetch
from stoker.devices.cpu.targets.base import LANES
from stoker.frozen import frozen
from stoker.models.state import PAGE_TOKENS, Heads

MOST_ROWS = 6
_MOST_VECTORS = 6  # of one row: enough to hide an FMA's latency
LOWEST = -3e38


def row_state(heads: Heads) -> Layout:
    """`weights` are the current tile's: first its scores, then their exponentials."""
    return Layout(weights=F32[PAGE_TOKENS], query=F32[heads.padded_size])


class Tile:
    def __init__(
        self,
        k: Builder,
        heads: Heads,
        span: Span,
        page: Value,
        last: Value,
        states: Record,
        window: Value | None,
        cap: float,
    ) -> None:
        self._k, self._heads, self._states, self._window = k, heads, states, window
        self._cap = cap
        self._tile, self._following = span.tile(page, heads), span.tile(minimum(page + 1, last), heads)
        self._seen_by_first_token = span.position - page * PAGE_TOKENS + 1
        self._seen_by_all = span.horizon - page * PAGE_TOKENS + 1

    def attend(self, first: Value, width: int, results: Record) -> None:
        self._score(first, width)
        with self._k.loop(0, width) as row:
            self._weigh(first + row, results + row)
        self._mix(first, width, results)

    def _score(self, first: Value, width: int) -> None:
        k, states, tiles = self._k, [self._states + first + row for row in range(width)], tile_of(self._heads)
        lanes, unroll = self._widest(PAGE_TOKENS, width), math.gcd(tiles.size, 4)
        with k.loop(0, PAGE_TOKENS, lanes) as slot:
            scores = [k.variable(F32[lanes]) for _ in states]
            stored, ahead = self._tile["keys"] + slot, self._following["keys"] + slot * tiles.size
            with k.loop(0, tiles.size, tiles.block) as block:
                decode = tiles.key_decoder(k, self._tile, block, slot, lanes)
                with k.loop(block, minimum(block + tiles.block, tiles.size), unroll) as dimension:
                    # The next page is asked for in memory's order, as fast as this one is read.
                    fetch(ahead + dimension * lanes, unroll * lanes)
                    column = stored + dimension * PAGE_TOKENS
                    queries = [state["query"] + dimension for state in states]
                    for step in range(unroll):
                        keys = decode(column.load(step * PAGE_TOKENS, lanes))
                        for score, query in zip(scores, queries, strict=True):
                            score.value = fma(keys, query[step], score.value)
            for score, state in zip(scores, states, strict=True):
                state["weights"][slot] = score.value

    def _weigh(self, row: Value, result: Record) -> None:
        k, state, sight = self._k, self._states + row, self._sight(row)
        starts = range(0, PAGE_TOKENS, LANES)
        scores = [state["weights"].load(start, LANES) for start in starts]
        if self._cap:
            scores = [tanh(score * (1 / self._cap)) * self._cap for score in scores]
        # The slots out of the row's sight hold anything, NaN too: they are selected away.
        scores = [
            where(sight.holds(k.constant(I32, range(start, start + LANES))), score, -math.inf)
            for start, score in zip(starts, scores, strict=True)
        ]
        tile_peak = fold_lanes(reduce(maximum, scores), maximum)
        if self._window is not None:  # a tile wholly before the window then adds exactly nothing
            tile_peak = maximum(k.constant(F32, LOWEST), tile_peak)
        weights = [exp(score - tile_peak) for score in scores]
        for start, weight in zip(starts, weights, strict=True):
            state["weights"][start] = weight
        result["peak"][0] = tile_peak
        result["total"][0] = fold_lanes(reduce(Value.__add__, weights), Value.__add__)

    def _mix(self, first: Value, width: int, results: Record) -> None:
        k, tiles, size = self._k, tile_of(self._heads), self._heads.padded_size
        states = [self._states + first + row for row in range(width)]
        sights = [self._sight(first + row) for row in range(width)]
        earliest, latest = sights[0], sights[-1]
        # Slots in order, as (start, stop, whether all rows see them).
        stretches: list[tuple[Value | int, Value | int, bool]] = [(latest.start, earliest.stop, True)]
        if width > 1:
            stretches += [(maximum(earliest.stop, latest.start), latest.stop, False)]
            stretches[:0] = [] if self._window is None else [(earliest.start, latest.start, False)]
        lanes = self._widest(size, width)
        with k.loop(0, size, lanes) as dimension:
            sums = [k.variable(F32[lanes]) for _ in states]
            stored, ahead = (
                self._tile["values"] + dimension,
                self._following["values"] + dimension * PAGE_TOKENS,
            )
            for start, stop, common in stretches:
                with k.loop(start, stop) as slot:
                    decode = tiles.value_decoder(k, self._tile, slot, dimension, lanes)
                    values = decode(stored.load(slot * size, lanes))
                    fetch(ahead + slot * lanes, lanes)
                    for total, state, sight in zip(sums, states, sights, strict=True):
                        added = fma(values, state["weights"][slot], total.value)
                        total.value = added if common else where(sight.holds(slot), added, total.value)
            for row, total in enumerate(sums):
                (results + row)["values"][dimension] = total.value

    def _sight(self, row: Value) -> "_Sight":
        stop = self._seen_by_first_token + row // self._heads.group
        start = 0 if self._window is None else minimum(maximum(stop - self._window, 0), PAGE_TOKENS)
        return _Sight(start, minimum(maximum(stop, self._seen_by_all), PAGE_TOKENS))

    def _widest(self, length: int, rows: int) -> int:
        """The most lanes that divide `length`, and whose sums for all rows fit the registers."""
        fitting = (self._k.target.registers - 1) // (rows + 1)
        vectors = min(fitting, _MOST_VECTORS) if rows > 1 else _MOST_VECTORS
        choices = range(LANES, vectors * LANES + 1, LANES)
        return max(lanes for lanes in choices if length % lanes == 0 and tile_of(self._heads).can_load(lanes))


@frozen
class _Sight:
    """The slots of a tile that one row attends to."""

    start: Value | int
    stop: Value

    def holds(self, slots: Value) -> Value:
        kind = slots.type.scalar
        before_stop = slots < self.stop.to(kind)
        return before_stop & (slots >= self.start.to(kind)) if isinstance(self.start, Value) else before_stop
