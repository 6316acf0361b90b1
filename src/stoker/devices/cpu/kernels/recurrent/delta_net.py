"""Gated DeltaNet's recurrence, on one matrix for each head. A convolution comes before it."""

import math
import operator

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Call, kernel
from stoker.devices.cpu.jit.types import F32, I64, Layout
from stoker.devices.cpu.jit.values import Pointer, Value, fma, fold_lanes, where
from stoker.devices.cpu.kernels.attention.pages import Runs, Span
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.functions import exp, sigmoid, softplus, sqrt
from stoker.devices.cpu.kernels.matmul.prefetching import fetch
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.models.padding import ROW_MULTIPLE, round_up
from stoker.models.state import DeltaHeads

LENGTH_EPSILON = 1e-6  # under the root that normalizes queries and keys


def recur(
    target: Target,
    heads: DeltaHeads,
    runs: Runs,
    layer: int,
    rows: Rows,
    gates: tuple[Rows, Rows],
    decay: tuple[NDArray[np.float32], NDArray[np.float32]],
    out: Rows,
) -> Call:
    """With gates (alpha, beta) and decay (rate, bias), for each head and token:

    S *= exp(rate * softplus(alpha + bias));  S += outer(key, sigmoid(beta) * (value - key @ S))
    out = query @ S / sqrt(key_size), where query and key have length 1.
    """
    widths = (heads.channels, heads.values, heads.values, heads.value_width)
    for buffer, width in zip((rows, *gates, out), widths, strict=True):
        require(buffer.width == width and buffer.count is runs.tokens, "matching shapes")
    require(min(map(len, decay)) >= heads.values, "a decay for each head")
    return _recur(target, heads).bind(
        runs.count,
        times=heads.value_width // heads.strip,
        scratch=0,
        rows=rows.memory,
        alphas=gates[0].memory,
        betas=gates[1].memory,
        rates=decay[0],
        biases=decay[1],
        out=out.memory,
        **runs.arguments(heads.layer_bytes, layer),
    )


@kernel
def _recur(k: Builder, heads: DeltaHeads) -> None:
    rows, alphas, betas, rates, biases, out = (
        k.array(name, F32) for name in ("rows", "alphas", "betas", "rates", "biases", "out")
    )
    stride, gate_stride, out_stride = (
        round_up(width, ROW_MULTIPLE) for width in (heads.channels, heads.values, heads.value_width)
    )
    size, strip, key_width = heads.key_size, heads.strip, heads.keys * heads.key_size

    def inverse_length(vector: Pointer) -> Value:
        lanes = math.gcd(size, 2 * LANES)
        squares = k.variable(F32[lanes])
        with k.loop(0, size, lanes) as dimension:
            x = vector.load(dimension, lanes)
            squares.value = fma(x, x, squares.value)
        total = fold_lanes(squares.value, operator.add)
        return 1 / sqrt(total + LENGTH_EPSILON) + (total - total)

    with k.loop(k.begin, k.end) as unit:
        run = Span(k, unit)
        column = run.part * strip
        head = column // heads.value_size
        before, matrix = (
            run.layer(page, Layout.of(heads.layer))["matrices"] + column * size for page in (0, 1)
        )
        with k.loop(0, size * strip, strip) as index:
            matrix[index] = where(run.position > 0, before.load(index, strip), 0)
        with k.loop(run.token, run.token + run.count) as token:
            query = rows + (token * stride + head % heads.keys * size)
            key, value = query + key_width, rows.load(token * stride + 2 * key_width + column, strip)
            fetch(query + stride, size)
            fetch(key + stride, size)
            fetch(rows + ((token + 1) * stride + 2 * key_width + column), strip)
            fetch(out + ((token + 1) * out_stride + column), strip)
            # Beside the last token, the next strip comes from memory, and so does its new place.
            is_last = (token + 1).equals(run.token + run.count)
            onward = where(is_last, k.constant(I64, size * strip), 0)
            coming = where(is_last, before.address(), matrix.address()).pointer_to(F32) + onward
            gate = token * gate_stride + head
            kept = exp(rates[head] * softplus(alphas[gate] + biases[head]))
            key_factor = inverse_length(key)
            # Two chains of sums, for even and odd dimensions, hide the latency of an FMA.
            recalled = [k.variable(F32[strip]) for _ in range(2)]
            with k.loop(0, size, 2) as even:
                fetch(coming + even * strip, 2 * strip)
                for odd, total in enumerate(recalled):
                    total.value = fma(matrix.load((even + odd) * strip, strip), key[even + odd], total.value)
            error = value - (recalled[0].value + recalled[1].value) * (kept * key_factor)
            change, answer = error * (sigmoid(betas[gate]) * key_factor), k.variable(F32[strip])
            with k.loop(0, size) as dimension:
                fetch(matrix + (onward + dimension * strip), strip)
                updated = fma(change, key[dimension], matrix.load(dimension * strip, strip) * kept)
                matrix[dimension * strip] = updated
                answer.value = fma(updated, query[dimension], answer.value)
            out[token * out_stride + column] = answer.value * (inverse_length(query) * (1 / math.sqrt(size)))
