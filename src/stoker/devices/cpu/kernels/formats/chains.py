"""A full tile's sums over a block of several runs, with fewer multiplications, for AVX-512.

Only two units of a core multiply, so work moves away from them in three ways. All are exact.

- A run's chain of dot products starts at minus what the codes' offset will add to it.
- Beside inputs that are not *heavy*, a chain ends within an int16, and one instruction scales and adds it.
- With spare adders, pairs of steps are *crossed* as in `matmul/dense.py`, but in bytes. Lopsided inputs
  leave room for a code of four bits, and the first factor is raised by 128, since it must be unsigned. An
  input's own terms leave at the start of each chain, and a row's own terms once for the block.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import partial, reduce

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import I8, I32, U32
from stoker.devices.cpu.jit.values import Pointer, Record, Value, fold_lanes, maximum
from stoker.devices.cpu.kernels.formats.base import lanes_of
from stoker.devices.cpu.kernels.matmul.inputs import Encoding
from stoker.devices.cpu.kernels.matmul.prefetching import Ahead
from stoker.devices.cpu.targets.base import LANES
from stoker.frozen import frozen

CROSSED = (0, 3, 6)  # each with the next step. The plain ones between keep the adders from being the limit
_RAISE = 0x80808080
_MIDDLE = len(CROSSED) * 4 * (128 + 15) * 15 // 2  # of the range of a row's own terms in a run
_SHORT = 32767
# Chains end within an int16 if the largest weight is at most this in runs of 16, or half of it in runs of 32.
_MOST_REACH = 32


def note_row(k: Builder, encoding: Encoding, first: Record, blocks: Value, pitch: Value) -> None:
    """Fills the fields that only chains read, in an encoded row whose blocks lie `pitch` apart."""
    if k.target.gains_by_chains and encoding.values == 256:
        with k.loop(0, blocks) as block:
            _note_block(k, encoding, first + block * pitch)


def _note_block(k: Builder, encoding: Encoding, block: Record) -> None:
    if encoding.bounds_pairs:  # its weights are signed bytes, which such a target raises
        block["starts"][0] = block["sums32"].load(0, 8).to(I32) * -128
        return
    quarters = [block["codes"].load(start, 4 * LANES) for start in range(0, encoding.values, 4 * LANES)]
    dot, ones = partial(k.target.add_dot_fours, k.constant(I32[LANES], 0)), k.constant(I8[4 * LANES], 1)
    magnitudes = [dot(maximum(codes, -codes), ones) for codes in quarters]
    if encoding.is_lopsided:  # no weight is negative, so the codes of each sign count by themselves
        sums = block["sums32"].load(0, 8).to(I32)
        masses, most = (
            _sums_of_neighbours(magnitudes, 8) + maximum(sums, -sums) >> 1,
            (_SHORT - _MIDDLE) // 15,
        )
    else:
        masses, most = _sums_of_neighbours(magnitudes, 16), _SHORT // _MOST_REACH
    block["is_heavy"][0] = (fold_lanes(masses, maximum) > most).to(I32)
    if _crosses(k, encoding):
        crossed = k.constant(I32, [-(step % 8 in CROSSED) for step in range(LANES)])
        terms = (dot((x.view(U32) ^ _RAISE).pick([*range(1, LANES), 0]), x) & crossed for x in quarters)
        block["starts"][0] = -_MIDDLE - _sums_of_neighbours(terms, 8)


@frozen
class Chains:
    k: Builder
    encoding: Encoding
    runs: int
    largest: int
    zero: int

    def prepare(self, block: Record) -> None:
        """The rows' part of crossing: their raised steps, and what cancels their own terms."""
        if not self._crossed:
            return
        k, lanes = self.k, block.layout.lanes
        start = k.variable(I32[lanes])
        with k.loop(0, self.runs) as run:
            codes, own = self._codes(block, run), k.constant(I32[lanes], -_MIDDLE)
            for step in CROSSED:
                self._raised(block, run, step)[0] = raised = codes.load(step * lanes, lanes) ^ _RAISE
                own = k.target.add_dot_fours(own, raised, codes.load((step + 1) * lanes, lanes))
            start.value = self._scaled(start.value, own, lanes_of(block, "scales", run))
        block["start"][0] = -start.value

    @property
    def are_short(self) -> bool:
        """Whether they end within an int16, so that `sums` takes no heavy input."""
        return max(self.zero, self.largest - self.zero) * self._steps // 4 <= _MOST_REACH

    def sums(self, block: Record, inputs: Sequence[Record], ahead: Ahead) -> list[Value]:
        """For each input, the sum over the runs of scale * ((codes - zero) . input)."""
        k, lanes = self.k, block.layout.lanes
        totals, starts = [k.variable(I32[lanes]) for _ in inputs], [self._starts(x) for x in inputs]
        for total in totals if self._crossed else ():
            total.value = lanes_of(block, "start")
        with k.loop(0, self.runs) as run:
            ahead.fetch(run, self.runs)
            chains = [start[run].splat(lanes) if start else k.constant(I32[lanes], 0) for start in starts]
            for step in (step for step in range(self._steps) if step - 1 not in self._crossed):
                words = [x["codes"].cast(U32) + (run * self._steps + step) for x in inputs]
                factors = zip(chains, self._factors(block, run, step, words), strict=True)
                chains = [k.target.add_dot_fours(chain, *pair) for chain, pair in factors]
            scale = lanes_of(block, "scales", run)
            for total, chain in zip(totals, chains, strict=True):
                total.value = self._scaled(total.value, chain, scale)
        return [total.value for total in totals]

    def _factors(
        self, block: Record, run: Value, step: int, inputs: Sequence[Pointer]
    ) -> Iterable[tuple[Value, Value]]:
        """Each input's unsigned and signed one."""
        codes, lanes = self._codes(block, run), block.layout.lanes
        if step not in self._crossed:
            plain = codes.load(step * lanes, lanes)
            return ((plain, words[0].splat(lanes)) for words in inputs)
        first, second = self._raised(block, run, step).load(0, lanes), codes.load((step + 1) * lanes, lanes)
        return ((_add_bytes(first, words[1]), _add_bytes(second, words[0])) for words in inputs)

    def _scaled(self, total: Value, chain: Value, scale: Value) -> Value:
        if self.are_short:
            return self.k.target.add_dot_pairs(total, chain, (scale.view(U32) >> 16).view(I32))
        return total + chain * (scale >> 16)

    def _starts(self, x: Record) -> Pointer | None:
        """What an input's chains start at, if not at 0."""
        if self._crossed or self.encoding.bounds_pairs:
            return x["starts"]
        if not self.zero:
            return None
        starts = self.k.cells(I32[self.runs])
        starts[0] = x[f"sums{4 * self._steps}"].load(0, self.runs).to(I32) * -self.zero
        return starts

    def _codes(self, block: Record, run: Value) -> Pointer:
        return block["codes"] + run * (self._steps * block.layout.lanes)

    def _raised(self, block: Record, run: Value, step: int) -> Pointer:
        return block["raised"] + (run * len(CROSSED) + CROSSED.index(step)) * block.layout.lanes

    @property
    def _steps(self) -> int:
        return self.encoding.values // self.runs // 4

    @property
    def _crossed(self) -> tuple[int, ...]:
        return CROSSED if _crosses(self.k, self.encoding) else ()


def any_is_heavy(inputs: Sequence[Record]) -> Value:
    return reduce(operator.or_, (x["is_heavy"][0] for x in inputs)) > 0


def _crosses(k: Builder, encoding: Encoding) -> bool:
    return encoding.is_lopsided and k.target.has_spare_adders


def _add_bytes(weights: Value, four: Value) -> Value:
    return weights.view(I8) + four.splat(weights.type.lanes).view(I8)


def _sums_of_neighbours(quarters: Iterable[Value], count: int) -> Value:
    a, b, c, d = quarters
    sums = a.joined(b).joined(c.joined(d))
    while sums.type.lanes > count:
        sums = sums.pick(range(0, sums.type.lanes, 2)) + sums.pick(range(1, sums.type.lanes, 2))
    return sums
