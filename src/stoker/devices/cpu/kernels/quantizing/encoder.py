"""Encoding rows of float weights as another type, sixteen rows at a time."""

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, kernel
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.jit.types import F32, I32, U8, U16, U32
from stoker.devices.cpu.jit.values import Pointer, Record, Value, fma, fold_lanes, maximum
from stoker.devices.cpu.kernels.buffers import require
from stoker.devices.cpu.kernels.formats.floats import BrainFloat16, Float16, Float32
from stoker.devices.cpu.kernels.matmul.panels import panel_shape, repack
from stoker.devices.cpu.kernels.quantizing.blocks import WORKSPACE, Block
from stoker.devices.cpu.kernels.quantizing.layouts import SCHEMES, Packer
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.padding import padded_vector

_SOURCES = {kind.name: kind() for kind in (Float32, Float16, BrainFloat16)}
_FLOAT_COLUMNS = 32  # of a block in a panel of floats
# No column counts less than this share of the most important in its run: float32 would lose it.
_LEAST_SHARE = 1e-4


class Encoder:
    """Keeps its buffers from one piece to the next, so a result lasts until the next call."""

    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self._buffers: dict[str, NDArray[np.uint8]] = {}

    def encode(
        self,
        rows: NDArray[np.uint8],
        source: str,
        kind: str,
        block_bytes: int,
        importance: NDArray[np.float32] | None = None,
    ) -> tuple[NDArray[np.uint8], float]:
        """Rows of a float type, as [row, byte], in blocks of `kind`; and their largest magnitude, or NaN.

        A block of F16 or BF16 has 32 values, and zeros fill up the last. `importance` is that of each
        column, from 0 to 1.
        """
        values, columns = block_values(kind), _columns(rows, source)
        require(kind not in SCHEMES or columns % values == 0, "whole blocks")
        panels, repacking = self._panels(rows, source)
        blocks = -(-columns // values)
        encoded = self._buffer("encoded", (len(panels) * LANES, blocks * block_bytes))
        peaks = np.zeros(len(panels) * blocks, np.int32)
        call = _encode(self.target, source, kind, block_bytes).bind(
            len(peaks),
            scratch=WORKSPACE.size,
            panels=panels,
            blocks=blocks,
            importance=_floored(importance, columns, kind),
            encoded=encoded,
            peaks=peaks,
        )
        Plan([[repacking], [call]]).run(self.threads)
        return encoded[: len(rows)], float(peaks.max().view(np.float32))

    def energies(
        self, rows: NDArray[np.uint8], source: str, gains: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """For each row, the sum of its squares times their columns' gains."""
        require(len(gains) == _columns(rows, source), "a gain for each column")
        panels, repacking = self._panels(rows, source)
        out = np.empty(len(panels) * LANES, np.float32)
        call = _energies(self.target, source).bind(
            len(panels), panels=panels, blocks=panels.shape[1], gains=padded_vector(gains), out=out
        )
        Plan([[repacking], [call]]).run(self.threads)
        return out[: len(rows)]

    def _panels(self, rows: NDArray[np.uint8], source: str) -> tuple[NDArray[np.uint8], Call]:
        """Room for the rows as [panel][column][lane], and the call that fills it."""
        panels = self._buffer("panels", panel_shape(_SOURCES[source], len(rows), _columns(rows, source)))
        return panels, repack(self.target, _SOURCES[source], rows, panels)

    def _buffer(self, role: str, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        size = int(np.prod(shape))
        if len(self._buffers.get(role, ())) < size:
            self._buffers[role] = np.empty(size, np.uint8)
        return self._buffers[role][:size].reshape(shape)


def block_values(kind: str) -> int:
    return SCHEMES[kind].grid.runs * SCHEMES[kind].grid.length if kind in SCHEMES else _FLOAT_COLUMNS


def is_searched(kind: str) -> bool:
    """Whether the importance of columns changes a type's blocks."""
    return kind in SCHEMES and SCHEMES[kind].search


def _columns(rows: NDArray[np.uint8], source: str) -> int:
    return int(rows.shape[1]) * _FLOAT_COLUMNS // _SOURCES[source].layout.size


def _floored(importance: NDArray[np.float32] | None, columns: int, kind: str) -> NDArray[np.float32]:
    """Runs are fitted one by one, so each gets its own scale of importance."""
    if importance is None or not is_searched(kind):
        return np.ones(columns, np.float32)
    require(importance.shape == (columns,), "an importance for each column")
    runs = importance.reshape(-1, SCHEMES[kind].grid.length) + np.finfo(np.float32).tiny
    return np.asarray(np.maximum(runs / runs.max(axis=1, keepdims=True), _LEAST_SHARE), np.float32).ravel()


@kernel
def _energies(k: Builder, source: str) -> None:
    floats = _SOURCES[source]
    panels, blocks = k.array("panels", floats.layout.fields["values"].scalar), k.integer("blocks")
    gains, out, columns = k.array("gains", F32), k.array("out", F32), blocks * _FLOAT_COLUMNS
    with k.loop(k.begin, k.end) as panel:
        total = k.variable(F32[LANES])
        with k.loop(0, columns) as column:
            weights = floats.widen(k, panels.load((panel * columns + column) * LANES, LANES))
            total.value = fma(weights * gains[column], weights, total.value)
        out[panel * LANES] = total.value


@kernel
def _encode(k: Builder, source: str, kind: str, block_bytes: int) -> None:
    floats, values = _SOURCES[source], block_values(kind)
    panels, blocks = k.array("panels", floats.layout.fields["values"].scalar), k.integer("blocks")
    importance, encoded, peaks = k.array("importance", F32), k.array("encoded", U8), k.array("peaks", I32)
    space = k.scratch.record(WORKSPACE)
    with k.loop(k.begin, k.end) as unit:
        panel, block = unit // blocks, unit % blocks
        peak = k.variable(I32[LANES])  # compared as integers, NaN is the largest magnitude
        with k.loop(0, values * LANES, LANES) as place:
            weights = floats.widen(k, panels.load(unit * (values * LANES) + place, LANES))
            space["weights"][place] = weights
            peak.value = maximum(weights.view(I32) & 0x7FFFFFFF, peak.value)
        peaks[unit] = fold_lanes(peak.value, maximum)
        written = _write_pairs(k, kind, space, importance + block * values)
        require(written == block_bytes, "the size of its type's blocks")
        with k.loop(0, LANES) as lane:
            out = (encoded + ((panel * LANES + lane) * blocks + block) * block_bytes).cast(U16)
            with k.loop(0, block_bytes // 2) as index:
                out[index] = space["pairs"][index * LANES + lane]


def _write_pairs(k: Builder, kind: str, space: Record, importance: Pointer) -> int:
    """From the workspace's weights to a block of each row, two bytes at a time. Gives its size."""
    if kind not in SCHEMES:
        with k.loop(0, _FLOAT_COLUMNS * LANES, LANES) as place:
            weights = space["weights"].load(place, LANES)
            space["pairs"][place] = (
                k.target.float_to_half(weights) if kind == "F16" else _brain_float(weights.view(U32))
            )
        return 2 * _FLOAT_COLUMNS
    scheme = SCHEMES[kind]
    halves = Block(k, scheme.grid, space, importance).quantize(search=scheme.search)
    scheme.pack(packer := Packer(k, scheme.grid, space, halves))
    with k.loop(0, packer.size, 2) as byte:
        pair = packer.number("bytes", byte) | packer.number("bytes", byte + 1) << 8
        space["pairs"][byte // 2 * LANES] = pair.to(U16)
    return packer.size


def _brain_float(bits: Value) -> Value:
    """Ties to even."""
    return (bits + 0x7FFF + (bits >> 16 & 1) >> 16).to(U16)
