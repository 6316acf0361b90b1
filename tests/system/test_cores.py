import os
import sys

import psutil
import pytest
from support.processes import python

from stoker.system.cores import default_threads, linux_threads

V2, V1 = "0::/pod/box\n", "3:cpuset:/other\n2:cpu,cpuacct:/docker/1\n"


@pytest.mark.parametrize(
    ("allowed", "files", "expected"),
    [
        (range(16), {}, 8),
        ([0, 8, 1], {}, 2),
        (range(16), {"self": V2, "pod/box/cpu.max": "max 100000"}, 8),
        (range(16), {"self": V2, "pod/box/cpu.max": "300000 100000"}, 3),
        (range(16), {"self": V2, "pod/box/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, 2),
        (range(16), {"self": "0::/\n", "cpu.max": "50000 100000"}, 1),
        ([0, 1], {"self": V2, "pod/box/cpu.max": "600000 100000"}, 2),
        (range(16), {"self": V1, "cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        (range(16), {"self": V1, "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_default_counts_physical_cores_within_quota_and_affinity(tmp_path, allowed, files, expected):
    """The host has eight cores of two threads each."""
    tree = {
        f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": f"{cpu % 8},{cpu % 8 + 8}\n"
        for cpu in range(16)
    }
    tree |= {
        "proc/self/cgroup" if name == "self" else f"sys/fs/cgroup/{name}": v for name, v in files.items()
    }
    for name, content in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert linux_threads(tmp_path, set(allowed)) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="affinity is Linux's")
def test_a_model_follows_the_real_affinity(generated):
    program = f"""
        import os, sys, stoker
        os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
        print(stoker.load(sys.argv[1]).threads)
    """
    assert python(program, generated) == "1\n"


@pytest.mark.parametrize(("physical", "expected"), [(6, 6), (None, 12)])
def test_windows_counts_physical_cores_or_else_all(monkeypatch, physical, expected):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(psutil, "cpu_count", lambda logical=True: 12 if logical else physical)
        patch.setattr(os, "cpu_count", lambda: 12)
        assert default_threads() == expected
