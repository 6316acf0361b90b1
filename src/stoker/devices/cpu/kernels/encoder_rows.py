"""What an encoder does to its rows between matmuls, and how a sequence's rows become one."""

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, kernel
from stoker.devices.cpu.jit.types import F32, I64
from stoker.devices.cpu.jit.values import Pointer, Value, fma, fold_lanes, maximum, where
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.rowwise import Activation, inverse_rms
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.padding import ROW_MULTIPLE

SHORTEST = 1e-12  # a shorter vector is divided by this, as in torch


def add_rows(target: Target, rows: Rows, table: NDArray[np.float32], indices: NDArray[np.int64]) -> Call:
    """rows += table[indices]. Whoever fills `indices` checks their range."""
    require(table.shape[1:] == (rows.stride,) and len(indices) >= rows.count.capacity, "matching shapes")
    return _add_rows(target).bind(
        rows.count, rows=rows.memory, stride=rows.stride, table=table, indices=indices
    )


def layer_norm(
    target: Target, rows: Rows, weights: NDArray[np.float32], bias: NDArray[np.float32], epsilon: float
) -> Call:
    """rows = (rows - mean) / sqrt(variance + epsilon) * weights + bias"""
    require(len(weights) == len(bias) == rows.stride, "a padded weight and bias for each column")
    return _layer_norm(target).bind(
        rows.count,
        rows=rows.memory,
        stride=rows.stride,
        width=rows.width,
        weights=weights,
        bias=bias,
        epsilon=float(epsilon),
    )


def activate(target: Target, activation: Activation, rows: Rows) -> Call:
    """rows = activation(rows), which must leave zero at zero."""
    return _activate(target, activation).bind(rows.count, rows=rows.memory, stride=rows.stride)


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
    with k.loop(k.begin, k.end) as token:
        row = rows + token * stride
        mean = _sum(k, row, stride) / width.to(F32)
        with k.loop(0, stride, LANES) as column:
            row[column] = row.load(column, LANES) - mean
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
def _activate(k: Builder, activation: Activation) -> None:
    rows, stride = k.array("rows", F32), k.integer("stride")
    with k.loop(k.begin * stride, k.end * stride, ROW_MULTIPLE) as index:
        rows[index] = activation(rows.load(index, ROW_MULTIPLE))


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
