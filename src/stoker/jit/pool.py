"""The thread pool that all models of a process share, and the plans that it runs."""

import ctypes
import os
import sys
import threading
from collections.abc import Sequence

import numpy as np

from stoker.errors import StokerError
from stoker.jit import worker
from stoker.jit.kernel import Call
from stoker.jit.machine import host
from stoker.jit.memory import allocate
from stoker.jit.targets.base import Target

_WORD = {name: offset // 8 for name, offset in worker.BOARD.offsets.items()}
_PAGE = 4096


class Plan:
    """Phases of calls. The calls of a phase run together, after all of the phase before."""

    def __init__(self, phases: Sequence[Sequence[Call]]) -> None:
        self._calls = [call for phase in phases for call in phase]
        rows = [
            (
                call.address,
                call.words.ctypes.data,
                call.units.cell.ctypes.data,
                call.times,
                place == len(phase),
            )
            for phase in phases
            for place, call in enumerate(phase, 1)
        ]
        self._table = np.array(rows, np.int64)
        self.start = self._table.ctypes.data
        self.end = self.start + self._table.nbytes
        self.scratch_bytes = max((call.scratch_bytes for call in self._calls), default=0)

    def run(self, threads: int, *, long: bool = False) -> None:
        """One native call. With `long`, Ctrl-C ends it early and leaves its outputs undefined."""
        with _turn:
            _shared_pool().run(self, threads, long)


class _Pool:
    def __init__(self) -> None:
        self._board = allocate((worker.BOARD.size // 8,), np.int64)
        self._scratch = allocate((0, 0), np.uint8)
        self._target = Target(host())
        self._lead = worker.lead(self._target).bind(1, board=self._board)
        self._workers: list[Call] = []
        self._board[_WORD["acquire"]] = _address_of("PyThread_acquire_lock")
        self._board[_WORD["release"]] = _address_of("PyThread_release_lock")
        self._board[_WORD["locks"]] = _held_lock()
        # Workers outlive the interpreter, and read the board to the last.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def run(self, plan: Plan, threads: int, long: bool) -> None:
        if not 1 <= threads <= worker.MAX_THREADS:
            raise ValueError(f"the pool has 1 to {worker.MAX_THREADS} threads")
        while len(self._workers) + 1 < threads:
            self._start_worker()
        seats, scratch_bytes = self._scratch.shape
        board = self._board
        if seats < threads or scratch_bytes < plan.scratch_bytes:
            scratch_bytes = -(-max(scratch_bytes, plan.scratch_bytes) // _PAGE) * _PAGE
            scratch = allocate((max(seats, threads), scratch_bytes), np.uint8)
            board[_WORD["scratch"]], board[_WORD["scratch_bytes"]] = scratch.ctypes.data, scratch_bytes
            self._scratch = scratch
        board[_WORD["following"]], board[_WORD["end"]] = plan.start, plan.end
        board[_WORD["threads"]], board[_WORD["abort"]], board[_WORD["running"]] = threads, 0, 1
        if long and threading.current_thread() is threading.main_thread():
            self._lead_from_another_thread()
        else:
            self._lead.run_here()

    def _lead_from_another_thread(self) -> None:
        """Python handles signals on the main thread alone, and only outside native code."""
        started, done = threading.Lock(), threading.Event()

        def lead() -> None:
            if started.acquire(blocking=False):
                try:
                    self._lead.run_here()
                finally:
                    done.set()

        try:
            threading.Thread(target=lead, name="stoker-step").start()
            while not done.wait(0.05):  # on Windows, an endless wait is deaf to Ctrl-C
                pass
        except BaseException:
            self._board[_WORD["abort"]] = 1
            if not started.acquire(blocking=False):
                _wait_through_interrupts(done)
            raise

    def _start_worker(self) -> None:
        seat = len(self._workers) + 1
        call = worker.serve(self._target).bind(1, board=self._board, seat=seat)
        self._board[_WORD["locks"] + seat] = _held_lock()
        start = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
        self._workers.append(call)
        if start(_address_of("PyThread_start_new_thread"))(call.address, call.words.ctypes.data) == -1:
            self._workers.pop()
            raise StokerError(f"The system refused to start thread {seat + 1}. Ask for fewer threads.")


def _wait_through_interrupts(done: threading.Event) -> None:
    """The plan's memory must outlive the native call, however often Ctrl-C is pressed."""
    while not done.is_set():
        try:
            done.wait()
        except BaseException:
            continue


def _address_of(function: str) -> int:
    return ctypes.cast(ctypes.pythonapi[function], ctypes.c_void_p).value or 0


def _held_lock() -> int:
    lock: int = ctypes.PYFUNCTYPE(ctypes.c_void_p)(_address_of("PyThread_allocate_lock"))()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(_address_of("PyThread_acquire_lock"))(
        lock, 1
    )
    return lock


_turn = threading.Lock()
_pool: _Pool | None = None


def _shared_pool() -> _Pool:
    global _pool
    if _pool is None:
        _pool = _Pool()
    return _pool


def _forget_parents_pool() -> None:
    global _pool, _turn
    _pool, _turn = None, threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parents_pool)
