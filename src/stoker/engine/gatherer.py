"""Dynamic batching: the items of concurrent callers share the runs of one function.

A batch is whatever came during the run before it, so the function never idles while an item waits. It runs
on a thread that lives only while there is work. Callers take no shared lock, so Ctrl-C in one of them cannot
leave another's items half moved.
"""

import _thread
import atexit
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from stoker.cancel import stop_if_cancelled
from stoker.errors import StokerError
from stoker.models.device import Brake, braked_by

T = TypeVar("T")
R = TypeVar("R")

MOST_CALLERS = 1024
_SIGNAL_SECONDS = 0.05  # on Windows, Ctrl-C does not end a wait for a lock


class _Call(Generic[T, R]):
    def __init__(self, items: list[T], costs: list[int], budget: int) -> None:
        self.items, self.costs = items, costs
        self.small = len(items) == 1 or 2 * sum(costs) <= budget
        self.results: list[R] = []
        self.error: BaseException | None = None
        self.over = False  # answered, failed, or left by its caller
        self.answer = threading.Lock()
        self.answer.acquire()

    def end(self, error: BaseException | None = None) -> None:
        self.error, self.over = error, True
        self.answer.release()


class Gatherer(Generic[T, R]):
    """`run` gives one result for each item, in memory that it does not reuse. Its calls never overlap.

    A batch costs at most `budget`, unless it is a single item.
    """

    def __init__(
        self,
        run: Callable[[Sequence[T]], Sequence[R]],
        cost: Callable[[T], int],
        budget: int,
        most_callers: int = MOST_CALLERS,
    ) -> None:
        self._run, self._cost, self._budget, self._most_callers = run, cost, budget, most_callers
        self.start_afresh()
        _gatherers.add(self)

    @property
    def callers(self) -> int:
        """Those that wait for results."""
        return len(self._present)

    def map(self, items: Iterable[T]) -> list[R]:
        """The results in order. It raises what `run` raises on these items alone."""
        items = list(items)
        if not items:
            return []
        if self._worker == threading.get_ident():
            raise StokerError("A model cannot be called from inside its own batch.")
        call: _Call[T, R] = _Call(items, [self._cost(item) for item in items], self._budget)
        try:
            self._present.add(call)
            if len(self._present) > self._most_callers:
                raise StokerError(
                    f"The queue is full: {self._most_callers} calls already wait for this model. Try again."
                )
            self._arrivals.append(call)
            self._wake()
            while not call.answer.acquire(timeout=_SIGNAL_SECONDS):
                stop_if_cancelled()
                self._wake()
            if call.error is not None:
                raise call.error
            return call.results
        finally:
            # An error's traceback leads back to its call, and that cycle would keep the model's weights.
            call.over, call.error = True, None
            self._present.discard(call)
            self._brake_if_abandoned()

    def _brake_if_abandoned(self) -> None:
        if (batch := self._batch) and all(call.over for call in batch[0]):
            batch[1].pull()

    def abandon_all(self) -> None:
        """Returns once nothing is being computed."""
        for call in self._present.copy():
            call.over = True
        self._brake_if_abandoned()
        with self._working:
            pass

    def start_afresh(self) -> None:
        self._present: set[_Call[T, R]] = set()
        self._arrivals: deque[_Call[T, R]] = deque()
        self._working = threading.Lock()
        self._worker: int | None = None
        self._batch: tuple[list[_Call[T, R]], Brake] | None = None

    def _wake(self) -> None:
        """A thread too many finds nothing to do."""
        if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
            raise SystemExit  # which ends a daemon thread without a word
        if self._arrivals and not self._working.locked():
            try:
                _thread.start_new_thread(self._work, ())
            except RuntimeError:  # the system has no thread to give, or Python is ending
                self._work()

    def _work(self) -> None:
        # Asked again once the lock is free, so that no wake is lost.
        while self._arrivals and self._working.acquire(blocking=False):
            try:
                self._worker = threading.get_ident()
                self._serve_all()
            finally:
                self._worker = None
                self._working.release()

    def _serve_all(self) -> None:
        """Calls go in the order of arrival: if all moved together, each would end as late as the last.

        Small calls have a line of their own, and the two lines take turns to fill a batch first.
        """
        waiting: list[_Call[T, R]] = []
        small_first = True
        while True:
            while self._arrivals:
                waiting.append(self._arrivals.popleft())
            waiting = [call for call in waiting if not call.over]
            if not waiting:
                return
            line = sorted(waiting, key=lambda call: call.small != small_first)
            small_first = not line[0].small
            self._serve(self._fill(line))

    def _fill(self, line: list[_Call[T, R]]) -> dict[_Call[T, R], int]:
        """How many of each call's next items go in."""
        shares: dict[_Call[T, R], int] = {}
        room = self._budget
        for call in line:
            for place in range(len(call.results), len(call.items)):
                if call.costs[place] > room and shares:
                    break
                room -= call.costs[place]
                shares[call] = shares.get(call, 0) + 1
        return shares

    def _serve(self, shares: dict[_Call[T, R], int]) -> None:
        batch: list[T] = []
        for call, count in shares.items():
            batch += call.items[len(call.results) : len(call.results) + count]
        try:
            self._batch = _, brake = list(shares), Brake()
            self._brake_if_abandoned()
            with braked_by(brake):
                results = list(self._run(batch))
            if len(results) != len(batch):
                raise StokerError(f"The model gave {len(results)} results for {len(batch)} inputs.")
        except BaseException as error:
            for call, count in shares.items():
                if call.over:
                    continue
                if len(shares) == 1:
                    call.end(error)
                else:  # alone, so that only the caller at fault fails
                    self._serve({call: count})
            return
        finally:
            self._batch = None
        start = 0
        for call, count in shares.items():
            call.results += results[start : start + count]
            start += count
            if len(call.results) == len(call.items):
                call.end()


_gatherers: weakref.WeakSet[Gatherer[Any, Any]] = weakref.WeakSet()
_exiting = threading.Event()


@atexit.register
def _stop_all() -> None:
    """Native code must not outlive the memory that it works on."""
    _exiting.set()
    for gatherer in list(_gatherers):
        gatherer.abandon_all()


def _start_afresh_after_fork() -> None:
    """Neither the thread that was at work nor its callers exist in the child."""
    for gatherer in _gatherers:
        gatherer.start_afresh()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_start_afresh_after_fork)
