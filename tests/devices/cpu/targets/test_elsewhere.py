"""Every kernel, run on emulated CPUs and compiled for other systems."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
from devices.cpu.targets import workload
from devices.cpu.targets.machines import ELSEWHERE, EMULATED
from devices.cpu.targets.stand_ins import standing_in
from support.paths import TESTS

import stoker
from stoker.devices.cpu.targets import choose_target
from stoker.measure import selftest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """Starts all the jobs at once, and gives a function that waits for one."""
    folder = tmp_path_factory.mktemp("elsewhere")
    selftest.write_models(folder)
    search = os.pathsep.join([str(TESTS), *sys.path])
    fresh = {"STOKER_HOME": str(folder)}  # with no verdict of an earlier run
    jobs = {
        job: subprocess.Popen(
            [sys.executable, "-m", "devices.cpu.targets.jobs", job, folder],
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": search} | (fresh if job in EMULATED else {}),
            process_group=0,
        )
        for job in (*EMULATED, "cross")
    }

    @cache
    def outcome(job):
        printed = jobs[job].communicate(timeout=900)[0]
        assert jobs[job].returncode == 0, f"the {job} job failed"
        return json.loads(printed)

    yield outcome
    for process in jobs.values():
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.mark.usefixtures("outcome")  # so that the jobs run meanwhile
@pytest.mark.parametrize("name", ["avxvnni", "avx512"])
def test_vnni_gives_the_same_bits_in_every_format_through_stand_ins(name, monkeypatch):
    expected = workload.arithmetic(choose_target())
    assert workload.arithmetic(standing_in(name, monkeypatch)) == expected


def test_neon_gives_the_same_bits_as_this_cpu_and_passes_the_selftest(outcome):
    here = outcome("cross")
    assert outcome("neon") == here["results"] | {"long": here["long"], "selftest": selftest.EXPECTED_DIGEST}


def test_a_nehalem_gives_the_same_bits_as_this_cpu(outcome):
    assert outcome("portable") == outcome("cross")["results"]


@pytest.mark.parametrize("name", ELSEWHERE)
def test_no_kernel_needs_a_symbol_that_another_system_lacks(outcome, name):
    assert set(outcome("cross")["symbols"][name]) <= {"fmaf", "memcpy", "memset"}


def test_the_workload_meets_every_kernel(outcome):
    """A new kernel needs a use in workload.py."""
    root = Path(stoker.__file__).parent
    written = {
        ".".join([*path.relative_to(root.parent).with_suffix("").parts, name])
        for path in root.rglob("*.py")
        for name in re.findall(r"(?m)^@kernel\ndef (\w+)", path.read_text(encoding="utf-8"))
    }
    assert set(outcome("cross")["kernels"]) == written
