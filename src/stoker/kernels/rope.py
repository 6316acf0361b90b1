"""Rotary positions, and the writing of keys and values to their pages."""

import numpy as np
from numpy.typing import NDArray

from stoker.jit.builder import Builder
from stoker.jit.kernel import Call, kernel
from stoker.jit.targets.base import Target
from stoker.jit.types import F32, F64, I64, U16
from stoker.jit.values import Value, fma, maximum, minimum
from stoker.kernels.buffers import Rows, require
from stoker.kernels.functions import cos_sin
from stoker.kernels.kv import PAGE_TOKENS, Heads, Span, Spans

LARGEST_HALF = 65504.0


def rotations(target: Target, turns: NDArray[np.float64], positions: NDArray[np.int64], out: Rows) -> Call:
    """For each token and pair of dimensions: (cos, cos), and a head's size further on, (-sin, sin).

    `turns` is each pair's angle for one position, in whole turns.
    """
    require(out.width == 4 * len(turns) and len(positions) >= out.count.capacity, "matching shapes")
    return _rotations(target).bind(
        out.count, turns=turns, pairs=len(turns), positions=positions, out=out.memory, stride=out.stride
    )


def rotate_and_store(
    target: Target, heads: Heads, spans: Spans, layer: int, qkv: tuple[Rows, Rows, Rows], angles: Rows
) -> Call:
    """Rotates the queries in place, and writes the rotated keys and the values to their pages."""
    widths = (heads.query_width, heads.kv_width, heads.kv_width, 2 * heads.size)
    for rows, width in zip((*qkv, angles), widths, strict=True):
        require(rows.width == width and rows.count is spans.tokens, "matching shapes")
    queries, keys, values = qkv
    return _rotate_and_store(target, heads).bind(
        spans.count,
        times=heads.kv,
        scratch=2 * heads.padded_size,
        queries=queries.memory,
        query_stride=queries.stride,
        keys=keys.memory,
        values=values.memory,
        kv_stride=keys.stride,
        angles=angles.memory,
        angle_stride=angles.stride,
        **spans.arguments(heads, layer),
    )


@kernel
def _rotations(k: Builder) -> None:
    turns, pairs, positions = k.array("turns", F64), k.integer("pairs"), k.array("positions", I64)
    out, stride = k.array("out", F32), k.integer("stride")
    with k.loop(k.begin, k.end) as token, k.loop(0, pairs) as pair:
        cosine, sine = cos_sin(turns[pair] * positions[token].to(F64))
        place = out + token * stride + 2 * pair
        place[0] = cosine.to(F32).splat(2)
        place[2 * pairs] = sine.to(F32) * k.constant(F32, [-1, 1])


@kernel
def _rotate_and_store(k: Builder, heads: Heads) -> None:
    size = heads.size
    queries, query_stride = k.array("queries", F32), k.integer("query_stride")
    keys, values, kv_stride = k.array("keys", F32), k.array("values", F32), k.integer("kv_stride")
    angles, angle_stride = k.array("angles", F32), k.integer("angle_stride")
    key = k.scratch.cast(U16)

    def rotated(x: Value, token: Value) -> Value:
        row = angles + token * angle_stride
        return fma(x, row.load(0, size), x.pick(lane ^ 1 for lane in range(size)) * row.load(size, size))

    def as_halves(x: Value) -> Value:
        padded = x.pick((min(lane, size) for lane in range(heads.padded_size)), k.constant(x.type, 0))
        limit = k.constant(padded.type, LARGEST_HALF)  # in this order, NaN stays NaN
        return k.target.float_to_half(minimum(limit, maximum(-limit, padded)))

    with k.loop(k.begin, k.end) as unit:
        span = Span(k, heads, unit)
        tile = span.tile(span.position // PAGE_TOKENS)
        with k.loop(0, span.count) as index:
            token, slot = span.token + index, (span.position + index) % PAGE_TOKENS
            with k.loop(0, heads.group) as member:
                query = queries + token * query_stride + (span.head * heads.group + member) * size
                query[0] = rotated(query.load(0, size), token)
            source = token * kv_stride + span.head * size
            tile["values"][slot * heads.padded_size] = as_halves(values.load(source, size))
            key[0] = as_halves(rotated(keys.load(source, size), token))
            with k.loop(0, size) as dimension:
                tile["keys"][dimension * PAGE_TOKENS + slot] = key[dimension]
