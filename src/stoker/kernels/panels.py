"""Weight matrices as panels of rows: repacking them from GGUF's order, and looking rows up."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.jit.builder import Builder
from stoker.jit.kernel import Call, kernel
from stoker.jit.targets.base import LANES, Target
from stoker.jit.types import F32, I64, U8
from stoker.kernels.buffers import Rows, require
from stoker.kernels.formats.base import Format


def panel_shape(format: Format, rows: int, columns: int) -> tuple[int, int, int]:
    """Panels, blocks in a panel, and bytes in a block. Zeros fill up the last of each."""
    return -(-rows // LANES), -(-columns // format.encoding.values), format.packed.size


@dataclass(frozen=True, eq=False)
class Matrix:
    format: Format
    rows: int
    columns: int
    panels: NDArray[np.uint8]

    def __post_init__(self) -> None:
        require(self.panels.shape == panel_shape(self.format, self.rows, self.columns), "whole panels")

    @property
    def blocks(self) -> int:
        return int(self.panels.shape[1])


def repack(target: Target, format: Format, rows: NDArray[np.uint8], panels: NDArray[np.uint8]) -> Call:
    """Fills panels from their rows, given as [row, byte] in GGUF's order."""
    count, blocks, block_bytes = panels.shape
    require(block_bytes == format.packed.size and panels.flags.writeable, "panels of this format")
    whole = (count * LANES, blocks * format.layout.size)
    if rows.shape != whole:
        rows = np.pad(rows, [(0, needed - given) for needed, given in zip(whole, rows.shape, strict=True)])
    return _repack(target, format).bind(count, rows=rows, panels=panels, blocks=blocks)


def look_up(target: Target, matrix: Matrix, ids: NDArray[np.int64], out: Rows) -> Call:
    """Writes row `ids[t]` of the matrix to row t of `out`. Whoever fills `ids` checks their range."""
    require(out.width == matrix.columns and len(ids) >= out.count.capacity, "matching shapes")
    return _look_up(target, matrix.format).bind(
        out.count,
        scratch=matrix.format.unpacked.size,
        panels=matrix.panels,
        blocks=matrix.blocks,
        ids=ids,
        out=out.memory,
        stride=out.stride,
    )


@kernel
def _repack(k: Builder, format: Format) -> None:
    rows = k.array("rows", U8).record(format.layout)
    panels = k.array("panels", U8).record(format.packed)
    blocks = k.integer("blocks")
    with k.loop(k.begin, k.end) as panel, k.loop(0, blocks) as block:
        packed = panels + (panel * blocks + block)
        with k.loop(0, LANES) as lane:
            source = rows + ((panel * LANES + lane) * blocks + block)
            # The next panel is read from sixteen places at once, too many for the CPU to foresee.
            for line in range(0, format.layout.size, 64):
                ((source + LANES * blocks).start + line).prefetch()
            for name, field in format.layout.fields.items():
                stored, interleaved = source[name], packed[name] + lane
                for element in range(field.lanes or 1):
                    interleaved[element * LANES] = stored[element]
        format.rearrange(k, packed)


@kernel
def _look_up(k: Builder, format: Format) -> None:
    panels = k.array("panels", U8).record(format.packed)
    blocks, ids = k.integer("blocks"), k.array("ids", I64)
    out, stride = k.array("out", F32), k.integer("stride")
    unpacked = k.scratch.record(format.unpacked)
    with k.loop(k.begin, k.end) as token, k.loop(0, blocks) as block:
        row = ids[token]
        format.unpack(k, panels + (row // LANES * blocks + block), unpacked)
        format.decode_row(k, unpacked, row % LANES, out + token * stride + block * format.encoding.values)
