"""Mamba-2's scan and the gated convolution, against their definitions in float64."""

import itertools

import numpy as np
import pytest
from devices.cpu.kernels import reference

from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.jit.memory import allocate
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.kernels.attention.pages import PageTable, Runs
from stoker.devices.cpu.kernels.buffers import Rows
from stoker.devices.cpu.kernels.recurrent import convolution, mamba
from stoker.devices.cpu.targets import available_targets
from stoker.measure.synthetic import random_bytes
from stoker.models.padding import padded_vector
from stoker.models.state import Convolution, MambaHeads

LENGTH = 23
WAYS = [([], 1), ([1, 6, 10, 21], 3), (range(LENGTH), 2)]  # where steps begin, and threads


def numbers(seed, *shape):
    """From -2 to 2."""
    return random_bytes(seed, np.prod(shape)).view(np.int8).reshape(shape) / np.float32(64)


def stepped(shape, inputs, width, build, cuts, threads):
    """In the second layer of two pages that start full of NaN, and take turns."""
    count, pages = Extent(LENGTH), list(allocate((2, shape.layer_bytes // 2), np.float32))
    for page in pages:
        page[:] = np.nan
    runs, out, results = Runs(count, 2 * shape.layer_bytes), Rows(count, width), []
    buffers = [Rows(count, values.shape[1]) for values in inputs]
    plan = Plan(build(runs, *buffers, out))
    for start, stop in itertools.pairwise(sorted({0, *cuts, LENGTH})):
        count.set(stop - start)
        for buffer, values in zip(buffers, inputs, strict=True):
            buffer.values[:] = values[start:stop]
        before, table = (
            pages[0].tobytes(),
            PageTable(np.array([p.ctypes.data for p in pages]), runs.page_bytes),
        )
        runs.set([(start, stop - start, table)])
        plan.run(threads)
        assert pages[0].tobytes() == before
        results.append(out.values.copy())
        pages.reverse()
    return np.concatenate(results)


def plain_convolution(rows, taps):
    return np.stack(
        [np.convolve(x, w[::-1])[:LENGTH] for x, w in zip(rows.T.astype(float), taps.T, strict=True)], 1
    )


def scanned(target, heads, cuts, threads):
    """The kernels' result, and the right one. The first head forgets at once."""
    widths = {"rows": heads.channels, "steps": heads.count, "gate": heads.width}
    rows, steps, gate = inputs = [numbers(seed, LENGTH, width) for seed, width in widths.items()]
    taps, tap_bias = numbers("taps", heads.taps, heads.channels) / 4, numbers("bias", heads.channels)
    rates, biases, skips = numbers("heads", 3, heads.count)
    rates = -abs(rates) / 4
    rates[0] = -200

    def build(runs, rows, steps, gate, out):
        convolved, decays = Rows(rows.count, rows.width), Rows(rows.count, steps.width)
        by_tap = np.array(list(map(padded_vector, taps)))
        return [
            [
                convolution.convolve(
                    target, heads, runs, 1, rows, by_tap, convolved, padded_vector(tap_bias)
                ),
                mamba.discretize(target, steps, padded_vector(rates), padded_vector(biases), decays),
            ],
            [mamba.scan(target, heads, runs, 1, convolved, (steps, decays), skips, gate, out)],
        ]

    convolved = reference.silu(plain_convolution(rows, taps) + tap_bias)
    xs, writers, readers = np.split(convolved, [heads.width, heads.width + heads.state_size], 1)
    xs, deltas = xs.reshape(LENGTH, heads.count, -1), np.logaddexp(0, steps + biases.astype(float))
    state, expected = np.zeros((heads.count, heads.size, heads.state_size)), []
    for x, delta, writer, reader in zip(xs, deltas, writers, readers, strict=True):
        state = state * np.exp(delta * rates)[:, None, None] + (x * delta[:, None])[..., None] * writer
        expected.append((state @ reader + skips[:, None] * x).ravel())
    return stepped(heads, inputs, heads.width, build, cuts, threads), expected * reference.silu(gate)


def gated(target, shape, cuts, threads):
    rows, inward, outward = inputs = numbers("gated", 3, LENGTH, shape.channels)
    taps = numbers("taps", shape.taps, shape.channels)

    def build(runs, rows, inward, outward, out):
        by_tap = np.array(list(map(padded_vector, taps)))
        return [[convolution.gated_convolve(target, shape, runs, 1, rows, (inward, outward), by_tap, out)]]

    expected = outward * plain_convolution(inward * rows, taps)
    return stepped(shape, inputs, shape.channels, build, cuts, threads), expected


CASES = [
    (scanned, MambaHeads(3, 64, 128, 4)),
    (scanned, MambaHeads(19, 6, 5, 2)),
    (gated, Convolution(1030, 3)),
    (gated, Convolution(7, 5)),
]


def recurrences(target, threads):
    return [run(target, shape, [6], threads)[0] for run, shape in CASES[::2]]


@pytest.mark.parametrize(("run", "shape"), CASES, ids=[str(shape) for _, shape in CASES])
def test_matches_its_definition_and_has_the_same_bits_every_way(run, shape):
    results = [run(target, shape, *way) for target in available_targets() for way in WAYS]
    assert len({found.tobytes() for found, _ in results}) == 1
    found, expected = results[0]
    np.testing.assert_allclose(found, expected, atol=2e-6 * np.abs(expected).max())
