import mmap
import sys

import pytest

from stoker.devices.cpu import targets
from stoker.devices.cpu.jit import machine
from stoker.devices.cpu.jit.machine import Machine, completed

AVX2 = "+avx2,+f16c,+fma"
AVX512 = f"{AVX2},+avx512bw,+avx512f,+avx512vl"
ARM_LINUX = "+crc,+fp-armv8,+lse,+neon,+sve"  # of the kind that LLVM lists: it never names dotprod
GRAVITON_2, RASPBERRY_PI_4 = 0x10119FFF, 0x887  # AT_HWCAP


@pytest.mark.parametrize(
    ("triple", "features", "capabilities", "expected"),
    [
        ("arm64-apple-darwin24.0.0", "", None, "neon portable"),
        ("aarch64-unknown-linux-gnu", ARM_LINUX, GRAVITON_2, "neon portable"),
        ("aarch64-unknown-linux-gnu", "", GRAVITON_2, "neon portable"),
        ("aarch64-unknown-linux-gnu", "+dotprod", RASPBERRY_PI_4, "portable"),
        ("x86_64-pc-windows-msvc", f"{AVX512},+avx512vnni,+avxvnni", None, "avx512 avxvnni avx2 portable"),
        ("x86_64-unknown-linux-gnu", f"{AVX512},+avx512vnni,-avxvnni", None, "avx512 avx2 portable"),
        ("x86_64-unknown-linux-gnu", f"{AVX512},-avx512vnni", None, "avx2 portable"),
        ("x86_64-unknown-linux-gnu", f"{AVX2},-avx512f,+avxvnni", None, "avxvnni avx2 portable"),
        ("x86_64-unknown-linux-gnu", "+avx,-avx2,+f16c", None, "portable"),
    ],
)
def test_each_cpu_gets_the_targets_that_it_can_run(monkeypatch, triple, features, capabilities, expected):
    monkeypatch.setattr(machine, "_linux_capabilities", lambda: capabilities)
    monkeypatch.setattr(targets, "host", lambda: completed(Machine(triple, "generic", features)))
    assert [target.name for target in targets.available_targets()] == expected.split()
    assert not targets.host().has("sve")


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's auxiliary vector")
def test_capabilities_come_from_the_auxiliary_vector(monkeypatch):
    assert machine._linux_capabilities()
    monkeypatch.setattr(machine, "_AT_HWCAP", 6)  # AT_PAGESZ, whose value is known
    assert machine._linux_capabilities() == mmap.PAGESIZE
