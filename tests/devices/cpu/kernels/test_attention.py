import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from devices.cpu.kernels import reference
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.kernels.attention.causal import attention
from stoker.devices.cpu.kernels.attention.heads import Projected, prepare_heads
from stoker.devices.cpu.kernels.attention.pages import PageTable, Spans
from stoker.devices.cpu.kernels.attention.rope import rotations
from stoker.devices.cpu.kernels.buffers import Rows
from stoker.devices.cpu.targets import available_targets
from stoker.models.rope import Pairs
from stoker.models.state import PAGE_TOKENS, Heads

TARGETS = available_targets()


@dataclass(frozen=True)
class Case:
    heads: Heads
    pairs: Pairs
    window: int | None = None
    normed: bool = False
    gated: bool = False
    cap: float = 0
    sunk: bool = False


CASES = [
    Case(Heads(2, 1, 64), Pairs(32, True)),
    Case(Heads(3, 3, 16), Pairs(3, True), window=5),
    Case(Heads(1, 8, 128), Pairs(16, False), normed=True, gated=True),
    Case(Heads(2, 7, 10), Pairs(5, False), window=70, normed=True),
    Case(Heads(1, 2, 80, "Q8_0"), Pairs(0, False), window=1),
    Case(Heads(2, 1, 96, "Q8_0"), Pairs(48, False)),
    Case(Heads(1, 5, 22, "Q8_0"), Pairs(11, True), window=64),
    Case(Heads(2, 2, 16), Pairs(8, False), window=40, cap=3, sunk=True),
]


def norm_weights(case):
    return np.linspace(0.5, 1.5, case.heads.size, dtype=np.float32) if case.normed else None


def sinks(case):
    return np.linspace(-2, 9, case.heads.kv * case.heads.group, dtype=np.float32) if case.sunk else None


