"""The matmul of encoders, which always have many tokens: a tile's sums stay in registers for whole rows.

Float weights are multiplied in float32. Q8_0 weights, and their inputs, are first brought to int16 with
one scale a row. The scales bound each row's Euclidean length, so no dot product can overflow an int32.
Halves may go that way too, at twice the speed, and then keep about as many bits as they had.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, Extent, kernel
from stoker.devices.cpu.jit.memory import allocate
from stoker.devices.cpu.jit.types import F32, I16, I32, U8
from stoker.devices.cpu.jit.values import Pointer, Record, Value, fma, fold_lanes, maximum, minimum, where
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.formats.base import Format, lanes_of
from stoker.devices.cpu.kernels.formats.floats import Float16, Float32
from stoker.devices.cpu.kernels.formats.small_blocks import Q8
from stoker.devices.cpu.kernels.functions import nearest_integer, sqrt
from stoker.devices.cpu.kernels.matmul.panels import Matrix
from stoker.devices.cpu.kernels.matmul.prefetching import following
from stoker.devices.cpu.targets.base import LANES, Reading, Target
from stoker.models.padding import ROW_MULTIPLE

TILE = 6  # tokens: with two registers of weights and two to work in, their sums fill AVX2's sixteen
INPUT_LENGTH = 32000.0
# A row's length is then at most 88 * 128 * sqrt(32) = 63,720, which leaves room for rounding.
SCALES_LENGTH = 88.0
HALVES_LENGTH, LARGEST_SHORT = 63000.0, 32767.0
MOST_COLUMNS = 1 << 20  # for which that room is enough
SMALLEST_SQUARES = 1e-30  # a row below this counts as zeros
_CHUNK = 96  # tokens that stay in the L2 cache while the panels pass
_UNROLL = 2
_BLOCK = 32


class Chunks:
    """A batch's tokens, and the runs of them that are a unit of work with each panel."""

    def __init__(self, capacity: int) -> None:
        self.tokens = Extent(capacity)
        self.count = Extent(-(-capacity // _CHUNK))

    def set(self, tokens: int) -> None:
        self.tokens.set(tokens)
        self.count.set(-(-tokens // _CHUNK))


class Shorts:
    """Rows as int16, each four columns in the order 0, 2, 1, 3: a word's even bytes, then its odd ones."""

    def __init__(self, rows: Rows) -> None:
        self.count, self.width, self.stride = rows.count, rows.width, rows.stride
        self.memory = allocate((rows.count.capacity, rows.stride), np.int16)
        self.scales = allocate((rows.count.capacity,), np.float32)


def input_kind(format: Format, shortens_halves: bool = False) -> type[Rows | Shorts] | None:
    """None for the formats that only `matmul` runs."""
    if shortens_halves and isinstance(format, Float16):
        return Shorts
    return Rows if isinstance(format, Float32) else Shorts if isinstance(format, Q8) else None


def shorten(target: Target, rows: Rows, out: Shorts) -> Call:
    require(rows.count is out.count and rows.width == out.width, "matching shapes")
    return _shorten(target).bind(
        rows.count, rows=rows.memory, stride=rows.stride, out=out.memory, scales=out.scales
    )


def dense(
    target: Target,
    matrix: Matrix,
    inputs: Rows | Shorts,
    chunks: Chunks,
    bias: NDArray[np.float32],
    out: Rows,
    *,
    add: bool = False,
) -> Call:
    """out = inputs @ matrix.T + bias; with `add`, that is added to what `out` holds."""
    is_short = isinstance(inputs, Shorts)
    require(
        type(inputs) is input_kind(matrix.format, is_short) and matrix.stack == 1,
        "inputs of the format's kind",
    )
    require((inputs.width, out.width) == (matrix.columns, matrix.rows), "matching shapes")
    require(inputs.count is out.count is chunks.tokens and len(bias) == out.stride, "matching rows")
    require(matrix.columns <= MOST_COLUMNS and inputs is not out, "rows of its own, of a bounded width")
    return _dense(target, matrix.format, is_short).bind(
        chunks.count,
        times=-(-len(matrix.panels) // target.tile_panels),
        scratch=(TILE + inputs.stride) * F32[target.tile_panels * LANES].size,
        panels=matrix.panels,
        panel_count=len(matrix.panels),
        blocks=matrix.blocks,
        inputs=inputs.memory,
        scales=inputs.scales if isinstance(inputs, Shorts) else None,
        tokens=chunks.tokens,
        chunks=chunks.count,
        bias=bias,
        out=out.memory,
        stride=out.stride,
        add=int(add),
    )


def tile_sums(
    k: Builder,
    panel: Pointer,
    steps: Value | int,
    rows: Sequence[Pointer],
    *,
    pitch: int = 1,
    unroll: int = 1,
    start: Sequence[Value] = (),
    lanes: int = LANES,
) -> list[Value]:
    """For each row, the sum over the steps, in order, of panel[step, lane] * row[step * pitch].

    An I32 is a pair of int16. `unroll` divides `steps`. The sums begin at `start`, or at zero.
    """
    sums = [k.variable(panel.element[lanes]) for _ in rows]
    for total, earlier in zip(sums, start, strict=False):
        total.value = earlier
    with k.loop(0, steps, unroll) as first:
        columns, starts = panel + first * lanes, [row + first * pitch for row in rows]
        for step in range(unroll):
            weights = columns.load(step * lanes, lanes)
            for total, row in zip(sums, starts, strict=True):
                factor = row[step * pitch].splat(lanes)
                if panel.element.is_float:
                    total.value = fma(weights, factor, total.value)
                else:
                    total.value = k.target.add_dot_pairs(total.value, weights, factor)
    return [total.value for total in sums]


@kernel
def _shorten(k: Builder) -> None:
    rows, stride = k.array("rows", F32), k.integer("stride")
    out, scales = k.array("out", I16), k.array("scales", F32)
    order = [four + place for four in range(0, LANES, 4) for place in (0, 2, 1, 3)]
    with k.loop(k.begin, k.end) as token:
        row, sums = rows + token * stride, k.variable(F32[ROW_MULTIPLE])
        with k.loop(0, stride, ROW_MULTIPLE) as column:
            x = row.load(column, ROW_MULTIPLE)
            sums.value = fma(x, x, sums.value)
        squares = fold_lanes(sums.value, Value.__add__)
        scales[token] = sqrt(squares) / INPUT_LENGTH  # which carries NaN and overflow on
        factor = where(squares > SMALLEST_SQUARES, INPUT_LENGTH / sqrt(squares), 0)
        with k.loop(0, stride, LANES) as column:
            codes = nearest_integer(row.load(column, LANES) * factor)[1]
            out[token * stride + column] = codes.to(I16).pick(order)


@kernel
def _dense(k: Builder, format: Format, is_short: bool) -> None:
    element, block_steps = (I32, _BLOCK // 2) if is_short else (F32, _BLOCK)
    panels, panel_count = k.array("panels", U8).record(format.packed), k.integer("panel_count")
    blocks, inputs, scales = k.integer("blocks"), k.array("inputs", element), k.array("scales", F32)
    tokens, chunks = k.extent("tokens"), k.extent("chunks")
    bias, out, stride, add = k.array("bias", F32), k.array("out", F32), k.integer("stride"), k.integer("add")
    wide, decode = (
        k.target.tile_panels,
        _as_shorts if isinstance(format, Q8) else _halves_as_shorts if is_short else _as_floats,
    )
    totals, lanes, groups = k.scratch.cast(element), wide * LANES, (panel_count + (wide - 1)) // wide
    decoded, steps = totals + TILE * lanes, blocks * block_steps
    tiles = (tokens + (TILE - 1)) // TILE

    def write(result: Value, token: Value, panel: Value) -> None:
        result += bias.load(panel * LANES, LANES)
        cell = out + (token * stride + panel * LANES)
        with k.when(add > 0):
            cell[0] = result + cell.load(0, LANES)
        with k.when(add.equals(0)):
            cell[0] = result

    with k.loop(k.begin, k.end) as unit:
        # The last tile repeats its last panel, and its last token.
        chunk, sides = unit // groups, [unit % groups * wide + side for side in range(wide)]
        finishes = [
            decode(
                k,
                format,
                panels + minimum(panel, panel_count - 1) * blocks,
                blocks,
                decoded + side * LANES,
                scales,
            )
            for side, panel in enumerate(sides)
        ]
        with k.loop(tiles * chunk // chunks * TILE, tiles * (chunk + 1) // chunks * TILE, TILE) as first:
            rows = [inputs + minimum(first + place, tokens - 1) * steps for place in range(TILE)]
            for place, total in enumerate(tile_sums(k, decoded, steps, rows, unroll=_UNROLL, lanes=lanes)):
                totals[place * lanes] = total
            with k.loop(first, minimum(first + TILE, tokens)) as token:
                for side, (panel, finish) in enumerate(zip(sides, finishes, strict=True)):
                    with k.when(panel < panel_count):
                        write(
                            finish(totals.load((token - first) * lanes + side * LANES, LANES), token),
                            token,
                            panel,
                        )


# Each writes a panel as `tile_sums` reads it, and gives what turns a token's sums into its products.
_Finish = Callable[[Value, Value], Value]


def _as_floats(k: Builder, format: Format, panel: Record, blocks: Value, out: Pointer, _: Pointer) -> _Finish:
    with k.loop(0, blocks) as block:
        unpacked = out.record(format.unpacked(k.target.tile_panels), block)
        format.unpack(k, panel + block, unpacked, following([panel + block], Reading()))
    return lambda sums, token: sums


def _as_shorts(k: Builder, _: Format, panel: Record, blocks: Value, out: Pointer, scales: Pointer) -> _Finish:
    squares = k.variable(F32[LANES])
    with k.loop(0, blocks) as block:
        d = k.target.half_to_float(lanes_of(panel + block, "d"))
        squares.value = fma(d, d, squares.value)
    length = sqrt(squares.value)
    factor = where(length > 0, SCALES_LENGTH * 128 / length, 0)
    with k.loop(0, blocks) as block:
        packed = panel + block
        fraction = nearest_integer(k.target.half_to_float(lanes_of(packed, "d")) * factor)[1]
        fractions = (fraction << 16 | fraction & 0xFFFF).view(I16)
        for step in range(_BLOCK // 4):
            following([packed], Reading()).fetch(step, _BLOCK // 4)
            pairs = lanes_of(packed, "codes", step).view(I16)
            for odd, high_bytes in enumerate((pairs << 8, pairs & -256)):
                words = k.target.scale_shorts(high_bytes, fractions).view(I32)
                out[(block * (_BLOCK // 2) + (2 * step + odd)) * (k.target.tile_panels * LANES)] = words
    row_scales = length / SCALES_LENGTH
    return lambda sums, token: sums.to(F32) * (row_scales * scales[token])


def _halves_as_shorts(
    k: Builder, format: Format, panel: Record, blocks: Value, out: Pointer, scales: Pointer
) -> _Finish:
    assert isinstance(format, Float16)

    def column(block: Value, place: int) -> Value:
        return format.widen(k, lanes_of(panel + block, "values", place))

    squares, peak = [k.variable(F32[LANES]) for _ in range(4)], k.variable(F32[LANES])
    with k.loop(0, blocks) as block:
        for place in range(_BLOCK):
            following([panel + block], Reading()).fetch(place, _BLOCK)
            weights, total = column(block, place), squares[place % len(squares)]
            total.value = fma(weights, weights, total.value)
            peak.value = maximum(peak.value.view(I32), weights.view(I32) & 0x7FFFFFFF).view(F32)
    length = sqrt((squares[0].value + squares[1].value) + (squares[2].value + squares[3].value))
    row_scales = maximum(peak.value / LARGEST_SHORT, length / HALVES_LENGTH)  # which carries NaN on
    factor = where(row_scales > SMALLEST_SQUARES, 1 / row_scales, 0)
    with k.loop(0, blocks) as block:
        for step in range(_BLOCK // 2):
            first = 2 * step - step % 2  # in the order of `Shorts`
            low, high = (nearest_integer(column(block, first + gap) * factor)[1] for gap in (0, 2))
            out[(block * (_BLOCK // 2) + step) * (k.target.tile_panels * LANES)] = high << 16 | low & 0xFFFF
    return lambda sums, token: sums.to(F32) * (row_scales * scales[token])
