"""Between projection and attention: each head is normed and turned, and keys and values go to their pages."""

import math

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.kernel import Argument, Call, kernel
from stoker.devices.cpu.jit.types import F32
from stoker.devices.cpu.jit.values import Pointer, Value
from stoker.devices.cpu.kernels.attention.pages import Span, Spans
from stoker.devices.cpu.kernels.attention.rope import rotate
from stoker.devices.cpu.kernels.attention.storing import tile_of
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.cpu.kernels.matmul import prefetching
from stoker.devices.cpu.kernels.rowwise import inverse_rms
from stoker.devices.cpu.targets.base import LANES, Target
from stoker.frozen import frozen
from stoker.models.rope import Pairs
from stoker.models.state import PAGE_TOKENS, Heads

_TOKENS_AHEAD = 4  # the tokens of a head lie too far apart for the CPU to foresee


@frozen
class Projected:
    """Rows of heads, and the weights of a norm over each head if there is one."""

    rows: Rows
    weights: NDArray[np.float32] | None = None


def prepare_heads(
    target: Target,
    heads: Heads,
    spans: Spans,
    layer: int,
    projected: dict[str, Projected],
    pairs: Pairs,
    angles: Rows,
    epsilon: float = 0.0,
) -> Call:
    """Of "queries", in place, and of "keys" and "values" unless the layer reads another's.

    Queries of twice the width have a gate after each head, which is left alone.
    """
    require(list(projected) in (["queries"], ["queries", "keys", "values"]), "queries, keys and values")
    require(2 * pairs.count <= heads.size and angles.width == pairs.angle_width, "angles for these heads")
    require(angles.count is spans.tokens, "matching shapes")
    pitch = projected["queries"].rows.width // (heads.kv * heads.group)
    arguments: dict[str, Argument] = {}
    for name, part in projected.items():
        widths = (heads.query_width, 2 * heads.query_width) if name == "queries" else (heads.kv_width,)
        require(part.rows.width in widths and part.rows.count is spans.tokens, "matching shapes")
        require(part.weights is None or len(part.weights) >= heads.size, "a weight for each dimension")
        arguments |= {name: part.rows.memory, f"{name}_stride": part.rows.stride}
        arguments |= {} if part.weights is None else {f"{name}_weights": part.weights}
    normed = tuple((name, part.weights is not None) for name, part in projected.items())
    return _prepare_heads(target, heads, pairs, normed).bind(
        spans.count,
        times=heads.kv,
        scratch=4 * heads.padded_size,
        pitch=pitch,
        epsilon=float(epsilon),
        angles=angles.memory,
        angle_stride=angles.stride,
        **arguments,
        **spans.arguments(heads.layer_bytes, layer),
    )


@kernel
def _prepare_heads(k: Builder, heads: Heads, pairs: Pairs, normed: tuple[tuple[str, bool], ...]) -> None:
    size, lanes, tiles = heads.size, math.gcd(heads.size, LANES), tile_of(heads)
    rows = {name: (k.array(name, F32), k.integer(f"{name}_stride")) for name, _ in normed}
    weights = {name: k.array(f"{name}_weights", F32) for name, has_norm in normed if has_norm}
    pitch, epsilon = k.integer("pitch"), k.number("epsilon")
    angles, angle_stride = k.array("angles", F32), k.integer("angle_stride")
    work = k.scratch.cast(F32)

    def head(name: str, token: Value, column: Value) -> Pointer:
        start, stride = rows[name]
        return start + (token * stride + column)

    def copy_normed(name: str, source: Pointer, out: Pointer, factor: Value | float) -> None:
        if name in weights:
            factor = inverse_rms(k, source, size, lanes, size, epsilon) * factor
        with k.loop(0, size, lanes) as dimension:
            x = source.load(dimension, lanes) * factor
            out[dimension] = x * weights[name].load(dimension, lanes) if name in weights else x

    def fetch(name: str, token: Value, span: Span) -> None:
        work[heads.padded_size - LANES] = k.constant(F32[LANES], 0)
        copy_normed(name, head(name, token, span.part * size), work, 1)

    with k.loop(k.begin, k.end) as unit:
        span = Span(k, unit)
        tile = span.tile(span.position // PAGE_TOKENS, heads)
        with k.loop(0, span.count) as index:
            token, slot = span.token + index, (span.position + index) % PAGE_TOKENS
            for name in rows:
                width = heads.group * size if name == "queries" else size
                column = span.part * (heads.group * pitch if name == "queries" else size)
                prefetching.fetch(head(name, token + _TOKENS_AHEAD, column), width)
            turn = angles + token * angle_stride
            with k.loop(0, heads.group) as member:
                query = head("queries", token, (span.part * heads.group + member) * pitch)
                copy_normed("queries", query, query, turn[2 * pairs.count])
                rotate(k, pairs, query, turn)
            if "keys" in rows:
                fetch("values", token, span)
                tiles.store_value(k, tile, slot, work)
                fetch("keys", token, span)
                rotate(k, pairs, work, turn)
                tiles.store_key(k, tile, slot, work)
