"""What each kernel computes, in plain NumPy. The tests hold the kernels to it; the engine never calls it."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.kernels.encoder_rows import SHORTEST
from stoker.devices.cpu.kernels.matmul.inputs import FLOATS, PAIR_SUM, SMALLEST_PEAK, Encoding
from stoker.models.rope import Pairs
from stoker.models.state import DeltaHeads, Heads

Floats = NDArray[np.floating]


def encoded(rows: Floats, encoding: Encoding) -> Floats:
    """The values that rows stand for once they are encoded."""
    if encoding is FLOATS:
        return rows
    blocks = rows.astype(np.float32).reshape(len(rows), -1, encoding.values)
    peak = np.abs(blocks).max(-1, keepdims=True)
    if encoding.bounds_pairs:
        pairs = np.abs(blocks[..., ::2] + blocks[..., 1::2]).max(-1, keepdims=True)
        peak = np.maximum(peak, pairs * np.float32(127 / PAIR_SUM))
    top = np.float32(127)
    if encoding.is_lopsided:
        above, below = blocks.max(-1, keepdims=True), -blocks.min(-1, keepdims=True)
        peak = np.maximum(peak, np.minimum(above, below) * np.float32(128 / 112))
        top = np.where(above > below, -128, 128).astype(np.float32)
    inverse = np.divide(top, peak, out=np.zeros_like(peak), where=peak > SMALLEST_PEAK)
    values: Floats = np.rint(blocks * inverse).astype(np.float64) * (peak / top)
    return values.reshape(rows.shape)


def matmul(weights: Floats, rows: Floats, encoding: Encoding) -> Floats:
    return encoded(rows, encoding).astype(np.float64) @ weights.T


def rms_norm(rows: Floats, weights: Floats, epsilon: float) -> Floats:
    root: Floats = np.sqrt(np.mean(np.square(rows, dtype=np.float64), -1, keepdims=True) + epsilon)
    return rows / root * weights


def layer_norm(rows: Floats, weights: Floats, bias: Floats, epsilon: float) -> Floats:
    centred: Floats = rows - rows.mean(-1, np.float64, keepdims=True)
    return rms_norm(centred, weights, epsilon) + bias


def normalised(rows: Floats) -> Floats:
    lengths: Floats = np.linalg.norm(rows.astype(np.float64), axis=-1, keepdims=True)
    return rows / np.maximum(lengths, SHORTEST)


def pooled(rows: Floats, bounds: NDArray[np.int64], largest: bool) -> Floats:
    sequences = (rows[first:stop].astype(np.float64) for first, stop in itertools.pairwise(bounds))
    return np.array([one.max(0) if largest else one.mean(0) for one in sequences])


def sigmoid(x: Floats) -> Floats:
    decay: Floats = np.exp(-np.logaddexp(0, -x.astype(np.float64)))
    return decay


def silu(x: Floats) -> Floats:
    return x * sigmoid(x)


def gelu(x: Floats) -> Floats:
    wide = x.astype(np.float64)
    bent: Floats = np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3))
    return wide * (1 + bent) / 2


def exact_gelu(x: Floats) -> Floats:
    shares: Floats = np.vectorize(math.erfc)(-x.astype(np.float64) / math.sqrt(2)) / 2
    return x * shares


def rotate(rows: Floats, size: int, pairs: Pairs, turns: Floats, positions: NDArray[np.int64]) -> Floats:
    """Turns each head's pairs, as complex numbers."""
    heads = rows.astype(np.float64).reshape(len(rows), -1, size)
    first = np.arange(pairs.count) * (2 if pairs.neighbours else 1)
    second = first + (1 if pairs.neighbours else pairs.count)
    turned = (heads[..., first] + 1j * heads[..., second]) * np.exp(
        2j * np.pi * positions[:, None, None] * turns
    )
    heads[..., first], heads[..., second] = turned.real, turned.imag
    return heads.reshape(rows.shape)


