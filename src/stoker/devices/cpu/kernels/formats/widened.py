"""Panels for types whose blocks are too slow to decode at every step, so they are decoded once, at load.

Each such type has at most sixteen different codes, times a small scale. A panel holds every code's
place in the type's `table`, in three or four bits, and every scale in a byte: nothing is rounded.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import U16, U32, Layout
from stoker.devices.cpu.jit.values import Pointer, Record, Value
from stoker.devices.cpu.kernels.formats.base import lanes_of
from stoker.devices.cpu.kernels.formats.bits import bit_field, load_threes, store_threes
from stoker.devices.cpu.kernels.formats.integer import IntegerFormat
from stoker.devices.cpu.kernels.matmul.inputs import INT8_BY_256
from stoker.devices.cpu.targets.base import LANES


class WidenedFormat(IntegerFormat):
    """The methods that read a `block` are given GGUF's blocks, interleaved like a panel's."""

    encoding = INT8_BY_256
    table: tuple[int, ...]
    unit = 1.0  # what `d` is worth, so that codes and scales are whole numbers

    def __init__(self) -> None:
        self.zero = -min(self.table)
        self.largest = max(self.table) + self.zero
        self.bits = 3 if len(self.table) <= 8 else 4

    @abstractmethod
    def places(self, k: Builder, block: Record, group: Value, codebook: Pointer) -> Sequence[Value]:
        """The eight steps of a group of 32 columns, as places in the table."""

    @abstractmethod
    def run_scale(self, k: Builder, block: Record, run: int) -> Value:
        """U32[LANES]"""

    def block_factor(self, block: Record) -> Value:
        return lanes_of(block, "d")

    @cached_property
    def codebook(self) -> NDArray[np.uint32] | None:
        return None

    @cached_property
    def packed(self) -> Layout:
        return Layout(places=U32[8 * self.bits], scales=U32[self.runs // 4], d=U16).interleaved(LANES)

    def fill(self, k: Builder, block: Record, packed: Record, codebook: Pointer) -> None:
        packed["d"][0] = self.block_factor(block)
        for word in range(self.runs // 4):
            a, b, c, d = (self.run_scale(k, block, 4 * word + byte) for byte in range(4))
            packed["scales"][word * LANES] = a | b << 8 | c << 16 | d << 24
        with k.loop(0, 8) as group:
            steps, words = (
                self.places(k, block, group, codebook),
                packed["places"] + group * (self.bits * LANES),
            )
            if self.bits == 3:
                store_threes(words, steps)
            else:
                for word in range(4):
                    words[word * LANES] = steps[2 * word] | steps[2 * word + 1] << 4

    def codes(self, block: Record, step: int) -> Value:
        if self.bits == 3:
            return load_threes(block["places"], step)
        return bit_field(lanes_of(block, "places", step // 2), step % 2 * 4, 4)

    def scales(self, block: Record, word: int) -> Value:
        return lanes_of(block, "scales", word)

    def factor(self, k: Builder, stored: Value) -> Value:
        return super().factor(k, stored) * self.unit
