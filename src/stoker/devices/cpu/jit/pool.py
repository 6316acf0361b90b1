"""The thread pool that all models of a process share, and the plans that it runs."""

import copy
import ctypes
import itertools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stoker.devices.cpu.jit import worker
from stoker.devices.cpu.jit.kernel import Call
from stoker.devices.cpu.jit.machine import host
from stoker.devices.cpu.jit.memory import allocate
from stoker.devices.cpu.targets.base import Target
from stoker.errors import StokerError
from stoker.models.device import Brake, Braked, ambient_brake
from stoker.system.cores import MAX_THREADS

_WORD = {name: offset // 8 for name, offset in worker.BOARD.offsets.items()}
_PAGE = 4096
_SIGNAL_MICROSECONDS = 20_000


class Plan:
    """Phases of calls. The calls of a phase run together, after all of the phase before."""

    def __init__(self, phases: Sequence[Sequence[Call]], most_repeats: int = 1) -> None:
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
        self._table = np.tile(np.array(rows, np.int64), (most_repeats, 1))
        self.start = self._table.ctypes.data
        self.end = self.start + len(rows) * worker.CALL.size
        self._firsts = list(itertools.accumulate(map(len, phases), initial=0))
        self.scratch_bytes = max((call.scratch_bytes for call in self._calls), default=0)

    def run(self, threads: int, *, long: bool = False, brake: Brake | None = None) -> None:
        """One native call. With `long`, Ctrl-C ends it early and leaves its outputs undefined."""
        brake = brake or ambient_brake.get()
        with _turn:
            _shared_pool().run(self, threads, long, brake or _NEVER_PULLED)
        if brake and brake.cell.value:
            raise Braked

    def repeating(self, times: int) -> "Plan":
        if times * len(self._calls) > len(self._table):
            raise ValueError("the plan was made for fewer repeats")
        longer = copy.copy(self)
        longer.end = self.start + times * len(self._calls) * worker.CALL.size
        return longer

    def part(self, first: int, stop: int, parts: int) -> "Plan":
        """Some of its phases, which are cut into `parts` of equal length."""
        part, each = copy.copy(self), (len(self._firsts) - 1) // parts
        part.start, part.end = (self.start + self._firsts[n * each] * worker.CALL.size for n in (first, stop))
        return part


class _Pool:
    def __init__(self) -> None:
        self._board = allocate((worker.BOARD.size // 8,), np.int64)
        self._scratch = allocate((0, 0), np.uint8)
        self._target = Target(host().plain())
        self._lead = worker.lead(self._target).bind(1, board=self._board, launched=0)
        self._launched = worker.lead(self._target).bind(1, board=self._board, launched=1)
        launch = worker.launch(self._target).bind(
            1, board=self._board, entry=self._launched.address, arguments=self._launched.words
        )
        self._launch = _Bare(launch, ctypes.PYFUNCTYPE)  # starting a thread needs the GIL
        self._wait, self._abort_and_join = (
            _Bare(worker.join(self._target).bind(1, board=self._board, microseconds=limit), ctypes.CFUNCTYPE)
            for limit in (_SIGNAL_MICROSECONDS, worker.FOREVER)
        )
        self._workers: list[Call] = []
        for field in _WORD:
            if field.startswith("PyThread_"):
                self._board[_WORD[field]] = _address_of(field)
        self._board[_WORD["leading"]] = _new_lock(held=False)
        self._board[_WORD["locks"]] = _new_lock(held=True)
        # Workers outlive the interpreter, and read the board to the last.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def run(self, plan: Plan, threads: int, long: bool, brake: Brake) -> None:
        if not 1 <= threads <= MAX_THREADS:
            raise ValueError(f"the pool has 1 to {MAX_THREADS} threads")
        while len(self._workers) + 1 < threads:
            self._start_worker()
        seats, scratch_bytes = self._scratch.shape
        board = self._board.data
        if seats < threads or scratch_bytes < plan.scratch_bytes:
            scratch_bytes = -(-max(scratch_bytes, plan.scratch_bytes) // _PAGE) * _PAGE
            scratch = allocate((max(seats, threads), scratch_bytes), np.uint8)
            board[_WORD["scratch"]], board[_WORD["scratch_bytes"]] = scratch.ctypes.data, scratch_bytes
            self._scratch = scratch
        board[_WORD["following"]], board[_WORD["end"]] = plan.start, plan.end
        board[_WORD["threads"]], board[_WORD["abort"]], board[_WORD["running"]] = threads, 0, 1
        board[_WORD["brake"]] = ctypes.addressof(brake.cell)
        if long and threading.get_ident() == threading.main_thread().ident:
            self._lead_from_another_thread()
        else:
            self._lead.run_here()

    def _lead_from_another_thread(self) -> None:
        """Python handles signals on the main thread alone, and only outside native code."""
        try:
            self._launch.call()
            while self._board[_WORD["running"]]:
                self._wait.call()
        finally:
            # The plan's memory must outlive its step. No signal is handled between here and native code.
            self._abort_and_join.call()

    def _start_worker(self) -> None:
        seat = len(self._workers) + 1
        call = worker.serve(self._target).bind(1, board=self._board, seat=seat)
        self._board[_WORD["locks"] + seat] = _new_lock(held=True)
        start = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
        self._workers.append(call)
        if start(_address_of("PyThread_start_new_thread"))(call.address, call.words.ctypes.data) == -1:
            self._workers.pop()
            raise StokerError(f"The system refused to start thread {seat + 1}. Ask for fewer threads.")


class _Bare:
    """A call that enters native code without passing through a Python frame."""

    def __init__(self, call: Call, convention: Callable[..., Any]) -> None:
        self.call = partial(convention(None, ctypes.c_void_p)(call.address), call.words.ctypes.data)
        self._arguments = call


def _address_of(function: str) -> int:
    return ctypes.cast(ctypes.pythonapi[function], ctypes.c_void_p).value or 0


def _new_lock(*, held: bool) -> int:
    lock: int = ctypes.PYFUNCTYPE(ctypes.c_void_p)(_address_of("PyThread_allocate_lock"))()
    if held:
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
        acquire(_address_of("PyThread_acquire_lock"))(lock, 1)
    return lock


_NEVER_PULLED = Brake()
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
