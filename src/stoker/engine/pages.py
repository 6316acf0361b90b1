"""KV pages: taken from the system as they are used, and reused once they are free."""

import weakref

import numpy as np
from numpy.typing import NDArray

from stoker.jit.memory import allocate
from stoker.kernels.kv import PageTable, first_page_seen
from stoker.kernels.tiles import PAGE_TOKENS
from stoker.models.state import LayerState, Recurrence, StateSpec

Page = NDArray[np.uint8]
_SPARE_BYTES = 128 << 20  # fresh memory is slow to take, so this much is kept for the next request


class PagePool:
    """A page is not cleared between users: kernels never use a slot that was not written.

    It needs no lock, so a sequence can be collected as garbage on any thread, in any step. A page that
    is dropped instead of given back returns to the system.
    """

    def __init__(self, page_bytes: int) -> None:
        self.page_bytes = page_bytes
        self.spare: list[Page] = []
        self._alive: weakref.WeakValueDictionary[int, Page] = weakref.WeakValueDictionary()

    @property
    def in_use(self) -> int:
        return len(self._alive) - len(self.spare)

    def take(self) -> Page:
        if self.spare:
            return self.spare.pop()
        page = allocate((self.page_bytes,), np.uint8, huge=True)
        self._alive[id(page)] = page
        return page

    def give_back(self, page: Page) -> None:
        if len(self.spare) * self.page_bytes < _SPARE_BYTES:
            self.spare.append(page)


class PagedState:
    """Keys and values. Pages that have left the window are given back as the next step begins."""

    def __init__(self, pool: PagePool, window: int | None) -> None:
        self._pool, self._window = pool, window
        self._held: dict[int, Page] = {}  # by their number in the sequence
        self.pages = PageTable(np.zeros(0, np.int64), pool.page_bytes)

    def reserve(self, start: int, stop: int) -> None:
        self._hold(first_page_seen(start, self._window), -(-stop // PAGE_TOKENS))

    def can_rewind(self, length: int) -> bool:
        return not length or self.pages.first <= first_page_seen(length, self._window)

    def rewind(self, length: int) -> None:
        self._hold(self.pages.first if length else 0, -(-length // PAGE_TOKENS))

    def _hold(self, first: int, stop: int) -> None:
        if (first, stop, stop - first) == (self.pages.first, len(self.pages.addresses), len(self._held)):
            return
        addresses = np.zeros(stop, np.int64)
        for number in range(first, stop):
            if number not in self._held:
                self._held[number] = self._pool.take()
            addresses[number] = self._held[number].ctypes.data
        # In this order, an interrupt can never leave the address of a page that was given back.
        self.pages = PageTable(addresses, self._pool.page_bytes, first)
        for number in [number for number in self._held if not first <= number < stop]:
            self._pool.give_back(self._held.pop(number))


class RecurrentState:
    """A recurrence's state before the last step and after it."""

    def __init__(self, pool: PagePool) -> None:
        self._pool = pool
        self._held: dict[int, Page] = {}  # by the tokens that it has seen
        self.pages = self._nothing = PageTable(np.zeros(0, np.int64), pool.page_bytes)

    def reserve(self, start: int, stop: int) -> None:
        self.rewind(start)
        self._held[stop] = self._pool.take()
        before, after = self._held[start or stop], self._held[stop]  # a first step reads nothing
        self.pages = PageTable(np.array([before.ctypes.data, after.ctypes.data]), self._pool.page_bytes)

    def can_rewind(self, length: int) -> bool:
        return not length or length in self._held

    def rewind(self, length: int) -> None:
        self.pages = self._nothing
        for seen in [seen for seen in self._held if seen != length]:
            self._pool.give_back(self._held.pop(seen))


def new_state(spec: StateSpec, pool: PagePool) -> LayerState:
    return RecurrentState(pool) if isinstance(spec, Recurrence) else PagedState(pool, spec.window)
