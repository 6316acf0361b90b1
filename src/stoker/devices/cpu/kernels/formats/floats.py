"""F32, F16 and BF16 weights, multiplied in float32. A block is 32 columns."""

from collections.abc import Sequence

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import F32, U16, U32, Layout
from stoker.devices.cpu.jit.values import Pointer, Record, Value, fma
from stoker.devices.cpu.kernels.formats.base import Format, lanes_of
from stoker.devices.cpu.kernels.matmul.inputs import FLOATS
from stoker.devices.cpu.kernels.matmul.prefetching import Ahead
from stoker.devices.cpu.targets.base import LANES

_COLUMNS = FLOATS.values


class Float32(Format):
    name = "F32"
    layout = Layout(values=F32[_COLUMNS])
    encoding = FLOATS
    decoded = layout

    def widen(self, k: Builder, stored: Value) -> Value:
        return stored

    def unpack(self, k: Builder, packed: Record, unpacked: Record, ahead: Ahead) -> None:
        for column in range(_COLUMNS):
            unpacked["values"][column * unpacked.layout.lanes] = self._column(k, packed, column, ahead)

    def accumulate(
        self, k: Builder, block: Record, inputs: Sequence[Record], totals: Pointer, ahead: Ahead
    ) -> None:
        # Each block starts from zero, so that its chain of FMAs can overlap the next block's.
        lanes = block.layout.lanes
        sums = [k.constant(F32[lanes], 0)] * len(inputs)
        for column in range(_COLUMNS):
            weights = self._column(k, block, column, ahead)
            sums = [fma(weights, x["values"][column], total) for x, total in zip(inputs, sums, strict=True)]
        for index, total in enumerate(sums):
            totals[index * lanes] = totals.load(index * lanes, lanes) + total

    def _column(self, k: Builder, block: Record, column: int, ahead: Ahead) -> Value:
        ahead.fetch(column, _COLUMNS)
        stored = lanes_of(block, "values", column)
        return self.widen(k, stored) if block.layout is self.packed else stored

    def decode_row(self, k: Builder, unpacked: Record, lane: Value, out: Pointer) -> None:
        with k.loop(0, _COLUMNS) as column:
            out[column] = unpacked["values"][column * LANES + lane]


class Float16(Float32):
    name = "F16"
    layout = Layout(values=U16[_COLUMNS])

    def widen(self, k: Builder, stored: Value) -> Value:
        return k.target.half_to_float(stored)


class BrainFloat16(Float16):
    name = "BF16"

    def widen(self, k: Builder, stored: Value) -> Value:
        return (stored.to(U32) << 16).view(F32)
