"""Lets a caller end the tokenizing of a long text."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")
_STEP = 1 << 10

# It is called now and then in a long text, never in a short one, and may raise.
checkpoint: ContextVar[Callable[[], None]] = ContextVar("checkpoint", default=lambda: None)


def with_checkpoints(items: Iterable[_Item], step: int = _STEP) -> Iterator[_Item]:
    for count, item in enumerate(items):
        if count and not count % step:
            checkpoint.get()()
        yield item
