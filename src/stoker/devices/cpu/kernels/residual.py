"""Small kernels from rows to rows: the ways in which a block's result joins the residual."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, Extent, kernel
from stoker.devices.cpu.jit.types import F32, I64
from stoker.devices.cpu.jit.values import maximum, minimum, where
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.functions import tanh
from stoker.devices.cpu.kernels.rowwise import inverse_rms
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.padding import ROW_MULTIPLE


def gather(target: Target, rows: Rows, indices: NDArray[np.int64], out: Rows, first: int = 0) -> Call:
    """out = rows[indices, first : first + out.width]. Whoever fills `indices` checks their range."""
    require(0 <= first <= rows.width - out.width and len(indices) >= out.count.capacity, "matching shapes")
    return _gather(target).bind(
        out.count,
        rows=rows.memory.reshape(-1)[first:],
        stride=rows.stride,
        indices=indices,
        out=out.memory,
        out_stride=out.stride,
        width=out.width,
    )


class Splices:
    """The rows that a step is given: for each, its token, its address and its width."""

    def __init__(self, capacity: int) -> None:
        self.count, self.table = Extent(capacity), np.zeros((capacity, 3), np.int64)
        self.set(())

    def set(self, blocks: Sequence[tuple[int, NDArray[np.float32]]]) -> None:
        """Each block's first token, and its rows."""
        self._in_use, count = blocks, 0
        for first, rows in blocks:
            require(rows.dtype == np.float32 and rows.flags.c_contiguous, "plain rows")
            require(0 <= first <= len(self.table) - len(rows), "a token for each row")
            places, entries = np.arange(len(rows)), self.table[count : count + len(rows)]
            entries[:, 0], entries[:, 1] = first + places, rows.ctypes.data + places * rows.strides[0]
            entries[:, 2], count = rows.shape[1], count + len(rows)
        self.count.set(count)


def splice(target: Target, splices: Splices, part: int, out: Rows) -> Call:
    """Part 0 of each given row replaces its token's row. A later part is added to it, if there is one."""
    require(splices.count.capacity == out.count.capacity, "matching shapes")
    return _splice(target).bind(
        splices.count, table=splices.table, part=part, out=out.memory, stride=out.stride, width=out.width
    )


def clamp(target: Target, rows: Rows, least: float, most: float, out: Rows) -> Call:
    require(rows.count is out.count and rows.width == out.width, "matching shapes")
    require(least <= 0 <= most or rows.width == rows.stride, "limits that keep the padding zero")
    return _clamp(target).bind(
        rows.count, rows=rows.memory, stride=rows.stride, least=float(least), most=float(most), out=out.memory
    )


def post_norm(
    target: Target, rows: Rows, weights: NDArray[np.float32], epsilon: float, out: Rows, *, add: bool
) -> Call:
    """out = rms_norm(rows); with `add`, that is added to what `out` holds."""
    require(rows.count is out.count and rows.width == out.width, "matching shapes")
    require(len(weights) == rows.stride, "a padded weight for each column")
    return _post_norm(target).bind(
        out.count,
        rows=rows.memory,
        stride=rows.stride,
        width=rows.width,
        weights=weights,
        epsilon=float(epsilon),
        out=out.memory,
        add=int(add),
    )


def scale(target: Target, rows: Rows, factor: float) -> Call:
    """rows *= factor"""
    return _scale(target, False).bind(rows.count, rows=rows.memory, stride=rows.stride, factor=float(factor))


def soft_cap(target: Target, rows: Rows, cap: float) -> Call:
    """rows = cap * tanh(rows / cap)"""
    return _scale(target, True).bind(rows.count, rows=rows.memory, stride=rows.stride, factor=float(cap))


@kernel
def _gather(k: Builder) -> None:
    rows, stride, indices = k.array("rows", F32), k.integer("stride"), k.array("indices", I64)
    out, out_stride, width = k.array("out", F32), k.integer("out_stride"), k.integer("width")
    whole = width - width % LANES
    with k.loop(k.begin, k.end) as token:
        source, row = rows + indices[token] * stride, out + token * out_stride
        with k.loop(0, whole, LANES) as column:
            row[column] = source.load(column, LANES)
        with k.loop(whole, out_stride, LANES) as column:  # an earlier step's NaN may be in the padding
            row[column] = k.constant(F32[LANES], 0)
        with k.loop(whole, width) as column:
            row[column] = source[column]


@kernel
def _post_norm(k: Builder) -> None:
    rows, stride, width = k.array("rows", F32), k.integer("stride"), k.integer("width")
    weights, epsilon = k.array("weights", F32), k.number("epsilon")
    out, add = k.array("out", F32), k.integer("add")
    with k.loop(k.begin, k.end) as token:
        row, result = rows + token * stride, out + token * stride
        factor = inverse_rms(k, row, stride, ROW_MULTIPLE, width, epsilon)
        with k.loop(0, width, LANES) as column:  # as far as a matmul writes, which clears any NaN
            normed = row.load(column, LANES) * factor * weights.load(column, LANES)
            result[column] = where(add > 0, result.load(column, LANES) + normed, normed)


@kernel
def _scale(k: Builder, capped: bool) -> None:
    rows, stride, factor = k.array("rows", F32), k.integer("stride"), k.number("factor")
    with k.loop(k.begin * stride, k.end * stride, LANES) as index:
        x = rows.load(index, LANES)
        # `x - x` keeps an overflow from being capped into a number.
        rows[index] = tanh(x / factor) * factor + (x - x) if capped else x * factor


@kernel
def _splice(k: Builder) -> None:
    table, part = k.array("table", I64), k.integer("part")
    out, stride, width = k.array("out", F32), k.integer("stride"), k.integer("width")
    with k.loop(k.begin * 3, k.end * 3, 3) as entry, k.when((part + 1) * width <= table[entry + 2]):
        row, given = out + table[entry] * stride, table[entry + 1].pointer_to(F32) + part * width
        with k.loop(0, width) as column:
            row[column] = where(part > 0, row[column] + given[column], given[column])


@kernel
def _clamp(k: Builder) -> None:
    rows, stride, out = k.array("rows", F32), k.integer("stride"), k.array("out", F32)
    least, most = k.number("least"), k.number("most")
    with k.loop(k.begin * stride, k.end * stride, LANES) as index:
        out[index] = minimum(most, maximum(least, rows.load(index, LANES)))  # in this order, NaN stays NaN
