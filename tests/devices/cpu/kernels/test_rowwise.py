import numpy as np
import pytest
from devices.cpu.kernels import reference
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.kernels import functions, residual, rowwise
from stoker.devices.cpu.kernels.buffers import Encoded, Rows
from stoker.devices.cpu.kernels.matmul.inputs import FLOATS, INT8_BY_32, INT8_BY_256, LOPSIDED
from stoker.devices.cpu.kernels.softmax import exponentials
from stoker.devices.cpu.targets import available_targets
from stoker.models.padding import padded_vector

TARGETS = available_targets()
shapes = given(st.integers(1, 5), st.integers(1, 300), st.integers(0, 999))


def filled(count, values):
    rows = Rows(count, values.shape[1])
    rows.values[:] = values
    return rows


def field(encoded, name, dtype):
    """[token, block, element]"""
    layout = encoded.encoding.layout
    blocks = encoded.memory.reshape(encoded.blocks, -1, layout.size).swapaxes(0, 1)
    return blocks[..., layout.offsets[name] :][..., : layout.fields[name].size].copy().view(dtype)


def floats_from(make_call, count, width):
    results = []
    for target in TARGETS:
        out = Encoded(count, width, FLOATS)
        make_call(target, out).run_here()
        results.append(field(out, "values", np.float32).reshape(count.capacity, -1))
    assert len({result.tobytes() for result in results}) == 1
    assert not results[0][:, width:].any()
    return results[0][:, :width]


@settings(max_examples=30)
@shapes
def test_rms_norm(tokens, width, seed):
    rng, count = np.random.default_rng(seed), Extent(tokens)
    rows = filled(count, rng.standard_normal((tokens, width)) * 10.0 ** rng.integers(-5, 5))
    weights = rng.standard_normal(width, np.float32)
    actual = floats_from(
        lambda t, out: rowwise.rms_norm(t, rows, padded_vector(weights), 1e-5, out), count, width
    )
    np.testing.assert_allclose(actual, reference.rms_norm(rows.values, weights, 1e-5), rtol=1e-6)


@pytest.mark.parametrize(("name", "spread"), [("silu", 50), ("gelu", 3)])
@settings(max_examples=30)
@shapes
def test_glu(name, spread, tokens, width, seed):
    rng, count = np.random.default_rng(seed), Extent(tokens)
    gate, up = (filled(count, rng.standard_normal((tokens, width)) * scale) for scale in (spread, 1))
    actual = floats_from(lambda t, out: rowwise.glu(t, getattr(functions, name), gate, up, out), count, width)
    expected = getattr(reference, name)(gate.values) * up.values
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-30 if name == "silu" else 1e-8)


@pytest.mark.parametrize("size", [6, 48])
def test_gated_head_norm(size):
    rng, count = np.random.default_rng(size), Extent(3)
    rows, gate = (filled(count, rng.standard_normal((3, 5 * size))) for _ in range(2))
    weights = rng.standard_normal(size, np.float32)
    actual = floats_from(
        lambda t, out: rowwise.gated_head_norm(t, rows, size, weights, 1e-6, gate, out), count, 5 * size
    )
    normed = reference.rms_norm(rows.values.reshape(3, 5, size), weights, 1e-6).reshape(3, -1)
    np.testing.assert_allclose(actual, normed * reference.silu(gate.values), rtol=1e-6)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@settings(max_examples=20)
@shapes
def test_post_norm_scale_and_cap(target, tokens, width, seed):
    rng, count = np.random.default_rng(seed), Extent(tokens)
    rows, out = (filled(count, rng.standard_normal((tokens, width))) for _ in range(2))
    weights, add = rng.standard_normal(width, np.float32), seed % 2 == 1
    total = reference.rms_norm(rows.values, weights, 1e-6) + out.values * add
    residual.post_norm(target, rows, padded_vector(weights), 1e-6, out, add=add).run_here()
    residual.scale(target, out, 20).run_here()
    residual.soft_cap(target, out, 30).run_here()
    np.testing.assert_allclose(out.values, 30 * np.tanh(total * 20 / 30), atol=3e-5)
    assert not out.memory[:, width:].any()


@pytest.mark.parametrize("encoding", [INT8_BY_32, INT8_BY_256, LOPSIDED], ids=lambda encoding: encoding.name)
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_int8_blocks(target, encoding):
    values = np.random.default_rng(0).standard_normal((5, 512))
    values[1], values[2] = 0, 1e-40
    values[3] = np.arange(512) % 32 - 15.5  # every one a tie
    values[3, ::32] = 128 if encoding is LOPSIDED else 127
    count = Extent(5)
    rows, out = filled(count, values), Encoded(count, 512, encoding)
    rowwise.encode(target, rows, out).run_here()
    codes = field(out, "codes", np.int8)
    decoded = codes * field(out, "d", np.float32).astype(np.float64)
    np.testing.assert_array_equal(decoded.reshape(5, -1), reference.encoded(rows.values, encoding))
    sums = {"sum": (32, "i4"), "sums32": (32, "i2"), "sums16": (16, "i2")}
    for name in sums.keys() & encoding.layout.fields.keys():
        run, dtype = sums[name]
        np.testing.assert_array_equal(field(out, name, dtype), codes.reshape(5, out.blocks, -1, run).sum(-1))


def test_gather():
    rows, out = filled(Extent(4), np.arange(4 * 33).reshape(4, 33)), Rows(Extent(3), 33)
    residual.gather(TARGETS[0], rows, np.array([3, 0, 3]), out).run_here()
    np.testing.assert_array_equal(out.values, rows.values[[3, 0, 3]])


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_exp(target):
    values = np.linspace(-80, 88, 100_003, dtype=np.float32)
    np.testing.assert_allclose(exponentials(target, values), np.exp(values.astype(np.float64)), rtol=2.4e-7)
    edges = exponentials(target, np.float32([0, -81, -1e30, -np.inf, np.nan]))
    np.testing.assert_array_equal(edges, [1, 0, 0, 0, np.nan])
