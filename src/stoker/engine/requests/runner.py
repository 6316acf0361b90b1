"""The thread that computes a model's requests. It lives only while someone wants a token.

Python interrupts only the main thread, so Ctrl-C in one caller can never leave another's request half moved.
"""

import _thread
import atexit
import os
import sys
import threading
import time
import weakref

from stoker.engine.requests.batcher import Batcher
from stoker.engine.requests.generation import Generation, Request


class Runner:
    def __init__(self, batcher: Batcher) -> None:
        self.batcher = batcher
        self._working = threading.Lock()
        self._awake = False
        self._expected_until = 0.0  # a thread was started, and has not yet looked for work
        _runners.add(self)

    def submit(self, request: Request) -> Generation:
        """It goes along with other requests' steps from now, and causes its own once it is read."""
        generation = Generation(self.batcher.engine, request, self._wake)
        self.batcher.arrivals.append(generation)
        return generation

    def settle(self) -> None:
        """Waits until the requests that were cancelled have let go of their state."""
        while any(generation.cancelled for generation in self._generations()):
            self._wake()
            time.sleep(0.001)

    def cancel_all(self) -> None:
        for generation in self._generations():
            generation.cancel()
        self.settle()

    def start_afresh(self) -> None:
        """After a fork: the thread that was at work does not exist in the child."""
        self._working, self._awake = threading.Lock(), False
        self.batcher.forget_after_fork()

    def _generations(self) -> list[Generation]:
        return [*self.batcher.arrivals.copy(), *(job.generation for job in self.batcher.jobs)]

    def _wake(self) -> None:
        """It takes no lock, for a finalizer may call it. A thread too many finds nothing to do."""
        if self._awake or time.monotonic() < self._expected_until or not self.batcher.has_work:
            return
        self._expected_until = time.monotonic() + 0.05  # a flag could be left up by an interrupt
        try:
            _thread.start_new_thread(self._work, (True,))
        except RuntimeError:  # the system has no thread to give, or Python is ending
            self._work(False)

    def _work(self, wait: bool) -> None:
        self._expected_until = 0.0
        if not self._working.acquire(wait):
            return
        try:
            while self.batcher.has_work:  # asked again once it is down, so that no wake is lost
                self._awake = True
                while self.batcher.has_work:
                    self.batcher.round()
                self._awake = False
        finally:
            self._awake = False
            self._working.release()


_runners: weakref.WeakSet[Runner] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """Native code must not outlive the memory that it works on."""
    for runner in list(_runners):
        runner.cancel_all()


def _start_afresh_after_fork() -> None:
    for runner in _runners:
        runner.start_afresh()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_start_afresh_after_fork)
