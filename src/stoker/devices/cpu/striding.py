"""A `Stride` as one plan: a step, its draw, and a kernel that readies the next step, over and over."""

import ctypes
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, kernel
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.jit.types import I64, U8, Layout
from stoker.devices.cpu.kernels.buffers import require, write_integers
from stoker.devices.cpu.kernels.drawing import KEY, RESULT, Drawer
from stoker.devices.cpu.targets.base import Target
from stoker.models.device import LONGEST_STRIDE, MOST_BANNED, Brake, Braked, Floats, Stride
from stoker.options import Sampling

_COURSE = Layout(
    made=I64,
    brake=I64,  # an address
    end_count=I64,
    keys=I64[LONGEST_STRIDE + 1],
    ends=I64[MOST_BANNED],
)


class Strider:
    """For one graph and one kind of sampling."""

    def __init__(
        self,
        target: Target,
        phases: Sequence[Sequence[Call]],
        sampling: Sampling,
        ids: NDArray[np.int64],
        positions: Sequence[int],
    ) -> None:
        """`positions` are the addresses of every number that holds a lone token's position."""
        self.sampling, self._drawer = sampling, Drawer(target, sampling)
        self._course, self._drawn = np.zeros(_COURSE.size // 8, np.int64), np.zeros(LONGEST_STRIDE, np.int64)
        going_on = _go_on(target).bind(
            1,
            course=self._course,
            draw=self._drawer.words,
            drawn=self._drawn,
            ids=ids,
            positions=np.array(positions, np.int64),
            position_count=len(positions),
        )
        self._plan = Plan([*phases, [self._drawer.call], [going_on]], LONGEST_STRIDE)

    def run(self, logits: Floats, stride: Stride, threads: int) -> list[int]:
        """The graph is ready for the first step, and writes these logits."""
        keys, ends, brake = stride.keys, stride.ends, Brake()
        require(0 < len(keys) <= LONGEST_STRIDE and len(ends) <= MOST_BANNED, "a short stride")
        self._drawer.aim(logits, stride.banned, keys[0])
        padding = [0] * (LONGEST_STRIDE + 1 - len(keys))
        write_integers(self._course, [0, ctypes.addressof(brake.cell), len(ends), *keys, *padding, *ends])
        with suppress(Braked):  # by `_go_on`
            self._plan.repeating(len(keys)).run(threads, brake=brake)
        return self._drawn.data.tolist()[: self._course[0]]


@kernel
def _go_on(k: Builder) -> None:
    course, draw = k.array("course", U8).record(_COURSE), k.array("draw", I64)
    token, made, brake = draw[RESULT], course["made"][0], course["brake"][0].pointer_to(I64)
    drawn, ids, positions = (k.array(name, I64) for name in ("drawn", "ids", "positions"))
    count = k.integer("position_count")
    with k.when(token < 0):
        brake[0] = 1
    with k.when(token >= 0):
        drawn[made], ids[0], course["made"][0], draw[KEY] = token, token, made + 1, course["keys"][made + 1]
        with k.loop(0, count) as place:
            positions[place].pointer_to(I64)[0] += 1
        with k.loop(0, course["end_count"][0]) as place, k.when(course["ends"][place].equals(token)):
            brake[0] = 1
