import numpy as np
import pytest

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.compiler import compile_object
from stoker.devices.cpu.jit.kernel import kernel
from stoker.devices.cpu.jit.machine import Machine
from stoker.devices.cpu.jit.symbols import undefined_symbols
from stoker.devices.cpu.jit.types import F16, F32, I32, U16
from stoker.devices.cpu.jit.values import fma, intrinsic, maximum, minimum
from stoker.devices.cpu.targets import available_targets, choose_target
from stoker.devices.cpu.targets.base import Target
from stoker.errors import InputError, UnsupportedError

every_target = pytest.mark.parametrize("target", available_targets(), ids=lambda target: target.name)
NEHALEM = Machine("x86_64-unknown-linux-gnu", "nehalem", "")


@kernel
def mapped(k, function, source, result):
    values, out = k.array("values", source), k.array("out", result)
    with k.loop(k.begin * 16, k.end * 16, 16) as index:
        out[index] = function(k.target, values.load(index, 16))


def apply(target, function, values, types, dtype):
    out = np.empty(len(values), dtype)
    mapped(target, function, *types).bind(len(values) // 16, values=values, out=out).run_here()
    return out


def assert_same_floats(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@every_target
def test_every_half_widens_as_in_numpy(target):
    halves = np.arange(1 << 16, dtype=np.uint16)
    actual = apply(target, lambda t, x: t.half_to_float(x), halves, (U16, F32), np.float32)
    assert_same_floats(actual, halves.view(np.float16).astype(np.float32))


@every_target
def test_floats_narrow_as_in_numpy(target):
    # Every exponent and leading mantissa, with the bits after them at and around a tie.
    bits = (np.arange(1 << 20, dtype=np.uint32)[:, None] << 12) + np.uint32([0, 1, 0xFFF])
    floats = bits.ravel().view(np.float32)
    actual = apply(target, lambda t, x: t.float_to_half(x), floats, (F32, U16), np.float16)
    with np.errstate(all="ignore"):
        assert_same_floats(actual, floats.astype(np.float16))


@every_target
@pytest.mark.parametrize(("extreme", "expected"), [(maximum, [1, 1, 2, np.inf]), (minimum, [1, 0, 1, 1])])
def test_nan_gives_way_to_the_second_operand(target, extreme, expected):
    values = np.float32([np.nan, 0, 2, np.inf] * 4)
    actual = apply(target, lambda t, x: extreme(x, 1), values, (F32, F32), np.float32)
    np.testing.assert_array_equal(actual, expected * 4)


@every_target
def test_a_product_is_fused_only_when_asked(target):
    values = np.full(16, 1 + 2**-12, np.float32)
    plain = apply(target, lambda t, x: x * x - 1, values, (F32, F32), np.float32)
    fused = apply(target, lambda t, x: fma(x, x, -1), values, (F32, F32), np.float32)
    assert (plain[0], fused[0]) == (2**-11, 2**-11 + 2**-24)


def test_mistakes_in_a_kernel_are_caught_as_it_is_written():
    k = Builder(available_targets()[0])
    with pytest.raises(TypeError, match="do not mix"):
        k.constant(F32, 1) + k.constant(I32, 1)
    with pytest.raises(TypeError, match="when the kernel runs"):
        bool(k.begin < k.end)
    with pytest.raises(TypeError, match="round a float"):
        k.constant(F32, 1).to(I32)


def compiled(machine, function, source=F32):
    k = Builder(Target(machine))
    k.array("out", F32)[0] = function(k.array("values", source)[0])
    return compile_object(k.source("probe"), machine)


@pytest.mark.parametrize(
    "machine",
    [
        NEHALEM,
        Machine("arm64-apple-darwin", "apple-m1", ""),
        Machine("aarch64-unknown-linux-gnu", "generic", ""),
    ],
    ids=lambda machine: machine.triple,
)
def test_a_call_to_an_unregistered_symbol_is_refused(machine):
    assert undefined_symbols(compiled(machine, lambda x: x * x)) == set()
    with pytest.raises(UnsupportedError, match="would call sinf,"):
        compiled(machine, lambda x: intrinsic("llvm.sin.f32", F32, x))


def test_an_old_cpu_gets_fma_from_the_library_but_not_halves():
    assert undefined_symbols(compiled(NEHALEM, lambda x: fma(x, x, x))) == {"fmaf"}
    with pytest.raises(UnsupportedError, match="__extendhfsf2"):
        compiled(NEHALEM, lambda x: x.to(F32), F16)


def test_the_environment_chooses_the_target(monkeypatch):
    monkeypatch.setenv("STOKER_TARGET", "Portable")
    assert choose_target().name == "portable"
    monkeypatch.setenv("STOKER_TARGET", "sparc")
    with pytest.raises(InputError, match=r"'sparc'.*portable"):
        choose_target()
