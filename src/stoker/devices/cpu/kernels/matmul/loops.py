"""The one matmul loop nest, for every format and target.

A lane is an output row and adds its blocks in order, so neither the tile, nor the thread count, nor the
other tokens can change a bit of the result.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, Extent, kernel
from stoker.devices.cpu.jit.types import F32, I64, U8
from stoker.devices.cpu.jit.values import Pointer, Record, Value, maximum, minimum
from stoker.devices.cpu.kernels.buffers import Encoded, Rows, require
from stoker.devices.cpu.kernels.formats.base import Format
from stoker.devices.cpu.kernels.matmul.panels import Matrix
from stoker.devices.cpu.kernels.matmul.prefetching import NEAREST, Ahead, following
from stoker.devices.cpu.targets.base import LANES, Target

# Memory gives most to a few long streams, far apart. So a matrix is cut into this many parts, and units of
# work take a panel from each in turn.
_STREAMS = 4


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
        count=len(matrix.panels),
        inputs=inputs.memory,
        tokens=out.count,
        out=out.memory,
        stride=out.stride,
        bias=bias,
        add=int(add),
    )


def scratch_bytes(matrix: Matrix, tokens: Extent) -> int:
    return matrix.format.unpacked.size + max(tokens.capacity, _STREAMS) * F32[LANES].size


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

    multiply(
        k, format, panels, (k.integer("count"), blocks), (k.begin, k.end), inputs, tokens, tokens, finish
    )


def multiply(
    k: Builder,
    format: Format,
    panels: Record,
    shape: tuple[Value, Value],
    span: tuple[Value, Value],
    inputs: Record,
    pitch: Value,
    tokens: Value,
    finish: Callable[[Pointer, Value | int, Value], None],
) -> None:
    """A span of a matrix of `shape` (panels, blocks) times `tokens` inputs, whose blocks lie `pitch` apart.

    `finish` is given each result: its totals, its token and its panel.
    """
    (count, blocks), (begin, end) = shape, span
    unpacked = k.scratch.record(format.unpacked)
    totals = (unpacked + 1).start.cast(F32)

    def start_of(stream: Value | int) -> Value:
        return count // _STREAMS * stream + minimum(count % _STREAMS, stream)

    # One token is bound by memory.
    with k.when(tokens.equals(1)), k.loop(begin // _STREAMS, (end + (_STREAMS - 1)) // _STREAMS) as turn:
        streams = maximum(begin - turn * _STREAMS, 0), minimum(end - turn * _STREAMS, _STREAMS)
        totals[0] = k.constant(F32[_STREAMS * LANES], 0)
        abreast = [panels + (start_of(stream) + turn) * blocks for stream in range(_STREAMS)]
        with k.loop(0, blocks) as block, k.loop(*streams) as stream:
            weights = panels + ((start_of(stream) + turn) * blocks + block)
            ahead = following(weights)
            if format.packed.size > NEAREST:  # a long block would leave the other streams idle
                share = format.packed.size // _STREAMS
                ahead = Ahead([(panel + (block + 1)).start + stream * share for panel in abreast], share)
            format.accumulate(k, weights, [inputs + block * pitch], totals + stream * LANES, ahead)
        with k.loop(*streams) as stream:
            finish(totals + stream * LANES, 0, start_of(stream) + turn)

    # Decoding a block costs as much as a token's products, so several tokens share it.
    with k.when(tokens > 1), k.loop(begin, end) as unit:
        panel = start_of(unit % _STREAMS) + unit // _STREAMS
        with k.loop(0, tokens) as token:
            totals[token * LANES] = k.constant(F32[LANES], 0)
        with k.loop(0, blocks) as block:
            packed = panels + (panel * blocks + block)
            early, late = following(packed).halves()
            format.unpack(k, packed, unpacked, early)
            done = k.constant(I64, 0)
            for tile in sorted({k.target.tile_tokens, k.target.tile_tokens // 2, 1} - {0}, reverse=True):
                stop = tokens - (tokens - done) % tile
                with k.loop(done, stop, tile) as token:
                    start = inputs + (block * pitch + token)
                    format.accumulate(
                        k, unpacked, [start + i for i in range(tile)], totals + token * LANES, late
                    )
                done = stop
        with k.loop(0, tokens) as token:
            finish(totals + token * LANES, token, panel)
