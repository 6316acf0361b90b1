"""A matmul of only some panels of a matrix. They are read where they lie, and give the whole one's bits."""

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Extent, kernel
from stoker.devices.cpu.jit.types import BOOL, F32, I64, U8
from stoker.devices.cpu.jit.values import minimum, where
from stoker.devices.cpu.kernels.buffers import Encoded, Rows, require
from stoker.devices.cpu.kernels.formats.base import Format
from stoker.devices.cpu.kernels.matmul.loops import Results
from stoker.devices.cpu.kernels.matmul.panels import Matrix
from stoker.devices.cpu.kernels.matmul.prefetching import Ahead
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.device import BAND, LEFT_OUT, Ids


class ChosenRows:
    """Its call decodes the weights anew for each token, so it is for one or two."""

    def __init__(
        self, target: Target, matrix: Matrix, inputs: Encoded, out: Rows, bias: NDArray[np.float32] | None
    ) -> None:
        require(inputs.encoding is matrix.format.encoding and BAND == LANES, "inputs and bands that fit")
        require(
            (inputs.width, out.width, matrix.stack) == (matrix.columns, matrix.rows, 1), "matching shapes"
        )
        require(inputs.count is out.count and (bias is None or len(bias) == out.stride), "matching rows")
        self._out, self._streams, self._panels = out, target.reading.streams, len(matrix.panels)
        self._turns = Extent(-(-self._panels // self._streams))
        # The last panel is repeated to fill its turn, and the one that is fetched after that.
        self._chosen = np.zeros((self._turns.capacity + 1) * self._streams, np.int64)
        self.call = _chosen_rows(target, matrix.format).bind(
            self._turns,
            scratch=self._streams * F32[LANES].size,
            panels=matrix.panels,
            blocks=matrix.blocks,
            chosen=self._chosen,
            inputs=inputs.memory,
            tokens=out.count,
            out=out.memory,
            stride=out.stride,
            bias=bias,
        )
        self._turns.set(0)

    def choose(self, panels: Ids, tokens: int) -> None:
        require(
            0 < len(panels) <= self._panels and 0 <= panels.min() <= panels.max() < self._panels, "panels"
        )
        self._chosen[: len(panels)], self._chosen[len(panels) :] = panels, panels[-1]
        self._turns.set(-(-len(panels) // self._streams))
        self._out.memory[:tokens, : self._out.width] = LEFT_OUT


@kernel
def _chosen_rows(k: Builder, format: Format) -> None:
    panels, blocks = k.array("panels", U8).record(format.packed), k.integer("blocks")
    inputs, tokens = k.array("inputs", U8).record(format.encoding.layout), k.extent("tokens")
    out, stride, bias = k.array("out", F32), k.integer("stride"), k.array("bias", F32)
    results = Results(out, stride, bias, bias.address() > 0, k.constant(BOOL, 0))
    chosen, totals, reading = k.array("chosen", I64), k.scratch.cast(F32), k.target.reading
    streams, lead = reading.streams, minimum(blocks, max(-(-reading.lead // format.packed.size), 1))
    with k.loop(k.begin, k.end) as turn, k.loop(0, tokens) as token:
        own = chosen + turn * streams
        totals[0] = k.constant(F32[streams * LANES], 0)
        with k.loop(0, blocks) as block, k.loop(0, streams) as stream:
            # What follows a panel in memory is seldom wanted, so near its end the next chosen one is fetched.
            coming = where(block + lead < blocks, own[stream], own[stream + streams] - 1) * blocks
            ahead = Ahead([(panels + (coming + block + lead)).start], format.packed.size, reading.keeps)
            weights = panels + (own[stream] * blocks + block)
            format.accumulate(k, weights, [inputs + (block * tokens + token)], totals + stream * LANES, ahead)
        with k.loop(0, streams) as stream:
            results.write(k, totals + stream * LANES, token, own[stream])
