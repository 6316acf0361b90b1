"""The arithmetic that all quantized formats share.

A weight is `d * scale * (code - zero) - dmin * min`. A block has one `d` and `dmin`; each run within it
has a scale and a min, where the format has those. Sums over a block are exact integers.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, cached_property, partial, reduce

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import F32, I8, I16, I32, U8, U32, Layout
from stoker.devices.cpu.jit.values import Pointer, Record, Value, fma
from stoker.devices.cpu.kernels.formats.base import Format, lanes_of
from stoker.devices.cpu.kernels.formats.chains import CROSSED, Chains, any_is_heavy
from stoker.devices.cpu.kernels.matmul.prefetching import NOTHING, Ahead
from stoker.devices.cpu.targets.base import LANES, Run

# Gives a word of `scales` or `mins`, decoded when first asked for: LLVM would decode it anew for each run.
Words = Callable[[int], Value]


class IntegerFormat(Format):
    largest: int | None  # the largest code, or None if codes are signed bytes
    zero = 0
    run_values = 32
    signed_scales = False
    table: tuple[int, ...] = ()  # if there is one, what is stored is the place of `code - zero` in it

    @abstractmethod
    def codes(self, block: Record, step: int) -> Value:
        """U32[LANES]: each row's codes for the four columns from `4 * step`, a byte each."""

    def scales(self, block: Record, word: int) -> Value:
        """U32[LANES]: each row's scales for the four runs from `4 * word`, if a block has several."""
        raise NotImplementedError

    def mins(self, block: Record, word: int) -> Value:
        """Like `scales`, if the layout has a `dmin`."""
        raise NotImplementedError

    def factor(self, k: Builder, stored: Value) -> Value:
        """F32[LANES] from a `d` or `dmin` as it is stored."""
        return k.target.half_to_float(stored)

    @property
    def runs(self) -> int:
        return self.encoding.values // self.run_values

    @property
    def has_mins(self) -> bool:
        return "dmin" in self.layout.fields

    @cached_property
    def decoded(self) -> Layout:  # type: ignore[override]
        # `scales` and `offsets` hold pairs of int16: a scale twice, and two runs' mins or scales.
        crossing = {"raised": U32[len(CROSSED) * self.runs], "start": I32}
        return Layout(
            codes=U32[self.encoding.values // 4],
            d=F32,
            dmin=F32,
            scales=I32[self.runs],
            offsets=I32[self.runs],
            **(crossing if self.encoding.is_lopsided else {}),
        )

    def unpack(self, k: Builder, packed: Record, unpacked: Record, ahead: Ahead) -> None:
        lanes = unpacked.layout.lanes
        for step in range(self.encoding.values // 4):
            unpacked["codes"][step * lanes] = self._streamed_codes(k, packed, ahead, 0, step)
        for field in ("d", "dmin") if self.has_mins else ("d",):
            unpacked[field][0] = self._factor(k, packed, field)
        if self.runs > 1:
            scales, offsets = self._words(packed)
            for run in range(self.runs):
                unpacked["scales"][run * lanes] = self._scale(k, scales, run)
            for pair in range(self.runs // 2):
                unpacked["offsets"][pair * lanes] = self._offsets(k, packed, offsets, pair)

    def prepare(self, k: Builder, unpacked: Record) -> None:
        if chains := self._chains(k):
            chains.prepare(unpacked)

    def accumulate(
        self, k: Builder, block: Record, inputs: Sequence[Record], totals: Pointer, ahead: Ahead
    ) -> None:
        chains = self._chains(k)
        if not chains or len(inputs) < k.target.tile_tokens:
            self._accumulate_plainly(k, block, inputs, totals, ahead)
            return
        is_heavy = any_is_heavy(inputs) if chains.are_short else None
        with nullcontext() if is_heavy is None else k.when(~is_heavy):
            self._add(k, block, self._words(block)[1], inputs, chains.sums(block, inputs, ahead), 0, totals)
        if is_heavy is not None:
            with k.when(is_heavy), k.loop(0, len(inputs)) as token:
                own = totals + token * block.layout.lanes
                self._accumulate_plainly(k, block, [inputs[0] + token], own, NOTHING)

    def decode_row(self, k: Builder, unpacked: Record, lane: Value, out: Pointer) -> None:
        with k.loop(0, self.encoding.values // 4) as step:
            run = step // (self.run_values // 4)
            codes = (unpacked["codes"] + step * LANES + lane).cast(I8).load(0, 4)
            factor = unpacked["d"][lane]
            if self.runs > 1:
                factor *= (unpacked["scales"][run * LANES + lane] >> 16).to(F32)
            weights = (codes - self._coding(k)[1]).to(I32).to(F32) * factor
            if self.has_mins and self.runs == 1:
                weights -= unpacked["dmin"][lane]
            elif self.has_mins:
                pair = (unpacked["offsets"] + run // 2 * LANES + lane).cast(I16)
                weights -= unpacked["dmin"][lane] * pair[run % 2].to(F32)
            out[step * 4] = weights

    def _chains(self, k: Builder) -> Chains | None:
        largest, zero = self._coding(k)
        is_usable = k.target.gains_by_chains and self.runs > 1
        return Chains(k, self.encoding, self.runs, largest, zero) if is_usable and largest else None

    def _accumulate_plainly(
        self, k: Builder, block: Record, inputs: Sequence[Record], totals: Pointer, ahead: Ahead
    ) -> None:
        sums = [k.variable(I32[block.layout.lanes]) for _ in inputs]
        scales, offsets = self._words(block)
        for first_step, run in self._runs(k, block, scales, ahead):
            products = k.target.dot(run, [x["codes"].cast(U32) + first_step for x in inputs])
            for total, product in zip(sums, products, strict=True):
                total.value += product
                if block.layout is self.packed and self.runs > 1:
                    total.value.pin()  # or LLVM puts all of a block's prefetches first
        self._add(k, block, offsets, inputs, [total.value for total in sums], self._coding(k)[1], totals)

    def _add(
        self,
        k: Builder,
        block: Record,
        offsets: Words,
        inputs: Sequence[Record],
        sums: Sequence[Value],
        zero: int,
        totals: Pointer,
    ) -> None:
        """The block's sums, which are of codes that are `zero` too high, go to the totals as floats."""
        lanes, d = block.layout.lanes, self._factor(k, block, "d")
        for index, (exact, x) in enumerate(zip(sums, inputs, strict=True)):
            if self.has_mins:
                floor = self._offset_sum(k, block, offsets, x).to(F32)
                value, factor = fma(-floor, self._factor(k, block, "dmin"), exact.to(F32) * d), x["d"][0]
            else:
                if zero:
                    exact -= self._offset_sum(k, block, offsets, x) * zero
                value, factor = exact.to(F32), d * x["d"][0]
            totals[index * lanes] = fma(value, factor, totals.load(index * lanes, lanes))

    def _runs(
        self, k: Builder, block: Record, scales: Words, ahead: Ahead
    ) -> Iterator[tuple[Value | int, Run]]:
        """Each run with its first step. Packed runs differ, so they are unrolled; unpacked ones loop."""
        steps, (largest, _) = self.run_values // 4, self._coding(k)
        if block.layout is self.packed:
            for run in range(self.runs):
                scale = self._scale(k, scales, run) if self.runs > 1 else None
                codes = partial(self._streamed_codes, k, block, ahead, run * steps)
                yield run * steps, Run(steps, codes, largest, scale)
        elif self.runs == 1:
            ahead.fetch(0, 1)
            yield 0, Run(steps, partial(lanes_of, block, "codes"), largest)
        else:
            with k.loop(0, self.runs) as index:
                ahead.fetch(index, self.runs)
                run_start = Record(block.layout, block.start + index * (steps * 4 * block.layout.lanes))
                codes = partial(lanes_of, run_start, "codes")
                yield index * steps, Run(steps, codes, largest, lanes_of(block, "scales", index))

    def _streamed_codes(self, k: Builder, packed: Record, ahead: Ahead, first: int, step: int) -> Value:
        ahead.fetch(first + step, self.encoding.values // 4)
        stored = self.codes(packed, first + step)
        _, zero = self._coding(k)
        if self.table:
            return k.target.look_up([value + zero for value in self.table], stored)
        return stored if zero == self.zero else stored ^ 0x80808080

    def _coding(self, k: Builder) -> tuple[int | None, int]:
        """`largest` and `zero`. Signed bytes are offset where that is quicker."""
        if self.largest is None and k.target.takes_any_unsigned:
            return 255, 128
        if self.encoding.bounds_pairs and k.target.prefers_unsigned:
            return max(self.table) - min(self.table), -min(self.table)
        return self.largest, self.zero

    def _factor(self, k: Builder, block: Record, field: str) -> Value:
        stored = lanes_of(block, field)
        return self.factor(k, stored) if block.layout is self.packed else stored

    def _words(self, packed: Record) -> tuple[Words, Words]:
        """The scales, and what weighs the input's sums: the mins, or else the scales again."""
        scales = cache(partial(self.scales, packed))
        return scales, cache(partial(self.mins, packed)) if self.has_mins else scales

    def _scale(self, k: Builder, scales: Words, run: int) -> Value:
        return self._as_shorts(k, scales(run // 4), run % 4, run % 4)

    def _offsets(self, k: Builder, block: Record, offsets: Words, pair: int) -> Value:
        if block.layout is not self.packed:
            return lanes_of(block, "offsets", pair)
        return self._as_shorts(k, offsets(pair // 2), pair % 2 * 2, pair % 2 * 2 + 1)

    def _offset_sum(self, k: Builder, block: Record, offsets: Words, x: Record) -> Value:
        """The input's sum over each run, weighed by the run's min, or else by its scale."""
        if self.runs == 1:
            return x["sum"][0].splat(block.layout.lanes)
        sums = x[f"sums{self.run_values}"].cast(I32)
        terms = (
            k.target.dot_pairs(self._offsets(k, block, offsets, pair), sums[pair].splat(block.layout.lanes))
            for pair in range(self.runs // 2)
        )
        return reduce(Value.__add__, terms)

    def _as_shorts(self, k: Builder, words: Value, first: int, second: int) -> Value:
        """Two bytes of each lane, widened to a pair of int16."""
        zero = 4 * LANES
        order = []
        for lane in range(0, 4 * LANES, 4):
            for byte in (lane + first, lane + second):
                order += [zero, byte] if self.signed_scales else [byte, zero]
        shorts = words.view(U8).pick(order, k.constant(U8[4 * LANES], 0)).view(I16)
        return (shorts >> 8 if self.signed_scales else shorts).view(I32)
