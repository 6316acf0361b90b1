"""Causal attention over paged keys and values.

A row is one query head of one token. Each page is a tile, whose softmax is computed from zero and then
folded into the row's running result, left to right. Rows share loads and nothing else.
"""

import math
from functools import reduce

from stoker.jit.builder import Builder
from stoker.jit.kernel import Call, kernel
from stoker.jit.targets.base import LANES, Target
from stoker.jit.types import F32, I32, Layout
from stoker.jit.values import Pointer, Record, Value, fma, fold_lanes, maximum, minimum, where
from stoker.kernels.buffers import Rows, require
from stoker.kernels.functions import exp
from stoker.kernels.kv import PAGE_TOKENS, SPAN_TOKENS, Heads, Span, Spans

_ACCUMULATORS = 6  # logical vectors: twelve of AVX2's sixteen registers
_MOST_ROWS = 6


def attention(target: Target, heads: Heads, spans: Spans, layer: int, queries: Rows, out: Rows) -> Call:
    for rows in (queries, out):
        require(rows.width == heads.query_width and rows.count is spans.tokens, "matching shapes")
    return _attention(target, heads).bind(
        spans.count,
        times=heads.kv,
        scratch=SPAN_TOKENS * heads.group * _row_state(heads).size,
        queries=queries.memory,
        out=out.memory,
        stride=out.stride,
        **spans.arguments(heads, layer),
    )


def _row_state(heads: Heads) -> Layout:
    return Layout(
        weights=F32[PAGE_TOKENS],  # of the current tile: first its scores, then their exponentials
        query=F32[heads.padded_size],
        mix=F32[heads.padded_size],  # the values so far, weighed
        peak=F32,  # the highest score so far
        total=F32,  # the weights so far
        factors=F32[LANES - 2],  # the first rescales what came before, the second the current tile
    )


@kernel
def _attention(k: Builder, heads: Heads) -> None:
    queries, out, stride = k.array("queries", F32), k.array("out", F32), k.integer("stride")
    states = k.scratch.record(_row_state(heads))
    # Besides the widest, the row counts that serve a lone token's group, and any remainder.
    widths = sorted({_MOST_ROWS, 4, heads.group % _MOST_ROWS or 1, 1}, reverse=True)

    with k.loop(k.begin, k.end) as unit:
        span = Span(k, heads, unit)
        rows = span.count * heads.group

        def place(row: Value) -> Value:
            head = span.head * heads.group + row % heads.group
            return (span.token + row // heads.group) * stride + head * heads.size

        with k.loop(0, rows) as row:
            state = states + row
            state["query"][0] = queries.load(place(row), heads.size) * (1 / math.sqrt(heads.size))
            state["mix"][0] = k.constant(F32[heads.padded_size], 0)
            state["peak"][0], state["total"][0] = -math.inf, 0

        last_page = span.position // PAGE_TOKENS
        with k.loop(0, last_page + 1) as page:
            tile = _Tile(k, heads, span, page, last_page, states)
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
            state = states + row
            out[place(row)] = state["mix"].load(0, heads.size) / state["total"][0]


class _Tile:
    """The three passes of some rows over one page."""

    def __init__(self, k: Builder, heads: Heads, span: Span, page: Value, last: Value, states: Record):
        self._k, self._heads, self._states = k, heads, states
        self._tile, self._following = span.tile(page), span.tile(minimum(page + 1, last))
        self._seen_by_first_token = span.position - page * PAGE_TOKENS + 1

    def score(self, first: Value, width: int) -> None:
        k, states = self._k, [self._states + first + row for row in range(width)]
        lanes = _widest(PAGE_TOKENS, width)
        with k.loop(0, PAGE_TOKENS, lanes) as slot:
            scores = [k.variable(F32[lanes]) for _ in states]
            with k.loop(0, self._heads.size, 2) as even:
                for dimension in (even, even + 1):
                    keys = self._stream("keys", dimension * PAGE_TOKENS + slot, lanes)
                    for score, state in zip(scores, states, strict=True):
                        score.value = fma(keys, state["query"][dimension], score.value)
            for score, state in zip(scores, states, strict=True):
                state["weights"][slot] = score.value

    def weigh(self, row: Value) -> None:
        k, state, seen = self._k, self._states + row, self._seen(row).to(I32)
        starts = range(0, PAGE_TOKENS, LANES)
        # The slots past the row's own token hold anything, NaN too: they are selected away.
        scores = [
            where(k.constant(I32, range(s, s + LANES)) < seen, state["weights"].load(s, LANES), -math.inf)
            for s in starts
        ]
        tile_peak = fold_lanes(reduce(maximum, scores), maximum)
        weights = [exp(score - tile_peak) for score in scores]
        for start, weight in zip(starts, weights, strict=True):
            state["weights"][start] = weight
        peak = maximum(state["peak"][0], tile_peak)
        factors = exp(state["peak"][0].splat(1).joined(tile_peak.splat(1)) - peak)
        tile_total = fold_lanes(reduce(Value.__add__, weights), Value.__add__)
        state["total"][0] = fma(tile_total, factors[1], state["total"][0] * factors[0])
        state["peak"][0], state["factors"][0] = peak, factors

    def mix(self, first: Value, width: int) -> None:
        k, size = self._k, self._heads.padded_size
        states = [self._states + first + row for row in range(width)]
        seen = [self._seen(first + row) for row in range(width)]
        lanes = _widest(size, width)
        with k.loop(0, size, lanes) as dimension:
            sums = [k.variable(F32[lanes]) for _ in states]
            with k.loop(0, seen[0]) as slot:
                values = self._stream("values", slot * size + dimension, lanes)
                for total, state in zip(sums, states, strict=True):
                    total.value = fma(values, state["weights"][slot], total.value)
            if width > 1:
                with k.loop(seen[0], seen[-1]) as slot:  # what only the later tokens see
                    values = self._stream("values", slot * size + dimension, lanes)
                    for total, state, limit in zip(sums[1:], states[1:], seen[1:], strict=True):
                        added = fma(values, state["weights"][slot], total.value)
                        total.value = where(slot < limit, added, total.value)
            for total, state in zip(sums, states, strict=True):
                earlier = state["mix"].load(dimension, lanes) * state["factors"][0]
                state["mix"][dimension] = fma(total.value, state["factors"][1], earlier)

    def _seen(self, row: Value) -> Value:
        return minimum(self._seen_by_first_token + row // self._heads.group, PAGE_TOKENS)

    def _stream(self, field: str, index: Value, lanes: int) -> Value:
        """Loads from this page, and prefetches the same place of the next."""
        ahead: Pointer = self._following[field] + index
        for line in range(0, lanes, 32):
            (ahead + line).prefetch()
        return self._k.target.half_to_float(self._tile[field].load(index, lanes))


def _widest(length: int, rows: int) -> int:
    """The most lanes that divide `length`, and whose sums for all rows fit the registers."""
    return max(n * LANES for n in range(1, _ACCUMULATORS // rows + 1) if length % (n * LANES) == 0)
