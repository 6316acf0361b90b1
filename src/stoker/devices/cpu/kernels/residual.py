"""Small kernels from rows to rows: the ways in which a block's result joins the residual."""

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, kernel
from stoker.devices.cpu.jit.types import F32, I64
from stoker.devices.cpu.jit.values import where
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
