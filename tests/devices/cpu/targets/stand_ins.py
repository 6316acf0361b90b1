"""The VNNI targets on a CPU with AVX2 alone: each instruction is spelled out, as Intel defines it."""

from functools import partial

from stoker.devices.cpu.jit.machine import host
from stoker.devices.cpu.jit.types import I8, I16, I32, U16
from stoker.devices.cpu.jit.values import intrinsic
from stoker.devices.cpu.targets import avx512, avxvnni
from stoker.devices.cpu.targets.avx2 import Avx2


def _by_halves(name, result, left, right):
    """AVX2 has these instructions at half the width, and none of them crosses the middle."""
    if left.type.size == 32:
        return intrinsic(f"llvm.x86.avx2.{name}", result[32 // result.size], left, right)
    low, high = map(partial(_by_halves, name, result), left.halves(), right.halves())
    return low.joined(high)


def _pair_sums(left, right):
    return _by_halves("pmadd.wd", I32, left.view(I16), right.view(I16))


def _byte_sums(total, unsigned, signed):
    a, b = unsigned.view(U16), signed.view(I16)
    return total + _pair_sums(a & 0xFF, b << 8 >> 8) + _pair_sums(a >> 8, b >> 8)


_INSTRUCTIONS = {
    "vpdpbusd": _byte_sums,
    "vpdpwssd": lambda total, left, right: total + _pair_sums(left, right),
    "pmaddw.d": _pair_sums,
    "pmul.hr.sw": partial(_by_halves, "pmul.hr.sw", I16),
    "pshuf.b": partial(_by_halves, "pshuf.b", I8),
}


def _spelled_out(name, result, *operands):
    instruction, _, bits = name.removeprefix("llvm.x86.avx512.").rpartition(".")
    value = _INSTRUCTIONS[instruction](*operands)
    assert (value.type, {8 * operand.type.size for operand in operands}) == (result, {int(bits)})
    return value


def standing_in(name, monkeypatch):
    """The target of that name, for this CPU."""
    kind = {"avxvnni": avxvnni.AvxVnni, "avx512": avx512.Avx512}[name]
    assert host().has(*Avx2.requires), "the stand-ins need AVX2"
    for module in (avxvnni, avx512):
        monkeypatch.setattr(module, "intrinsic", _spelled_out)
    # A class of its own, so that its kernels are never taken for the real target's.
    return type("StandIn", (kind,), {})(host())
