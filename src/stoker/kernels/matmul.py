"""The one matmul loop nest, for every format and target.

A lane is an output row and adds its blocks in order, so neither the tile, nor the thread count, nor the
other tokens can change a bit of the result.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stoker.jit.builder import Builder
from stoker.jit.kernel import Call, Extent, kernel
from stoker.jit.targets.base import LANES, Target
from stoker.jit.types import F32, I64, U8
from stoker.jit.values import Pointer, Record, Value, where
from stoker.kernels.buffers import Encoded, Rows, require
from stoker.kernels.formats.base import Format
from stoker.kernels.panels import Matrix


def matmul(
    target: Target,
    matrix: Matrix,
    inputs: Encoded,
    out: Rows,
    *,
    bias: NDArray[np.float32] | None = None,
    add: bool = False,
) -> Call:
    """out = inputs @ matrix.T + bias; with `add`, that is added to what `out` holds."""
    require(inputs.encoding is matrix.format.encoding, "inputs in the format's encoding")
    require((inputs.width, out.width) == (matrix.columns, matrix.rows), "matching shapes")
    require(matrix.stack == 1, "a single matrix")
    require(inputs.count is out.count and (bias is None or len(bias) == out.stride), "matching rows")
    return _matmul(target, matrix.format).bind(
        len(matrix.panels),
        scratch=scratch_bytes(matrix, out.count),
        panels=matrix.panels,
        blocks=matrix.blocks,
        inputs=inputs.memory,
        tokens=out.count,
        out=out.memory,
        stride=out.stride,
        bias=bias,
        add=int(add),
    )


def scratch_bytes(matrix: Matrix, tokens: Extent) -> int:
    return matrix.format.unpacked.size + max(tokens.capacity, 2) * F32[LANES].size


@kernel
def _matmul(k: Builder, format: Format) -> None:
    panels, blocks = k.array("panels", U8).record(format.packed), k.integer("blocks")
    inputs, tokens = k.array("inputs", U8).record(format.encoding.layout), k.extent("tokens")
    out, stride = k.array("out", F32), k.integer("stride")
    bias, add = k.array("bias", F32), k.integer("add")

    def finish(total: Pointer, token: Value | int, panel: Value) -> None:
        place = out + token * stride + panel * LANES
        with k.when(bias.address() > 0):
            total[0] = total.load(0, LANES) + bias.load(panel * LANES, LANES)
        with k.when(add > 0):
            total[0] = total.load(0, LANES) + place.load(0, LANES)
        place[0] = total.load(0, LANES)

    multiply(k, format, panels, blocks, (k.begin, k.end), inputs, tokens, tokens, finish)


def multiply(
    k: Builder,
    format: Format,
    panels: Record,
    blocks: Value,
    span: tuple[Value, Value],
    inputs: Record,
    pitch: Value,
    tokens: Value,
    finish: Callable[[Pointer, Value | int, Value], None],
) -> None:
    """A span of panels times `tokens` inputs, whose blocks lie `pitch` apart.

    `finish` is given each result: its totals, its token and its panel.
    """
    begin, end = span
    unpacked = k.scratch.record(format.unpacked)
    totals = (unpacked + 1).start.cast(F32)

    # One token is bound by memory, which gives more to two streams: take a panel from each half.
    half = (end - begin + 1) // 2
    with k.when(tokens.equals(1)), k.loop(begin, begin + half) as first:
        streams = where(first + half < end, k.constant(I64, 2), 1)
        totals[0] = k.constant(F32[2 * LANES], 0)
        with k.loop(0, blocks) as block, k.loop(0, streams) as stream:
            weights = panels + ((first + stream * half) * blocks + block)
            format.accumulate(k, weights, [inputs + block * pitch], totals + stream * LANES)
        with k.loop(0, streams) as stream:
            finish(totals + stream * LANES, 0, first + stream * half)

    # Decoding a block costs as much as a token's products, so several tokens share it.
    tile = k.target.tile_tokens
    tiled = tokens - tokens % tile
    with k.when(tokens > 1), k.loop(begin, end) as panel:
        with k.loop(0, tokens) as token:
            totals[token * LANES] = k.constant(F32[LANES], 0)
        with k.loop(0, blocks) as block:
            format.unpack(k, panels + (panel * blocks + block), unpacked)
            column = inputs + block * pitch
            with k.loop(0, tiled, tile) as token:
                start = column + token
                format.accumulate(k, unpacked, [start + i for i in range(tile)], totals + token * LANES)
            with k.loop(tiled, tokens) as token:
                format.accumulate(k, unpacked, [column + token], totals + token * LANES)
        with k.loop(0, tokens) as token:
            finish(totals + token * LANES, token, panel)
