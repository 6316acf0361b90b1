"""A digest of much memory at the speed of reading it. It notices accidents and edits, and is no signature."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import kernel
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.jit.types import U32
from stoker.devices.cpu.jit.values import minimum
from stoker.devices.cpu.targets.base import Target

_LANES = 64
_ROW_BYTES = 4 * _LANES
_ROWS_A_UNIT = 4096


def checksum(target: Target, threads: int, arrays: Iterable[NDArray[np.uint8]]) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        memory, rows = array.reshape(-1), array.size // _ROW_BYTES
        sums = np.zeros((-(-rows // _ROWS_A_UNIT), _LANES), np.uint32)
        Plan([[_checksum(target).bind(len(sums), words=memory, rows=rows, sums=sums)]]).run(threads)
        digest.update(sums.tobytes() + memory[rows * _ROW_BYTES :].tobytes())
    return digest.digest()


@kernel
def _checksum(k: Builder) -> None:
    words, rows, sums = k.array("words", U32), k.integer("rows"), k.array("sums", U32)
    with k.loop(k.begin, k.end) as unit:
        state, first = k.variable(U32[_LANES], 1), unit * _ROWS_A_UNIT
        with k.loop(first, minimum(first + _ROWS_A_UNIT, rows)) as row:
            # Each step can be undone, so one changed word always changes the result.
            mixed = (state.value ^ words.load(row * _LANES, _LANES)) * 0x9E3779B1
            state.value = mixed ^ mixed >> 15
        sums[unit * _LANES] = state.value
