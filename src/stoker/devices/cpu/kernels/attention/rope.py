"""Rotary positions: a step's angles, and the turning of one head by them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, kernel
from stoker.devices.cpu.jit.types import F32, F64, I64
from stoker.devices.cpu.jit.values import Pointer, fma
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.functions import cos_sin, log
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.rope import AXES, Pairs


def rotate(k: Builder, pairs: Pairs, head: Pointer, angles: Pointer) -> None:
    count = pairs.count // pairs.sections
    for section in range(pairs.sections):
        _rotate(k, pairs, count, head + 2 * section * count, angles + section * count)


def _rotate(k: Builder, pairs: Pairs, count: int, head: Pointer, angles: Pointer) -> None:
    lanes = math.gcd(count, LANES)
    with k.loop(0, count, lanes) as pair:
        cosine, sine = angles.load(pair, lanes), angles.load(pair + pairs.count, lanes)
        if pairs.neighbours:
            both = head.load(2 * pair, 2 * lanes)
            x, y = (both.pick(range(first, 2 * lanes, 2)) for first in (0, 1))
        else:
            x, y = head.load(pair, lanes), head.load(pair + count, lanes)
        x, y = fma(x, cosine, y * -sine), fma(y, cosine, x * sine)
        if pairs.neighbours:
            head[2 * pair] = x.pick((lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)), y)
        else:
            head[pair], head[pair + count] = x, y


def rotations(
    target: Target,
    turns: NDArray[np.float64],
    positions: NDArray[np.int64],
    out: Rows,
    *,
    magnitude: float = 1.0,
    sharpening: float = 0.0,
    period: int = 1,
    axes: Sequence[int] = (),
    shifts: NDArray[np.int64] | None = None,
) -> Call:
    """Each token's angles. `turns` is each pair's angle for one position, in whole turns.

    Cosines and sines are times `magnitude`. Queries' factor is 1 + sharpening * ln(1 + position // period).
    With `axes`, a pair's position is moved by the token's shift on the pair's axis.
    """
    require(out.width == 2 * len(turns) + 1 and len(positions) >= out.count.capacity, "matching shapes")
    require(period > 0, "a period")
    if axes:
        require(len(axes) == len(turns) and set(axes) <= set(range(AXES)), "an axis for each pair")
        require(shifts is not None and shifts.shape == (out.count.capacity, AXES), "shifts for each token")
    return _rotations(target, bool(axes)).bind(
        out.count,
        axes=np.array(axes, np.int64),
        shifts=shifts,
        turns=turns,
        pairs=len(turns),
        positions=positions,
        magnitude=float(magnitude),
        sharpening=float(sharpening),
        period=period,
        out=out.memory,
        stride=out.stride,
    )


@kernel
def _rotations(k: Builder, has_axes: bool) -> None:
    axes, shifts = k.array("axes", I64), k.array("shifts", I64)
    turns, pairs, positions = k.array("turns", F64), k.integer("pairs"), k.array("positions", I64)
    magnitude, sharpening, period = k.number("magnitude"), k.number("sharpening"), k.integer("period")
    out, stride = k.array("out", F32), k.integer("stride")
    with k.loop(k.begin, k.end) as token:
        row, position = out + token * stride, positions[token]
        with k.loop(0, pairs) as pair:
            own = position + shifts[token * AXES + axes[pair]] if has_axes else position
            cosine, sine = cos_sin(turns[pair] * own.to(F64))
            row[pair], row[pairs + pair] = cosine.to(F32) * magnitude, sine.to(F32) * magnitude
        row[2 * pairs] = fma(log((position // period + 1).to(F32)), sharpening, 1)
