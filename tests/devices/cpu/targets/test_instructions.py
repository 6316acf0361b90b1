"""What the targets compile to, and the logic of those that neither this CPU nor qemu may be able to run."""

import inspect
import re

import pytest
from devices.cpu.targets import workload
from devices.cpu.targets.machines import ELSEWHERE
from devices.cpu.targets.stand_ins import standing_in

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.compiler import assembly
from stoker.devices.cpu.jit.machine import host
from stoker.devices.cpu.kernels.formats import FORMATS
from stoker.devices.cpu.kernels.limits import _multiply_add
from stoker.devices.cpu.kernels.matmul.dense import _dense
from stoker.devices.cpu.kernels.matmul.loops import _matmul
from stoker.devices.cpu.targets.probe import Probe

# The dot product first.
INTENDED = {
    "macos-neon": [r"sdot.*\t.*\[\d\]", r"smlal", r"addp", r"sqrdmulh", r"tbl", r"fcvtl", r"fcvtn"],
    "windows-avxvnni": [r"\{vex\}\tvpdpbusd\t.*ymm", r"\{vex\}\tvpdpwssd\t.*ymm"],
    "windows-avx512": [
        rf"{name}\t.*zmm"
        for name in ("vpdpbusd", "vpdpwssd", "vpmaddwd", "vpmulhrsw", "vpshufb", "vcvtph2ps", "vfmadd\\w+")
    ],
}


def compiled(target, kernel, format, *more):
    builder = Builder(target)
    inspect.unwrap(kernel)(builder, FORMATS[format], *more)
    return assembly(builder.source("kernel"), target.machine)


@pytest.mark.parametrize("name", INTENDED)
def test_each_method_compiles_to_its_instruction(name):
    target = ELSEWHERE[name]
    text = assembly(Probe(target).builder.source("kernel"), target.machine)
    text += compiled(target, _dense, "Q8_0", True)  # outside a long chain, LLVM prefers two instructions
    assert [pattern for pattern in INTENDED[name] if not re.search(pattern, text)] == []


@pytest.mark.parametrize("name", INTENDED)
def test_the_limit_has_all_its_products_in_its_innermost_loop(name):
    builder = Builder(target := ELSEWHERE[name])
    inspect.unwrap(_multiply_add)(builder)
    text, dot = assembly(builder.source("kernel"), target.machine), INTENDED[name][0]
    loops = re.findall(r"(?ms)^(\.?LBB\w+):((?:(?!^\.?LBB).)*?)\1$", text)
    assert max(len(re.findall(dot, body)) for _, body in loops) == len(re.findall(dot, text)) > 0


@pytest.mark.parametrize("format", ["Q4_K", "Q8_0"])
@pytest.mark.parametrize("name", INTENDED)
def test_the_matmuls_loops_keep_their_sums_in_whole_registers(name, format):
    target = ELSEWHERE[name]
    blocks = re.split(r"(?m)^(?:\.?LBB\w+|. %bb\.\d+):", compiled(target, _matmul, format))
    loops = [(block, dots) for block in blocks if (dots := len(re.findall(INTENDED[name][0], block)))]
    assert (
        max(dots for _, dots in loops) >= 8 * (target.held_tokens or target.tile_tokens) * target.tile_panels
    )
    for block, dots in loops:
        assert block.count("Spill") <= dots // 8
        assert dots == len(re.findall("sdot|vpdpbusd", block)), "some are narrower"


@pytest.mark.skipif(not host().has("avx2"), reason="the stand-ins need AVX2")
@pytest.mark.parametrize("name", ["avxvnni", "avx512"])
def test_vnni_gives_the_known_answers_through_stand_ins(name, monkeypatch):
    assert workload.known_answers(standing_in(name, monkeypatch)) == []
