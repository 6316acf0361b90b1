"""IQ1 to IQ3: an index chooses four or eight weights at once from a codebook, and bits give their signs.

In each table a value's opposite lies beside it, so a sign is the lowest bit of a place.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import U8, U16, U32, Layout
from stoker.devices.cpu.jit.values import Pointer, Record, Value
from stoker.devices.cpu.kernels.formats.base import lanes_of
from stoker.devices.cpu.kernels.formats.bits import bit_field
from stoker.devices.cpu.kernels.formats.widened import WidenedFormat


def _with_opposites(*values: int) -> tuple[int, ...]:
    return tuple(sign * value for value in values for sign in (1, -1))


class CodebookFormat(WidenedFormat):
    entry_values = 8

    @abstractmethod
    def index(self, block: Record, group: Value, entry: int) -> Value:
        """U32[LANES]: where in the codebook one of a group's entries is. Its bits cannot reach past that."""

    @abstractmethod
    def signs(self, block: Record, group: Value, eight: int) -> Value:
        """U32[LANES]: in the low byte, the lowest bit of the places of eight of a group's columns."""

    @cached_property
    def codebook(self) -> NDArray[np.uint32]:
        """A word an entry: the first four places in the bytes' low nibbles, any others in the high ones."""
        from gguf import quants

        source = getattr(quants, self.name)
        source.init_grid()
        places = 2 * np.searchsorted(source.grid_map, source.grid.reshape(-1, self.entry_values))
        nibbles = places[:, :4] | places[:, 4:] << 4 if self.entry_values == 8 else places
        return np.ascontiguousarray(nibbles, np.uint8).view(np.uint32).ravel()

    def places(self, k: Builder, block: Record, group: Value, codebook: Pointer) -> Sequence[Value]:
        steps = []
        for entry in range(32 // self.entry_values):
            words = k.target.gather(codebook, self.index(block, group, entry))
            steps += [bit_field(words, bit, 4) for bit in range(0, self.entry_values, 4)]
        signs = [self.signs(block, group, eight) for eight in range(4)]
        # The product moves bit j of four to byte j.
        return [
            places | bit_field((signs[step // 2] >> step % 2 * 4 & 15) * 0x204081, 0, 1)
            for step, places in enumerate(steps)
        ]

    def run_scale(self, k: Builder, block: Record, run: int) -> Value:
        return self.stored_scale(block, run) * 2 + 1

    def stored_scale(self, block: Record, run: int) -> Value:
        return _bits(block, "scales", run // 2, run % 2 * 4, 4)


class IQ2XXS(CodebookFormat):
    name = "IQ2_XXS"
    # Two words a group: four indices, then seven bits for each eight signs, under the scale.
    layout = Layout(d=U16, groups=U32[16])
    table, unit = _with_opposites(8, 25, 43), 1 / 8

    def index(self, block: Record, group: Value, entry: int) -> Value:
        return _bits(block, "groups", 2 * group, 8 * entry, 8)

    def signs(self, block: Record, group: Value, eight: int) -> Value:
        return _made_even(_bits(block, "groups", 2 * group + 1, 7 * eight, 7))

    def stored_scale(self, block: Record, run: int) -> Value:
        return _bits(block, "groups", 2 * run + 1, 28, 4)


class IQ2XS(CodebookFormat):
    name = "IQ2_XS"
    layout = Layout(d=U16, entries=U16[32], scales=U8[8])  # an entry: seven signs above an index
    table, unit = IQ2XXS.table, IQ2XXS.unit
    run_values = 16

    def index(self, block: Record, group: Value, entry: int) -> Value:
        return _bits(block, "entries", 4 * group + entry, 0, 9)

    def signs(self, block: Record, group: Value, eight: int) -> Value:
        return _made_even(_bits(block, "entries", 4 * group + eight, 9, 7))


class IQ2S(IQ2XS):
    name = "IQ2_S"
    layout = Layout(d=U16, indices=U32[8], signs=U32[8], tops=U8[8], scales=U8[8])

    def index(self, block: Record, group: Value, entry: int) -> Value:
        return _bits(block, "indices", group, 8 * entry, 8) | _bits(block, "tops", group, 2 * entry, 2) << 8

    def signs(self, block: Record, group: Value, eight: int) -> Value:
        return _bits(block, "signs", group, 8 * eight, 8)


class IQ3XXS(CodebookFormat):
    name = "IQ3_XXS"
    layout = Layout(d=U16, indices=U32[16], signs=U32[8])  # seven bits for each eight signs, under the scale
    table, unit = _with_opposites(2, 6, 10, 14, 18, 22, 26, 31), 1 / 2
    entry_values = 4

    def index(self, block: Record, group: Value, entry: int) -> Value:
        return _bits(block, "indices", 2 * group + entry // 4, entry % 4 * 8, 8)

    def signs(self, block: Record, group: Value, eight: int) -> Value:
        return _made_even(_bits(block, "signs", group, 7 * eight, 7))

    def stored_scale(self, block: Record, run: int) -> Value:
        return _bits(block, "signs", run, 28, 4)


class IQ3S(CodebookFormat):
    name = "IQ3_S"
    layout = Layout(d=U16, indices=U32[16], tops=U8[8], signs=U32[8], scales=U8[4])
    table = _with_opposites(*range(1, 16, 2))
    entry_values = 4

    def index(self, block: Record, group: Value, entry: int) -> Value:
        low = _bits(block, "indices", 2 * group + entry // 4, entry % 4 * 8, 8)
        return low | _bits(block, "tops", group, entry, 1) << 8

    def signs(self, block: Record, group: Value, eight: int) -> Value:
        return _bits(block, "signs", group, 8 * eight, 8)


class IQ1S(CodebookFormat):
    """A code is -1, 0 or 1, shifted by an eighth. The sign is the shift's, and whole entries share it."""

    name = "IQ1_S"
    layout = Layout(d=U16, indices=U32[8], tops=U16[8])  # three bits for each index and the scale; the sign
    table, unit = (-7, -9, 1, -1, 9, 7), 1 / 8

    def index(self, block: Record, group: Value, entry: int) -> Value:
        return _bits(block, "indices", group, 8 * entry, 8) | _bits(block, "tops", group, 3 * entry, 3) << 8

    def signs(self, block: Record, group: Value, eight: int) -> Value:
        return -_bits(block, "tops", group, 15, 1)

    def stored_scale(self, block: Record, run: int) -> Value:
        return _bits(block, "tops", run, 12, 3)


class IQ1M(IQ1S):
    name = "IQ1_M"
    # A nibble of `tops` has a sign above three bits of an index. Each of `scales` has four scales, under
    # a nibble of `d`.
    layout = Layout(indices=U32[8], tops=U16[8], scales=U16[4])
    run_values = 16

    def index(self, block: Record, group: Value, entry: int) -> Value:
        return _bits(block, "indices", group, 8 * entry, 8) | _bits(block, "tops", group, 4 * entry, 3) << 8

    def signs(self, block: Record, group: Value, eight: int) -> Value:
        return -_bits(block, "tops", group, 4 * eight + 3, 1)

    def stored_scale(self, block: Record, run: int) -> Value:
        return _bits(block, "scales", run // 4, run % 4 * 3, 3)

    def block_factor(self, block: Record) -> Value:
        a, b, c, d = (lanes_of(block, "scales", word) >> 12 for word in range(4))
        return a | b << 4 | c << 8 | d << 12


def _bits(block: Record, field: str, element: Value | int, first: int, count: int) -> Value:
    return lanes_of(block, field, element).to(U32) >> first & (1 << count) - 1


def _made_even(seven: Value) -> Value:
    """With the eighth sign, which makes the count of negative ones even."""
    parity = seven
    for shift in (4, 2, 1):
        parity ^= parity >> shift
    return seven | (parity & 1) << 7
