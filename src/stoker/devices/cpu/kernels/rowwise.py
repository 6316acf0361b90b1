"""What happens to a token's row between two matmuls. Each kernel ends by encoding it for the next."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Argument, Call, kernel
from stoker.devices.cpu.jit.types import F32, U8
from stoker.devices.cpu.jit.values import Pointer, Value, fma, fold_lanes, maximum, minimum
from stoker.devices.cpu.kernels.buffers import Encoded, Rows, require
from stoker.devices.cpu.kernels.formats.chains import note_row
from stoker.devices.cpu.kernels.functions import sigmoid, silu, sqrt
from stoker.devices.cpu.kernels.matmul.inputs import Encoding, encode_block
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.padding import ROW_MULTIPLE
from stoker.models.parts import ClampedSwiglu

Activation = Callable[[Value], Value]


def encode(target: Target, rows: Rows, out: Encoded) -> Call:
    return _encode(target, out.encoding).bind(out.count, scratch=0, times=1, **_arguments(rows, out))


def rms_norm(target: Target, rows: Rows, weights: NDArray[np.float32], epsilon: float, out: Encoded) -> Call:
    """rows / sqrt(mean(rows ** 2) + epsilon) * weights"""
    require(len(weights) == rows.stride, "a padded weight for each column")
    return _rms_norm(target, out.encoding).bind(
        out.count,
        scratch=4 * rows.stride,
        times=1,
        weights=weights,
        epsilon=float(epsilon),
        width=rows.width,
        **_arguments(rows, out),
    )


def glu(target: Target, activation: Activation | ClampedSwiglu, gate: Rows, up: Rows, out: Encoded) -> Call:
    """activation(gate) * up"""
    require(up.count is gate.count and up.width == gate.width, "matching shapes")
    return _glu(target, out.encoding, activation).bind(
        out.count, scratch=4 * gate.stride, times=1, up=up.memory, **_arguments(gate, out)
    )


def gated_head_norm(
    target: Target,
    rows: Rows,
    size: int,
    weights: NDArray[np.float32],
    epsilon: float,
    gate: Rows,
    out: Encoded,
) -> Call:
    """rms_norm(each head of `size` columns) * silu(gate)"""
    require(gate.count is rows.count and gate.width == rows.width, "matching shapes")
    require(rows.width % size == 0 and len(weights) >= size, "whole heads")
    return _gated_head_norm(target, out.encoding, size).bind(
        out.count,
        scratch=4 * rows.stride,
        times=1,
        width=rows.width,
        weights=weights,
        epsilon=float(epsilon),
        gate=gate.memory,
        **_arguments(rows, out),
    )


def inverse_rms(
    k: Builder, row: Pointer, padded: Value | int, lanes: int, width: Value | int, epsilon: Value
) -> Value:
    """1 / sqrt(mean(row ** 2) + epsilon), summed in `lanes` lanes up to `padded`."""
    squares = k.variable(F32[lanes])
    with k.loop(0, padded, lanes) as column:
        x = row.load(column, lanes)
        squares.value = fma(x, x, squares.value)
    total = fold_lanes(squares.value, Value.__add__)
    # `total - total` turns an overflow into NaN, which is reported, instead of a row of zeros.
    return 1 / sqrt(total / (width.to(F32) if isinstance(width, Value) else width) + epsilon) + (
        total - total
    )


def _arguments(rows: Rows, out: Encoded) -> dict[str, Argument]:
    require(rows.count is out.count and rows.width == out.width, "matching shapes")
    return {"rows": rows.memory, "stride": rows.stride, "out": out.memory, "tokens": out.count}


class _Stage:
    """The parameters that `_arguments` binds."""

    def __init__(self, k: Builder, encoding: Encoding) -> None:
        self._k, self._encoding = k, encoding
        self.rows, self.stride = k.array("rows", F32), k.integer("stride")
        self._out, self._tokens = k.array("out", U8).record(encoding.layout), k.extent("tokens")

    def encode(self, token: Value, row: Pointer) -> None:
        k, values, first = self._k, self._encoding.values, self._out + token
        with k.loop(0, self.stride // values) as block:
            encode_block(k, self._encoding, row + block * values, first + block * self._tokens)
        # Apart, since reading codes that were only just stored would stall.
        note_row(k, self._encoding, first, self.stride // values, self._tokens)


@kernel
def _encode(k: Builder, encoding: Encoding) -> None:
    stage = _Stage(k, encoding)
    with k.loop(k.begin, k.end) as token:
        stage.encode(token, stage.rows + token * stage.stride)


@kernel
def _rms_norm(k: Builder, encoding: Encoding) -> None:
    stage, result = _Stage(k, encoding), k.scratch.cast(F32)
    weights, epsilon, width = k.array("weights", F32), k.number("epsilon"), k.integer("width")
    with k.loop(k.begin, k.end) as token:
        row = stage.rows + token * stage.stride
        factor = inverse_rms(k, row, stage.stride, ROW_MULTIPLE, width, epsilon)
        with k.loop(0, stage.stride, LANES) as column:
            result[column] = row.load(column, LANES) * factor * weights.load(column, LANES)
        stage.encode(token, result)


@kernel
def _glu(k: Builder, encoding: Encoding, activation: Activation | ClampedSwiglu) -> None:
    stage, up, result = _Stage(k, encoding), k.array("up", F32), k.scratch.cast(F32)
    with k.loop(k.begin, k.end) as token:
        with k.loop(0, stage.stride, LANES) as column:
            index = token * stage.stride + column
            result[column] = gated(activation, stage.rows.load(index, LANES), up.load(index, LANES))
        stage.encode(token, result)


def gated(activation: Activation | ClampedSwiglu, gate: Value, up: Value) -> Value:
    if not isinstance(activation, ClampedSwiglu):
        return activation(gate) * up
    limit = gate.paired_with(activation.limit)[1]
    gate, up = minimum(limit, gate), maximum(-limit, minimum(limit, up))  # in this order, NaN stays NaN
    return gate * sigmoid(gate * activation.slope) * (up + 1)


@kernel
def _gated_head_norm(k: Builder, encoding: Encoding, size: int) -> None:
    stage, result, lanes = _Stage(k, encoding), k.scratch.cast(F32), math.gcd(size, LANES)
    width, weights, epsilon = k.integer("width"), k.array("weights", F32), k.number("epsilon")
    gate = k.array("gate", F32)
    with k.loop(k.begin, k.end) as token:
        result[stage.stride - ROW_MULTIPLE] = k.constant(F32[ROW_MULTIPLE], 0)
        with k.loop(0, width, size) as first:
            head, gates = (start + (token * stage.stride + first) for start in (stage.rows, gate))
            factor = inverse_rms(k, head, size, lanes, size, epsilon)
            with k.loop(0, size, lanes) as column:
                normed = head.load(column, lanes) * factor * weights.load(column, lanes)
                result[first + column] = normed * silu(gates.load(column, lanes))
        stage.encode(token, result)