def cached(heads: Heads, rows: Floats) -> Floats:
    """Keys or values as the cache holds them: [token, head, dimension]."""
    exact = rows.astype(np.float32).reshape(len(rows), heads.kv, heads.size)
    if heads.kv_type == "F16":
        return exact.astype(np.float16).astype(np.float64)
    padded = np.pad(exact, [(0, 0), (0, 0), (0, heads.padded_size - heads.size)])
    blocks = padded.reshape(-1, heads.block)
    peak = np.abs(blocks).max(-1, keepdims=True)
    values: Floats = np.rint(blocks * (127 / peak)).astype(np.float64) * (peak / 127).astype(np.float16)
    return values.reshape(padded.shape)[..., : heads.size]


def attention(
    heads: Heads,
    queries: Floats,
    keys: Floats,
    values: Floats,
    window: int | None = None,
    cap: float = 0,
    sinks: Floats | None = None,
) -> Floats:
    """Of one whole sequence."""
    count = len(queries)
    q = queries.astype(np.float64).reshape(count, heads.kv, heads.group, heads.size)
    scores = np.einsum("thgd,shd->hgts", q, cached(heads, keys)) / np.sqrt(heads.size)
    seen = np.tri(count, dtype=bool) & ~np.tri(count, k=-(window or count), dtype=bool)
    scores = np.where(seen, cap * np.tanh(scores / cap) if cap else scores, -np.inf)
    peaks = scores.max(-1, keepdims=True)
    weights = np.exp(scores - peaks)
    sunk = 0 if sinks is None else np.exp(sinks.reshape(heads.kv, heads.group, 1, 1) - peaks)
    mixed: Floats = np.einsum(
        "hgts,shd->thgd", weights / (weights.sum(-1, keepdims=True) + sunk), cached(heads, values)
    )
    return mixed.reshape(count, -1)


def bidirectional_attention(heads: int, queries: Floats, keys: Floats, values: Floats) -> Floats:
    """Of one whole sequence."""
    q, k, v = (x.astype(np.float64).reshape(len(x), heads, -1) for x in (queries, keys, values))
    scores = np.einsum("thd,shd->hts", q, k) / np.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed: Floats = np.einsum("hts,shd->thd", weights / weights.sum(-1, keepdims=True), v)
    return mixed.reshape(queries.shape)


def convolve(rows: Floats, taps: Floats) -> Floats:
    """`taps` is [tap, channel], the newest last."""
    padded = np.pad(rows.astype(np.float64), [(len(taps) - 1, 0), (0, 0)])
    return silu(np.sum([padded[age : age + len(rows)] * tap for age, tap in enumerate(taps)], 0))


def recur(heads: DeltaHeads, rows: Floats, log_decays: Floats, betas: Floats) -> Floats:
    """Of one whole sequence. `log_decays` and `betas` are [token, value head]."""
    pairs = rows[:, : -heads.value_width].reshape(len(rows), 2, heads.keys, heads.key_size)
    pairs = pairs / np.sqrt(np.square(pairs).sum(-1, keepdims=True) + 1e-6)
    values = rows[:, -heads.value_width :].reshape(len(rows), heads.values, -1)
    state, out = np.zeros((heads.values, heads.key_size, heads.value_size)), np.zeros(values.shape)
    for token, (query, key) in enumerate(np.tile(pairs, (heads.values // heads.keys, 1))):
        state *= np.exp(log_decays[token])[:, None, None]
        change = (values[token] - np.einsum("hk,hkv->hv", key, state)) * betas[token][:, None]
        state += np.einsum("hk,hv->hkv", key, change)
        out[token] = np.einsum("hk,hkv->hv", query, state) / np.sqrt(heads.key_size)
    return out.reshape(len(rows), -1)


def routing(scores: Floats, used: int, renormalize: bool) -> Floats:
    """Each expert's weight for each token: zero unless it is chosen."""
    weights: Floats = np.exp(scores.astype(np.float64) - scores.max(-1, keepdims=True))
    total = weights.sum(-1, keepdims=True)
    np.put_along_axis(weights, np.argsort(-scores, -1, kind="stable")[:, used:], 0, -1)
    shares: Floats = weights / (weights.sum(-1, keepdims=True) if renormalize else total)
    return shares
