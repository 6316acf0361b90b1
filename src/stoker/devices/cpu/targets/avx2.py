"""x86 with AVX2, FMA and F16C: Haswell, Zen and later. A logical vector is two registers."""

from collections.abc import Sequence

from stoker.devices.cpu.jit.types import F16, F32, I8, I16, I32, U16, U32
from stoker.devices.cpu.jit.values import Pointer, Value, constant, intrinsic
from stoker.devices.cpu.targets.base import Run, Target


class Avx2(Target):
    name = "avx2"
    requires = ("avx2", "fma", "f16c")
    tile_tokens = 4
    prefers_unsigned = True

    def dot(self, run: Run, inputs: Sequence[Pointer]) -> list[Value]:
        # `pmaddubsw` leaves int16 sums of two products; they are added up for as long as they fit.
        steps_in_int16 = max(32767 // (2 * 127 * (run.largest or 128)), 1)
        ones = constant(inputs[0].listing, I16[16], 1)
        factors = (ones, ones) if run.scale is None else run.scale.halves()
        shorts: dict[tuple[int, int], Value] = {}
        totals: dict[tuple[int, int], Value] = {}
        for step in range(run.steps):
            codes = run.codes(step).view(I8).halves()
            unsigned = codes if run.largest else [_magnitude(half) for half in codes]
            widen = (step + 1) % steps_in_int16 == 0 or step + 1 == run.steps
            for index, words in enumerate(inputs):
                four = words[step].splat(8).view(I8)
                for half in (0, 1):
                    # Offsetting signed bytes would saturate, so their signs move to the input.
                    signed = four if run.largest else _with_sign(four, codes[half])
                    product = intrinsic("llvm.x86.avx2.pmadd.ub.sw", I16[16], unsigned[half], signed)
                    _add(shorts, (index, half), product)
                    if widen:
                        _add(totals, (index, half), _pair_sums(shorts.pop((index, half)), factors[half]))
        return [totals[index, 0].joined(totals[index, 1]) for index in range(len(inputs))]

    def dot_pairs(self, left: Value, right: Value) -> Value:
        low, high = map(_pair_sums, left.halves(), right.halves())
        return low.joined(high)

    def add_dot_pairs(self, total: Value, left: Value, right: Value) -> Value:
        halves = zip(total.halves(), left.halves(), right.halves(), strict=True)
        low, high = (_pinned(part + _pair_sums(a, b)) for part, a, b in halves)
        return low.joined(high)

    def scale_shorts(self, shorts: Value, fractions: Value) -> Value:
        halves = zip(shorts.halves(), fractions.halves(), strict=True)
        low, high = (intrinsic("llvm.x86.avx2.pmul.hr.sw", I16[16], a, b) for a, b in halves)
        return low.joined(high)

    def look_up(self, table: Sequence[int], places: Value) -> Value:
        entries = constant(places.listing, I8, [*table, *[0] * (16 - len(table))] * 2)
        low, high = (
            intrinsic("llvm.x86.avx2.pshuf.b", I8[32], entries, half) for half in places.view(I8).halves()
        )
        return low.joined(high).view(U32)

    def half_to_float(self, halves: Value) -> Value:
        return halves.view(F16).to(F32)

    def float_to_half(self, floats: Value) -> Value:
        return floats.to(F16).view(U16)


def _pair_sums(left: Value, right: Value) -> Value:
    return intrinsic("llvm.x86.avx2.pmadd.wd", I32[8], left.view(I16), right.view(I16))


def _magnitude(codes: Value) -> Value:
    return _with_sign(codes, codes)


def _with_sign(values: Value, signs: Value) -> Value:
    return intrinsic("llvm.x86.avx2.psign.b", I8[32], values, signs)


def _add(sums: dict[tuple[int, int], Value], cell: tuple[int, int], term: Value) -> None:
    sums[cell] = _pinned(sums[cell] + term if cell in sums else term)


def _pinned(total: Value) -> Value:
    """An empty instruction pins a sum in its register: LLVM otherwise reorders the adds and spills."""
    return total.derive(total.type, f'call {total.type} asm sideeffect "", "=x,0"({total})')
