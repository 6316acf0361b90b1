"""Q2_K to Q6_K: 256 weights a block, in runs with small integer scales."""

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import U16, U32, Layout
from stoker.devices.cpu.jit.values import Record, Value
from stoker.devices.cpu.kernels.formats.base import lanes_of
from stoker.devices.cpu.kernels.formats.bits import (
    bit_field,
    load_sixes,
    load_threes,
    signed_sixes,
    store_sixes,
    store_threes,
)
from stoker.devices.cpu.kernels.formats.integer import IntegerFormat
from stoker.devices.cpu.kernels.matmul.inputs import INT8_BY_256, LOPSIDED
from stoker.devices.cpu.targets.base import LANES


class Q2K(IntegerFormat):
    name = "Q2_K"
    # A byte of `fours` has a run's scale low and its min high. Each 32 bytes of `twos` hold four times 32
    # columns, the first in the lowest bits.
    layout = Layout(fours=U32[4], twos=U32[16], d=U16, dmin=U16)
    encoding = INT8_BY_256
    largest = 3
    run_values = 16

    def codes(self, block: Record, step: int) -> Value:
        return bit_field(lanes_of(block, "twos", step // 32 * 8 + step % 8), step // 8 % 4 * 2, 2)

    def scales(self, block: Record, word: int) -> Value:
        return bit_field(lanes_of(block, "fours", word), 0, 4)

    def mins(self, block: Record, word: int) -> Value:
        return bit_field(lanes_of(block, "fours", word), 4, 4)


class Q3K(IntegerFormat):
    name = "Q3_K"
    # Bit r of byte j of `thirds` belongs to column 32 * r + j. Words 0 and 1 of `sixes` hold the scales'
    # nibbles, the first eight low; word 2 holds their top two bits. `twos` is as in Q2_K.
    layout = Layout(thirds=U32[8], twos=U32[16], sixes=U32[3], d=U16)
    encoding = INT8_BY_256
    largest, zero = 7, 4
    run_values = 16
    signed_scales = True

    def rearrange(self, k: Builder, block: Record) -> None:
        """A panel takes `thirds` and `twos` as one field, in which most codes lie whole."""
        stored = k.scratch.record(self.packed)
        with k.loop(0, 24) as word:
            stored["thirds"][word * LANES] = lanes_of(block, "thirds", word)
        with k.loop(0, 8) as group:
            steps = []
            for place in range(8):
                low = lanes_of(stored, "twos", group // 4 * 8 + place) >> (group % 4 * 2).to(U32)
                top = lanes_of(stored, "thirds", place) >> group.to(U32)
                steps.append(bit_field(low, 0, 2) | bit_field(top, 0, 1, to_bit=2))
            store_threes(block["thirds"] + group * (3 * LANES), steps)

    def codes(self, block: Record, step: int) -> Value:
        return load_threes(block["thirds"], step)

    def scales(self, block: Record, word: int) -> Value:
        low = bit_field(lanes_of(block, "sixes", word % 2), word // 2 * 4, 4)
        return signed_sixes(low, bit_field(lanes_of(block, "sixes", 2), word * 2, 2, to_bit=4))


class EvenQ4K(IntegerFormat):
    name = "Q4_K"
    # Each 32 bytes of nibbles hold two runs: the even one low, the odd one high.
    layout = Layout(d=U16, dmin=U16, sixes=U32[3], nibbles=U32[32])
    encoding = INT8_BY_256
    largest = 15

    def codes(self, block: Record, step: int) -> Value:
        run, place = divmod(step, 8)
        return bit_field(lanes_of(block, "nibbles", run // 2 * 8 + place), run % 2 * 4, 4)

    def scales(self, block: Record, word: int) -> Value:
        return _six_bit_values(block, 0, word)

    def mins(self, block: Record, word: int) -> Value:
        return _six_bit_values(block, 1, word)


class Q4K(EvenQ4K):
    encoding = LOPSIDED
    for_vectors = EvenQ4K()


class Q5K(EvenQ4K):
    name = "Q5_K"
    # Bit r of byte j of `fifths` belongs to column j of run r.
    layout = Layout(d=U16, dmin=U16, sixes=U32[3], fifths=U32[8], nibbles=U32[32])
    largest = 31

    def codes(self, block: Record, step: int) -> Value:
        run, place = divmod(step, 8)
        return super().codes(block, step) | bit_field(lanes_of(block, "fifths", place), run, 1, to_bit=4)


class Q6K(IntegerFormat):
    name = "Q6_K"
    # Each half of a block has four quarters of 32 columns. Its 64 bytes of nibbles hold quarters 0 and
    # 1 low, 2 and 3 high; its 32 bytes of `tops` hold two bits of each quarter.
    layout = Layout(nibbles=U32[32], tops=U32[16], scales=U32[4], d=U16)
    encoding = INT8_BY_256
    largest, zero = 63, 32
    run_values = 16
    signed_scales = True

    def rearrange(self, k: Builder, block: Record) -> None:
        """A panel takes `nibbles` and `tops` as one field, in which most codes lie whole."""
        stored = k.scratch.record(self.packed)
        with k.loop(0, 48) as word:
            stored["nibbles"][word * LANES] = lanes_of(block, "nibbles", word)
        with k.loop(0, self.runs) as run:
            half, quarter, steps = run // 8, run // 2 % 4, []
            for place in range(4):
                column = run % 2 * 4 + place
                low = lanes_of(stored, "nibbles", half * 16 + quarter % 2 * 8 + column) >> (
                    quarter // 2 * 4
                ).to(U32)
                top = lanes_of(stored, "tops", half * 8 + column) >> (quarter * 2).to(U32)
                steps.append(bit_field(low, 0, 4) | bit_field(top, 0, 2, to_bit=4))
            store_sixes(block["nibbles"] + run * (3 * LANES), steps)

    def codes(self, block: Record, step: int) -> Value:
        return load_sixes(block["nibbles"], step)

    def scales(self, block: Record, word: int) -> Value:
        return lanes_of(block, "scales", word)


def _six_bit_values(block: Record, which: int, word: int) -> Value:
    """Words 0 and 1 of `sixes` hold the first four scales and mins, under the top two bits of the last
    four. Word 2 holds the rest of those: the scales' nibbles low, the mins' high.
    """
    own = lanes_of(block, "sixes", which)
    if word == 0:
        return bit_field(own, 0, 6)
    return bit_field(lanes_of(block, "sixes", 2), which * 4, 4) | bit_field(own, 6, 2, to_bit=4)
