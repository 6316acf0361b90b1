"""The one matmul loop nest, for every format and target.

A lane is an output row and adds its blocks in order, so neither the tile, nor the thread count, nor the
other tokens can change a bit of the result.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder, Variable
from stoker.devices.cpu.jit.kernel import Call, Extent, kernel
from stoker.devices.cpu.jit.types import F32, I64, U8
from stoker.devices.cpu.jit.values import Pointer, Record, Value, maximum, minimum, where
from stoker.devices.cpu.kernels.buffers import Encoded, Rows, require
from stoker.devices.cpu.kernels.formats.base import Format
from stoker.devices.cpu.kernels.matmul.panels import Matrix
from stoker.devices.cpu.kernels.matmul.prefetching import NOTHING, following, in_turn
from stoker.devices.cpu.targets.base import LANES, Reading, Target
from stoker.frozen import frozen

_STRETCH = 256  # columns that are decoded at once
_FEW_TOKENS = 16
_MOST_PANELS, _MOST_STREAMS = 2, 4  # of any target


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
    unpacked = _STRETCH // matrix.format.encoding.values * matrix.format.unpacked(_MOST_PANELS).size
    return unpacked + max(tokens.capacity, _MOST_STREAMS) * F32[_MOST_PANELS * LANES].size


@kernel
def _matmul(k: Builder, format: Format) -> None:
    panels, blocks = k.array("panels", U8).record(format.packed), k.integer("blocks")
    inputs, tokens = k.array("inputs", U8).record(format.encoding.layout), k.extent("tokens")
    out, stride, bias = k.array("out", F32), k.integer("stride"), k.array("bias", F32)
    results = Results(out, stride, bias, bias.address() > 0, k.integer("add") > 0)
    multiply(
        k, format, panels, (k.integer("count"), blocks), (k.begin, k.end), inputs, tokens, tokens, results
    )


@frozen
class Results:
    """Where a matmul's rows go, and what is added to them."""

    out: Pointer
    stride: Value
    bias: Pointer
    has_bias: Value
    adds: Value  # to what `out` holds

    def place(self, token: Value | int, panel: Value) -> Pointer:
        return self.out + token * self.stride + panel * LANES

    def write(self, k: Builder, totals: Pointer, token: Value | int, panel: Value) -> None:
        total, place = Variable(totals.load(0, LANES)), self.place(token, panel)
        with k.when(self.has_bias):
            total.value += self.bias.load(panel * LANES, LANES)
        with k.when(self.adds):
            total.value += place.load(0, LANES)
        place[0] = total.value


def multiply(
    k: Builder,
    format: Format,
    panels: Record,
    shape: tuple[Value, Value],
    span: tuple[Value, Value],
    inputs: Record,
    pitch: Value,
    tokens: Value,
    results: Results,
) -> None:
    """A span of a matrix of `shape` (panels, blocks) times inputs whose blocks lie `pitch` apart."""
    loops = _Loops(k, format, panels, *shape, inputs, pitch, results)
    with k.when(tokens.equals(1)):
        loops.one_token(*span)
    with k.when(tokens > 1):
        loops.several_tokens(*span, tokens)


