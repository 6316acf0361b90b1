"""The arrays that kernels pass to each other, with the shapes that make them safe to pass."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.jit.memory import allocate
from stoker.devices.cpu.kernels.matmul.inputs import Encoding
from stoker.models.padding import ROW_MULTIPLE, round_up


def require(condition: bool, what: str) -> None:
    """Native code checks nothing, so its callers do, also under `python -O`."""
    if not condition:
        raise ValueError(f"a kernel needs {what}")


def write_integers(array: NDArray[np.int64], numbers: Sequence[int]) -> None:
    """To its start. A step has emptied the CPU's caches, and this runs far less code than NumPy would."""
    struct.pack_into(f"{len(numbers)}q", array.data, 0, *numbers)


class Rows:
    """Float32, a row a token. Rows are padded with zeros, so kernels work in whole vectors."""

    def __init__(self, count: Extent, width: int) -> None:
        self.count = count
        self.width = width
        self.stride = round_up(width, ROW_MULTIPLE)
        self.memory = allocate((count.capacity, self.stride), np.float32, huge=True)

    @property
    def values(self) -> NDArray[np.float32]:
        return self.memory[: self.count.view[0], : self.width]


class Encoded:
    """Rows encoded as a matmul's input."""

    def __init__(self, count: Extent, width: int, encoding: Encoding) -> None:
        require(round_up(width, ROW_MULTIPLE) % encoding.values == 0, "whole blocks")
        self.count = count
        self.width = width
        self.encoding = encoding
        self.blocks = -(-width // encoding.values)
        self.memory = allocate((self.blocks * count.capacity * encoding.layout.size,), np.uint8, huge=True)
