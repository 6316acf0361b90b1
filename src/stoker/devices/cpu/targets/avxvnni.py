"""x86 with VNNI on AVX2's sixteen registers: Alder Lake and later."""

from collections.abc import Sequence

from stoker.devices.cpu.jit.types import I8, I16, I32
from stoker.devices.cpu.jit.values import Pointer, Value, constant, intrinsic
from stoker.devices.cpu.targets.avx2 import Avx2
from stoker.devices.cpu.targets.base import LANES, Run

_SIGN_BITS = 0x80808080


class AvxVnni(Avx2):
    name = "avxvnni"
    requires = (*Avx2.requires, "avxvnni")  # type: ignore[assignment]
    tile_tokens = 4  # eight chains of sums, which hide the instruction's latency

    def dot(self, run: Run, inputs: Sequence[Pointer]) -> list[Value]:
        # `vpdpbusd` multiplies unsigned bytes by signed ones. Beside signed codes the inputs are raised
        # by 128. What that adds depends on the codes alone, so all inputs share it.
        excess = constant(inputs[0].listing, I32[LANES], 0)
        totals = [excess] * len(inputs)
        for step in range(run.steps):
            codes = run.codes(step).view(I8)
            if not run.largest:
                excess = self._add_products(
                    "vpdpbusd", excess, constant(codes.listing, codes.type, 128), codes
                )
            for index, words in enumerate(inputs):
                four = words[step].splat(LANES)
                factors = (codes, four.view(I8)) if run.largest else ((four ^ _SIGN_BITS).view(I8), codes)
                totals[index] = self._add_products("vpdpbusd", totals[index], *factors)
        if not run.largest:
            totals = [total - excess for total in totals]
        return totals if run.scale is None else [total * (run.scale >> 16) for total in totals]

    def add_dot_pairs(self, total: Value, left: Value, right: Value) -> Value:
        return self._add_products("vpdpwssd", total, left.view(I16), right.view(I16))

    def _add_products(self, instruction: str, total: Value, left: Value, right: Value) -> Value:
        # LLVM has one name for both encodings, and takes the one that the CPU has.
        halves = zip(total.halves(), left.halves(), right.halves(), strict=True)
        low, high = (intrinsic(f"llvm.x86.avx512.{instruction}.256", I32[8], *half) for half in halves)
        return low.joined(high)
