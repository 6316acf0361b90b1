"""What each kernel computes, in plain NumPy. The tests hold the kernels to it; the engine never calls it."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.activations import FLOATS, SMALLEST_PEAK, Encoding
from stoker.kernels.kv import Heads

Floats = NDArray[np.floating]


def encoded(rows: Floats, encoding: Encoding) -> Floats:
    """The values that rows stand for once they are encoded."""
    if encoding is FLOATS:
        return rows
    blocks = rows.astype(np.float32).reshape(len(rows), -1, encoding.values)
    peak = np.abs(blocks).max(-1, keepdims=True)
    inverse = np.divide(127, peak, out=np.zeros_like(peak), where=peak > SMALLEST_PEAK)
    values: Floats = np.rint(blocks * inverse).astype(np.float64) * (peak / 127)
    return values.reshape(rows.shape)


def matmul(weights: Floats, rows: Floats, encoding: Encoding) -> Floats:
    return encoded(rows, encoding).astype(np.float64) @ weights.T


def rms_norm(rows: Floats, weights: Floats, epsilon: float) -> Floats:
    root: Floats = np.sqrt(np.mean(np.square(rows, dtype=np.float64), -1, keepdims=True) + epsilon)
    return rows / root * weights


def swiglu(gate: Floats, up: Floats) -> Floats:
    decay: Floats = np.exp(-gate.astype(np.float64))
    return gate / (1 + decay) * up


def rotate(rows: Floats, turns: Floats, positions: NDArray[np.int64]) -> Floats:
    """Turns each head's neighbouring pairs, as complex numbers."""
    pairs = rows.astype(np.float64).view(np.complex128).reshape(len(rows), -1, len(turns))
    turned: NDArray[np.complex128] = pairs * np.exp(2j * np.pi * positions[:, None, None] * turns)
    return turned.view(np.float64).reshape(rows.shape)


def attention(heads: Heads, queries: Floats, keys: Floats, values: Floats) -> Floats:
    """Of one whole sequence, with keys and values rounded as the cache holds them."""
    count = len(queries)
    q = queries.astype(np.float64).reshape(count, heads.kv, heads.group, heads.size)
    k, v = (x.astype(np.float16).astype(np.float64).reshape(count, heads.kv, -1) for x in (keys, values))
    scores = np.einsum("thgd,shd->hgts", q, k) / np.sqrt(heads.size)
    scores = np.where(np.tri(count, dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed: Floats = np.einsum("hgts,shd->thgd", weights / weights.sum(-1, keepdims=True), v)
    return mixed.reshape(count, -1)
