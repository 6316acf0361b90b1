"""What an encoder does to its rows between matmuls, and how a sequence's rows become one."""

import math

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, kernel
from stoker.devices.cpu.jit.types import F32, I64
from stoker.devices.cpu.jit.values import Pointer, Value, fma, fold_lanes, maximum, where
from stoker.devices.cpu.kernels.attention.rope import rotate
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.rowwise import Activation, inverse_rms
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.padding import ROW_MULTIPLE
from stoker.models.rope import Pairs

SHORTEST = 1e-12  # a shorter vector is divided by this, as in torch


def add_rows(target: Target, rows: Rows, table: NDArray[np.float32], indices: NDArray[np.int64]) -> Call:
    """rows += table[indices]. Whoever fills `indices` checks their range."""
    require(table.shape[1:] == (rows.stride,) and len(indices) >= rows.count.capacity, "matching shapes")
    return _add_rows(target).bind(
        rows.count, rows=rows.memory, stride=rows.stride, table=table, indices=indices
    )


def layer_norm(
    target: Target,
    rows: Rows,
    weights: NDArray[np.float32],
    bias: NDArray[np.float32],
    epsilon: float,
    out: Rows,
) -> Call:
    """out = (rows - mean) / sqrt(variance + epsilon) * weights + bias. It may be `rows` itself."""
    require(rows.count is out.count and rows.width == out.width, "matching shapes")
    require(len(weights) == len(bias) == rows.stride, "a padded weight and bias for each column")
    return _layer_norm(target).bind(
        rows.count,
        rows=rows.memory,
        stride=rows.stride,
        width=rows.width,
        weights=weights,
        bias=bias,
        epsilon=float(epsilon),
        out=out.memory,
    )


def activate(target: Target, activation: Activation, rows: Rows, times: Rows | None = None) -> Call:
    """rows = activation(rows) * times. The activation must leave zero at zero."""
    require(not times or (times.count is rows.count and times.width == rows.width), "matching shapes")
    return _activate(target, activation, times is not None).bind(
        rows.count, rows=rows.memory, stride=rows.stride, factors=times.memory if times else None
    )


def prepare_heads(
    target: Target,
    rows: Rows,
    size: int,
    norming: tuple[NDArray[np.float32], float] | None,
    turning: tuple[Pairs, Rows] | None,
) -> Call:
    """Gives each head an RMS norm with (weights, epsilon), then turns it by (pairs, each row's angles)."""
    (weights, epsilon), (pairs, angles) = norming or (None, 0.0), turning or (None, None)
    require(rows.width % size == 0 and (weights is None or len(weights) >= size), "whole heads")
    if pairs and angles:
        require(2 * pairs.count <= size and angles.width == pairs.angle_width, "an angle for each pair")
        require(angles.count is rows.count, "angles for each row")
    return _prepare_whole_heads(target, size, weights is not None, pairs).bind(
        rows.count,
        rows=rows.memory,
        stride=rows.stride,
        width=rows.width,
        weights=weights,
        epsilon=float(epsilon),
        angles=angles.memory if angles else None,
        angle_stride=angles.stride if angles else 0,
    )


def pool(target: Target, rows: Rows, bounds: NDArray[np.int64], out: Rows, *, largest: bool = False) -> Call:
    """out[i] = the mean, or the largest, of rows[bounds[i] : bounds[i + 1]], none of which is empty."""
    require(rows.width == out.width and len(bounds) > out.count.capacity, "matching shapes")
    return _pool(target, largest).bind(
        out.count, rows=rows.memory, stride=rows.stride, bounds=bounds, out=out.memory
    )


def normalise(target: Target, rows: Rows) -> Call:
    """Gives each row the length 1."""
    return _normalise(target).bind(rows.count, rows=rows.memory, stride=rows.stride)


@kernel
def _add_rows(k: Builder) -> None:
    rows, stride = k.array("rows", F32), k.integer("stride")
    table, indices = k.array("table", F32), k.array("indices", I64)
    with k.loop(k.begin, k.end) as token:
        row, added = rows + token * stride, table + indices[token] * stride
        with k.loop(0, stride, LANES) as column:
            row[column] = row.load(column, LANES) + added.load(column, LANES)


