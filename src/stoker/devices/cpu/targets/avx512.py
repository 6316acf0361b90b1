"""x86 with AVX-512 and its VNNI: Cascade Lake, Ice Lake, Zen 4 and later. A logical vector is a register."""

from collections.abc import Sequence

from stoker.devices.cpu.jit.types import I8, I16, I32, U32
from stoker.devices.cpu.jit.values import Value, constant, intrinsic
from stoker.devices.cpu.targets.avx2 import Avx2
from stoker.devices.cpu.targets.avxvnni import AvxVnni
from stoker.devices.cpu.targets.base import LANES


class Avx512(AvxVnni):
    name = "avx512"
    requires = (*Avx2.requires, "avx512f", "avx512bw", "avx512vl", "avx512vnni")  # type: ignore[assignment]
    registers = 32
    tile_panels = 2  # they share each broadcast of an input, or loads would be the limit
    gains_by_chains = True
    tile_tokens, held_tokens = 6, 4  # either way, their sums take 24 of the 32 registers

    @property
    def has_spare_adders(self) -> bool:
        return self.machine.cpu == "znver5"  # it has four, and two multipliers. Intel's share two ports

    def dot_pairs(self, left: Value, right: Value) -> Value:
        return _by_register("pmaddw.d", left.view(I16), right.view(I16))

    def scale_shorts(self, shorts: Value, fractions: Value) -> Value:
        return intrinsic("llvm.x86.avx512.pmul.hr.sw.512", shorts.type, shorts, fractions)

    def look_up(self, table: Sequence[int], places: Value) -> Value:
        entries = constant(places.listing, I8, [*table, *[0] * (16 - len(table))] * 4)
        return intrinsic("llvm.x86.avx512.pshuf.b.512", entries.type, entries, places.view(I8)).view(U32)

    def _add_products(self, instruction: str, total: Value, left: Value, right: Value) -> Value:
        return _by_register(instruction, total, left, right)


def _by_register(instruction: str, *operands: Value) -> Value:
    if operands[0].type.size == I32[LANES].size:
        return intrinsic(f"llvm.x86.avx512.{instruction}.512", I32[LANES], *operands)
    low, high = (_by_register(instruction, *half) for half in zip(*map(Value.halves, operands), strict=True))
    return low.joined(high)
