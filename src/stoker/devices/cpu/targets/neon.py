"""ARM with the dot product instructions: Apple silicon, Neoverse, Cortex-A55, A75 and later.

A logical vector is four registers.
"""

from collections.abc import Callable, Sequence
from functools import partial

from stoker.devices.cpu.jit.types import F16, F32, I8, I16, I32, U16, U32
from stoker.devices.cpu.jit.values import Pointer, Value, constant, intrinsic
from stoker.devices.cpu.targets.base import LANES, Run, Target


class Neon(Target):
    name = "neon"
    requires = ("dotprod",)
    tile_tokens = 4  # their sums take half of the 32 registers

    def dot(self, run: Run, inputs: Sequence[Pointer]) -> list[Value]:
        # Unsigned codes are at most 127, so they are signed bytes too.
        totals = [constant(inputs[0].listing, I32[LANES], 0)] * len(inputs)
        for first in range(0, run.steps, 4):
            count = min(run.steps - first, 4)
            fours = [words.load(first, count) for words in inputs]  # `sdot` picks a word of a register
            for step in range(count):
                codes = run.codes(first + step).view(I8)
                totals = [
                    _by_register(_sdot, total, codes, words.pick([step] * LANES).view(I8))
                    for total, words in zip(totals, fours, strict=True)
                ]
        return totals if run.scale is None else [total * (run.scale >> 16) for total in totals]

    def dot_pairs(self, left: Value, right: Value) -> Value:
        def pair_sums(a: Value, b: Value) -> Value:
            return _neon("addp.v4i32", *map(_long_products, a.halves(), b.halves()))

        return _by_register(pair_sums, left.view(I16), right.view(I16))

    def add_dot_pairs(self, total: Value, left: Value, right: Value) -> Value:
        # A chain's operands serve many links, so it pays to part their pairs and use `smlal`.
        def added(sums: Value, a: Value, b: Value) -> Value:
            for places in (range(0, 8, 2), range(1, 8, 2)):
                sums += _long_products(a.pick(places), b.pick(places))
            return sums

        return _by_register(added, total, left.view(I16), right.view(I16))

    def scale_shorts(self, shorts: Value, fractions: Value) -> Value:
        return _by_register(partial(_neon, "sqrdmulh.v8i16"), shorts, fractions)

    def look_up(self, table: Sequence[int], places: Value) -> Value:
        entries = constant(places.listing, I8, [*table, *[0] * (16 - len(table))])
        return _by_register(partial(_neon, "tbl1.v16i8", entries), places.view(I8)).view(U32)

    def half_to_float(self, halves: Value) -> Value:
        return halves.view(F16).to(F32)

    def float_to_half(self, floats: Value) -> Value:
        return floats.to(F16).view(U16)


def _neon(instruction: str, *operands: Value) -> Value:
    return intrinsic(f"llvm.aarch64.neon.{instruction}", operands[0].type, *operands)


def _sdot(sums: Value, left: Value, right: Value) -> Value:
    return _neon("sdot.v4i32.v16i8", sums, left, right)


def _long_products(left: Value, right: Value) -> Value:
    return intrinsic("llvm.aarch64.neon.smull.v4i32", I32[4], left, right)


def _by_register(function: Callable[..., Value], *vectors: Value) -> Value:
    a, b, c, d = map(function, *([part for half in x.halves() for part in half.halves()] for x in vectors))
    return a.joined(b).joined(c.joined(d))