@kernel
def _layer_norm(k: Builder) -> None:
    rows, stride, width = k.array("rows", F32), k.integer("stride"), k.integer("width")
    weights, bias, epsilon = k.array("weights", F32), k.array("bias", F32), k.number("epsilon")
    out = k.array("out", F32)
    with k.loop(k.begin, k.end) as token:
        source, row = rows + token * stride, out + token * stride
        mean = _sum(k, source, stride) / width.to(F32)
        with k.loop(0, stride, LANES) as column:
            row[column] = source.load(column, LANES) - mean
        with k.loop(width, stride) as column:
            row[column] = 0.0
        factor = inverse_rms(k, row, stride, ROW_MULTIPLE, width, epsilon)
        with k.loop(0, stride, LANES) as column:
            normed = row.load(column, LANES) * factor
            row[column] = fma(normed, weights.load(column, LANES), bias.load(column, LANES))


def _sum(k: Builder, row: Pointer, stride: Value) -> Value:
    sums = k.variable(F32[ROW_MULTIPLE])
    with k.loop(0, stride, ROW_MULTIPLE) as column:
        sums.value += row.load(column, ROW_MULTIPLE)
    return fold_lanes(sums.value, Value.__add__)


@kernel
def _activate(k: Builder, activation: Activation, gated: bool) -> None:
    rows, stride, factors = k.array("rows", F32), k.integer("stride"), k.array("factors", F32)
    with k.loop(k.begin * stride, k.end * stride, ROW_MULTIPLE) as index:
        result = activation(rows.load(index, ROW_MULTIPLE))
        rows[index] = result * factors.load(index, ROW_MULTIPLE) if gated else result


@kernel
def _prepare_whole_heads(k: Builder, size: int, normed: bool, pairs: Pairs | None) -> None:
    rows, stride, width = k.array("rows", F32), k.integer("stride"), k.integer("width")
    weights, epsilon = k.array("weights", F32), k.number("epsilon")
    angles, angle_stride, lanes = k.array("angles", F32), k.integer("angle_stride"), math.gcd(size, LANES)
    with k.loop(k.begin, k.end) as token, k.loop(0, width, size) as first:
        head = rows + (token * stride + first)
        if normed:
            factor = inverse_rms(k, head, size, lanes, size, epsilon)
            with k.loop(0, size, lanes) as column:
                head[column] = head.load(column, lanes) * factor * weights.load(column, lanes)
        if pairs:
            rotate(k, pairs, head, angles + token * angle_stride)


@kernel
def _pool(k: Builder, largest: bool) -> None:
    rows, stride = k.array("rows", F32), k.integer("stride")
    bounds, out = k.array("bounds", I64), k.array("out", F32)
    with k.loop(k.begin, k.end) as item, k.loop(0, stride, LANES) as column:
        first, stop, pooled = bounds[item], bounds[item + 1], k.variable(F32[LANES])
        pooled.value = rows.load(first * stride + column, LANES)
        with k.loop(first + 1, stop) as token:
            x = rows.load(token * stride + column, LANES)
            # `maximum` keeps a NaN that it has, and `where` takes one that comes.
            pooled.value = where(x.equals(x), maximum(x, pooled.value), x) if largest else pooled.value + x
        out[item * stride + column] = pooled.value if largest else pooled.value / (stop - first).to(F32)


@kernel
def _normalise(k: Builder) -> None:
    rows, stride = k.array("rows", F32), k.integer("stride")
    with k.loop(k.begin, k.end) as item:
        row = rows + item * stride
        factor = inverse_rms(k, row, stride, ROW_MULTIPLE, 1, k.constant(F32, 0))
        factor = where(factor > 1 / SHORTEST, k.constant(F32, 1 / SHORTEST), factor)
        with k.loop(0, stride, LANES) as column:
            row[column] = row.load(column, LANES) * factor
