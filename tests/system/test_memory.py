import sys
from types import SimpleNamespace

import psutil
import pytest
from support.processes import python

from stoker.system.memory import free_memory, linux_room

M = 1 << 20
V2, V1 = "0::/pod/box\n", "4:memory:/docker/1\n2:cpu,cpuacct:/other\n0::/\n"
BOX = {"self": V2, "pod/box/memory.max": 1000 * M, "pod/box/memory.current": 700 * M}
OLD_BOX = {"self": V1, "memory/memory.limit_in_bytes": 1000 * M, "memory/memory.usage_in_bytes": 700 * M}
LIMITS = "Max data size   unlimited   unlimited  bytes\nMax address space   {}   unlimited   bytes\n"


@pytest.mark.parametrize(
    ("swap", "files", "expected"),
    [
        (0, {}, (8000, 8000, "system")),
        (500, {}, (8000, 8500, "swap")),
        (0, {"/proc/spl/kstat/zfs/arcstats": f"c_min 4 {M}\nsize 4 {3 * M}\n"}, (8002, 8002, "system")),
        (0, BOX | {"pod/box/memory.max": "max"}, (8000, 8000, "system")),
        (0, BOX | {"pod/box/memory.max": 20000 * M}, (8000, 8000, "system")),
        (0, BOX, (300, 300, "container")),
        (0, BOX | {"pod/box/memory.current": 1001 * M}, (0, 0, "container")),
        (
            0,
            BOX | {"pod/box/memory.stat": f"shmem {9 * M}\nactive_file {200 * M}\ninactive_file {400 * M}"},
            (900, 900, "container"),
        ),
        (0, BOX | {"pod/memory.max": 2000 * M, "pod/memory.current": 1900 * M}, (100, 100, "container")),
        (500, BOX, (300, 800, "container")),
        (500, BOX | {"pod/box/memory.swap.max": 0}, (300, 300, "container")),
        (0, OLD_BOX | {"memory/memory.stat": f"total_inactive_file {50 * M}"}, (350, 350, "container")),
        (0, OLD_BOX | {"memory/memory.limit_in_bytes": 9223372036854771712}, (8000, 8000, "system")),
        (
            500,
            OLD_BOX
            | {"memory/memory.memsw.limit_in_bytes": 1200 * M, "memory/memory.memsw.usage_in_bytes": 750 * M},
            (300, 450, "container"),
        ),
        (
            500,
            {"/proc/self/limits": LIMITS.format(900 * M), "/proc/self/status": "VmSize:\t  307200 kB\n"},
            (600, 600, "ulimit -v"),
        ),
        (0, {"/proc/self/limits": LIMITS.format("unlimited")}, (8000, 8000, "system")),
    ],
)
def test_the_room_is_that_of_the_tightest_limit(tmp_path, swap, files, expected):
    meminfo = f"MemFree:  10 kB\nMemAvailable:  {8000 * 1024} kB\nSwapFree:  {swap * 1024} kB\n"
    for name, content in (files | {"/proc/meminfo": meminfo}).items():
        name = "/proc/self/cgroup" if name == "self" else name
        path = tmp_path / (name[1:] if name.startswith("/") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(content))
    room = linux_room(tmp_path)
    assert (room.memory / M, room.total / M) == expected[:2]
    assert expected[2] in room.bound


def test_a_system_that_says_nothing_gives_none_and_this_one_says(tmp_path):
    assert linux_room(tmp_path) is None
    assert 10 * M < free_memory().memory <= free_memory().total + 100 * M


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_the_room_under_a_real_limit_can_be_taken_and_no_more():
    program = """
        import mmap, resource
        from stoker.system.memory import free_memory
        resource.setrlimit(resource.RLIMIT_AS, (500 << 20, resource.getrlimit(resource.RLIMIT_AS)[1]))
        room = free_memory().total
        mmap.mmap(-1, room - (4 << 20)).close()
        try:
            mmap.mmap(-1, room + (4 << 20))
        except OSError:
            print("refused")
    """
    assert python(program) == "refused\n"


@pytest.mark.parametrize(("system", "expected"), [("win32", (3, 8)), ("darwin", (8, 16))])
def test_a_desktop_system_makes_room_beyond_what_is_free(monkeypatch, system, expected):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=3 * M, total=8 * M))
        room = free_memory()
    assert (room.memory / M, room.total / M) == expected
