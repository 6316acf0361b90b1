"""Finding the scale and offset that bring a run of weights closest to a grid of codes.

A weight stands as `scale * code + offset`, and its squared error counts as much as its column's importance.
The error is ragged in both numbers, so many grids are laid over the run and the best one is kept.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from stoker.devices.cpu.jit.builder import Builder, Variable
from stoker.devices.cpu.jit.types import F32, I32
from stoker.devices.cpu.jit.values import Pointer, Value, fma, maximum, minimum, where
from stoker.devices.cpu.kernels.functions import nearest_integer
from stoker.devices.cpu.targets.base import LANES

_TINY = 1e-20  # a scale under it is zero as a half, and its inverse could overflow
_UNROLLED = 4
# How far a run's extremes may land beyond the outermost codes, in steps: the least, the stride, the count.
_OVERSHOOTS = (-0.4, 0.27, 5)
_CENTRED_OVERSHOOTS = (-1.0, 0.2, 12)


def magnitude(x: Value) -> Value:
    return (x.view(I32) & 0x7FFFFFFF).view(F32)


def inverse(x: Value) -> Value:
    return where(magnitude(x) > _TINY, 1 / x, 0)


def rounded_within(x: Value, low: int, high: int) -> Value:
    """A whole number, as F32. NaN gives `low`."""
    return nearest_integer(minimum(maximum(x, low), high))[0]


def keep_larger(peak: Variable, x: Value) -> None:
    """By magnitude, with its sign."""
    peak.value = where(magnitude(x) > magnitude(peak.value), x, peak.value)


class Best:
    """For each lane, the candidate with the least cost so far. Ties go to the earlier."""

    def __init__(self, k: Builder, cost: float, *candidate: Value) -> None:
        self._cost = k.variable(F32[LANES], cost)
        self._kept = [Variable(value) for value in candidate]

    def offer(self, cost: Value, *candidate: Value) -> None:
        better = cost < self._cost.value
        for kept, value in zip((self._cost, *self._kept), (cost, *candidate), strict=True):
            kept.value = where(better, value, kept.value)

    @property
    def values(self) -> list[Value]:
        return [kept.value for kept in self._kept]


@dataclass(frozen=True)
class Run:
    """`length` columns of sixteen rows, as [column][lane], whose codes go from `low` to `high`."""

    k: Builder
    weights: Pointer
    importance: Pointer
    length: int
    low: int
    high: int

    def columns(self) -> Iterator[tuple[Value, Value]]:
        """Each column's weights and importance: the body of a Python loop becomes that of a native one."""
        with self.k.loop(0, self.length, _UNROLLED) as start:
            for column in (start + place for place in range(_UNROLLED)):
                yield self.weights.load(column * LANES, LANES), self.importance[column].splat(LANES)

    def zeros(self, count: int) -> list[Variable]:
        return [self.k.variable(F32[LANES]) for _ in range(count)]

    def peak(self) -> Value:
        (peak,) = self.zeros(1)
        for weight, _ in self.columns():
            keep_larger(peak, weight)
        return peak.value

    def error(self, scale: Value, offset: Value) -> Value:
        per_step = inverse(scale)
        shift, (total,) = -offset * per_step, self.zeros(1)
        for weight, importance in self.columns():
            code = rounded_within(fma(weight, per_step, shift), self.low, self.high)
            miss = fma(code, scale, offset) - weight
            total.value = fma(miss * importance, miss, total.value)
        return total.value

    def write_codes(self, scale: Value, offset: Value, codes: Pointer) -> None:
        per_step = inverse(scale)
        shift = -offset * per_step
        with self.k.loop(0, self.length * LANES, LANES) as place:
            code = rounded_within(fma(self.weights.load(place, LANES), per_step, shift), self.low, self.high)
            codes[place] = nearest_integer(code)[1]

    def fit_scale(self) -> Value:
        """With no offset. Each grid's codes get their least-squares scale, which also gives their error."""
        per_peak = inverse(peak := self.peak())
        best = Best(self.k, 0, peak / self.low)
        # The negative side has one code more, but now and then the peak does better on the other.
        for end, (least, stride, count) in ((self.low, _CENTRED_OVERSHOOTS), (self.high, _OVERSHOOTS)):
            with steps(self.k, least, stride, count) as overshoot:
                per_step = per_peak * (end + overshoot if end > 0 else end - overshoot)
                products, squares = self.zeros(2)
                for weight, importance in self.columns():
                    code = rounded_within(weight * per_step, self.low, self.high)
                    products.value = fma(weighed := code * importance, weight, products.value)
                    squares.value = fma(weighed, code, squares.value)
                scale = products.value * inverse(squares.value)
                best.offer(-scale * products.value, scale)
        return best.values[0]

    def fit_line(self) -> tuple[Value, Value, Value]:
        """A scale, an offset of at most zero, and the code on which the run's mean then falls."""
        least, most, mass, moment = self.zeros(4)
        most.value = self.weights.load(0, LANES)
        for weight, importance in self.columns():
            least.value, most.value = minimum(weight, least.value), maximum(weight, most.value)
            mass.value, moment.value = mass.value + importance, fma(weight, importance, moment.value)
        bottom, span, per_mass = least.value, most.value - least.value, 1 / mass.value
        mean, per_span = moment.value * per_mass, inverse(span)
        best = Best(self.k, 0, span / self.high, bottom)
        with steps(self.k, *_OVERSHOOTS) as below, steps(self.k, *_OVERSHOOTS) as above:
            per_step = per_span * (self.high + below + above)
            centre = (mean - bottom) * per_step - below
            # Sums about the mean keep their precision where one column outweighs all others.
            pivot = nearest_integer(centre)[0]
            sums, products, squares = self.zeros(3)
            for weight, importance in self.columns():
                code = rounded_within(fma(weight - mean, per_step, centre), 0, self.high) - pivot
                sums.value += (weighed := code * importance)
                products.value = fma(weighed, weight - mean, products.value)
                squares.value = fma(weighed, code, squares.value)
            mean_code = sums.value * per_mass
            scale = products.value * inverse(squares.value - sums.value * mean_code)
            offset = mean - scale * (pivot + mean_code)
            best.offer(where((offset <= 0) & (scale > 0), -scale * products.value, 0), scale, offset)
        scale, offset = best.values
        return scale, offset, (mean - offset) * inverse(scale)


@contextmanager
def steps(k: Builder, first: float, stride: float, count: int) -> Iterator[Value]:
    """A native loop over evenly spaced floats."""
    with k.loop(0, count) as index:
        yield index.to(I32).to(F32) * stride + first
