"""One sequence's memory in one kind of layer: how it grows, goes back, is shared and is saved."""

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from stoker.engine.pages import Page, PagePool
from stoker.kernels.kv import PageTable, first_page_seen
from stoker.kernels.tiles import PAGE_TOKENS
from stoker.models.state import KeysAndValues, Recurrence, StateSpec

Bytes = NDArray[np.uint8]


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
        self.pages = PageTable(np.zeros(0, np.int64), pool.page_bytes)

    def reserve(self, start: int, stop: int) -> None:
        if start < self._shared:
            number = start // PAGE_TOKENS
            own = {n: page for n, page in self.held.items() if n < number}
            if start % PAGE_TOKENS:
                own[number] = self._pool.take()
                own[number].memory[:] = self.held[number].memory
            self._hold(own, range(self.pages.first, -(-start // PAGE_TOKENS)))
            self._shared = number * PAGE_TOKENS
        self._keep(first_page_seen(start, self._spec.window), stop)

    def rewind_point(self, length: int) -> int:
        return length if self.pages.first <= first_page_seen(length, self._spec.window) else 0

    def rewind(self, length: int) -> None:
        self._keep(self.pages.first if length else 0, length)

    def fork(self, length: int) -> Self:
        twin = copy.copy(self)  # `held` and `pages` are replaced, never changed
        self._shared, twin._shared = max(self._shared, length), sys.maxsize
        return twin

    def dump(self, length: int) -> Iterator[Bytes]:
        for number in self._needed(length):
            page, filled = self.held[number].memory, length - number * PAGE_TOKENS
            yield page if filled >= PAGE_TOKENS else self._spec.heads.tile.cleared_from(page, filled)

    def load(self, length: int, fill: Callable[[Bytes], None]) -> None:
        self._hold({}, self._needed(length))
        for page in self.held.values():
            fill(page.memory)

    def _needed(self, length: int) -> range:
        return range(first_page_seen(length, self._spec.window), -(-length // PAGE_TOKENS))

    def _keep(self, first: int, length: int) -> None:
        numbers = range(first, -(-length // PAGE_TOKENS))
        if (numbers.start, numbers.stop) != (self.pages.first, len(self.pages.addresses)):
            self._hold(self.held, numbers)

    def _hold(self, pages: dict[int, Page], numbers: range) -> None:
        held = {number: pages.get(number) or self._pool.take() for number in numbers}
        addresses = np.zeros(numbers.stop, np.int64)
        addresses[numbers.start :] = [page.address for page in held.values()]
        self.pages, self.held = PageTable(addresses, self._pool.page_bytes, numbers.start), held


class RecurrentState:
    """A recurrence's state before the last step and after it. A step never changes the one that it reads."""

    def __init__(self, pool: PagePool) -> None:
        self._pool = pool
        self.held: dict[int, Page] = {}  # by the tokens that it has seen
        self.pages = self._no_step = PageTable(np.zeros(0, np.int64), pool.page_bytes)

    def reserve(self, start: int, stop: int) -> None:
        self.rewind(start)
        self.held = self.held | {stop: self._pool.take()}
        before, after = self.held[start or stop], self.held[stop]  # a first step reads nothing
        self.pages = PageTable(np.array([before.address, after.address]), self._pool.page_bytes)

    def rewind_point(self, length: int) -> int:
        return max((seen for seen in self.held if seen <= length), default=0)

    def rewind(self, length: int) -> None:
        self.pages, self.held = self._no_step, {length: self.held[length]} if length else {}

    def fork(self, length: int) -> Self:
        return copy.copy(self)

    def dump(self, length: int) -> Iterator[Bytes]:
        yield self.held[length].memory

    def load(self, length: int, fill: Callable[[Bytes], None]) -> None:
        self.held = {length: self._pool.take()}
        fill(self.held[length].memory)


def new_state(spec: StateSpec, pool: PagePool) -> LayerState:
    return RecurrentState(pool) if isinstance(spec, Recurrence) else PagedState(spec, pool)
