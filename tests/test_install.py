"""Stoker as users get it: outside the checkout, with no development package and no compiler in reach."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.paths import ROOT


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, input="", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    environment = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    return environment / ("Scripts" if os.name == "nt" else "bin")


def built_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("stoker-*-py3-none-any.whl")
    return wheel


def git_url(folder):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_converts_and_answers(scripts, tmp_path, source):
    python = shutil.which("python", path=scripts)
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "uninstall", "--yes", "stoker")
    run(*pip, "install", "--only-binary", ":all:", source(tmp_path))
    alone = {
        "cwd": tmp_path,
        "env": os.environ | {"PATH": str(scripts), "STOKER_HOME": str(tmp_path / "home")},
    }
    alone["env"].pop("PYTHONPATH", None)
    probe = "import importlib.util as u, stoker; print(u.find_spec('pytest'), stoker.__path__[0])"
    development, package = run(python, "-c", probe, **alone).strip().split(maxsplit=1)
    assert development == "None"
    assert Path(package).resolve().is_relative_to(scripts.parent.resolve())
    assert (Path(package) / "py.typed").exists()
    stoker = shutil.which("stoker", path=scripts)
    options = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "--temp", 0, "-n", 60]
    assert "scatter" in run(stoker, "run", *options, "Why is the sky blue?", **alone)
    assert run(stoker, "selftest", **alone).startswith("PASS")


def test_a_clone_in_a_chinese_folder_is_found_under_any_locale(tmp_path):
    clone = tmp_path / "我的 克隆"
    (clone / "src" / "stoker").mkdir(parents=True)
    start = runpy.run_path(shutil.copy(ROOT / "start.py", clone))
    run(sys.executable, "-m", "venv", "--without-pip", clone / ".venv")
    packages = next((clone / ".venv").rglob("site-packages"))
    (packages / "_editable_impl_stoker.pth").write_text(str(clone / "src"), "utf-8")
    start["link_by_relative_path"]()
    not_utf_8 = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONPATH": ""}
    run(start["PYTHON"], "-c", "import stoker", env=not_utf_8, cwd=tmp_path)
