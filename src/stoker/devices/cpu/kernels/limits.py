"""What the hardware allows at best: plain reading of memory, and multiply-adds with no weights to fetch."""

import operator

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, kernel
from stoker.devices.cpu.jit.types import I32, U32
from stoker.devices.cpu.jit.values import fold_lanes
from stoker.devices.cpu.kernels.buffers import require
from stoker.devices.cpu.targets.base import LANES, Reading, Run, Target

STRETCH_WORDS = 1 << 16  # a unit of reading
_STEPS, _ROUNDS = 64, 1000


def read(target: Target, memory: NDArray[np.uint32], reading: Reading, sums: NDArray[np.uint32]) -> Call:
    """Adds up each stretch, from several places of it at once."""
    require(len(memory) == len(sums) * STRETCH_WORDS, "a sum for each stretch")
    require(STRETCH_WORDS % (reading.streams * LANES) == 0, "streams of whole vectors")
    return _read(target, reading).bind(len(sums), memory=memory, sums=sums)


def multiply_add(target: Target, sums: NDArray[np.int32]) -> tuple[Call, int]:
    """The matmul's innermost instructions alone, and how many multiplications they do."""
    inputs = np.full(target.tile_tokens * _STEPS + 1, 0x01010101, np.uint32)
    call = _multiply_add(target).bind(len(sums), inputs=inputs, sums=sums)
    return call, len(sums) * _ROUNDS * target.tile_tokens * _STEPS * 4 * LANES * target.tile_panels


@kernel
def _read(k: Builder, reading: Reading) -> None:
    streams = reading.streams
    memory, sums, length = k.array("memory", U32), k.array("sums", U32), STRETCH_WORDS // streams
    with k.loop(k.begin, k.end) as stretch:
        total = k.variable(U32[LANES])
        with k.loop(0, length, LANES) as word:
            for stream in range(streams):
                place = memory + (stretch * STRETCH_WORDS + word) + stream * length
                (place + reading.lead // 4).prefetch(keep=reading.keeps)
                total.value += place.load(0, LANES)
        sums[stretch] = fold_lanes(total.value, operator.add)


@kernel
def _multiply_add(k: Builder) -> None:
    inputs, sums = k.array("inputs", U32), k.array("sums", I32)
    lanes = LANES * k.target.tile_panels
    with k.loop(k.begin, k.end) as unit:
        total = k.variable(I32[lanes])
        with k.loop(0, _ROUNDS) as turn:
            start = inputs + (turn & 1)  # or LLVM would move the products out of the loop
            # Codes of one bit never overflow, so no target has to widen its sums on the way.
            codes = start.load(0, lanes)
            tile = [start + token * _STEPS for token in range(k.target.tile_tokens)]
            for product in k.target.dot(Run(_STEPS, lambda step: codes, 1), tile):
                total.value += product
        sums[unit] = fold_lanes(total.value, operator.add)
