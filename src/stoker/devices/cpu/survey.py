"""Running a model to measure the inputs of its matrices, with only the next few of them in memory."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.arena import Arena
from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.graph import CpuGraph, Source
from stoker.devices.cpu.jit.kernel import Call, Extent
from stoker.devices.cpu.jit.memory import allocate
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.kernels.buffers import Encoded, Rows
from stoker.devices.cpu.kernels.matmul.experts import Routing
from stoker.devices.cpu.kernels.matmul.inputs import FLOATS
from stoker.devices.cpu.kernels.matmul.panels import repack
from stoker.devices.cpu.targets.base import LANES
from stoker.files.tensors import TensorInfo
from stoker.models.decoder import DecoderSpec
from stoker.models.device import Brake
from stoker.models.parts import Linear
from stoker.models.weights import Weights

Chosen = slice | NDArray[np.int64]
Shares = Callable[[], list[tuple[int, Chosen]]]
"""For each expert in use in this step, which rows of the input are its own."""


@dataclass(frozen=True)
class Tally:
    """Of one tensor's inputs. A tensor that is not a stack counts as one expert."""

    squares: NDArray[np.float64]  # [expert, column], summed over tokens
    tokens: NDArray[np.int64]  # [expert]


class Supply(Protocol):
    """Where a survey gets its weights, each time that it needs them."""

    @property
    def tensors(self) -> Mapping[str, TensorInfo]:
        """With the types that they are run in."""

    def rows(self, tensor: TensorInfo, rows: range) -> Iterator[NDArray[np.uint8]]:
        """As [row, byte], in pieces of whole panels."""

    def supplied(self, nbytes: int) -> None:
        """Is told of each product's weights, once they are in place."""

    def row(self, table: Linear, index: int) -> NDArray[np.float32]: ...


class Survey(CpuGraph):
    """A graph whose plan pauses before each product, to tally its input and fetch its matrices."""

    def __init__(self, cpu: Cpu, weights: Weights, batch: int, spec: DecoderSpec, supply: Supply):
        """`weights` needs its vectors alone."""
        super().__init__(cpu.target, cpu.threads, weights, batch, spec.state_layers)
        self.tallies: dict[str, Tally] = {}
        self.weight_bytes = 0
        """What one step asks of the supply."""
        self._supply = supply
        self._memory = allocate((0,), np.uint8)
        self._pauses: list[tuple[int, Callable[[], None]]] = []

    def embed(self, table: Linear, out: Rows) -> None:
        def look_up() -> None:
            for row, token in zip(out.values, self._ids, strict=False):
                row[:] = self._supply.row(table, int(token))

        self._pauses.append((len(self.phases), look_up))

    def project(self, source: Source, *outputs: tuple[Linear, Rows], add: bool = False) -> None:
        inputs = self._floats(source, outputs[0][1].count, outputs[0][0].columns)
        self._pause(outputs, inputs, lambda: [(0, slice(None))])
        super().project(source, *outputs, add=add)

    def project_by_experts(
        self, source: Source, routing: Routing, *outputs: tuple[Linear, Rows], spread: bool = False
    ) -> None:
        def shares() -> list[tuple[int, Chosen]]:
            groups = routing.groups[: routing.group_count.cell[0]]
            slots = [(int(expert), slice(first, first + count)) for expert, first, count in groups]
            return [(expert, routing.token_of[own] if spread else own) for expert, own in slots]

        inputs = self._floats(source, routing.tokens if spread else routing.slots, outputs[0][0].columns)
        self._pause(outputs, inputs, shares)
        super().project_by_experts(source, routing, *outputs, spread=spread)

    def finish(self, out: Rows) -> None:
        self._out, self.plan = out, _PausedPlan(self.phases, self._pauses)

    def _floats(self, source: Source, count: Extent, columns: int) -> Encoded:
        inputs = self._encoded_rows(count, columns, FLOATS)
        self._then(source(inputs))
        return inputs

    def _pause(self, outputs: Sequence[tuple[Linear, Rows]], inputs: Encoded, shares: Shares) -> None:
        linears = [linear for linear, _ in outputs]
        arena = Arena(self._supply.tensors, linears)
        self.weight_bytes += arena.size
        if arena.size > len(self._memory):
            self._memory = allocate((arena.size,), np.uint8)
        self._weights.matrices.update(arena.matrices(self._memory))
        stack = linears[0].experts or 1
        tally = Tally(np.zeros((stack, inputs.width)), np.zeros(stack, np.int64))
        self.tallies |= {linear.tensor: tally for linear in linears}
        self._pauses.append((len(self.phases), partial(_count, tally, inputs, shares)))
        self._pauses.append((len(self.phases), partial(self._fill, arena, self._memory)))

    def _fill(self, arena: Arena, memory: NDArray[np.uint8]) -> None:
        for piece in arena.pieces():
            panels = memory[piece.start : piece.stop].reshape(-1, *piece.slot.shape[1:])
            for rows in self._supply.rows(piece.slot.tensor, piece.rows):
                filled, panels = np.split(panels, [-(-len(rows) // LANES)])
                Plan([[repack(self._target, piece.slot.format, rows, filled)]]).run(self._threads)
        self._supply.supplied(arena.size)


def _count(tally: Tally, inputs: Encoded, shares: Shares) -> None:
    shape = (inputs.blocks, int(inputs.count.cell[0]), FLOATS.values)
    blocks = inputs.memory.view(np.float32)[: math.prod(shape)].reshape(shape)
    for expert, chosen in shares():
        own = blocks[:, chosen]
        with np.errstate(over="ignore", invalid="ignore"):  # whoever reads the tally checks it
            # Along an outer axis NumPy adds one row after another, so the bits are the same anywhere.
            sums = np.add.reduce(own * own, axis=1)
        tally.squares[expert] += sums.ravel()[: inputs.width]
        tally.tokens[expert] += own.shape[1]


class _PausedPlan(Plan):
    def __init__(self, phases: Sequence[Sequence[Call]], pauses: Sequence[tuple[int, Callable[[], None]]]):
        super().__init__(phases)
        stops = [stop for stop, _ in pauses[1:]] + [len(phases)]
        self._parts = [
            (pause, Plan(phases[start:stop]) if start < stop else None)
            for (start, pause), stop in zip(pauses, stops, strict=True)
        ]

    def run(self, threads: int, *, long: bool = False, brake: Brake | None = None) -> None:
        for pause, plan in self._parts:
            pause()
            if plan:
                plan.run(threads, long=long, brake=brake)
