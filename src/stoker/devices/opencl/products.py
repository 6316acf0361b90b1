"""Encoding a matmul's input, and multiplying it: what decoders and encoders share on a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.kernels.buffers import require
from stoker.devices.cpu.kernels.matmul.inputs import FLOATS, PAIR_SUM, Encoding
from stoker.devices.opencl import sources
from stoker.devices.opencl.driver import Buffer, Gpu
from stoker.devices.opencl.timeline import Argument, GpuRows, Timeline
from stoker.devices.opencl.weights import GpuMatrix
from stoker.models.device import Floats
from stoker.models.parts import Activation, ClampedSwiglu, silu

TILE_ITEMS, TILE_INPUTS, TILE_PANELS = 128, 32, 4
FEW_TOKENS = 6  # each reads the weights by itself, mostly from the cache. More share tiles
_ENOUGH_GROUPS = 512


@dataclass(frozen=True)
class Source:
    """Rows that are normed by `weights`, or gated with `up`, or taken as they are."""

    rows: GpuRows
    weights: Floats | None = None
    epsilon: float = 0.0
    up: GpuRows | None = None
    activation: Activation | ClampedSwiglu = silu


class Encoded:
    def __init__(self, gpu: Gpu, rows: GpuRows, encoding: Encoding) -> None:
        require(rows.stride % encoding.values == 0, "whole blocks")
        numbers, self.columns = rows.count.capacity * rows.stride, rows.stride
        self.block = 0 if encoding is FLOATS else encoding.values
        sizes = (numbers, numbers // 8, numbers // 4) if self.block else (4 * numbers, 0, 0)
        self._buffers = [gpu.allocate(size, zeroed=True) for size in sizes]

    def arguments(self) -> Sequence[Argument]:
        return *self._buffers, self.columns


class Routing:
    """Where a step's tokens go. The graph sets its slots."""

    def __init__(self, gpu: Gpu, tokens: Extent, experts: int, used: int) -> None:
        self.tokens, self.experts, self.used = tokens, experts, used
        self.slots = Extent(tokens.capacity * used)
        self.tile_count = Extent(self.slots.capacity // TILE_INPUTS + experts)  # 0 for few tokens
        self.chosen, self.weights, self.order = (gpu.allocate(4 * self.slots.capacity) for _ in range(3))
        self.tiles = gpu.allocate(12 * self.tile_count.capacity)

    def count(self) -> None:
        slots = self.tokens.view[0] * self.used
        self.slots.set(slots)
        is_crowded = slots > FEW_TOKENS * self.experts // 2 and self.tokens.view[0] > FEW_TOKENS
        self.tile_count.set(slots // TILE_INPUTS + self.experts if is_crowded else 0)


class Products:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._encoded: dict[tuple[Extent, int, Encoding], Encoded] = {}

    def encode(self, source: Source, matrices: Sequence[GpuMatrix]) -> dict[Encoding, Encoded]:
        """Once for each encoding that the matrices take."""
        return {
            kind: self._encode(source, kind) for kind in dict.fromkeys(x.format.encoding for x in matrices)
        }

    def multiply(
        self, matrix: GpuMatrix, inputs: Encoded, bias: Floats | None, out: GpuRows, *, add: bool = False
    ) -> None:
        count = out.count.view
        self._launch(
            matrix,
            (lambda: count[0] * (count[0] <= FEW_TOKENS), inputs, out.count, None, 1),
            (lambda: -(-count[0] // TILE_INPUTS) * (count[0] > FEW_TOKENS), inputs, out.count, None, None, 1),
            (self._held(bias), add, out),
        )

    def multiply_by_experts(
        self,
        matrix: GpuMatrix,
        inputs: Encoded,
        bias: Floats | None,
        out: GpuRows,
        routing: Routing,
        turns: int,
    ) -> None:
        """`turns` slots share an input."""
        require(matrix.stack == routing.experts and out.count is routing.slots, "these experts")
        slots, tiles = routing.slots.view, routing.tile_count.view
        self._launch(
            matrix,
            (lambda: 0 if tiles[0] else slots[0], inputs, out.count, routing.chosen, turns),
            (lambda: tiles[0], inputs, out.count, routing.tiles, routing.order, turns),
            (self._held(bias), False, out),
        )

    def _held(self, bias: Floats | None) -> Buffer | None:
        return None if bias is None else self._timeline.gpu.holding(bias)

    def _launch(self, matrix: GpuMatrix, few: "_Way", many: "_Way", result: Sequence[Argument]) -> None:
        """Of the two ways, each run has work for one."""
        text, panels = sources.source("matmul", sources.decoder(matrix.format)), matrix.panel_count
        (rows, *own), (tiles, *other), across = few, many, -(-panels // TILE_PANELS)
        launch = self._timeline.launch
        launch(text, "multiply_few", lambda: rows() * panels, matrix, *own, *result, items=TILE_ITEMS)
        launch(text, "multiply_many", lambda: tiles() * across, matrix, *other, *result, items=TILE_ITEMS)

    def _encode(self, source: Source, encoding: Encoding) -> Encoded:
        rows, up = source.rows, source.up
        require(not up or (up.count is rows.count and up.width == rows.width), "matching shapes")
        if (key := (rows.count, rows.width, encoding)) not in self._encoded:
            self._encoded[key] = Encoded(self._timeline.gpu, rows, encoding)
        out, count = self._encoded[key], rows.count.view
        # Each share of a normed row sums all its squares, so there are only as many as a lone token needs.
        shares = min(-(-rows.stride // 256), _ENOUGH_GROUPS if source.weights is None else 4)
        self._timeline.launch(
            sources.source("encoding", sources.gated(source.activation)),
            "encode",
            lambda: count[0] * shares,
            *(rows, rows.width, source.weights, float(source.epsilon), up and up.buffer),
            *(out.block, 127 / PAIR_SUM * encoding.bounds_pairs, int(encoding.is_lopsided), shares, out),
        )
        return out


_Way = tuple[Callable[[], int], *tuple[Argument, ...]]
"""How many rows or tiles there are, and then the kernel's arguments between the matrix and the result."""
