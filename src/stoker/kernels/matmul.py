"""The one matmul loop nest, for every format and target.

A lane is an output row and adds its blocks in order, so neither the tile, nor the thread count, nor the
other tokens can change a bit of the result.
"""

import numpy as np
from numpy.typing import NDArray

from stoker.jit.builder import Builder
from stoker.jit.kernel import Call, kernel
from stoker.jit.targets.base import LANES, Target
from stoker.jit.types import F32, U8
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
    require(inputs.count is out.count and (bias is None or len(bias) == out.stride), "matching rows")
    return _matmul(target, matrix.format).bind(
        len(matrix.panels),
        scratch=matrix.format.unpacked.size + out.count.capacity * F32[LANES].size,
        panels=matrix.panels,
        blocks=matrix.blocks,
        inputs=inputs.memory,
        tokens=out.count,
        out=out.memory,
        stride=out.stride,
        bias=bias,
        add=int(add),
    )


@kernel
def _matmul(k: Builder, format: Format) -> None:
    panels, blocks = k.array("panels", U8).record(format.packed), k.integer("blocks")
    inputs, tokens = k.array("inputs", U8).record(format.encoding.layout), k.extent("tokens")
    out, stride = k.array("out", F32), k.integer("stride")
    bias, add = k.array("bias", F32), k.integer("add")
    unpacked = k.scratch.record(format.unpacked)
    totals = (unpacked + 1).start.cast(F32)  # [token, lane]
    tile = k.target.tile_tokens
    tiled = tokens - tokens % tile

    with k.when(tokens > 0), k.loop(k.begin, k.end) as panel:
        weights = panels + panel * blocks
        with k.loop(0, tokens) as token:
            totals[token * LANES] = k.constant(F32[LANES], 0)

        with k.when(tokens.equals(1)), k.loop(0, blocks) as block:
            format.accumulate(k, weights + block, [inputs + block], totals)

        # Decoding costs as much as a token's products, so several tokens share it.
        with k.when(tokens > 1), k.loop(0, blocks) as block:
            format.unpack(k, weights + block, unpacked)
            column = inputs + block * tokens
            with k.loop(0, tiled, tile) as token:
                first = column + token
                format.accumulate(k, unpacked, [first + i for i in range(tile)], totals + token * LANES)
            with k.loop(tiled, tokens) as token:
                format.accumulate(k, unpacked, [column + token], totals + token * LANES)

        with k.loop(0, tokens) as token:
            total, place = totals + token * LANES, out + token * stride + panel * LANES
            with k.when(bias.address() > 0):
                total[0] = total.load(0, LANES) + bias.load(panel * LANES, LANES)
            with k.when(add > 0):
                total[0] = total.load(0, LANES) + place.load(0, LANES)
            place[0] = total.load(0, LANES)