def attend(target, case, qkv, turns, cuts, threads):
    """One sequence in chunks, in the second layer of scattered pages that start full of NaN."""
    length, heads = len(qkv[0]), case.heads
    count, positions = Extent(length), np.zeros(length, np.int64)
    pages = np.full((-(-length // PAGE_TOKENS), heads.layer_bytes), np.nan, np.float16)
    table = PageTable(np.array([page.ctypes.data for page in pages[::-1]]), 2 * heads.layer_bytes)
    spans, angles = Spans(count, heads, 2, case.window), Rows(count, case.pairs.angle_width)
    rows, out = tuple(Rows(count, x.shape[1]) for x in qkv), Rows(count, heads.query_width)
    projected = {
        name: Projected(x, norm_weights(case))
        for name, x in zip(("queries", "keys", "values"), rows, strict=True)
    }
    calls = [
        rotations(target, turns, positions, angles),
        prepare_heads(target, heads, spans, 1, projected, case.pairs, angles, 1e-6),
        *attention(target, spans, 1, rows[0], out, heads.size**-0.5, case.cap, sinks(case)),
    ]
    plan, results = Plan([[call] for call in calls]), []
    for start, stop in itertools.pairwise(sorted({0, *cuts, length})):
        count.set(stop - start)
        positions[: stop - start] = range(start, stop)
        for buffer, values in zip(rows, qkv, strict=True):
            buffer.values[:] = values[start:stop]
        spans.set([(start, stop - start, table)], threads)
        plan.run(threads)
        results.append(out.values.copy())
    assert np.isnan(pages[:, : heads.layer_bytes // 2]).all(), "the first layer must be left alone"
    return np.concatenate(results)


def random_inputs(case, length, seed):
    rng, heads = np.random.default_rng(seed), case.heads
    widths = (heads.query_width * (1 + case.gated), heads.kv_width, heads.kv_width)
    return [rng.standard_normal((length, w), np.float32) * 2 for w in widths], rng.random(case.pairs.count)


def expected_result(case, qkv, turns):
    length, size = len(qkv[0]), case.heads.size
    queries, keys, values = (x.reshape(length, -1, size) for x in qkv)
    queries, gates = (queries[:, ::2], reference.sigmoid(queries[:, 1::2])) if case.gated else (queries, None)
    if case.normed:
        queries, keys, values = (
            reference.rms_norm(x, norm_weights(case), 1e-6) for x in (queries, keys, values)
        )
    queries, keys = (reference.rotate(x, size, case.pairs, turns, np.arange(length)) for x in (queries, keys))
    mixed = reference.attention(case.heads, queries, keys, values, case.window, case.cap, sinks(case))
    return mixed * gates.reshape(length, -1) if case.gated else mixed


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case.heads))
@settings(max_examples=8)
@given(st.sampled_from([1, 2, 17, 63, 64, 65, 128, 129, 203]), st.integers(0, 999))
def test_matches_the_reference_and_has_the_same_bits_every_way(case, length, seed):
    qkv, turns = random_inputs(case, length, seed)
    cuts = np.random.default_rng(seed).integers(0, length, 5).tolist()
    results = [
        attend(target, case, qkv, turns, chunking, threads)
        for target in TARGETS
        for chunking, threads in (([], 1), (cuts, 3), (range(length), 2))
    ]
    assert len({result.tobytes() for result in results}) == 1
    expected = expected_result(case, qkv, turns)
    # A key within float32's error of a tie may round the other way, so a few values differ more.
    np.testing.assert_allclose(results[0], expected, atol=5e-3 if case.heads.kv_type == "F16" else 5e-2)
    assert np.median(abs(results[0] - expected)) < 5e-6


@pytest.mark.parametrize(
    "case",
    [
        CASES[2],
        CASES[5],
        Case(Heads(3, 3, 16), Pairs(3, True), window=200),
        Case(Heads(2, 2, 16), Pairs(8, False), sunk=True),
    ],
    ids=["gated", "Q8_0", "window", "sinks"],
)
def test_stretches_shared_among_threads_give_the_bits_of_one_thread(case):
    spans = Spans(Extent(1), case.heads, 1, case.window)
    spans.set([(400, 1, PageTable(np.zeros(7, np.int64), case.heads.layer_bytes))], threads=4)
    assert spans.shares.cell[0] == 2
    qkv, turns = random_inputs(case, 560, 0)
    alone = attend(TARGETS[0], case, qkv, turns, [], 1)
    shared = attend(TARGETS[0], case, qkv, turns, [250, 255, 256, 257, 310, 330, *range(440, 530)], 4)
    assert alone.tobytes() == shared.tobytes()
    assert np.median(abs(alone - expected_result(case, qkv, turns))[256:]) < 5e-6


@pytest.mark.parametrize("case", [CASES[1], CASES[6]], ids=["F16", "Q8_0"])
def test_nan_is_seen_for_exactly_the_length_of_the_window(case):
    qkv, turns = random_inputs(case, 140, 0)
    qkv[1][61], qkv[2][60] = np.nan, np.nan
    spoiled = np.isnan(attend(TARGETS[0], case, qkv, turns, [], 1)).any(-1)
    assert np.flatnonzero(spoiled).tolist() == list(range(60, 61 + case.window))


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_token_is_untouched_by_nan_in_later_ones(target):
    qkv, turns = random_inputs(CASES[0], 30, 0)
    clean = attend(target, CASES[0], qkv, turns, [], 1)
    qkv[1][21:], qkv[2][19:] = np.nan, np.nan
    spoiled = attend(target, CASES[0], qkv, turns, [], 1)
    np.testing.assert_array_equal(spoiled[:19], clean[:19])
    assert np.isnan(spoiled[19:]).all()


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_rotations_stay_exact_at_far_positions(target):
    turns = 500000.0 ** -np.linspace(0, 1, 9) / (2 * np.pi)
    positions, out = np.array([0, 1, 4095, 131071, 10_000_000]), Rows(Extent(5), 19)
    rotations(target, turns, positions, out, magnitude=2, sharpening=0.1, period=4095).run_here()
    angles = 2 * np.pi * positions[:, None] * turns
    np.testing.assert_allclose(
        out.values[:, :18], 2 * np.hstack([np.cos(angles), np.sin(angles)]), atol=1.2e-7
    )
    np.testing.assert_allclose(out.values[:, 18], 1 + 0.1 * np.log1p(positions // 4095), rtol=2e-7)


def test_tokens_without_a_page_never_reach_native_code():
    heads = Heads(1, 1, 16)
    spans = Spans(Extent(2), heads, 1)
    with pytest.raises(ValueError, match="a page for every token"):
        spans.set([(63, 2, PageTable(np.zeros(1, np.int64), heads.layer_bytes))])
    with pytest.raises(ValueError, match="pages of this model"):
        spans.set([(0, 2, PageTable(np.zeros(1, np.int64), 512))])
    table = PageTable(np.zeros(2, np.int64), heads.layer_bytes, first=1)
    with pytest.raises(ValueError, match="the pages of the window"):
        Spans(Extent(2), heads, 1, window=10).set([(72, 2, table)])
