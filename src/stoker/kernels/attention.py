"""Causal attention over paged keys and values.

A row is one query head of one token. Each page is a tile, whose softmax is computed from zero and then
folded into the row's running result, left to right. Rows share loads and nothing else.
"""

import math
from dataclasses import dataclass
from functools import reduce

from stoker.jit.builder import Builder
from stoker.jit.kernel import Call, kernel
from stoker.jit.targets.base import LANES, Target
from stoker.jit.types import F32, I32, Layout
from stoker.jit.values import Pointer, Record, Value, fma, fold_lanes, maximum, minimum, where
from stoker.kernels.buffers import Rows, require
from stoker.kernels.functions import exp, sigmoid
from stoker.kernels.kv import SPAN_TOKENS, Heads, Span, Spans
from stoker.kernels.tiles import PAGE_TOKENS

_ACCUMULATORS = 6  # logical vectors: twelve of AVX2's sixteen registers
_MOST_ROWS = 6
_LOWEST = -3e38


def attention(
    target: Target, heads: Heads, spans: Spans, layer: int, queries: Rows, out: Rows, scale: float
) -> Call:
    """Queries of twice the width have a gate after each head, whose sigmoid multiplies its result."""
    gated, windowed = queries.width == 2 * heads.query_width, spans.window is not None
    require(out.width == heads.query_width and (gated or queries.width == out.width), "matching shapes")
    require(queries.count is out.count is spans.tokens, "matching rows")
    return _attention(target, heads, gated, windowed).bind(
        spans.count,
        times=heads.kv,
        scratch=SPAN_TOKENS * heads.group * _row_state(heads).size,
        queries=queries.memory,
        query_stride=queries.stride,
        scale=float(scale),
        window=spans.window,
        out=out.memory,
        stride=out.stride,
        **spans.arguments(heads.layer_bytes, layer),
    )


def _row_state(heads: Heads) -> Layout:
    return Layout(
        weights=F32[PAGE_TOKENS],  # of the current tile: first its scores, then their exponentials
        query=F32[heads.tile.padded_size],
        mix=F32[heads.tile.padded_size],  # the values so far, weighed
        peak=F32,  # the highest score so far
        total=F32,  # the weights so far
        factors=F32[LANES - 2],  # the first rescales what came before, the second the current tile
    )


@kernel
def _attention(k: Builder, heads: Heads, gated: bool, windowed: bool) -> None:
    queries, query_stride, scale = k.array("queries", F32), k.integer("query_stride"), k.number("scale")
    out, stride, window = k.array("out", F32), k.integer("stride"), k.integer("window")
    states, size, lanes = k.scratch.record(_row_state(heads)), heads.size, math.gcd(heads.size, 4 * LANES)
    # Besides the widest, the row counts that serve a lone token's group, and any remainder.
    widths = sorted({_MOST_ROWS, 4, heads.group % _MOST_ROWS or 1, 1}, reverse=True)

    with k.loop(k.begin, k.end) as unit:
        span = Span(k, unit)
        rows = span.count * heads.group

        def places(row: Value) -> tuple[Pointer, Pointer]:
            token, head = span.token + row // heads.group, span.part * heads.group + row % heads.group
            query = queries + (token * query_stride + head * (2 * size if gated else size))
            return query, out + (token * stride + head * size)

        with k.loop(0, rows) as row:
            state, (query, _) = states + row, places(row)
            with k.loop(0, size, lanes) as dimension:
                state["query"][dimension] = query.load(dimension, lanes) * scale
            state["mix"][0] = k.constant(F32[heads.tile.padded_size], 0)
            state["peak"][0], state["total"][0] = -math.inf, 0

        first_page = maximum(span.position + 1 - window, 0) // PAGE_TOKENS if windowed else 0
        last_page = span.position // PAGE_TOKENS
        with k.loop(first_page, last_page + 1) as page:
            tile = _Tile(k, heads, span, page, last_page, states, window if windowed else None)
            done = k.constant(rows.type, 0)
            for width in widths:
                stop = rows - (rows - done) % width
                with k.loop(done, stop, width) as first:
                    tile.score(first, width)
                    with k.loop(first, first + width) as row:
                        tile.weigh(row)
                    tile.mix(first, width)
                done = stop

        with k.loop(0, rows) as row:
            state, (query, result) = states + row, places(row)
            with k.loop(0, size, lanes) as dimension:
                mixed = state["mix"].load(dimension, lanes) / state["total"][0]
                result[dimension] = mixed * sigmoid(query.load(dimension + size, lanes)) if gated else mixed


