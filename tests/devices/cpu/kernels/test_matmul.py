import inspect

import gguf
import numpy as np
import pytest
from devices.cpu.kernels import reference
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.compiler import compile_object
from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.jit.machine import Machine
from stoker.devices.cpu.jit.memory import allocate
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.jit.symbols import undefined_symbols
from stoker.devices.cpu.jit.types import U32
from stoker.devices.cpu.kernels.buffers import Encoded, Rows
from stoker.devices.cpu.kernels.formats import FORMATS, WIDENED
from stoker.devices.cpu.kernels.matmul.inputs import FLOATS
from stoker.devices.cpu.kernels.matmul.loops import _matmul, matmul
from stoker.devices.cpu.kernels.matmul.panels import Matrix, _look_up, _repack, look_up, panel_shape, repack
from stoker.devices.cpu.kernels.rowwise import encode
from stoker.devices.cpu.targets import available_targets
from stoker.devices.cpu.targets.base import Target
from stoker.measure.synthetic import random_matrix
from stoker.models.padding import padded_vector

TARGETS = available_targets()
every_format = pytest.mark.parametrize("name", FORMATS)


def loaded(target, name, stored):
    """The matrix, and its weights as the `gguf` package decodes them."""
    weights = gguf.dequantize(stored, gguf.GGMLQuantizationType[name])
    panels = allocate(panel_shape(FORMATS[name], *weights.shape), np.uint8)
    repack(target, FORMATS[name], stored, panels).run_here()
    return Matrix(FORMATS[name], *weights.shape, panels), weights


def multiply(target, matrix, inputs, threads=1, bias=None, start=None):
    count = Extent(len(inputs))
    rows, out = Rows(count, matrix.columns), Rows(count, matrix.rows)
    rows.values[:], out.values[:] = inputs, np.nan if start is None else start
    encoded = Encoded(count, matrix.columns, matrix.format.encoding)
    product = matmul(target, matrix, encoded, out, bias=bias, add=start is not None)
    Plan([[encode(target, rows, encoded)], [product]]).run(threads)
    assert not out.memory[:, matrix.rows :].any(), "the padding must stay zero"
    return out.values


def assert_close(actual, weights, inputs, encoding):
    expected = reference.matmul(weights, inputs, encoding)
    assert (abs(actual - expected) <= 2e-6 * (abs(inputs) @ abs(weights).T) + 1e-28).all()


@every_format
@settings(max_examples=12)
@given(st.integers(1, 70), st.integers(1, 5), st.integers(1, 14), st.integers(0, 999))
def test_product_matches_the_reference_and_has_the_same_bits_every_way(name, rows, blocks, tokens, seed):
    encoding, rng = FORMATS[name].encoding, np.random.default_rng(seed)
    columns = blocks * encoding.values - (seed % 32 if encoding is FLOATS else 0)
    stored = random_matrix(str(seed), name, rows, columns)
    inputs = (rng.standard_normal((tokens, columns)) * 10.0 ** rng.integers(-6, 6, (tokens, 1))).astype("f4")
    results = set()
    for target in TARGETS:
        matrix, weights = loaded(target, name, stored)
        together = multiply(target, matrix, inputs)
        assert_close(together, weights, inputs, encoding)
        alone = np.concatenate([multiply(target, matrix, row[None]) for row in inputs])
        results |= {together.tobytes(), alone.tobytes(), multiply(target, matrix, inputs, 3).tobytes()}
    assert len(results) == 1


def looked_up(target, matrix, ids):
    out = Rows(Extent(len(ids)), matrix.columns)
    look_up(target, matrix, ids, out).run_here()
    return out.values


def assert_full_inputs_do_not_saturate(target, matrix, weights):
    inputs = np.float32([[1], [-1], [1], [-1], [0], [1], [-1]]).repeat(matrix.columns, 1)
    for some in (inputs, inputs[:1], inputs[1:2]):
        assert_close(multiply(target, matrix, some), weights, some, matrix.format.encoding)


