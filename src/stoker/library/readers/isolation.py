"""Runs a reader in a process of its own, since a bad file can crash native code, stall it or take all memory.

PDFium is not thread-safe either.
"""

import contextlib
import faulthandler
import os
import pickle
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.source import TooManyCells

MAX_MEMORY = 1 << 30
MAX_SECONDS = 60  # for one page, or for a file that has none
_is_worker = False


def read_apart(module: str, path: Path) -> Document:
    command = [sys.executable, "-P", "-c", f"import {__name__} as m; m.serve()", module, str(path)]
    # NumPy's threads would count as memory.
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, check=False, env=os.environ | environment
    )
    if b"Traceback" in result.stderr and result.returncode and b"MemoryError" not in result.stderr:
        raise InputError(f"{path} cannot be read: {result.stderr.decode(errors='replace').splitlines()[-1]}")
    if result.returncode != 0:
        raise InputError(
            f"{path} is damaged or too large: reading it crashed, or took more than "
            f"{MAX_MEMORY >> 20} MiB of memory or {MAX_SECONDS} s for a page."
        )
    outcome: Document | Exception = pickle.loads(result.stdout)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def allow(seconds: float = MAX_SECONDS, memory: int | None = None) -> None:
    """Gives the worker this much time from now on, and perhaps another limit on memory."""
    if not _is_worker:
        return
    faulthandler.dump_traceback_later(seconds, exit=True)
    if memory and sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError, OSError):  # it may be lower already
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_DATA, (memory, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def serve() -> None:
    global _is_worker
    _is_worker = True
    allow(memory=MAX_MEMORY)
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # libraries print
        try:
            outcome = import_module(sys.argv[1]).read(Path(sys.argv[2]))
        except (InputError, OSError, TooManyCells) as error:
            outcome = error
        pickle.dump(outcome, output)
