"""A decoder's operations as launches, which `SplitGraph` runs. `DecoderOperations` describes each."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from stoker.devices.cpu.graph import unmasked
from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.kernels.attention import pages, storing, tile
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.matmul.experts import LEAST_TOTAL
from stoker.devices.cpu.kernels.recurrent import delta_net, mamba
from stoker.devices.opencl import sources
from stoker.devices.opencl.adapters import Adapting
from stoker.devices.opencl.driver import Buffer
from stoker.devices.opencl.pages import MIXES_BYTES, Places, Runs, Slabs
from stoker.devices.opencl.products import Products, Routing, Source
from stoker.devices.opencl.timeline import ITEMS, Argument, Changing, GpuRows, Timeline
from stoker.models.device import Feed, Floats
from stoker.models.lora import Site
from stoker.models.parts import Activation, ClampedSwiglu, Linear, Norm, Vector
from stoker.models.rope import Rope
from stoker.models.state import (
    Convolution,
    DeltaHeads,
    Heads,
    KeysAndValues,
    MambaHeads,
    Recurrence,
    StateSpec,
)
from stoker.models.weights import Weights

_MOST_TOGETHER, _MOST_SUMS = 8, 16  # heads of a group, and the values that an item mixes for them


class GpuGraph:
    def __init__(
        self,
        timeline: Timeline,
        weights: Weights,
        counts: tuple[Extent, Extent],
        slabs: Mapping[StateSpec, Slabs],
        rotations: Callable[[Rope, Extent], Rows],
    ) -> None:
        """The CPU gives the `rotations`: they need doubles, which many GPUs lack."""
        self.tokens, self.outputs = counts
        self._timeline, self._launch, self._weights = timeline, timeline.launch, weights
        self._slabs, self._rotations = slabs, rotations
        self._products, self._adapting = Products(timeline), Adapting(timeline, *counts)
        self._wanted, self._given, self._given_places = Changing(), Changing(), Changing()
        self._given_count, self._splices = Extent(self.tokens.capacity), False
        self._routings: dict[tuple[Extent, int, int], Routing] = {}
        self._angles: dict[tuple[Rope, Extent], GpuRows] = {}
        self._runs: dict[tuple[StateSpec, Extent], Runs] = {}
        self._layers_placed: Counter[StateSpec] = Counter()

    def splice(self, rows: GpuRows, part: int) -> None:
        self._splices, given = True, (self._given_places, self._given)
        self._launch(sources.source("rows"), "splice_rows", self._given_count, *given, part, rows.width, rows)

    def gather(self, *pairs: tuple[GpuRows, GpuRows], first: int = 0) -> None:
        for rows, out in pairs:
            require(0 <= first <= rows.width - out.width, "matching shapes")
            indices = None if out.count is self.tokens else self._wanted
            self._launch(
                sources.source("rows"), "gather_rows", out.count, rows, indices, first, out.width, out
            )

    def scale(self, rows: GpuRows, factor: float | Vector) -> None:
        number = self._weights.vector(factor)[0] if isinstance(factor, Vector) else factor
        self._launch(
            sources.source("rows"), "scale_rows", rows.by_numbers, rows, rows.count, float(number), False
        )

    def soft_cap(self, rows: GpuRows, cap: float) -> None:
        self._launch(
            sources.source("rows"), "scale_rows", rows.by_numbers, rows, rows.count, float(cap), True
        )

    def norm(self, norm: Norm, rows: GpuRows, out: GpuRows, *, add: bool) -> None:
        norming = self._weights.norm(norm), float(norm.epsilon)
        self._launch(sources.source("rows"), "norm_rows", rows.count, rows, rows.width, *norming, add, out)

    def normed(self, norm: Norm | None, rows: GpuRows) -> Source:
        return Source(rows, self._weights.norm(norm), norm.epsilon) if norm else Source(rows)

    def gated(self, activation: Activation | ClampedSwiglu, gate: GpuRows, up: GpuRows) -> Source:
        return Source(gate, up=up, activation=activation)

    def gated_heads(self, norm: Norm, size: int, rows: GpuRows, gate: GpuRows) -> Source:
        out, heads = self._timeline.rows("gated heads", rows.count, rows.width), rows.width // size
        arguments = rows, heads, size, self._weights.norm(norm), float(norm.epsilon), gate, out
        self._launch(sources.source("rows"), "gate_heads", lambda: rows.count.view[0] * heads, *arguments)
        return Source(out)

    def project(self, source: Source, *outputs: tuple[Linear, GpuRows], add: bool = False) -> None:
        matrices = [self._weights.matrices[linear] for linear, _ in outputs]
        inputs = self._products.encode(source, matrices)
        for matrix, (linear, out) in zip(matrices, outputs, strict=True):
            require((source.rows.width, out.width) == (linear.columns, linear.rows), "matching shapes")
            self._products.multiply(matrix, inputs[matrix.format.encoding], self._bias(linear), out, add=add)
            self._adapting.note(Site(linear), next(iter(inputs.values())), out)

    def route(
        self,
        scores: GpuRows,
        used: int,
        scales: Vector | float | None,
        renormalize: bool,
        sigmoid_biases: Vector | None,
    ) -> tuple[Routing, Extent]:
        if (shape := (scores.count, scores.width, used)) not in self._routings:
            self._routings[shape] = Routing(self._timeline.gpu, *shape)
        to, vector, text = self._routings[shape], self._weights.vector, _experts(scores.width)
        factors = (
            vector(scales) if isinstance(scales, Vector) else np.full(scores.width, scales or 1, np.float32)
        )
        choosing = scores, used, factors, self._vector(sigmoid_biases), renormalize, to.chosen, to.weights
        self._launch(text, "choose_experts", scores.count, *choosing)
        sorting = to.chosen, to.slots, to.tile_count, to.order, to.tiles
        self._launch(text, "sort_slots", lambda: min(to.tile_count.view[0], 1), *sorting)
        return to, to.slots

    def project_by_experts(
        self, source: Source, routing: Routing, *outputs: tuple[Linear, GpuRows], spread: bool = False
    ) -> None:
        matrices = [self._weights.matrices[linear] for linear, _ in outputs]
        inputs, turns = self._products.encode(source, matrices), routing.used if spread else 1
        for matrix, (linear, out) in zip(matrices, outputs, strict=True):
            encoded = inputs[matrix.format.encoding]
            self._products.multiply_by_experts(matrix, encoded, self._bias(linear), out, routing, turns)

    def mix(
        self,
        results: GpuRows,
        routing: Routing,
        shared: tuple[GpuRows, GpuRows] | None,
        out: GpuRows,
        *,
        add: bool,
    ) -> None:
        extra: Sequence[Argument] = (shared[0].buffer, shared[1]) if shared else (None, None, 0)
        arguments = results, routing.used, routing.weights, *extra, out.count, out.width, add, out
        self._launch(_experts(routing.experts), "mix_slots", out.by_numbers, *arguments)

    def attend(
        self,
        memory: KeysAndValues,
        rope: Rope,
        scale: float,
        heads: Sequence[tuple[GpuRows, Norm | None]],
        out: GpuRows,
        *,
        normed_values: bool,
        cap: float,
        sinks: Vector | None,
    ) -> None:
        shape, (queries, query_norm), count = memory.heads, heads[0], out.count.view
        text, total, pairs = _attention(shape), shape.kv * shape.group, rope.pairs
        require(2 * pairs.count <= shape.size and out.width == shape.query_width, "matching shapes")
        layer, places = self._layer(memory, out.count, new=len(heads) > 1)
        assert isinstance(places, Places)
        (keys, key_norm), (values, _) = heads[1:] or [heads[0]] * 2
        weights = [self._weights.norm(norm) if norm else None for norm in (query_norm, key_norm)]
        pitch, each = queries.width // total, total + (len(heads) - 1) * shape.kv
        ones = np.ones(shape.size, np.float32) if normed_values else None
        given: list[Argument] = [len(heads), queries, pitch, keys, values]
        norming: list[Argument] = [*weights, ones, float(query_norm.epsilon if query_norm else 0)]
        turning = pairs.count, pairs.neighbours, pairs.sections, self._angles_of(rope, out.count)
        self._launch(text, "prepare_heads", lambda: count[0] * each, *layer, *given, *norming, *turning)
        window, pieces, groups = memory.window or 0, places.pieces.view, total // _together(shape)
        scoring = queries, pitch, float(scale), window, float(cap), 1 / cap if cap else 0.0
        ending = self._vector(sinks), places.pieces, self._mixes, out
        self._launch(text, "attend", lambda: count[0] * groups * pieces[0], *layer, *scoring, *ending)
        folding = places.table, queries, pitch, window
        self._launch(text, "fold_stretches", lambda: count[0] * total * (pieces[0] > 1), *folding, *ending)

    def recur(
        self,
        state: Recurrence[DeltaHeads],
        channels: GpuRows,
        taps: Vector,
        gates: tuple[GpuRows, GpuRows],
        decay: Sequence[Vector],
        out: GpuRows,
    ) -> None:
        heads, place = state.heads, self._layer(state, out.count)
        convolved = self._convolve(place, channels, taps)
        shape = _matrices_start(heads), heads.strip, heads.keys, heads.key_size, heads.value_size, out.width
        scale, rates = 1 / math.sqrt(heads.key_size), map(self._weights.vector, decay)
        self._by_columns("recur", place, out.width, *shape, scale, convolved, *gates, *rates, out)

    def scan(
        self,
        state: Recurrence[MambaHeads],
        channels: GpuRows,
        taps: tuple[Vector, Vector | None],
        steps: GpuRows,
        by_head: Sequence[Vector],
        gate: GpuRows,
        out: GpuRows,
    ) -> None:
        heads, place = state.heads, self._layer(state, out.count)
        convolved = self._convolve(place, channels, *taps)
        shape = _matrices_start(heads), heads.strip, heads.state_size, heads.size, out.width
        vectors = map(self._weights.vector, by_head)
        self._by_columns("scan", place, out.width, *shape, convolved, steps, *vectors, gate, out)

    def convolve(
        self,
        state: Recurrence[Convolution],
        rows: GpuRows,
        gates: tuple[GpuRows, GpuRows],
        taps: Vector,
        out: GpuRows,
    ) -> None:
        by_tap, place = self._weights.taps(taps), self._layer(state, out.count)
        gating = gates[0].buffer, gates[1].buffer
        self._by_columns("convolve", place, rows.stride, rows, *gating, by_tap, len(by_tap), None, out)

    def begin(self, feeds: Sequence[Feed], outputs: list[int]) -> None:
        """Sends what a step's kernels need to know. The counts are set already."""
        send = self._timeline.send
        send(self._wanted, np.array(outputs, np.int32))
        for routing in self._routings.values():
            routing.count()
        for (state, count), runs in self._runs.items():
            lengths = [len(feed.tokens) if count is self.tokens else feed.outputs for feed in feeds]
            places = [
                (f.position + len(f.tokens) - n, n, f.pages[state])
                for f, n in zip(feeds, lengths, strict=True)
            ]
            send(runs.table, runs.arranged(places, unmasked(feeds, state) if count is self.tokens else ()))
        self._adapting.set(feeds)
        if self._splices:
            self._send_given(feeds)

    def _send_given(self, feeds: Sequence[Feed]) -> None:
        places, blocks, token, start = [], [], 0, 0
        for feed in feeds:
            for first, rows in feed.given:
                require(0 <= first <= len(feed.tokens) - len(rows), "a token for each row")
                places += [
                    (token + first + n, start + n * rows.shape[1], rows.shape[1]) for n in range(len(rows))
                ]
                blocks.append(rows.ravel())
                start += rows.size
            token += len(feed.tokens)
        self._given_count.set(len(places))
        if places:
            self._timeline.send(self._given_places, np.array(places, np.int32))
            self._timeline.send(self._given, np.concatenate(blocks))

    def _convolve(self, place: "_Layer", rows: GpuRows, taps: Vector, bias: Vector | None = None) -> GpuRows:
        out, by_tap = self._timeline.rows("convolved", rows.count, rows.width), self._weights.taps(taps)
        self._by_columns(
            "convolve", place, rows.stride, rows, None, None, by_tap, len(by_tap), self._vector(bias), out
        )
        return out

    def _by_columns(self, name: str, place: "_Layer", width: int, *arguments: Argument) -> None:
        text = sources.source("recurrent", LENGTH_EPSILON=delta_net.LENGTH_EPSILON, FORGOTTEN=mamba.FORGOTTEN)
        layer, runs = place
        across = -(-width // ITEMS)
        self._timeline.watch(runs.count)
        self._launch(text, name, lambda: runs.count.view[0] * across, *layer, *arguments)

    def _layer(self, state: StateSpec, count: Extent, *, new: bool = True) -> "_Layer":
        """The next free layer of this kind of state's pages, or else the last one taken."""
        self._layers_placed[state] += new
        if (state, count) not in self._runs:
            self._runs[state, count] = Runs(count) if isinstance(state, Recurrence) else Places(count, state)
        runs = self._runs[state, count]
        return [
            *self._slabs[state].layer(state.heads.layer_bytes, self._layers_placed[state] - 1),
            runs.table,
        ], runs

    def _angles_of(self, rope: Rope, count: Extent) -> GpuRows:
        if (rope, count) not in self._angles:
            self._angles[rope, count] = GpuRows(self._timeline.gpu, count, rope.pairs.angle_width)
            self._timeline.upload(self._rotations(rope, count), self._angles[rope, count])
        return self._angles[rope, count]

    @cached_property
    def _mixes(self) -> Buffer:
        return self._timeline.gpu.allocate(MIXES_BYTES)

    def _bias(self, linear: Linear) -> Floats | None:
        return self._weights.bias(linear) if linear.bias else None

    def _vector(self, vector: Vector | None) -> Floats | None:
        return self._weights.vector(vector) if vector else None


_Layer = tuple[list[Argument], Runs]
"""The arguments that find a layer's state, and the step's sequences."""


def _experts(count: int) -> str:
    return sources.source("experts", EXPERTS=count, LEAST_TOTAL=LEAST_TOTAL)


def _matrices_start(heads: DeltaHeads | MambaHeads) -> int:
    return heads.layer["history"].itemsize // 4


def _together(heads: Heads) -> int:
    most = min(_MOST_TOGETHER, max(_MOST_SUMS // -(-heads.size // ITEMS), 1))
    return max(count for count in range(1, most + 1) if heads.group % count == 0)


@cache
def _attention(heads: Heads) -> str:
    offsets = {name.upper(): field[1] for name, field in (heads.tile.fields or {}).items()}
    return sources.source(
        "attention",
        **({"KEY_SCALES": 0, "VALUE_SCALES": 0} | offsets),
        KV_HEADS=heads.kv,
        HEADS_A_KV=heads.group,
        TOGETHER=_together(heads),
        SIZE=heads.size,
        PADDED=heads.padded_size,
        BLOCK=heads.block,
        IS_BYTES=heads.kv_type != "F16",
        TILE_BYTES=heads.tile.itemsize,
        STRETCH_PAGES=pages.STRETCH_PAGES,
        LARGEST_HALF=storing.LARGEST_HALF,
        LOWEST=tile.LOWEST,
    )
