"""A decoder's operations as kernel calls, in one plan. `DecoderOperations` says what each computes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from stoker.devices.cpu.adapters import Adapting, Use
from stoker.devices.cpu.jit.kernel import Call, Extent
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.kernels import residual, rowwise
from stoker.devices.cpu.kernels.attention.causal import attention
from stoker.devices.cpu.kernels.attention.heads import Projected, prepare_heads
from stoker.devices.cpu.kernels.attention.pages import Runs, Spans
from stoker.devices.cpu.kernels.attention.rope import rotations
from stoker.devices.cpu.kernels.buffers import Encoded, Rows, write_integers
from stoker.devices.cpu.kernels.chosen_rows import ChosenRows
from stoker.devices.cpu.kernels.functions import ACTIVATIONS
from stoker.devices.cpu.kernels.matmul import experts
from stoker.devices.cpu.kernels.matmul.experts import Routing
from stoker.devices.cpu.kernels.matmul.inputs import Encoding
from stoker.devices.cpu.kernels.matmul.loops import matmul
from stoker.devices.cpu.kernels.matmul.panels import look_up
from stoker.devices.cpu.kernels.recurrent import convolution, delta_net, mamba
from stoker.devices.cpu.striding import Strider
from stoker.devices.cpu.targets.base import Target
from stoker.models.device import Brake, Feed, Floats, Ids, Stride
from stoker.models.lora import Site
from stoker.models.parts import Activation, ClampedSwiglu, Linear, Norm, Vector
from stoker.models.rope import AXES, Rope
from stoker.models.state import Convolution, DeltaHeads, KeysAndValues, MambaHeads, Recurrence, StateSpec
from stoker.models.weights import Weights

Source = Callable[[Encoded], Call]
"""Makes the call that fills a matmul's input, in whichever encoding its weights take."""


class _Selection:
    """Some of a step's tokens: all of them, or those that give logits. The step fills it."""

    def __init__(self, capacity: int) -> None:
        self.rows = np.arange(capacity, dtype=np.int64)  # among all tokens
        self.positions = np.zeros(capacity, np.int64)
        self.shifts = np.zeros((capacity, AXES), np.int64)
        self.runs: dict[StateSpec, Runs] = {}


