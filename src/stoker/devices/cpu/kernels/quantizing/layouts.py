"""The quantized types that Stoker writes: each one's grid, and the order of its bytes."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.values import Record, Value
from stoker.devices.cpu.kernels.quantizing.blocks import Grid
from stoker.devices.cpu.targets.base import LANES


class Packer:
    """Appends the numbers of a quantized block to the workspace's `bytes`."""

    def __init__(self, k: Builder, grid: Grid, space: Record, halves: list[Value]) -> None:
        self.grid, self.size = grid, 0
        self._k, self._space, self._halves = k, space, halves

    def number(self, field: str, index: Value | int) -> Value:
        return self._space[field].load(index * LANES, LANES)

    def append(self, byte: Value) -> None:
        self._space["bytes"][self.size * LANES] = byte
        self.size += 1

    def halves(self) -> None:
        for half in self._halves:
            self.append(half & 0xFF)
            self.append(half >> 8)

    def bits(self, field: str, bits: range, apart: int, plus: int = 0) -> None:
        """These bits of each number in a field. The numbers that share a byte lie `apart` from each other."""
        count = self.grid.runs * (self.grid.length if field == "codes" else 1)
        sharing, mask = 8 // len(bits), (1 << len(bits)) - 1
        with self._k.loop(0, count // sharing) as byte:
            first = byte // apart * (sharing * apart) + byte % apart
            numbers = (self.number(field, first + place * apart) + plus for place in range(sharing))
            parts = ((number >> bits[0] & mask) << place * len(bits) for place, number in enumerate(numbers))
            self._space["bytes"][(byte + self.size) * LANES] = reduce(operator.or_, parts)
        self.size += count // sharing


@dataclass(frozen=True)
class Scheme:
    grid: Grid
    pack: Callable[[Packer], None]
    search: bool = True


def _q8_0(block: Packer) -> None:
    block.halves()
    block.bits("codes", range(8), 1)


def _small_block(block: Packer) -> None:
    zero = -block.grid.codes[0]
    block.halves()
    if len(block.grid.codes) > 16:
        block.bits("codes", range(4, 5), 1, zero)
    block.bits("codes", range(4), 16, zero)


def _block_with_mins(block: Packer) -> None:
    block.halves()
    # Eight scales and eight mins of six bits, of which the last four of each are split.
    for field in ("scales", "mins"):
        for run in range(4):
            block.append(block.number(field, run) | block.number(field, run + 4) >> 4 << 6)
    for run in range(4, 8):
        block.append(block.number("scales", run) & 15 | (block.number("mins", run) & 15) << 4)
    if len(block.grid.codes) > 16:
        block.bits("codes", range(4, 5), 32)
    block.bits("codes", range(4), 32)


def _q3_k(block: Packer) -> None:
    block.bits("codes", range(2, 3), 32, plus=4)
    block.bits("codes", range(2), 32, plus=4)
    block.bits("scales", range(4), 8, plus=32)
    block.bits("scales", range(4, 6), 4, plus=32)
    block.halves()


def _q6_k(block: Packer) -> None:
    block.bits("codes", range(4), 64, plus=32)
    block.bits("codes", range(4, 6), 32, plus=32)
    block.bits("scales", range(8), 1)
    block.halves()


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
