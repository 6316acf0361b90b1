"""KV pages: taken from the system as they are used, and reused once they are free."""

import weakref

import numpy as np
from numpy.typing import NDArray

from stoker.jit.memory import allocate
from stoker.kernels.kv import PAGE_TOKENS, PageTable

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
    """The `LayerState` of layers that attend to every earlier token."""

    def __init__(self, pool: PagePool) -> None:
        self._pool = pool
        self._held: list[Page] = []
        self.pages = self._table()

    def reserve(self, length: int) -> None:
        while len(self._held) * PAGE_TOKENS < length:
            self._held.append(self._pool.take())
        if len(self.pages.addresses) != len(self._held):
            self.pages = self._table()

    def can_rewind(self, length: int) -> bool:
        return True

    def rewind(self, length: int) -> None:
        kept = -(-length // PAGE_TOKENS)
        # In this order, an interrupt can never leave the address of a page that was given back.
        self.pages = PageTable(self.pages.addresses[:kept], self._pool.page_bytes)
        while len(self._held) > kept:
            self._pool.give_back(self._held.pop())

    def _table(self) -> PageTable:
        return PageTable(np.array([page.ctypes.data for page in self._held], np.int64), self._pool.page_bytes)
