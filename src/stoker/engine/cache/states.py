"""One sequence's memory in one kind of layer: how it grows, goes back, is shared and is saved."""

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Protocol, Self

from stoker.engine.cache.pages import Page, PagePool
from stoker.models.device import Bytes, PageTable
from stoker.models.state import PAGE_TOKENS, KeysAndValues, Recurrence, StateSpec, first_page_seen


class LayerState(Protocol):
    held: dict[int, Page]
    pages: PageTable

    def reserve(self, start: int, stop: int) -> None:
        """Makes room for a step from `start` tokens to `stop`. It can always rewind to `start` after."""

    def rewind_point(self, length: int) -> int:
        """The most tokens, up to `length`, that it can go back to. A window or a recurrence forgets."""

    def rewind(self, length: int) -> None:
        """To a rewind point, of which 0 is always one."""

    def fork(self, length: int) -> Self:
        """A twin of a state of `length` tokens. They share pages, and neither can change the other."""

    def dump(self, length: int) -> Iterator[Bytes]:
        """What a sequence of `length` tokens needs to go on, and nothing of any other."""

    def load(self, length: int, fill: Callable[[Bytes], None]) -> None:
        """Has `fill` write to an empty state what `dump` gave."""


class PagedState:
    """Keys and values. Pages that have left the window are let go as the next step begins."""

    def __init__(self, spec: KeysAndValues, pool: PagePool) -> None:
        self._spec, self._pool = spec, pool
        self._shared = 0  # a fork may read the slots before this one
        self.held: dict[int, Page] = {}  # by their number in the sequence
        self.pages, self._numbers = pool.table(()), range(0)

    def reserve(self, start: int, stop: int) -> None:
        if start < self._shared:
            number = start // PAGE_TOKENS
            own = {n: page for n, page in self.held.items() if n < number}
            if start % PAGE_TOKENS:
                own[number] = self._pool.take()
                own[number].memory.copy_from(self.held[number].memory)
            self._hold(own, range(self._numbers.start, -(-start // PAGE_TOKENS)))
            self._shared = number * PAGE_TOKENS
        self._keep(first_page_seen(start, self._spec.window), stop)

    def rewind_point(self, length: int) -> int:
        return length if self._numbers.start <= first_page_seen(length, self._spec.window) else 0

    def rewind(self, length: int) -> None:
        self._keep(self._numbers.start if length else 0, length)

    def fork(self, length: int) -> Self:
        twin = copy.copy(self)  # `held` and `pages` are replaced, never changed
        self._shared, twin._shared = max(self._shared, length), sys.maxsize  # noqa: SLF001 - one class
        return twin

    def dump(self, length: int) -> Iterator[Bytes]:
        for number in self._needed(length):
            page, filled = self.held[number].memory.read(), length - number * PAGE_TOKENS
            yield page if filled >= PAGE_TOKENS else self._spec.heads.cleared_from(page, filled)

    def load(self, length: int, fill: Callable[[Bytes], None]) -> None:
        self._hold({}, self._needed(length))
        for page in self.held.values():
            page.memory.write(fill)

    def _needed(self, length: int) -> range:
        return range(first_page_seen(length, self._spec.window), -(-length // PAGE_TOKENS))

    def _keep(self, first: int, length: int) -> None:
        numbers = range(first, -(-length // PAGE_TOKENS))
        if (numbers.start, numbers.stop) != (self._numbers.start, self._numbers.stop):
            self._hold(self.held, numbers)

    def _hold(self, pages: dict[int, Page], numbers: range) -> None:
        held = {number: pages.get(number) or self._pool.take() for number in numbers}
        table = self._pool.table([page.memory for page in held.values()], first=numbers.start)
        self.pages, self.held, self._numbers = table, held, numbers


class RecurrentState:
    """A recurrence's state before the last step and after it. A step never changes the one that it reads."""

    def __init__(self, pool: PagePool) -> None:
        self._pool = pool
        self.held: dict[int, Page] = {}  # by the tokens that it has seen
        self.pages = self._no_step = pool.table(())

    def reserve(self, start: int, stop: int) -> None:
        self.rewind(start)
        self.held = self.held | {stop: self._pool.take()}
        before, after = self.held[start or stop], self.held[stop]  # a first step reads nothing
        self.pages = self._pool.table((before.memory, after.memory))

    def rewind_point(self, length: int) -> int:
        return max((seen for seen in self.held if seen <= length), default=0)

    def rewind(self, length: int) -> None:
        self.pages, self.held = self._no_step, {length: self.held[length]} if length else {}

    def fork(self, length: int) -> Self:
        return copy.copy(self)

    def dump(self, length: int) -> Iterator[Bytes]:
        yield self.held[length].memory.read()

    def load(self, length: int, fill: Callable[[Bytes], None]) -> None:
        self.held = {length: self._pool.take()}
        self.held[length].memory.write(fill)


def new_state(spec: StateSpec, pool: PagePool) -> LayerState:
    return RecurrentState(pool) if isinstance(spec, Recurrence) else PagedState(spec, pool)
