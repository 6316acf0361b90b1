"""Libraries across a fork. SQLite's connections and mutexes, and a lock of Python's, do not survive one.

A fork waits briefly for the calls in progress, and closes every connection; both processes then open their
own. If a call is still running, the child refuses to use any library.
"""

import ctypes
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from stoker.errors import StokerError

if TYPE_CHECKING:
    from stoker.library.database import Database

_PATIENCE = 2.0  # seconds. A call may be waiting for a lock that another of the fork's hooks has taken.

databases: "weakref.WeakSet[Database]" = weakref.WeakSet()
is_torn = False  # whether this process was forked in the middle of a call
_calls: dict[object, int] = {}  # with their threads
_gate = threading.RLock()
_is_quiet = False


@contextmanager
def using_library() -> Iterator[None]:
    if is_torn:
        raise StokerError(
            "This process was forked while a library was in use, so it cannot use one. "
            'Start it with multiprocessing\'s "spawn" or "forkserver" method.'
        )
    call, thread = object(), threading.get_ident()
    try:
        with nullcontext() if thread in _calls.copy().values() else _gate:
            _calls[call] = thread
        yield
    finally:
        _calls.pop(call, None)


def _before() -> None:
    global _is_quiet
    _gate.acquire()
    _is_quiet = False
    deadline, thread = time.monotonic() + _PATIENCE, threading.get_ident()
    while _calls:
        if thread in _calls.copy().values() or time.monotonic() > deadline:
            return
        time.sleep(0.002)
    if not is_torn:
        for database in list(databases):
            database.disconnect()
        _is_quiet = True


def _in_child() -> None:
    global is_torn
    if not _is_quiet:
        is_torn = True
        _calls.clear()
        for database in databases:  # never freed: closing one would roll back the parent's transaction
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(database))
    _gate.release()


if sys.platform != "win32":
    os.register_at_fork(before=_before, after_in_parent=_gate.release, after_in_child=_in_child)
