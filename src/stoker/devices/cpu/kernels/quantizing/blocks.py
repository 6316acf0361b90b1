"""From a block of weights to the numbers that stand for it: codes, and one or two levels of scales."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import F32, I32, U16, Layout
from stoker.devices.cpu.jit.values import Pointer, Record, Value, maximum, minimum
from stoker.devices.cpu.kernels.functions import nearest_integer
from stoker.devices.cpu.kernels.quantizing.search import (
    Best,
    Run,
    inverse,
    keep_larger,
    magnitude,
    rounded_within,
    steps,
)
from stoker.devices.cpu.targets.base import LANES

LARGEST_HALF = 65504.0
_MOST_VALUES, _MOST_RUNS = 256 * LANES, 16 * LANES
WORKSPACE = Layout(
    weights=F32[_MOST_VALUES],
    codes=I32[_MOST_VALUES],
    ideal_scales=F32[_MOST_RUNS],
    ideal_offsets=F32[_MOST_RUNS],
    centres=F32[_MOST_RUNS],
    scales=I32[_MOST_RUNS],
    mins=I32[_MOST_RUNS],
    bytes=I32[_MOST_VALUES],
    pairs=U16[_MOST_VALUES // 2],  # of bytes
)
"""Each field lies as [column, run or byte][lane]."""


@dataclass(frozen=True)
class Grid:
    """A block has `runs` runs of `length` codes. Several runs have whole-number scales, in `scales`."""

    length: int
    codes: range
    runs: int = 1
    scales: range = range(0)

    @property
    def has_offset(self) -> bool:
        return self.codes[0] == 0


class Block:
    """The weights in the workspace, with their columns' importance, and the ways to quantize them."""

    def __init__(self, k: Builder, grid: Grid, space: Record, importance: Pointer) -> None:
        self._k, self._grid, self._space, self._importance = k, grid, space, importance
        self._zero = k.constant(F32[LANES], 0)
        self._halves: list[Value] = []

    def quantize(self, *, search: bool) -> list[Value]:
        """Fills the codes, scales and mins. Gives the bits of the block's one or two halves, as I32."""
        if self._grid.runs == 1:
            self._one_run(search)
        elif self._grid.has_offset:
            self._runs_with_mins()
        else:
            self._centred_runs()
        return self._halves

    def _one_run(self, search: bool) -> None:
        run, offset = self._run(0), self._zero
        if self._grid.has_offset:
            scale, offset = map(self._stored, run.fit_line()[:2])
        else:
            scale = self._stored(run.fit_scale() if search else magnitude(run.peak()) / run.high)
        run.write_codes(scale, offset, self._space["codes"])

    def _centred_runs(self) -> None:
        k, space, allowed = self._k, self._space, self._grid.scales
        peak = k.variable(F32[LANES])
        with self._each_run() as (run, place, _):
            space["ideal_scales"][place] = ideal = run.fit_scale()
            keep_larger(peak, ideal)
        unit = self._stored(peak.value / allowed[0])
        with self._each_run() as (run, place, codes):
            near = space["ideal_scales"].load(place, LANES) * inverse(unit)
            best = Best(k, math.inf, self._zero)
            with steps(k, -2, 1, 5) as change:
                multiple = rounded_within(near + change, allowed[0], allowed[-1])
                best.offer(run.error(multiple * unit, self._zero), multiple)
            (multiple,) = best.values
            space["scales"][place] = nearest_integer(multiple)[1]
            run.write_codes(multiple * unit, self._zero, codes)

    def _runs_with_mins(self) -> None:
        k, space, most = self._k, self._space, self._grid.scales[-1]
        fitted = ("ideal_scales", "ideal_offsets", "centres")
        widest, deepest = k.variable(F32[LANES]), k.variable(F32[LANES])
        with self._each_run() as (run, place, _):
            line = run.fit_line()
            for name, value in zip(fitted, line, strict=True):
                space[name][place] = value
            keep_larger(widest, line[0])
            keep_larger(deepest, line[1])
        unit, min_unit = self._stored(widest.value / most), -self._stored(-deepest.value / most)
        with self._each_run() as (run, place, codes):
            scale, offset, centre = (space[name].load(place, LANES) for name in fitted)
            near, per_min = scale * inverse(unit), inverse(min_unit)
            best = Best(k, math.inf, self._zero, self._zero)
            with steps(k, -2, 1, 5) as change, steps(k, -1, 1, 3) as min_change:
                multiple = rounded_within(near + change, 0, most)
                # Another scale turns the line about the run's mean.
                turned = offset + (scale - multiple * unit) * centre
                mins = rounded_within(turned * per_min + min_change, 0, most)
                best.offer(run.error(multiple * unit, mins * min_unit), multiple, mins)
            multiple, mins = best.values
            space["scales"][place], space["mins"][place] = (nearest_integer(x)[1] for x in (multiple, mins))
            run.write_codes(multiple * unit, mins * min_unit, codes)

    def _stored(self, x: Value) -> Value:
        """Makes it the block's next half, and gives what a reader will see."""
        bits = self._k.target.float_to_half(minimum(maximum(x, -LARGEST_HALF), LARGEST_HALF))
        self._halves.append(bits.to(I32))
        return self._k.target.half_to_float(bits)

    def _run(self, column: Value | int) -> Run:
        grid, weights = self._grid, self._space["weights"] + column * LANES
        return Run(self._k, weights, self._importance + column, grid.length, grid.codes[0], grid.codes[-1])

    @contextmanager
    def _each_run(self) -> Iterator[tuple[Run, Value, Pointer]]:
        """The run, its place in the fields that have one number a run, and its codes."""
        with self._k.loop(0, self._grid.runs) as run:
            column = run * self._grid.length
            yield self._run(column), run * LANES, self._space["codes"] + column * LANES
