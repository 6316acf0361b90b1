"""Causal attention over paged keys and values.

A row is one query head of one token. Each page is a tile, whose softmax is computed from zero. Tiles are
folded left into their stretch of `STRETCH_PAGES`, and stretches into the row's result. Rows share loads and
nothing else. A row's result starts from its head's sink, if it has one.

Where a step has too few heads to keep all threads busy, each stretch is a unit of work and leaves its result
in memory, and a second kernel folds those. The arithmetic is the same.
"""

import math

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Argument, Call, kernel
from stoker.devices.cpu.jit.types import F32, U8
from stoker.devices.cpu.jit.values import Pointer, Record, Value, fma, maximum, minimum, where
from stoker.devices.cpu.kernels.attention.pages import SPAN_TOKENS, STRETCH_PAGES, Span, Spans, mix_of
from stoker.devices.cpu.kernels.attention.tile import MOST_ROWS, Tile, row_state
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.functions import exp, sigmoid
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.state import PAGE_TOKENS, Heads


def attention(
    target: Target,
    spans: Spans,
    layer: int,
    queries: Rows,
    out: Rows,
    scale: float,
    cap: float = 0.0,
    sinks: NDArray[np.float32] | None = None,
) -> tuple[Call, Call]:
    """Two phases. Queries of twice the width have a gate after each head, whose sigmoid weighs it."""
    heads = spans.heads
    gated, windowed = queries.width == 2 * heads.query_width, spans.window is not None
    require(out.width == heads.query_width and (gated or queries.width == out.width), "matching shapes")
    require(queries.count is out.count is spans.tokens, "matching rows")
    require(sinks is None or len(sinks) >= heads.kv * heads.group, "a sink for each head")
    arguments: dict[str, Argument] = {
        "queries": queries.memory,
        "query_stride": queries.stride,
        "window": spans.window,
        "out": out.memory,
        "stride": out.stride,
        "split": spans.split,
        "mixes": spans.mixes,
        "sinks": sinks,
        **spans.arguments(heads.layer_bytes, layer),
    }
    scratch = (
        SPAN_TOKENS * heads.group * (row_state(heads).size + 2 * mix_of(heads).size)
        + MOST_ROWS * mix_of(heads).size
    )
    tiles = _attention(target, heads, gated, windowed, cap).bind(
        spans.shares, times=heads.kv, scratch=scratch, scale=float(scale), **arguments
    )
    folds = _fold_stretches(target, heads, gated, windowed).bind(
        spans.split_rows, times=heads.kv, scratch=mix_of(heads).size, **arguments
    )
    return tiles, folds


class _Stage:
    """The parameters that both kernels have."""

    def __init__(self, k: Builder, heads: Heads, gated: bool, windowed: bool) -> None:
        self._k, self._heads, self._gated, self._windowed = k, heads, gated, windowed
        self._queries, self._query_stride = k.array("queries", F32), k.integer("query_stride")
        self._out, self._stride, self._window = k.array("out", F32), k.integer("stride"), k.integer("window")
        split = k.array("split", U8).record(Spans.SPLIT)
        self.pieces, self.most_rows = split["pieces"][0], split["rows"][0]
        self._mixes = k.array("mixes", U8).record(mix_of(heads))
        self._sinks = k.array("sinks", F32)
        self.lanes = math.gcd(heads.size, 4 * LANES)

    @property
    def window(self) -> Value | None:
        return self._window if self._windowed else None

    def pages(self, span: Span) -> tuple[Value, Value]:
        """The first and the last that it sees."""
        first = maximum(span.position + 1 - self._window, 0) if self._windowed else span.position * 0
        return first // PAGE_TOKENS, span.horizon // PAGE_TOKENS

    def stored(self, unit: Value, piece: Value) -> Record:
        """The first row's result for one stretch of a span and head."""
        return self._mixes + (unit * self.pieces + piece) * self.most_rows

    def places(self, span: Span, row: Value) -> tuple[Pointer, Pointer]:
        group, size = self._heads.group, self._heads.size
        token, head = span.token + row // group, span.part * group + row % group
        query = self._queries + (token * self._query_stride + head * (2 * size if self._gated else size))
        return query, self._out + (token * self._stride + head * size)

    def clear(self, running: Record) -> None:
        running["values"][0] = self._k.constant(F32[self._heads.padded_size], 0)
        running["peak"][0], running["total"][0] = -math.inf, 0

    def begin(self, span: Span, row: Value, running: Record) -> None:
        self.clear(running)
        with self._k.when(self._sinks.address() > 0):
            head = span.part * self._heads.group + row % self._heads.group
            running["peak"][0], running["total"][0] = self._sinks[head], 1

    def fold(self, running: Record, tile: Record) -> None:
        peak = maximum(running["peak"][0], tile["peak"][0])
        factors = exp(running["peak"][0].splat(1).joined(tile["peak"][0].splat(1)) - peak)
        running["total"][0] = fma(tile["total"][0], factors[1], running["total"][0] * factors[0])
        running["peak"][0], size = peak, self._heads.padded_size
        lanes = math.gcd(size, 4 * LANES)
        with self._k.loop(0, size, lanes) as dimension:
            earlier = running["values"].load(dimension, lanes) * factors[0]
            running["values"][dimension] = fma(tile["values"].load(dimension, lanes), factors[1], earlier)

    def finish(self, span: Span, row: Value, running: Record) -> None:
        (query, result), size = self.places(span, row), self._heads.size
        with self._k.loop(0, size, self.lanes) as dimension:
            mixed = running["values"].load(dimension, self.lanes) / running["total"][0]
            gated = mixed * sigmoid(query.load(dimension + size, self.lanes)) if self._gated else mixed
            result[dimension] = gated


