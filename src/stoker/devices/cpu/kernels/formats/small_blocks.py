"""Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0: 32 weights and one scale a block."""

import operator
from functools import reduce

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import U16, U32, Layout
from stoker.devices.cpu.jit.values import Record, Value
from stoker.devices.cpu.kernels.formats.base import lanes_of
from stoker.devices.cpu.kernels.formats.bits import bit_field
from stoker.devices.cpu.kernels.formats.integer import IntegerFormat
from stoker.devices.cpu.kernels.matmul.inputs import INT8_BY_32


class Q8(IntegerFormat):
    name = "Q8_0"
    layout = Layout(d=U16, codes=U32[8])
    encoding = INT8_BY_32
    largest = None

    def codes(self, block: Record, step: int) -> Value:
        return lanes_of(block, "codes", step)


class Q4(IntegerFormat):
    name = "Q4_0"
    layout = Layout(d=U16, nibbles=U32[4])  # byte j: column j low, column j + 16 high
    encoding = INT8_BY_32
    largest: int | None = 15
    zero = 8

    def codes(self, block: Record, step: int) -> Value:
        return bit_field(lanes_of(block, "nibbles", step % 4), step // 4 * 4, 4)


class Q5(Q4):
    name = "Q5_0"
    layout = Layout(d=U16, fifths=U32, nibbles=U32[4])
    largest, zero = 31, 16

    def rearrange(self, k: Builder, block: Record) -> None:
        """GGUF has column j's fifth bit at bit j; a panel has it at bit j // 4 of byte j % 4."""
        fifths = lanes_of(block, "fifths")
        moved = ((fifths >> column & 1) << column % 4 * 8 + column // 4 for column in range(32))
        block["fifths"][0] = reduce(operator.or_, moved)

    def codes(self, block: Record, step: int) -> Value:
        return super().codes(block, step) | bit_field(lanes_of(block, "fifths"), step, 1, to_bit=4)


class Q4WithMin(Q4):
    name = "Q4_1"
    layout = Layout(d=U16, dmin=U16, nibbles=U32[4])
    zero = 0

    def rearrange(self, k: Builder, block: Record) -> None:
        """GGUF adds these formats' minimum; a panel subtracts it, as in the K-quants."""
        super().rearrange(k, block)
        block["dmin"][0] = lanes_of(block, "dmin") ^ 0x8000


class Q5WithMin(Q4WithMin, Q5):
    name = "Q5_1"
    layout = Layout(d=U16, dmin=U16, fifths=U32, nibbles=U32[4])
    largest = 31
