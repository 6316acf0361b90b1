"""An encoder's operations as launches. The CPU first looks its tokens up and computes its angles."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.kernels import encoder_rows
from stoker.devices.cpu.kernels.attention.bidirectional import SPAN_QUERIES
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.matmul import dense
from stoker.devices.opencl import sources
from stoker.devices.opencl.driver import Buffer, Gpu
from stoker.devices.opencl.products import TILE_INPUTS, TILE_ITEMS, TILE_PANELS, Products, Source
from stoker.devices.opencl.timeline import ITEMS, Argument, GpuRows, Launch, Timeline
from stoker.devices.opencl.weights import GpuMatrix, SplitWeights
from stoker.models.device import Floats, Ids
from stoker.models.encoder_spec import Sight
from stoker.models.parts import Activation, LayerNorm, Linear, Norm, Vector
from stoker.models.rope import Rope
from stoker.models.sequences import Pooling

_GROUP_QUERIES = 8
_LENGTHS = ("INPUT_LENGTH", "SCALES_LENGTH", "HALVES_LENGTH", "LARGEST_SHORT", "SMALLEST_SQUARES")


class GpuEncoderGraph:
    def __init__(
        self, cpu: Cpu, gpu: Gpu, weights: SplitWeights, batch: int, longest: int, is_tower: bool
    ) -> None:
        self._host = host = cpu.encoder_graph(weights.host, batch, longest)
        self.tokens, self.items = host.tokens, host.items
        self._gpu, self._weights, self._is_tower = gpu, weights, is_tower
        self._timeline = timeline = Timeline(gpu, self.tokens, self.items)
        self._launch, self._products = timeline.launch, Products(timeline)
        self._copies: dict[object, Argument] = {}

    def rows(self, role: str, count: Extent, width: int) -> GpuRows:
        return self._timeline.rows(role, count, width)

    def embed(self, words: Linear, types: Vector | None, positions: Vector | None, out: GpuRows) -> None:
        self._host.embed(words, types, positions, near := self._host.rows("embedded", out.count, out.width))
        self._timeline.upload(near, out)

    def scale(self, rows: GpuRows, factor: float) -> None:
        self._on_rows("scale_rows", rows.by_numbers, rows, rows.count, float(factor), False)

    def norm(self, norm: LayerNorm | Norm, rows: GpuRows, out: GpuRows, *, add: bool = False) -> None:
        if isinstance(norm, Norm):
            norming = self._weights.norm(norm), float(norm.epsilon)
            self._on_rows("norm_rows", rows.count, rows, rows.width, *norming, add, out)
        else:
            weights = self._weights.vector(norm.weights)
            bias = self._weights.vector(norm.bias) if norm.bias else np.zeros_like(weights)
            self._on_rows("layer_norm", rows.count, rows, rows.width, weights, bias, float(norm.epsilon), out)

    def clamp(self, rows: GpuRows, least: float, most: float, out: GpuRows) -> None:
        self._on_rows("clamp_rows", rows.by_numbers, rows, rows.count, float(least), float(most), out)

    def add_normed(self, norm: Norm, rows: GpuRows, out: GpuRows) -> None:
        self.norm(norm, rows, out, add=True)

    def project(self, rows: GpuRows, *outputs: tuple[Linear, GpuRows], add: bool = False) -> None:
        matrices = [self._weights.matrices[linear] for linear, _ in outputs]
        kinds = [dense.input_kind(matrix.format, self._is_tower) for matrix in matrices]
        inputs = self._products.encode(
            Source(rows), [x for x, kind in zip(matrices, kinds, strict=True) if not kind]
        )
        factors = None
        for matrix, kind, (linear, out) in zip(matrices, kinds, outputs, strict=True):
            require((rows.width, out.width) == (linear.columns, linear.rows), "matching shapes")
            bias = self._weights.bias(linear) if linear.bias else np.zeros(out.stride, np.float32)
            if kind is dense.Shorts and not factors:
                factors = self._gpu.allocate(8 * rows.count.capacity)
                self._launch(_dense(matrix, True), "measure_inputs", rows.count, rows, factors)
            if kind:
                self._multiply(matrix, rows, factors if kind is dense.Shorts else None, bias, add, out)
            else:
                self._products.multiply(matrix, inputs[matrix.format.encoding], bias, out, add=add)

    def activate(self, activation: Activation, rows: GpuRows, times: GpuRows | None = None) -> None:
        text = sources.source("encoding", sources.gated(activation))
        self._launch(text, "activate", rows.by_numbers, rows, rows.count, times and times.buffer)

    def attend(self, sight: Sight, queries: GpuRows, keys: GpuRows, values: GpuRows, out: GpuRows) -> None:
        text = sources.source("bidirectional", SIZE=sight.size, SPAN_QUERIES=SPAN_QUERIES)
        self._prepare(text, sight.size, queries, sight.query_norm, sight.rope)
        self._prepare(text, sight.size, keys, sight.key_norm, sight.rope)
        self._prepare(text, sight.size, values, sight.value_norm, None)
        spans, heads = self._host.spans(out.count, sight.reach), out.width // sight.size
        if sight.bias and sight.bias not in self._copies:
            self._copies[sight.bias] = self._gpu.holding(self._host.bias(sight.bias))
        self._timeline.watch(spans.count)
        self._launch(
            *(
                text,
                "attend_both_ways",
                lambda: spans.count.view[0] * heads * (SPAN_QUERIES // _GROUP_QUERIES),
            ),
            self._integers(spans, lambda: spans.table[: spans.count.view[0]], spans.table.size),
            *(heads, out.width // keys.width, queries, keys, values, float(sight.scale), 1 / sight.scale),
            *(spans.reach, self._copies.get(sight.bias), spans.longest, out),
        )

    def pool(self, pooling: Pooling, rows: GpuRows, out: GpuRows) -> None:
        places = self._host.lasts if pooling == "last" else self._host.bounds
        indices = self._integers(pooling, lambda: places[: self.items.view[0] + 1], len(places))
        if pooling in ("cls", "last"):
            self._on_rows("gather_rows", out.count, rows, indices, 0, out.width, out)
        else:
            self._on_rows("pool_rows", out.count, rows, indices, pooling == "max", out)

    def normalise(self, rows: GpuRows) -> None:
        self._on_rows("normalise_rows", rows.count, rows, 1 / encoder_rows.SHORTEST)

    def finish(self, out: GpuRows) -> None:
        self._out = Rows(out.count, out.width)
        self._timeline.download(out, self._out)
        self._host.finish(self._out)

    def run(self, ids: list[int], types: list[int], lengths: list[int], long: bool) -> Floats:
        self._host.run(ids, types, lengths, False)
        self._timeline.run(long=long)
        return self._out.values

    def run_given(self, given: Sequence[tuple[GpuRows, Floats]], places: Ids) -> Iterator[None]:
        yield from self._host.run_given((), places)
        for rows, values in given:
            self._timeline.send(rows.buffer, np.pad(values, [(0, 0), (0, rows.stride - rows.width)]))
        yield from self._timeline.bursts(long=True)

    def read(self, rows: GpuRows) -> Floats:
        self._gpu.read(rows.buffer, content := np.empty((rows.count.view[0], rows.stride), np.float32))
        return content[:, : rows.width].copy()

    def _on_rows(self, name: str, groups: Extent | Callable[[], int], *arguments: Argument) -> None:
        self._launch(sources.source("rows"), name, groups, *arguments)

    def _multiply(
        self, matrix: GpuMatrix, rows: GpuRows, factors: Buffer | None, bias: Floats, add: bool, out: GpuRows
    ) -> None:
        text, gpu, own = _dense(matrix, factors is not None), self._gpu, None
        across, count = -(-matrix.panel_count // TILE_PANELS), rows.count.view
        if factors:
            own = gpu.allocate(8 * ITEMS * across)
            with gpu.faults():
                Launch(gpu, gpu.kernel(text, "measure_weights"), (matrix, own), lambda: across)()
        arguments = matrix, own, rows, factors, rows.count, bias, add, out
        self._launch(
            text, "multiply_dense", lambda: -(-count[0] // TILE_INPUTS) * across, *arguments, items=TILE_ITEMS
        )

    def _prepare(self, text: str, size: int, rows: GpuRows, norm: Norm | None, rope: Rope | None) -> None:
        if not norm and not rope:
            return
        turning: Sequence[Argument] = (0, False, 1, None, 0)
        if rope:
            if (key := (rope, rows.count)) not in self._copies:
                self._copies[key] = angles = GpuRows(self._gpu, rows.count, rope.pairs.angle_width)
                self._timeline.upload(self._host.angles(rope, rows.count), angles)
            turning = rope.pairs.count, rope.pairs.neighbours, rope.pairs.sections, self._copies[key]
        norming = (self._weights.norm(norm), float(norm.epsilon)) if norm else (None, 0.0)
        heads = rows.width // size
        self._launch(
            text, "prepare_whole_heads", lambda: rows.count.view[0] * heads, rows, heads, *norming, *turning
        )

    def _integers(self, key: object, now: Callable[[], NDArray[np.int64]], most: int) -> Argument:
        """A buffer that each run fills."""
        if key not in self._copies:
            self._copies[key] = buffer = self._gpu.allocate(4 * most)
            self._timeline.then(lambda: self._timeline.send(buffer, now().astype(np.int32)))
        return self._copies[key]


def _dense(matrix: GpuMatrix, is_short: bool) -> str:
    lengths = {name: getattr(dense, name) for name in _LENGTHS}
    return sources.source("dense", sources.decoder(matrix.format), IS_SHORT=is_short, **lengths)
