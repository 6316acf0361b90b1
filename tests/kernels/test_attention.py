import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.jit.kernel import Extent
from stoker.jit.pool import Plan
from stoker.jit.targets import available_targets
from stoker.kernels import reference
from stoker.kernels.attention import attention
from stoker.kernels.buffers import Rows
from stoker.kernels.kv import PAGE_TOKENS, Heads, PageTable, Spans
from stoker.kernels.rope import rotate_and_store, rotations

TARGETS = available_targets()
SHAPES = [Heads(2, 1, 64), Heads(3, 3, 16), Heads(1, 8, 128), Heads(2, 7, 10), Heads(1, 2, 80)]


def attend(target, heads, qkv, turns, cuts, threads):
    """One sequence in chunks, in the second layer of scattered pages that start full of NaN."""
    length = len(qkv[0])
    count, positions = Extent(length), np.zeros(length, np.int64)
    pages = np.full((-(-length // PAGE_TOKENS), heads.layer_bytes), np.nan, np.float16)
    table = PageTable(np.array([page.ctypes.data for page in pages[::-1]]), 2 * heads.layer_bytes)
    spans, angles = Spans(count, table.page_bytes), Rows(count, 2 * heads.size)
    rows, out = tuple(Rows(count, x.shape[1]) for x in qkv), Rows(count, heads.query_width)
    calls = [
        rotations(target, turns, positions, angles),
        rotate_and_store(target, heads, spans, 1, rows, angles),
        attention(target, heads, spans, 1, rows[0], out),
    ]
    plan, results = Plan([[call] for call in calls]), []
    for start, stop in itertools.pairwise(sorted({0, *cuts, length})):
        count.set(stop - start)
        positions[: stop - start] = range(start, stop)
        for buffer, values in zip(rows, qkv, strict=True):
            buffer.values[:] = values[start:stop]
        spans.set([(start, stop - start, table)])
        plan.run(threads)
        results.append(out.values.copy())
    assert np.isnan(pages[:, : heads.layer_bytes // 2]).all(), "the first layer must be left alone"
    return np.concatenate(results)


def random_inputs(heads, length, seed):
    rng = np.random.default_rng(seed)
    widths = (heads.query_width, heads.kv_width, heads.kv_width)
    return [rng.standard_normal((length, width), np.float32) * 2 for width in widths], rng.random(
        heads.size // 2
    )


@pytest.mark.parametrize("heads", SHAPES, ids=str)
@settings(max_examples=8)
@given(st.sampled_from([1, 2, 17, 63, 64, 65, 128, 129, 203]), st.integers(0, 999))
def test_matches_the_reference_and_has_the_same_bits_every_way(heads, length, seed):
    qkv, turns = random_inputs(heads, length, seed)
    cuts = np.random.default_rng(seed).integers(0, length, 5).tolist()
    results = [
        attend(target, heads, qkv, turns, chunking, threads)
        for target in TARGETS
        for chunking, threads in (([], 1), (cuts, 3), (range(length), 2))
    ]
    assert len({result.tobytes() for result in results}) == 1
    queries, keys = (reference.rotate(x, turns, np.arange(length)) for x in qkv[:2])
    expected = reference.attention(heads, queries, keys, qkv[2])
    # A key within float32's error of a tie may round to the other half, so a few values differ more.
    np.testing.assert_allclose(results[0], expected, atol=5e-3)
    assert np.median(abs(results[0] - expected)) < 5e-6


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_token_is_untouched_by_nan_in_later_ones(target):
    qkv, turns = random_inputs(SHAPES[0], 30, 0)
    clean = attend(target, SHAPES[0], qkv, turns, [], 1)
    qkv[1][21:], qkv[2][19:] = np.nan, np.nan
    spoiled = attend(target, SHAPES[0], qkv, turns, [], 1)
    np.testing.assert_array_equal(spoiled[:19], clean[:19])
    assert np.isnan(spoiled[19:]).all()


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_rotations_stay_exact_at_far_positions(target):
    turns = 500000.0 ** -np.linspace(0, 1, 9) / (2 * np.pi)
    positions, out = np.array([0, 1, 4095, 131071, 10_000_000]), Rows(Extent(5), 36)
    rotations(target, turns, positions, out).run_here()
    angles = 2 * np.pi * positions[:, None] * turns
    np.testing.assert_allclose(out.values[:, :18], np.cos(angles).repeat(2, 1), atol=6e-8)
    np.testing.assert_allclose(out.values[:, 18:], np.sin(angles).repeat(2, 1) * ([-1, 1] * 9), atol=6e-8)


def test_tokens_without_a_page_never_reach_native_code():
    spans = Spans(Extent(2), 1024)
    with pytest.raises(ValueError, match="a page for every token"):
        spans.set([(63, 2, PageTable(np.zeros(1, np.int64), 1024))])
    with pytest.raises(ValueError, match="pages of this model"):
        spans.set([(0, 2, PageTable(np.zeros(1, np.int64), 512))])