def of_each_byte(name):
    layout = FORMATS[name].layout
    stored = np.arange(256, dtype=np.uint8)[:, None].repeat(layout.size, 1)  # a row of each byte
    if name == "MXFP4":
        stored[:, 0] = 126
    elif name == "IQ1_M":
        stored[:, -1] &= 0x3F  # keeps `d` finite
    else:
        for field in layout.offsets.keys() & {"d", "dmin"}:
            stored[:, layout.offsets[field] :][:, :2] = np.float16([0.25]).view(np.uint8)
    return stored


@pytest.mark.parametrize("name", [name for name in FORMATS if FORMATS[name].encoding is not FLOATS])
def test_extreme_codes_do_not_saturate(name):
    for target in TARGETS:
        assert_full_inputs_do_not_saturate(target, *loaded(target, name, of_each_byte(name)))


@pytest.mark.parametrize("name", ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"])
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_full_tile_is_exact_for_runs_of_any_size(target, name):
    """Each token fills a tile, so that no other sends it the slow way. Its sum grows by one at a time."""
    sizes = np.arange(900, 1500)[:, None]
    orders = (
        np.arange(32),
        np.arange(32)[::-1],
        np.argsort(np.arange(32) // 4 % 3 == 2, kind="stable").argsort(),
    )
    runs = [sign * np.clip(sizes - most * x, 0, most) for x in orders for sign, most in ((1, 112), (-1, 127))]
    inputs = np.zeros((len(runs) * len(sizes), 256), np.float32)
    inputs[:, 64:96], inputs[:, 0] = np.concatenate(runs), -128 if name == "Q4_K" else -127
    inputs = np.concatenate([inputs, -inputs[::7]]).repeat(target.tile_tokens, 0)
    stored = of_each_byte(name)[::17].copy()
    if name == "Q6_K":  # or its lowest codes would have a scale of 0
        stored[:, FORMATS[name].layout.offsets["scales"] :][:, :16] = 127
    matrix, weights = loaded(target, name, stored)
    assert_close(multiply(target, matrix, inputs), weights, inputs, matrix.format.encoding)


def test_extremes_of_both_signs_stay_bytes_beside_any_weight():
    rng = np.random.default_rng(0)
    inputs = rng.choice(np.float32([-1, 1, 0.875, -0.875, 0]), (600, 256), p=[0.02, 0.02, 0.05, 0.05, 0.86])
    inputs[::2] = inputs[::2].clip(-1, 0.875)
    for target in TARGETS:
        matrix, weights = loaded(target, "Q4_K", of_each_byte("Q4_K"))
        assert_close(multiply(target, matrix, inputs), weights, inputs, matrix.format.encoding)


@pytest.mark.parametrize("name", ["IQ4_NL", "IQ4_XS"])
def test_no_pair_of_inputs_saturates_the_largest_weights(name):
    stored = np.full((1, FORMATS[name].layout.size), 0xFF, np.uint8)
    stored[:, :2] = np.float16([0.25]).view(np.uint8)
    seconds = np.linspace(-1, 1, 509, dtype=np.float32)
    pairs = np.stack([np.ones_like(seconds), seconds], -1)
    inputs = np.tile(np.concatenate([pairs, -pairs]), FORMATS[name].encoding.values // 2)
    for target in TARGETS:
        matrix, weights = loaded(target, name, stored)
        assert_close(multiply(target, matrix, inputs), weights, inputs, matrix.format.encoding)


@pytest.mark.parametrize("name", WIDENED)
def test_every_value_of_a_widened_table_may_fill_a_row(name, monkeypatch):
    """No byte pattern in a file reaches these extremes, so the places are put in directly."""
    format, target = type(FORMATS[name])(), TARGETS[0]
    places = [row % len(format.table) * 0x01010101 for row in range(16)]
    monkeypatch.setattr(format, "places", lambda k, *_: [k.constant(U32, places)] * 8)
    monkeypatch.setitem(FORMATS, name, format)
    matrix, _ = loaded(target, name, random_matrix("full", name, 16, 256))
    weights = looked_up(target, matrix, np.arange(16))
    assert (np.sign(np.resize(format.table, 16)) == np.sign(weights).T).all()
    assert_full_inputs_do_not_saturate(target, matrix, weights)


def test_every_exponent_of_mxfp4():
    stored = random_matrix("exponents", "MXFP4", 256, 32)
    stored[:, 0] = np.arange(256)
    inputs = np.random.default_rng(0).standard_normal((5, 32), np.float32)
    results = set()
    for target in TARGETS:
        with np.errstate(over="ignore"):
            matrix, weights = loaded(target, "MXFP4", stored)
        assert looked_up(target, matrix, np.arange(256)).tobytes() == weights.tobytes()
        for size, rows in ((1e20, slice(0, 150)), (1, slice(0, 240)), (1e-20, slice(100, 253))):
            products = multiply(target, matrix, inputs * size)
            assert_close(products[:, rows], weights[rows], inputs * size, matrix.format.encoding)
        results.add(multiply(target, matrix, inputs).tobytes())
    assert len(results) == 1


def needed_symbols(machine, kernel, name):
    builder = Builder(Target(machine))
    inspect.unwrap(kernel)(builder, FORMATS[name])
    return undefined_symbols(compile_object(builder.source("kernel"), machine))


@pytest.mark.parametrize("name", ["Q3_K", "MXFP4", "IQ2_XS", "TQ1_0"])
@pytest.mark.parametrize(
    "machine",
    [Machine("x86_64-unknown-linux-gnu", "x86-64", ""), Machine("aarch64-unknown-linux-gnu", "generic", "")],
    ids=lambda machine: machine.cpu,
)
def test_lookups_and_widening_compile_for_other_cpus(machine, name):
    for kernel in (_repack, _look_up):
        assert needed_symbols(machine, kernel, name) <= {"memcpy", "memset"}


@pytest.mark.parametrize(("kernel", "name"), [(_repack, "Q3_K"), (_matmul, "Q4_K"), (_matmul, "IQ4_XS")])
def test_the_largest_frames_need_no_stack_probe_on_windows(kernel, name):
    assert "__chkstk" not in needed_symbols(
        Machine("x86_64-pc-windows-msvc-elf", "haswell", ""), kernel, name
    )


@every_format
def test_looked_up_rows_are_exactly_what_gguf_decodes(name):
    ids = np.array([36, *range(421), 15])  # enough to meet every entry of the largest codebook
    for target in TARGETS:
        matrix, weights = loaded(target, name, random_matrix("rows", name, 421, 512))
        np.testing.assert_array_equal(looked_up(target, matrix, ids).view("u4"), weights[ids].view("u4"))


def test_bias_and_residual_are_added():
    rng = np.random.default_rng(0)
    matrix, _ = loaded(TARGETS[0], "Q8_0", random_matrix("bias", "Q8_0", 21, 64))
    inputs, bias, start = (rng.standard_normal(shape, np.float32) for shape in ((3, 64), 21, (3, 21)))
    actual = multiply(TARGETS[0], matrix, inputs, bias=padded_vector(bias), start=start)
    np.testing.assert_array_equal(actual, multiply(TARGETS[0], matrix, inputs) + bias + start)


@pytest.mark.parametrize("name", ["Q8_0", "Q4_K"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_input_reaches_the_output(name, bad):
    for target in TARGETS:
        matrix, _ = loaded(target, name, random_matrix("bad", name, 32, 256))
        inputs = np.ones((2, 256), np.float32)
        inputs[0, 77] = bad
        finite = np.isfinite(multiply(target, matrix, inputs))
        assert not finite[0].any()
        assert finite[1].all()


def test_shapes_that_do_not_match_never_reach_native_code():
    matrix, _ = loaded(TARGETS[0], "Q8_0", random_matrix("shape", "Q8_0", 32, 64))
    count = Extent(1)
    with pytest.raises(ValueError, match="matching shapes"):
        matmul(TARGETS[0], matrix, Encoded(count, 64, matrix.format.encoding), Rows(count, 16))
    with pytest.raises(ValueError, match="encoding"):
        matmul(TARGETS[0], matrix, Encoded(count, 64, FLOATS), Rows(count, 32))
    with pytest.raises(ValueError, match="capacity"):
        count.set(2)
