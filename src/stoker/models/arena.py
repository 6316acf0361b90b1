"""Where each matrix's panels lie in one block of memory, and how they get there from the file."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.files.reader import TensorReader
from stoker.files.tensors import TensorInfo
from stoker.jit.pool import Plan
from stoker.jit.targets.base import LANES, Target
from stoker.kernels.buffers import round_up
from stoker.kernels.formats import FORMATS
from stoker.kernels.panels import Matrix, panel_shape, repack
from stoker.progress import Progress

_PIECE_BYTES = 32 << 20  # the most of a model that is in memory twice
_CACHE_LINE = 64


@dataclass(frozen=True)
class Piece:
    """Some whole panels of a matrix, from `start` to `stop` of the arena."""

    tensor: TensorInfo
    panels: range
    start: int
    stop: int


class Arena:
    """It holds no pointers, so it can as well be a mapped file."""

    def __init__(self, tensors: Iterable[TensorInfo]) -> None:
        self.starts: dict[TensorInfo, int] = {}
        self.size = 0
        for tensor in tensors:
            self.starts[tensor] = round_up(self.size, _CACHE_LINE)
            self.size = self.starts[tensor] + math.prod(_shape(tensor))

    def pieces(self) -> Iterator[Piece]:
        for tensor, start in self.starts.items():
            count, blocks, block_bytes = _shape(tensor)
            panel_bytes = blocks * block_bytes
            at_once = max(_PIECE_BYTES // panel_bytes, 1)
            for first in range(0, count, at_once):
                stop = min(first + at_once, count)
                yield Piece(
                    tensor, range(first, stop), start + first * panel_bytes, start + stop * panel_bytes
                )

    def matrices(self, memory: NDArray[np.uint8]) -> dict[str, Matrix]:
        matrices = {}
        for tensor, start in self.starts.items():
            (rows, columns), shape = tensor.shape, _shape(tensor)
            panels = memory[start : start + math.prod(shape)].reshape(shape)
            matrices[tensor.name] = Matrix(FORMATS[tensor.type.name], rows, columns, panels)
        return matrices


@dataclass(frozen=True)
class Repacker:
    reader: TensorReader
    target: Target
    threads: int
    progress: Progress

    def fill(self, piece: Piece, destination: NDArray[np.uint8], arena_size: int) -> None:
        tensor = piece.tensor
        row_bytes = tensor.nbytes // tensor.shape[0]
        start, stop = (panel * LANES * row_bytes for panel in (piece.panels.start, piece.panels.stop))
        panels = destination.reshape(-1, *_shape(tensor)[1:])
        with self.reader.bytes(tensor, start, min(stop, tensor.nbytes)) as data:
            call = repack(self.target, FORMATS[tensor.type.name], data.reshape(-1, row_bytes), panels)
            Plan([[call]]).run(self.threads)
        self.progress("Loading", piece.stop, arena_size)


def _shape(tensor: TensorInfo) -> tuple[int, int, int]:
    return panel_shape(FORMATS[tensor.type.name], *tensor.shape)