class _Tile:
    """The three passes of some rows over one page."""

    def __init__(
        self,
        k: Builder,
        heads: Heads,
        span: Span,
        page: Value,
        last: Value,
        states: Record,
        window: Value | None,
    ) -> None:
        self._k, self._heads, self._states, self._window = k, heads, states, window
        self._tile, self._following = span.tile(page, heads), span.tile(minimum(page + 1, last), heads)
        self._seen_by_first_token = span.position - page * PAGE_TOKENS + 1

    def score(self, first: Value, width: int) -> None:
        k, states, tiles = self._k, [self._states + first + row for row in range(width)], self._heads.tile
        lanes = self._widest(PAGE_TOKENS, width)
        with k.loop(0, PAGE_TOKENS, lanes) as slot:
            scores = [k.variable(F32[lanes]) for _ in states]
            with k.loop(0, tiles.size, tiles.block) as block:
                decode = tiles.key_decoder(k, self._tile, block, slot, lanes)
                with k.loop(block, minimum(block + tiles.block, tiles.size), 2) as even:
                    for dimension in (even, even + 1):
                        keys = decode(self._stream("keys", dimension * PAGE_TOKENS + slot, lanes))
                        for score, state in zip(scores, states, strict=True):
                            score.value = fma(keys, state["query"][dimension], score.value)
            for score, state in zip(scores, states, strict=True):
                state["weights"][slot] = score.value

    def weigh(self, row: Value) -> None:
        k, state, sight = self._k, self._states + row, self._sight(row)
        starts = range(0, PAGE_TOKENS, LANES)
        # The slots out of the row's sight hold anything, NaN too: they are selected away.
        scores = [
            where(
                sight.holds(k.constant(I32, range(s, s + LANES))), state["weights"].load(s, LANES), -math.inf
            )
            for s in starts
        ]
        tile_peak = fold_lanes(reduce(maximum, scores), maximum)
        if self._window is not None:  # a tile wholly before the window then adds exactly nothing
            tile_peak = maximum(k.constant(F32, _LOWEST), tile_peak)
        weights = [exp(score - tile_peak) for score in scores]
        for start, weight in zip(starts, weights, strict=True):
            state["weights"][start] = weight
        peak = maximum(state["peak"][0], tile_peak)
        factors = exp(state["peak"][0].splat(1).joined(tile_peak.splat(1)) - peak)
        tile_total = fold_lanes(reduce(Value.__add__, weights), Value.__add__)
        state["total"][0] = fma(tile_total, factors[1], state["total"][0] * factors[0])
        state["peak"][0], state["factors"][0] = peak, factors

    def mix(self, first: Value, width: int) -> None:
        k, tiles, size = self._k, self._heads.tile, self._heads.tile.padded_size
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
            for start, stop, common in stretches:
                with k.loop(start, stop) as slot:
                    decode = tiles.value_decoder(k, self._tile, slot, dimension, lanes)
                    values = decode(self._stream("values", slot * size + dimension, lanes))
                    for total, state, sight in zip(sums, states, sights, strict=True):
                        added = fma(values, state["weights"][slot], total.value)
                        total.value = added if common else where(sight.holds(slot), added, total.value)
            for total, state in zip(sums, states, strict=True):
                earlier = state["mix"].load(dimension, lanes) * state["factors"][0]
                state["mix"][dimension] = fma(total.value, state["factors"][1], earlier)

    def _sight(self, row: Value) -> "_Sight":
        stop = self._seen_by_first_token + row // self._heads.group
        start = 0 if self._window is None else minimum(maximum(stop - self._window, 0), PAGE_TOKENS)
        return _Sight(start, minimum(stop, PAGE_TOKENS))

    def _stream(self, field: str, index: Value, lanes: int) -> Value:
        """Loads from this page, and prefetches the same place of the next."""
        ahead: Pointer = self._following[field] + index
        for line in range(0, lanes, 64 // ahead.element.size):
            (ahead + line).prefetch()
        return self._tile[field].load(index, lanes)

    def _widest(self, length: int, rows: int) -> int:
        """The most lanes that divide `length`, and whose sums for all rows fit the registers."""
        choices = range(LANES, _ACCUMULATORS // rows * LANES + 1, LANES)
        return max(lanes for lanes in choices if length % lanes == 0 and self._heads.tile.can_load(lanes))


@dataclass(frozen=True)
class _Sight:
    """The slots of a tile that one row attends to."""

    start: Value | int
    stop: Value

    def holds(self, slots: Value) -> Value:
        kind = slots.type.scalar
        before_stop = slots < self.stop.to(kind)
        return before_stop & (slots >= self.start.to(kind)) if isinstance(self.start, Value) else before_stop