@frozen
class _Loops:
    """A matrix is cut into a part for each stream of reading. Units take a panel from each part in turn."""

    k: Builder
    format: Format
    panels: Record
    count: Value
    blocks: Value
    inputs: Record
    pitch: Value
    results: Results

    def one_token(self, begin: Value, end: Value) -> None:
        """Memory is the limit, so blocks are decoded in registers as they arrive."""
        k, format, blocks, reading = self.k, self.format, self.blocks, self.k.target.reading
        totals, parts = k.scratch.cast(F32), reading.streams
        with k.loop(begin // parts, (end + (parts - 1)) // parts) as turn:
            streams = maximum(begin - turn * parts, 0), minimum(end - turn * parts, parts)
            totals[0] = k.constant(F32[parts * LANES], 0)
            abreast = [self.panels + self._panel(stream, turn) * blocks for stream in range(parts)]
            with k.loop(0, blocks) as block, k.loop(*streams) as stream:
                weights = self.panels + (self._panel(stream, turn) * blocks + block)
                ahead = following([weights], reading)
                if format.packed.size > reading.burst:
                    ahead = in_turn([panel + block for panel in abreast], stream, reading)
                inputs = [self.inputs + block * self.pitch]
                format.accumulate(k, weights, inputs, totals + stream * LANES, ahead)
            with k.loop(*streams) as stream:
                self.results.write(k, totals + stream * LANES, 0, self._panel(stream, turn))

    def several_tokens(self, begin: Value, end: Value, tokens: Value) -> None:
        """Decoding a block costs as much as a token's products, so the tokens share it."""
        k, wide, held = self.k, self.k.target.tile_panels, self._held_tokens
        most = _STRETCH // self.format.encoding.values if held else 1
        totals, lanes = (self._unpacked() + most).start.cast(F32), wide * LANES
        # A few tokens wait for memory, and short stretches keep it evenly busy.
        stretch = where(tokens > _FEW_TOKENS, k.constant(I64, most), 2) if held else 1
        # A tile's panels go to whoever has the first of them.
        first_unit = (begin + (wide - 1)) // wide * wide
        with k.loop(first_unit, end, wide) as unit, k.loop(0, self.blocks, stretch) as first:
            span = first, minimum(self.blocks - first, stretch) if held else 1
            with k.when(first.equals(0)), k.loop(0, tokens) as token:
                totals[token * lanes] = k.constant(F32[lanes], 0)
            self._unpack(unit, *span)
            with k.when(tokens >= k.target.tile_tokens):
                self.format.prepare(k, self._unpacked())
            done = k.constant(I64, 0)
            for tile in sorted({held or k.target.tile_tokens, 2, 1}, reverse=True):
                stop = tokens - (tokens - done) % tile
                with k.loop(done, stop, tile) as token:
                    own = totals + token * lanes
                    with (
                        self._finishing(first + stretch >= self.blocks, unit, token, tile, own),
                        _in_registers(k, own, tile, lanes) if held else nullcontext(own) as sums,
                    ):
                        self._tile(unit, *span, token, tile, sums)
                done = stop

    @contextmanager
    def _finishing(
        self, is_last: Value, unit: Value, token: Value, tile: int, totals: Pointer
    ) -> Iterator[None]:
        """Around a tile's last stretch. The rows of its results lie too far apart for the CPU to foresee."""
        k, wide = self.k, self.k.target.tile_panels
        with k.when(is_last):
            for panel, place in itertools.product(
                [self._panel_of(unit + n) for n in range(wide)], range(tile)
            ):
                self.results.place(token + place, panel).prefetch()
        yield
        with k.when(is_last), k.loop(0, minimum(self.count - unit, wide)) as side:
            panel = self._panel_of(unit + side)
            with k.loop(0, tile) as each:
                self.results.write(k, totals + (each * wide + side) * LANES, token + each, panel)

    def _unpack(self, unit: Value, first: Value, length: Value | int) -> None:
        """A stretch of blocks of a tile's panels. It asks for half of what comes later."""
        k, unpacked = self.k, self._unpacked()
        with k.loop(0, length) as block, k.loop(0, k.target.tile_panels) as side:
            packed = self._block(unit + side, first + block)
            lanes = Record(unpacked.layout, (unpacked + block).start + side * F32[LANES].size)
            self.format.unpack(k, packed, lanes, following([packed], self._kept).halves()[0])

    def _tile(
        self, unit: Value, first: Value, length: Value | int, token: Value, tile: int, totals: Pointer
    ) -> None:
        """The unpacked stretch times `tile` tokens. It asks for the other half."""
        k = self.k
        packed = [self._block(unit + side, first) for side in range(k.target.tile_panels)]
        with k.loop(0, length) as block:
            late = following([side + block for side in packed], self._kept).halves()[1]
            if self._held_tokens:  # such a tile has no loads to spare for asking twice
                with k.when(token.equals(0)):
                    late.fetch(0, 1)
                late = NOTHING
            start = self.inputs + ((first + block) * self.pitch + token)
            inputs = [start + place for place in range(tile)]
            self.format.accumulate(k, self._unpacked() + block, inputs, totals, late)

    @property
    def _held_tokens(self) -> int:
        """Totals are worth holding only where short blocks would load and store them all the time."""
        return self.k.target.held_tokens if self.format.encoding.values < _STRETCH else 0

    @property
    def _kept(self) -> Reading:
        """Beside many tokens, weights wait long for their turn."""
        return replace(self.k.target.reading, keeps=True)

    def _unpacked(self) -> Record:
        return self.k.scratch.record(self.format.unpacked(self.k.target.tile_panels))

    def _block(self, unit: Value, block: Value) -> Record:
        return self.panels + (self._panel_of(unit) * self.blocks + block)

    def _panel_of(self, unit: Value) -> Value:
        """The last tile may repeat its last panel."""
        unit, parts = minimum(unit, self.count - 1), self.k.target.reading.streams
        return self._panel(unit % parts, unit // parts)

    def _panel(self, stream: Value | int, turn: Value) -> Value:
        parts = self.k.target.reading.streams
        return self.count // parts * stream + minimum(self.count % parts, stream) + turn


@contextmanager
def _in_registers(k: Builder, totals: Pointer, count: int, lanes: int) -> Iterator[Pointer]:
    held = k.cells(F32[lanes], count)
    for place in range(0, count * lanes, lanes):
        held[place] = totals.load(place, lanes)
    yield held
    for place in range(0, count * lanes, lanes):
        totals[place] = held.load(place, lanes)
