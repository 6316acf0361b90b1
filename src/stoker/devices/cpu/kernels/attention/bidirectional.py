"""Attention in which every token sees all of its own sequence. Nothing is kept, and nothing is padded.

A lane is a query, which takes the dimensions and the keys in order. So no sum crosses lanes, no key needs a
mask, and a query's bits depend on its sequence alone.
"""

import math
from collections.abc import Sequence

import numpy as np

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, Extent, kernel
from stoker.devices.cpu.jit.memory import allocate
from stoker.devices.cpu.jit.types import F32, I64, U8, Layout
from stoker.devices.cpu.jit.values import Pointer, Value, maximum, minimum
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.functions import exp
from stoker.devices.cpu.kernels.matmul.dense import TILE, tile_sums
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.padding import round_up

_SPAN = Layout(first_query=I64, queries=I64, first_key=I64, keys=I64)
_SPAN_QUERIES = 128  # with one head, a unit of work


class Spans:
    """Which rows of queries see which rows of keys and values."""

    def __init__(self, queries: Extent, keys: Extent, longest: int) -> None:
        self.queries, self.keys, self.longest = queries, keys, longest
        self.count = Extent(queries.capacity)
        self.table = allocate((queries.capacity, len(_SPAN.fields)), np.int64)

    def set(self, sequences: Sequence[tuple[int, int]]) -> None:
        """Each sequence's count of queries, and of keys. They lie one after another."""
        spans, query, key = [], 0, 0
        for queries, keys in sequences:
            require(queries >= 1 and 1 <= keys <= self.longest, "sequences that fit")
            for first in range(0, queries, _SPAN_QUERIES):
                spans.append((query + first, min(queries - first, _SPAN_QUERIES), key, keys))
            query, key = query + queries, key + keys
        require((query, key) == (self.queries.cell[0], self.keys.cell[0]), "a sequence for every row")
        self.count.set(len(spans))
        self.table[: len(spans)] = np.reshape(spans, (-1, len(_SPAN.fields)))


def attend(
    target: Target, heads: int, spans: Spans, queries: Rows, keys: Rows, values: Rows, out: Rows
) -> Call:
    """softmax(queries @ keys.T / sqrt(size)) @ values, for each head"""
    require(queries.count is out.count is spans.queries, "a row for each query")
    require(keys.count is values.count is spans.keys, "a row for each key")
    require(queries.width == keys.width == values.width == out.width, "matching shapes")
    require(out.width % heads == 0, "whole heads")
    size = out.width // heads
    room = round_up(spans.longest, TILE)
    return _attend(target, size).bind(
        spans.count,
        times=heads,
        scratch=4 * ((size + room) * LANES + 2 * room * size),
        spans=spans.table,
        heads=heads,
        queries=queries.memory,
        keys=keys.memory,
        values=values.memory,
        out=out.memory,
        stride=out.stride,
    )


@kernel
def _attend(k: Builder, size: int) -> None:
    spans, heads = k.array("spans", U8).record(_SPAN), k.integer("heads")
    queries, keys, values, out = (k.array(name, F32) for name in ("queries", "keys", "values", "out"))
    stride, lanes = k.integer("stride"), math.gcd(size, LANES)
    with k.loop(k.begin, k.end) as unit:
        span, column = spans + unit // heads, unit % heads * size
        count = span["keys"][0]
        room = (count + (TILE - 1)) // TILE * TILE
        panel = k.scratch.cast(F32)  # [dimension, query]
        scores = panel + size * LANES  # [key, query]
        near_keys = scores + room * LANES
        near_values = near_keys + room * size
        # Where they lie, a head's rows compete for a few sets of the cache. The last key fills up its tile.
        with k.loop(0, room) as key, k.loop(0, size, lanes) as dimension:
            place = (span["first_key"][0] + minimum(key, count - 1)) * stride + column + dimension
            near_keys[key * size + dimension] = keys.load(place, lanes)
            near_values[key * size + dimension] = values.load(place, lanes)
        stop = span["first_query"][0] + span["queries"][0]
        with k.loop(span["first_query"][0], stop, LANES) as first:
            with k.loop(0, LANES) as lane:
                query = queries + (minimum(first + lane, stop - 1) * stride + column)
                _copy(k, size, query, 1, panel + lane, LANES)
            total = _weigh(k, size, panel, near_keys, count, scores)
            _mix(k, size, scores, near_values, count, 1 / total, panel)
            with k.loop(first, minimum(first + LANES, stop)) as row:
                _copy(k, size, panel + (row - first), LANES, out + (row * stride + column), 1)


def _weigh(k: Builder, size: int, panel: Pointer, keys: Pointer, count: Value, scores: Pointer) -> Value:
    """Writes each key's weight, and gives their sum."""
    peak, total = k.variable(F32[LANES], -math.inf), k.variable(F32[LANES])
    with k.loop(0, count, TILE) as first:
        start = keys + first * size
        rows = [start + place * size for place in range(TILE)]
        for place, score in enumerate(tile_sums(k, panel, size, rows, unroll=math.gcd(size, 4))):
            scores[(first + place) * LANES] = score
            peak.value = maximum(score, peak.value)
    with k.loop(0, count) as key:
        weight = exp((scores.load(key * LANES, LANES) - peak.value) * (1 / math.sqrt(size)))
        scores[key * LANES] = weight
        total.value += weight
    return total.value


def _mix(
    k: Builder, size: int, weights: Pointer, values: Pointer, count: Value, factor: Value, out: Pointer
) -> None:
    def tile(first: Value | int, dimensions: int) -> None:
        columns = [values + first + place for place in range(dimensions)]
        for place, total in enumerate(tile_sums(k, weights, count, columns, pitch=size)):
            out[(first + place) * LANES] = total * factor

    tiled = size - size % TILE
    with k.loop(0, tiled, TILE) as first:
        tile(first, TILE)
    if tiled < size:
        tile(tiled, size - tiled)


def _copy(k: Builder, count: int, source: Pointer, source_pitch: int, out: Pointer, out_pitch: int) -> None:
    unroll = math.gcd(count, 8)
    with k.loop(0, count, unroll) as first:
        taken, put = source + first * source_pitch, out + first * out_pitch
        for place in range(unroll):
            put[place * out_pitch] = taken[place * source_pitch]
