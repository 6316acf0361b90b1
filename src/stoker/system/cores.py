"""How many threads to use when the user does not say."""

import contextlib
import math
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MAX_THREADS = 1024


def default_threads() -> int:
    """The physical cores that this process may use, within its container's CPU quota."""
    if sys.platform == "linux":
        return linux_threads(Path("/"), os.sched_getaffinity(0))
    if sys.platform == "darwin":
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            return _performance_cores()
    import psutil

    return psutil.cpu_count(logical=False) or os.cpu_count() or 1


def linux_threads(root: Path, allowed: set[int]) -> int:
    cpus = root / "sys/devices/system/cpu"
    cores = {
        read_system_file(cpus / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu) for cpu in allowed
    }
    return max(1, min([len(cores), *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    """Whole CPUs that each control group allows."""
    for folder, version in control_groups(root, "cpu"):
        if version == 1:
            limit = [read_system_file(folder / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]
        else:
            limit = read_system_file(folder / "cpu.max").split()
        if len(limit) == 2 and all(number.isdigit() and int(number) for number in limit):
            yield math.floor(int(limit[0]) / int(limit[1]))


def control_groups(root: Path, controller: str) -> Iterator[tuple[Path, int]]:
    """The folder and the version of this process's groups, and of each of their parents."""
    for line in read_system_file(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = root / "sys/fs/cgroup" / (controller if controllers else "")
            path = PurePosixPath(group.lstrip("/"))
            yield from ((top / part, 1 if controllers else 2) for part in (path, *path.parents))


def read_system_file(path: Path) -> str:
    """Empty where this system lacks it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _performance_cores() -> int:
    """Of a Mac with two kinds, which psutil counts alike."""
    command = ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]
    return int(subprocess.run(command, capture_output=True, timeout=5).stdout)
