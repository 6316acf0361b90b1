"""x86 with VNNI on AVX2's sixteen registers: Alder Lake and later."""

from collections.abc import Sequence

from stoker.devices.cpu.jit.types import I8, I16, I32
from stoker.devices.cpu.jit.values import Pointer, Value, constant, intrinsic
from stoker.devices.cpu.targets.avx2 import Avx2
from stoker.devices.cpu.targets.base import Run


class AvxVnni(Avx2):
    name = "avxvnni"
    requires = (*Avx2.requires, "avxvnni")  # type: ignore[assignment]
    tile_tokens = 4  # eight chains of sums, which hide the instruction's latency
    takes_any_unsigned = True

    def dot(self, run: Run, inputs: Sequence[Pointer]) -> list[Value]:
        assert run.largest, "`vpdpbusd` multiplies unsigned bytes by signed ones"
        totals: list[Value] = []
        for step in range(run.steps):
            codes = run.codes(step)
            totals = totals or [constant(codes.listing, I32[codes.type.lanes], 0)] * len(inputs)
            fours = (words[step].splat(codes.type.lanes) for words in inputs)
            totals = [self.add_dot_fours(x, codes, four) for x, four in zip(totals, fours, strict=True)]
        return totals if run.scale is None else [total * (run.scale >> 16) for total in totals]

    def add_dot_fours(self, total: Value, unsigned: Value, signed: Value) -> Value:
        return self._add_products("vpdpbusd", total, unsigned.view(I8), signed.view(I8))

    def add_dot_pairs(self, total: Value, left: Value, right: Value) -> Value:
        return self._add_products("vpdpwssd", total, left.view(I16), right.view(I16))

    def _add_products(self, instruction: str, total: Value, left: Value, right: Value) -> Value:
        # LLVM has one name for both encodings, and takes the one that the CPU has.
        halves = zip(total.halves(), left.halves(), right.halves(), strict=True)
        low, high = (intrinsic(f"llvm.x86.avx512.{instruction}.256", I32[8], *half) for half in halves)
        return low.joined(high)
