"""Follows a reply's grammar on a thread of its own, so that a costly one holds up no other request."""

import threading
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stoker.engine.requests.generation import Constraint


class Masker:
    """Only the runner's thread calls it. `wake` is called whenever a mask is done."""

    def __init__(self, constraint: Constraint, wake: Callable[[], None]) -> None:
        self.seconds = 0.0  # that the last mask took
        self._constraint, self._wake = constraint, wake
        self._mask = constraint.allowed()
        self._error: BaseException | None = None
        self._done = threading.Event()
        self._done.set()

    @property
    def busy(self) -> bool:
        return not self._done.is_set()

    def allowed(self) -> NDArray[np.bool_] | None:
        """Once it is not busy."""
        if self._error:
            raise self._error
        return self._mask

    def accept(self, token: int) -> None:
        if self._constraint.passes(token):
            self._mask, self.seconds = None, 0.0
            return
        self._done.clear()
        try:
            threading.Thread(target=self._follow, args=(token,), daemon=False).start()
        except RuntimeError:  # the system has no thread to give, or Python is ending
            self._follow(token)

    def wait(self, deadline: float) -> bool:
        """Whether the mask is done by then. One that is likely to be late is not waited for."""
        left = deadline - time.perf_counter()
        return self._done.wait(left if self.seconds < left else 0)

    def _follow(self, token: int) -> None:
        started = time.perf_counter()
        try:
            self._constraint.accept(token)
            self._mask = self._constraint.allowed()
        except BaseException as error:
            self._error = error
        self.seconds = time.perf_counter() - started
        self._done.set()
        self._wake()
