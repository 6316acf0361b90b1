"""Weights on a GPU. They lie in the CPU's panels, whose rows are neighbours, so the CPU repacks them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stoker.devices.cpu.arena import Arena, Repacker
from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.kernels.formats.base import Format
from stoker.devices.opencl.driver import Buffer, Gpu
from stoker.devices.opencl.timeline import Argument
from stoker.devices.placement import Placement
from stoker.files.gguf import GGUFFile
from stoker.files.reader import TensorReader
from stoker.frozen import frozen
from stoker.models.device import Bytes
from stoker.models.parts import Linear, Vector
from stoker.models.weights import Weights
from stoker.options import Loading
from stoker.progress import Progress


@dataclass(frozen=True, eq=False)
class GpuMatrix:
    gpu: Gpu
    format: Format
    shape: tuple[int, int, int]  # of its panels
    stack: int
    buffer: Buffer

    @property
    def nbytes(self) -> int:
        return self.buffer.nbytes

    @property
    def panel_count(self) -> int:
        """Of one expert."""
        return self.shape[0] // self.stack

    @property
    def panels(self) -> Bytes:
        """A copy."""
        self.gpu.read(self.buffer, content := np.empty(self.shape, np.uint8))
        return content

    def arguments(self) -> Sequence[Argument]:
        return self.buffer, self.panel_count, self.shape[1]


@frozen
class SplitWeights(Weights):
    host: Weights  # the CPU's part. A table that is also the head is in both

    def for_vectors(self) -> Self:
        return replace(super().for_vectors(), host=self.host.for_vectors())


@contextmanager
def loading_weights(
    cpu: Cpu,
    gpu: Gpu,
    placement: Placement,
    file: GGUFFile,
    parts: Sequence[Linear | Vector],
    options: Loading,
    progress: Progress,
) -> Iterator[SplitWeights]:
    near = [part for part in parts if part not in placement.linears or part in placement.tables]
    arena = Arena(
        file.tensors, (part for part in parts if isinstance(part, Linear) and part in placement.linears)
    )
    total = arena.size + placement.left_on_cpu(file.tensors, parts)
    matrices = {
        slot.linear: GpuMatrix(
            gpu, slot.format, slot.shape, slot.linear.experts or 1, gpu.allocate(math.prod(slot.shape))
        )
        for slot in arena.slots
    }
    with TensorReader(options.mmap) as reader:
        repacker = Repacker(reader, cpu.target, cpu.threads, progress)
        for piece in arena.pieces():
            repacker.fill(piece, panels := np.empty(piece.stop - piece.start, np.uint8), total)
            gpu.write(matrices[piece.slot.linear].buffer, panels, piece.start - piece.slot.start)

    def after_those(task: str, done: int, size: int) -> None:
        progress(task, *((arena.size + done, total) if task == "Loading" else (done, size)))

    with cpu.loading(file, near, options, progress=after_those) as host:
        yield SplitWeights(host.matrices | matrices, host.vectors, host)
    gpu.finish()