class CpuGraph:
    def __init__(
        self,
        target: Target,
        threads: int,
        weights: Weights,
        batch: int,
        state_layers: Mapping[StateSpec, int],
    ) -> None:
        self.tokens, self.outputs = Extent(batch), Extent(batch)
        self.phases: list[list[Call]] = []
        self._target, self._threads, self._weights = target, threads, weights
        self._ids = np.zeros(batch, np.int64)
        self._all, self._wanted = _Selection(batch), _Selection(batch)
        self._state_layers = state_layers
        self._rows: dict[tuple[str, Extent, int], Rows] = {}
        self._encoded: dict[tuple[Extent, int, Encoding], Encoded] = {}
        self._routings: dict[tuple[Extent, int, int], Routing] = {}
        self._angles: dict[tuple[Rope, Extent], Rows] = {}
        self._turns_outputs = False
        self._layers_placed: Counter[StateSpec] = Counter()
        self._splices, self._had_images = residual.Splices(batch), False
        self._adapting = Adapting(target, self.phases, self.tokens, self.outputs)
        self._strider: Strider | None = None

    def rows(self, role: str, count: Extent, width: int) -> Rows:
        if (role, count, width) not in self._rows:
            self._rows[role, count, width] = Rows(count, width)
        return self._rows[role, count, width]

    def embed(self, table: Linear, out: Rows) -> None:
        self._then(look_up(self._target, self._weights.matrices[table], self._ids, out))
        self._adapting.note(Use(Site(table, looked_up=True), self._ids, out))

    def splice(self, rows: Rows, part: int) -> None:
        self._then(residual.splice(self._target, self._splices, part, rows))

    def gather(self, *pairs: tuple[Rows, Rows], first: int = 0) -> None:
        indices = self._selection(pairs[0][1].count).rows
        self._then(*(residual.gather(self._target, rows, indices, out, first) for rows, out in pairs))

    def scale(self, rows: Rows, factor: float | Vector) -> None:
        number = self._weights.vector(factor)[0] if isinstance(factor, Vector) else factor
        self._then(residual.scale(self._target, rows, number))

    def soft_cap(self, rows: Rows, cap: float) -> None:
        self._then(residual.soft_cap(self._target, rows, cap))

    def norm(self, norm: Norm, rows: Rows, out: Rows, *, add: bool) -> None:
        self._then(
            residual.post_norm(self._target, rows, self._weights.norm(norm), norm.epsilon, out, add=add)
        )

    def normed(self, norm: Norm | None, rows: Rows) -> Source:
        if norm is None:
            return partial(rowwise.encode, self._target, rows)
        return partial(rowwise.rms_norm, self._target, rows, self._weights.norm(norm), norm.epsilon)

    def gated(self, activation: Activation | ClampedSwiglu, gate: Rows, up: Rows) -> Source:
        form = activation if isinstance(activation, ClampedSwiglu) else ACTIVATIONS[activation]
        return partial(rowwise.glu, self._target, form, gate, up)

    def gated_heads(self, norm: Norm, size: int, rows: Rows, gate: Rows) -> Source:
        weights = self._weights.norm(norm)
        return partial(rowwise.gated_head_norm, self._target, rows, size, weights, norm.epsilon, gate)

    def project(self, source: Source, *outputs: tuple[Linear, Rows], add: bool = False) -> None:
        inputs = self._inputs(outputs, outputs[0][1].count)
        self._then(*map(source, inputs.values()))
        products = []
        for linear, out in outputs:
            matrix = self._weights.matrices[linear]
            bias = self._weights.bias(linear) if linear.bias else None
            products.append(
                matmul(self._target, matrix, inputs[matrix.format.encoding], out, bias=bias, add=add)
            )
        self._then(*products)
        encoded = next(iter(inputs.values()))
        self._adapting.note(*(Use(Site(linear), encoded, out) for linear, out in outputs))

    def project_chosen(self, source: Source, linear: Linear, out: Rows) -> Callable[[Ids, int], None]:
        (inputs,) = self._inputs(((linear, out),), out.count).values()
        bias = self._weights.bias(linear) if linear.bias else None
        product = ChosenRows(self._target, self._weights.matrices[linear], inputs, out, bias)
        self._then(source(inputs))
        self._then(product.call)
        return product.choose

    def route(
        self,
        scores: Rows,
        used: int,
        scales: Vector | float | None,
        renormalize: bool,
        sigmoid_biases: Vector | None,
    ) -> tuple[Routing, Extent]:
        if (shape := (scores.count, scores.width, used)) not in self._routings:
            self._routings[shape] = Routing(*shape)
        routing = self._routings[shape]
        vector, width = self._weights.vector, scores.width
        factors = vector(scales) if isinstance(scales, Vector) else np.full(width, scales or 1, np.float32)
        biases = vector(sigmoid_biases) if sigmoid_biases else None
        self._then(
            experts.choose(self._target, scores, factors, routing, renormalize=renormalize, biases=biases)
        )
        self._then(experts.sort(self._target, routing))
        return routing, routing.slots

    def project_by_experts(
        self, source: Source, routing: Routing, *outputs: tuple[Linear, Rows], spread: bool = False
    ) -> None:
        target, inputs = self._target, self._inputs(outputs, routing.slots)
        filled = self._inputs(outputs, routing.tokens) if spread else inputs
        self._then(*map(source, filled.values()))
        if spread:
            self._then(*(experts.spread(target, filled[kind], routing, inputs[kind]) for kind in inputs))
        products = []
        for linear, out in outputs:
            matrix = self._weights.matrices[linear]
            bias = self._weights.bias(linear) if linear.bias else None
            products.append(
                experts.expert_matmul(target, matrix, inputs[matrix.format.encoding], routing, out, bias)
            )
        self._then(*products)

    def mix(
        self, results: Rows, routing: Routing, shared: tuple[Rows, Rows] | None, out: Rows, *, add: bool
    ) -> None:
        self._then(experts.mix(self._target, results, routing, shared, out, add=add))

    def attend(
        self,
        memory: KeysAndValues,
        rope: Rope,
        scale: float,
        heads: Sequence[tuple[Rows, Norm | None]],
        out: Rows,
        *,
        normed_values: bool,
        cap: float,
        sinks: Vector | None,
    ) -> None:
        target, (queries, query_norm), writes = self._target, heads[0], len(heads) > 1
        projected = {
            role: Projected(rows, self._weights.norm(norm) if norm else None)
            for role, (rows, norm) in zip(("queries", "keys", "values"), heads, strict=False)
        }
        if writes and normed_values:
            projected["values"] = Projected(heads[2][0], np.ones(memory.heads.size, np.float32))
        epsilon = query_norm.epsilon if query_norm else 0
        angles, spans = self.rotations(rope, out.count), self._runs(memory, out.count)
        assert isinstance(spans, Spans)
        layer = self._place_layer(memory, new=writes)
        self._then(prepare_heads(target, memory.heads, spans, layer, projected, rope.pairs, angles, epsilon))
        sink_scores = self._weights.vector(sinks) if sinks else None
        for call in attention(target, spans, layer, queries, out, scale, cap, sink_scores):
            self._then(call)

    def recur(
        self,
        state: Recurrence[DeltaHeads],
        channels: Rows,
        taps: Vector,
        gates: tuple[Rows, Rows],
        decay: Sequence[Vector],
        out: Rows,
    ) -> None:
        target, heads, convolved = (
            self._target,
            state.heads,
            self.rows("convolved", out.count, channels.width),
        )
        rate, bias = map(self._weights.vector, decay)
        runs, layer = self._runs(state, out.count), self._place_layer(state)
        self._then(
            convolution.convolve(target, heads, runs, layer, channels, self._weights.taps(taps), convolved)
        )
        self._then(delta_net.recur(target, heads, runs, layer, convolved, gates, (rate, bias), out))

    def scan(
        self,
        state: Recurrence[MambaHeads],
        channels: Rows,
        taps: tuple[Vector, Vector | None],
        steps: Rows,
        by_head: Sequence[Vector],
        gate: Rows,
        out: Rows,
    ) -> None:
        target, heads, weights = self._target, state.heads, self._weights
        convolved, decays = (
            self.rows("convolved", out.count, channels.width),
            self.rows("decays", out.count, steps.width),
        )
        by_tap, tap_bias = weights.taps(taps[0]), weights.vector(taps[1]) if taps[1] else None
        rates, biases, skips = map(weights.vector, by_head)
        runs, layer = self._runs(state, out.count), self._place_layer(state)
        self._then(
            convolution.convolve(target, heads, runs, layer, channels, by_tap, convolved, tap_bias),
            mamba.discretize(target, steps, rates, biases, decays),
        )
        self._then(mamba.scan(target, heads, runs, layer, convolved, (steps, decays), skips, gate, out))

    def convolve(
        self, state: Recurrence[Convolution], rows: Rows, gates: tuple[Rows, Rows], taps: Vector, out: Rows
    ) -> None:
        runs, layer, by_tap = self._runs(state, out.count), self._place_layer(state), self._weights.taps(taps)
        self._then(
            convolution.gated_convolve(self._target, state.heads, runs, layer, rows, gates, by_tap, out)
        )

    def show(self, rows: Rows) -> Callable[[], Floats]:
        return lambda: rows.values

    def finish(self, out: Rows) -> None:
        self._out, self.plan = out, Plan(self.phases)

    def run(
        self,
        feeds: Sequence[Feed],
        ids: list[int],
        positions: list[int],
        outputs: list[int],
        long: bool,
        brake: Brake | None,
    ) -> Floats:
        self.begin(feeds, ids, positions, outputs).run(self._threads, long=long, brake=brake)
        return self._out.values

    def stride(self, feed: Feed, stride: Stride) -> list[int]:
        self.begin([feed], [feed.tokens[0]], [feed.position], [0])
        if not self._strider or self._strider.sampling != stride.sampling:
            selections = self._all, self._wanted
            positions = [each.positions.ctypes.data for each in selections]
            positions += (
                x for each in selections for runs in each.runs.values() for x in runs.first_positions
            )
            self._strider = Strider(self._target, self.phases, stride.sampling, self._ids, positions)
        return self._strider.run(self._out.values[0], stride, self._threads)

    def begin(self, feeds: Sequence[Feed], ids: list[int], positions: list[int], outputs: list[int]) -> Plan:
        """Tells the kernels of a step, and gives the plan that computes it."""
        every, wanted, threads = self._all, self._wanted, self._threads
        self.tokens.set(len(ids))
        self.outputs.set(len(outputs))
        write_integers(self._ids, ids)
        write_integers(every.positions, positions)
        write_integers(wanted.rows, outputs)
        has_images = any(feed.given or feed.shifts is not None for feed in feeds)
        if has_images or self._had_images:
            self._take_images(feeds, outputs)
        self._had_images = has_images
        for state, runs in every.runs.items():
            places = [(feed.position, len(feed.tokens), feed.pages[state]) for feed in feeds]
            runs.set(places, threads, unmasked(feeds, state) if has_images else ())
        if self._turns_outputs:
            wanted.positions[: len(outputs)] = every.positions[outputs]
        for state, runs in wanted.runs.items():
            places = [(f.position + len(f.tokens) - f.outputs, f.outputs, f.pages[state]) for f in feeds]
            runs.set(places, threads)
        return self._adapting.plan(feeds) if any(feed.adapter for feed in feeds) else self.plan

    def _take_images(self, feeds: Sequence[Feed], outputs: list[int]) -> None:
        given, first, shifts = [], 0, self._all.shifts
        shifts[:] = 0
        for feed in feeds:
            given += [(first + place, rows) for place, rows in feed.given]
            if feed.shifts is not None:
                shifts[first : first + len(feed.tokens)] = feed.shifts
            first += len(feed.tokens)
        self._splices.set(given)
        self._wanted.shifts[:] = 0
        self._wanted.shifts[: len(outputs)] = shifts[outputs]

    def _then(self, *calls: Call) -> None:
        """Adds calls that may run together, after all earlier ones."""
        self.phases.append(list(calls))

    def _selection(self, count: Extent) -> _Selection:
        return self._all if count is self.tokens else self._wanted

    def rotations(self, rope: Rope, count: Extent) -> Rows:
        """The step's angles, computed once for all layers that share them."""
        if (rope, count) not in self._angles:
            self._turns_outputs |= count is self.outputs
            self._angles[rope, count] = out = Rows(count, rope.pairs.angle_width)
            call = rotations(
                self._target,
                self._weights.turns(rope),
                self._selection(count).positions,
                out,
                magnitude=rope.magnitude,
                sharpening=rope.sharpening,
                period=rope.period,
                axes=rope.axes,
                shifts=self._selection(count).shifts,
            )
            self._then(call)
        return self._angles[rope, count]

    def _runs(self, spec: StateSpec, count: Extent) -> Runs:
        """The batch as this kind of state sees it."""
        runs, layers = self._selection(count).runs, self._state_layers[spec]
        if spec not in runs:
            if isinstance(spec, Recurrence):
                runs[spec] = Runs(count, layers * spec.heads.layer_bytes)
            else:
                runs[spec] = Spans(count, spec.heads, layers, spec.window)
        return runs[spec]

    def _place_layer(self, spec: StateSpec, *, new: bool = True) -> int:
        """The next free layer of this kind of state's pages, or else the last one taken."""
        self._layers_placed[spec] += new
        return (self._layers_placed[spec] or self._state_layers[spec]) - 1  # a predictor takes none

    def _inputs(self, outputs: tuple[tuple[Linear, Rows], ...], count: Extent) -> dict[Encoding, Encoded]:
        encodings = [self._weights.matrices[linear].format.encoding for linear, _ in outputs]
        return {kind: self._encoded_rows(count, outputs[0][0].columns, kind) for kind in encodings}

    def _encoded_rows(self, count: Extent, width: int, encoding: Encoding) -> Encoded:
        if (count, width, encoding) not in self._encoded:
            self._encoded[count, width, encoding] = Encoded(count, width, encoding)
        return self._encoded[count, width, encoding]


def unmasked(feeds: Sequence[Feed], state: StateSpec) -> set[int]:
    """The numbers of the feeds whose tokens all see each other."""
    kinds = ("all", "windows") if isinstance(state, KeysAndValues) and state.window else ("all",)
    return {number for number, feed in enumerate(feeds) if feed.foresight in kinds}