@kernel
def _attention(k: Builder, heads: Heads, gated: bool, windowed: bool, cap: float) -> None:
    stage, scale = _Stage(k, heads, gated, windowed), k.number("scale")
    passing = k.scratch.record(mix_of(heads))
    running = passing + MOST_ROWS
    gathered = running + SPAN_TOKENS * heads.group
    states = (gathered + SPAN_TOKENS * heads.group).start.record(row_state(heads))
    # Besides the widest, the row counts that serve a lone token's group, and any remainder.
    widths = sorted({MOST_ROWS, 4, heads.group % MOST_ROWS or 1, 1}, reverse=True)
    pieces, whole = stage.pieces, stage.pieces.equals(1)

    def attend(tile: Tile, rows: Value, results: Record) -> None:
        done = k.constant(rows.type, 0)
        for width in widths:
            stop = rows - (rows - done) % width
            with k.loop(done, stop, width) as first:
                tile.attend(first, width, passing)
                with k.loop(0, width) as row:
                    stage.fold(results + (first + row), passing + row)
            done = stop

    with k.loop(k.begin // pieces, (k.end + pieces - 1) // pieces) as unit:
        span = Span(k, unit)
        rows, (first_page, last_page) = span.count * heads.group, stage.pages(span)
        with k.loop(0, rows) as row:
            query, _ = stage.places(span, row)
            with k.loop(0, heads.size, stage.lanes) as dimension:
                (states + row)["query"][dimension] = query.load(dimension, stage.lanes) * scale
            stage.begin(span, row, running + row)

        earliest, after = first_page // STRETCH_PAGES, last_page // STRETCH_PAGES + 1
        start = earliest + maximum(k.begin - unit * pieces, 0)
        end = where(whole, after, minimum(earliest + (k.end - unit * pieces), after))
        with k.loop(start, end) as stretch:
            stored = stage.stored(unit, stretch - earliest)
            place = where(whole, gathered.start.address(), stored.start.address())
            results = place.pointer_to(U8).record(mix_of(heads))
            with k.loop(0, rows) as row:
                stage.clear(results + row)
            pages = stretch * STRETCH_PAGES
            with k.loop(maximum(pages, first_page), minimum(pages + STRETCH_PAGES, last_page + 1)) as page:
                attend(Tile(k, heads, span, page, last_page, states, stage.window, cap), rows, results)
            with k.when(whole), k.loop(0, rows) as row:
                stage.fold(running + row, results + row)

        with k.when(whole), k.loop(0, rows) as row:
            stage.finish(span, row, running + row)


@kernel
def _fold_stretches(k: Builder, heads: Heads, gated: bool, windowed: bool) -> None:
    stage, running = _Stage(k, heads, gated, windowed), k.scratch.record(mix_of(heads))
    with k.loop(k.begin, k.end) as index:
        unit, row = index // stage.most_rows, index % stage.most_rows
        span = Span(k, unit)
        first_page, last_page = stage.pages(span)
        with k.when(row < span.count * heads.group):
            stage.begin(span, row, running)
            with k.loop(0, last_page // STRETCH_PAGES + 1 - first_page // STRETCH_PAGES) as piece:
                stage.fold(running, stage.stored(unit, piece) + row)
            stage.finish(span, row, running)
