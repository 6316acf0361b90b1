"""Lets one thread end another's call to a tokenizer, an embedder, a reranker or a scorer."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from stoker.errors import StokerError

_Item = TypeVar("_Item")
_signal: ContextVar[threading.Event | None] = ContextVar("signal", default=None)


class Cancelled(StokerError):
    """The caller no longer wants the results."""


@contextmanager
def cancelled_by(signal: threading.Event) -> Iterator[None]:
    """Once `signal` is set, the calls in this block raise `Cancelled`, and their waiting inputs never run."""
    token = _signal.set(signal)
    try:
        yield
    finally:
        _signal.reset(token)


def stop_if_cancelled() -> None:
    if (signal := _signal.get()) and signal.is_set():
        raise Cancelled("The call was cancelled.")


def with_checkpoints(items: Iterable[_Item], step: int = 1 << 10) -> Iterator[_Item]:
    """Looks at the signal now and then in a long job, and never in a short one."""
    for count, item in enumerate(items):
        if count and not count % step:
            stop_if_cancelled()
        yield item
