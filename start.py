#!/usr/bin/env python3
"""Runs Stoker or its tests from a clone, after setting up what they need in .venv.

python3 start.py run "Why is the sky blue?"    any stoker command
python3 start.py test                          the tests; pytest's options may follow
"""

import hashlib
import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def step(*command: object) -> None:
    """Standard input and output are left to Stoker."""
    if subprocess.run(
        [str(part) for part in command], stdin=subprocess.DEVNULL, stdout=sys.stderr
    ).returncode:
        sys.exit("The set-up failed, for the reason above. It needs a network once; run this again to retry.")


def link_by_relative_path() -> None:
    """pip writes the clone's path in UTF-8, but Python 3.11 reads it in Windows' code page, such as GBK."""
    for link in ENVIRONMENT.rglob("*stoker.pth"):
        link.write_text(os.path.relpath(ROOT / "src", link.parent))


def set_up(extras: str) -> None:
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamp = ENVIRONMENT / f"stoker{extras}.installed"
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing Stoker's packages in {ENVIRONMENT}, once.", file=sys.stderr)
    if importlib.util.find_spec("ensurepip"):
        step(sys.executable, "-m", "venv", ENVIRONMENT)
        pip = [PYTHON, "-m", "pip"]
    elif importlib.util.find_spec("pip"):  # Debian and Ubuntu ship ensurepip apart
        step(sys.executable, "-m", "venv", "--without-pip", ENVIRONMENT)
        pip = [sys.executable, "-m", "pip", "--python", PYTHON]
    else:
        sys.exit("This Python has neither pip nor ensurepip. On Debian or Ubuntu: apt install python3-venv")
    options = ["--quiet", "--disable-pip-version-check", "--only-binary", ":all:"]
    step(*pip, "install", *options, "--editable", f"{ROOT}{extras}")
    link_by_relative_path()
    step(PYTHON, "-m", "compileall", "-q", ROOT / "src")
    stamp.write_text(wanted)
    (ENVIRONMENT / "stoker.installed").write_text(wanted)


def main(arguments: list) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Stoker needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if arguments[:1] == ["test"]:
        set_up("[dev]")
        os.chdir(ROOT)
        command = [str(PYTHON), "-m", "pytest", *arguments[1:]]
    else:
        set_up("")
        command = [str(PYTHON), "-P", "-m", "stoker", *arguments]
    if os.name != "nt":
        os.execv(PYTHON, command)
    signal.signal(signal.SIGINT, lambda *details: None)  # the child hears Ctrl-C too, and ends by itself
    sys.exit(subprocess.call(command))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
