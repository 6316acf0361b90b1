"""Stoker installs with no compiler on every system and Python that the README names."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.paths import ROOT

pytestmark = pytest.mark.slow

PROJECT = ROOT / "pyproject.toml"
PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]
SYSTEMS = [
    "x86_64-manylinux_2_31",
    "aarch64-manylinux_2_31",
    "x86_64-pc-windows-msvc",
    "aarch64-apple-darwin",
]


def complaint(system, python, *options):
    """uv reads each dependency's markers for that system; pip would read them for this one."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--only-binary", ":all:", PROJECT]
    command += ["--python-platform", system, "--python-version", python, *options]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    return f"Python {python}: {done.stderr}" if done.returncode else ""


@pytest.mark.parametrize("system", SYSTEMS)
def test_every_dependency_has_wheels(system):
    with ThreadPoolExecutor(len(PYTHONS)) as pool:
        assert not "".join(pool.map(complaint, [system] * len(PYTHONS), PYTHONS))


def test_the_tests_install_on_the_newest_python():
    # The extra `ppt` needs this glibc.
    assert not complaint("x86_64-manylinux_2_34", PYTHONS[-1], "--extra", "dev", "--extra", "grpc")
