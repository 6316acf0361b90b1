"""The quantized types that Stoker writes: each one's grid, and the order of its bytes."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

from stoker.jit.values import Value
from stoker.kernels.quantizing.blocks import Grid, Lanes, Numbers

Bytes = Iterator[Value]  # I32[LANES], from 0 to 255


@dataclass(frozen=True)
class Scheme:
    grid: Grid
    pack: Callable[[Numbers], Bytes]
    search: bool = True


def _halves(block: Numbers) -> Bytes:
    for half in block.halves:
        yield half & 0xFF
        yield half >> 8


def _fields(numbers: Lanes, bits: int, apart: int, first_bit: int = 0) -> Bytes:
    """Some bits of each number. The numbers that share a byte lie `apart` from each other."""
    sharing, mask = 8 // bits, (1 << bits) - 1
    for group in range(0, numbers.count, sharing * apart):
        for first in range(group, group + apart):
            parts = ((numbers[first + n * apart] >> first_bit & mask) << n * bits for n in range(sharing))
            yield reduce(operator.or_, parts)


def _sixes(block: Numbers) -> Bytes:
    """Eight scales and eight mins of six bits. The last four of each are split."""
    scales, mins = block.scales(), block.mins()
    for numbers in (scales, mins):
        for run in range(4):
            yield numbers[run] | numbers[run + 4] >> 4 << 6
    for run in range(4, 8):
        yield scales[run] & 15 | (mins[run] & 15) << 4


def _q8_0(block: Numbers) -> Bytes:
    yield from _halves(block)
    yield from _fields(block.codes(), 8, 1)


def _small_block(block: Numbers) -> Bytes:
    codes = block.codes(plus=-block.grid.codes[0])
    yield from _halves(block)
    if len(block.grid.codes) > 16:
        yield from _fields(codes, 1, 1, first_bit=4)
    yield from _fields(codes, 4, 16)


def _block_with_mins(block: Numbers) -> Bytes:
    yield from _halves(block)
    yield from _sixes(block)
    if len(block.grid.codes) > 16:
        yield from _fields(block.codes(), 1, 32, first_bit=4)
    yield from _fields(block.codes(), 4, 32)


def _q3_k(block: Numbers) -> Bytes:
    codes, scales = block.codes(plus=4), block.scales(plus=32)
    yield from _fields(codes, 1, 32, first_bit=2)
    yield from _fields(codes, 2, 32)
    yield from _fields(scales, 4, 8)
    yield from _fields(scales, 2, 4, first_bit=4)
    yield from _halves(block)


def _q6_k(block: Numbers) -> Bytes:
    codes = block.codes(plus=32)
    yield from _fields(codes, 4, 64)
    yield from _fields(codes, 2, 32, first_bit=4)
    yield from _fields(block.scales(), 8, 1)
    yield from _halves(block)


SCHEMES = {
    "Q8_0": Scheme(Grid(32, range(-127, 128)), _q8_0, search=False),
    "Q4_0": Scheme(Grid(32, range(-8, 8)), _small_block),
    "Q5_0": Scheme(Grid(32, range(-16, 16)), _small_block),
    "Q5_1": Scheme(Grid(32, range(32)), _small_block),
    "Q3_K": Scheme(Grid(16, range(-4, 4), 16, range(-32, 32)), _q3_k),
    "Q4_K": Scheme(Grid(32, range(16), 8, range(64)), _block_with_mins),
    "Q5_K": Scheme(Grid(32, range(32), 8, range(64)), _block_with_mins),
    "Q6_K": Scheme(Grid(16, range(-32, 32), 16, range(-128, 128)), _q6_k),
}
