"""Weight matrices as panels of rows: repacking them from GGUF's order, and looking rows up."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, kernel
from stoker.devices.cpu.jit.types import F32, I64, U8, U32
from stoker.devices.cpu.jit.values import Pointer, Value
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.formats.base import Format
from stoker.devices.cpu.kernels.formats.widened import WidenedFormat
from stoker.devices.cpu.kernels.matmul.prefetching import NOTHING
from stoker.devices.cpu.targets.base import LANES, Target


def panel_shape(format: Format, rows: int, columns: int, stack: int = 1) -> tuple[int, int, int]:
    """Panels, blocks in a panel, and bytes in a block. Zeros fill up the last of each."""
    return -(-rows // LANES) * stack, -(-columns // format.encoding.values), format.packed.size


@dataclass(frozen=True, eq=False)
class Matrix:
    format: Format
    rows: int
    columns: int
    panels: NDArray[np.uint8]
    stack: int = 1  # experts' matrices lie one after another, each in whole panels

    def __post_init__(self) -> None:
        require(self.panels.shape == self.shape, "whole panels")

    @property
    def nbytes(self) -> int:
        return self.panels.nbytes

    @property
    def shape(self) -> tuple[int, int, int]:
        return panel_shape(self.format, self.rows, self.columns, self.stack)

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
    codebook = format.codebook if isinstance(format, WidenedFormat) else None
    return _repack(target, format).bind(
        count, scratch=LANES * format.layout.size, rows=rows, panels=panels, blocks=blocks, codebook=codebook
    )


def look_up(target: Target, matrix: Matrix, ids: NDArray[np.int64], out: Rows) -> Call:
    """Writes row `ids[t]` of the matrix to row t of `out`. Whoever fills `ids` checks their range."""
    require(out.width == matrix.columns and len(ids) >= out.count.capacity, "matching shapes")
    return _look_up(target, matrix.format).bind(
        out.count,
        scratch=matrix.format.unpacked().size,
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
    blocks, codebook = k.integer("blocks"), k.array("codebook", U32)
    with k.loop(k.begin, k.end) as panel, k.loop(0, blocks) as block:
        packed = panels + (panel * blocks + block)
        sources = [rows + ((panel * LANES + lane) * blocks + block) for lane in range(LANES)]
        # A panel is read from sixteen places at once, too many for the CPU to foresee: fetch the next.
        ahead = (rows + ((panel + 1) * blocks + block) * LANES).start
        with k.loop(0, LANES * format.layout.size, 64) as line:
            (ahead + line).prefetch()
        mixed = (
            k.scratch.record(format.layout.interleaved(LANES))
            if isinstance(format, WidenedFormat)
            else packed
        )
        for name, field in format.layout.fields.items():
            _interleave(k, [source[name] for source in sources], mixed[name], field.lanes or 1)
        if isinstance(format, WidenedFormat):
            format.fill(k, mixed, packed, codebook)
        else:
            format.rearrange(k, packed)


def _interleave(k: Builder, rows: list[Pointer], out: Pointer, count: int) -> None:
    """out[element * LANES + lane] = rows[lane][element]"""
    if count % 4:
        with k.loop(0, count) as element:
            for lane, row in enumerate(rows):
                out[element * LANES + lane] = row[element]
        return

    # Four elements of every row at once, as 4 x 4 transpositions within each quarter of a vector.
    def mixed(a: Value, b: Value, *pattern: int) -> Value:
        return a.pick((quarter + place for quarter in range(0, LANES, 4) for place in pattern), b)

    with k.loop(0, count, 4) as element:
        fours = [row.load(element, 4) for row in rows]
        a, b, c, d = (
            fours[i].joined(fours[i + 4]).joined(fours[i + 8].joined(fours[i + 12])) for i in range(4)
        )
        for half in (0, 2):
            ab, cd = (
                mixed(x, y, half, LANES + half, half + 1, LANES + half + 1) for x, y in ((a, b), (c, d))
            )
            out[(element + half) * LANES] = mixed(ab, cd, 0, 1, LANES, LANES + 1)
            out[(element + half + 1) * LANES] = mixed(ab, cd, 2, 3, LANES + 2, LANES + 3)


@kernel
def _look_up(k: Builder, format: Format) -> None:
    panels = k.array("panels", U8).record(format.packed)
    blocks, ids = k.integer("blocks"), k.array("ids", I64)
    out, stride = k.array("out", F32), k.integer("stride")
    unpacked = k.scratch.record(format.unpacked())
    with k.loop(k.begin, k.end) as token, k.loop(0, blocks) as block:
        row = ids[token]
        packed = panels + (row // LANES * blocks + block)
        format.unpack(k, packed, unpacked, NOTHING)
        format.decode_row(k, unpacked, row % LANES, out + token * stride + block * format.encoding.values)
