"""TQ1_0 and TQ2_0: 256 weights of -1, 0 or 1, with one factor."""

from collections.abc import Sequence

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import U8, U16, U32, Layout
from stoker.devices.cpu.jit.values import Pointer, Record, Value, where
from stoker.devices.cpu.kernels.formats.base import lanes_of
from stoker.devices.cpu.kernels.formats.bits import bit_field
from stoker.devices.cpu.kernels.formats.widened import WidenedFormat
from stoker.devices.cpu.targets.base import LANES


class TQ2(WidenedFormat):
    name = "TQ2_0"
    layout = Layout(twos=U32[16], d=U16)  # in Q2_K's order
    table = (-1, 0, 1, 2)

    def places(self, k: Builder, block: Record, group: Value, codebook: Pointer) -> Sequence[Value]:
        shift = (group % 4 * 2).to(U32)
        return [bit_field(lanes_of(block, "twos", group // 4 * 8 + step) >> shift, 0, 2) for step in range(8)]

    def run_scale(self, k: Builder, block: Record, run: int) -> Value:
        return k.constant(U32[LANES], 1)


class TQ1(TQ2):
    name = "TQ1_0"
    # A byte is a fraction of 256 whose digits in base three are codes. Words 0 to 7 give a digit to each
    # of five groups, words 8 to 11 to each of five half groups, and word 12 to each of four steps.
    layout = Layout(fractions=U32[13], d=U16)

    def places(self, k: Builder, block: Record, group: Value, codebook: Pointer) -> Sequence[Value]:
        steps = []
        for place in range(8):
            step = 8 * group + place
            word = where(step < 40, step % 8, where(step < 60, 8 + step % 4, 12))
            digit = where(step < 40, group, where(step < 60, (step - 40) // 4, step - 60))
            power = (
                k.constant(digit.type, int.from_bytes(bytes([1, 3, 9, 27, 81]), "little")) >> 8 * digit
            ).to(U8)
            rest = lanes_of(block, "fractions", word).view(U8) * power
            steps.append((rest.to(U16) * 3 >> 8).to(U8).view(U32))
        return steps
