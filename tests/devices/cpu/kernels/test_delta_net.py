import itertools

import numpy as np
import pytest
from devices.cpu.kernels import reference
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.kernels.attention.pages import PageTable, Runs
from stoker.devices.cpu.kernels.buffers import Rows
from stoker.devices.cpu.kernels.recurrent.convolution import convolve
from stoker.devices.cpu.kernels.recurrent.delta_net import recur
from stoker.devices.cpu.targets import available_targets
from stoker.models.padding import padded_vector
from stoker.models.state import DeltaHeads

SHAPES = [DeltaHeads(2, 128, 4, 128, 4), DeltaHeads(1, 6, 3, 10, 2), DeltaHeads(3, 16, 3, 7, 5)]


def run(target, heads, inputs, taps, decay, cuts, threads):
    """In the second layer of two pages that start full of NaN, and take turns."""
    length = len(inputs[0])
    count, pages = Extent(length), list(np.full((2, heads.layer_bytes // 2), np.nan, np.float32))
    runs = Runs(count, 2 * heads.layer_bytes)
    rows, alphas, betas = buffers = [Rows(count, x.shape[1]) for x in inputs]
    convolved, out = Rows(count, heads.channels), Rows(count, heads.value_width)
    first = convolve(target, heads, runs, 1, rows, np.array([padded_vector(tap) for tap in taps]), convolved)
    plan, results = (
        Plan([[first], [recur(target, heads, runs, 1, convolved, (alphas, betas), decay, out)]]),
        [],
    )
    for start, stop in itertools.pairwise(sorted({0, *cuts, length})):
        count.set(stop - start)
        for buffer, values in zip(buffers, inputs, strict=True):
            buffer.values[:] = values[start:stop]
        before = pages[0].tobytes()
        runs.set(
            [(start, stop - start, PageTable(np.array([p.ctypes.data for p in pages]), runs.page_bytes))]
        )
        plan.run(threads)
        assert pages[0].tobytes() == before
        assert np.isnan(pages[1][: heads.layer_bytes // 4]).all()
        results.append(out.values.copy())
        pages.reverse()
    return np.concatenate(results)


@pytest.mark.parametrize("heads", SHAPES, ids=str)
@settings(max_examples=5)
@given(st.integers(1, 40), st.integers(0, 999))
def test_matches_the_reference_and_has_the_same_bits_every_way(heads, length, seed):
    rng = np.random.default_rng(seed)
    widths = (heads.channels, heads.values, heads.values)
    rows, alphas, betas = inputs = [rng.standard_normal((length, w), np.float32) * 4 for w in widths]
    taps = rng.standard_normal((heads.taps, heads.channels), np.float32) / 4
    rates, biases = decay = (
        -rng.random(heads.values, np.float32),
        rng.standard_normal(heads.values, np.float32),
    )
    results = [
        run(target, heads, inputs, taps, decay, cuts, threads)
        for target in available_targets()
        for cuts, threads in (([], 1), (rng.integers(0, length, 4).tolist(), 3), (range(length), 2))
    ]
    assert len({result.tobytes() for result in results}) == 1
    log_decays = rates * np.logaddexp(0, alphas + biases.astype(np.float64))
    expected = reference.recur(heads, reference.convolve(rows, taps), log_decays, reference.sigmoid(betas))
    np.testing.assert_allclose(results[0], expected, atol=3e-6)
