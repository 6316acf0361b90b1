"""KV pages: taken from the system as they are used, and reused once they are free."""

import numpy as np
from numpy.typing import NDArray

from stoker.jit.memory import allocate
from stoker.kernels.kv import PAGE_TOKENS, PageTable

Page = NDArray[np.uint8]


class PagePool:
    """A page is not cleared between users: kernels never use a slot that was not written."""

    def __init__(self, page_bytes: int) -> None:
        self.page_bytes = page_bytes
        self.pages: list[Page] = []
        self._free: list[Page] = []

    @property
    def in_use(self) -> int:
        return len(self.pages) - len(self._free)

    def take(self) -> Page:
        if self._free:
            return self._free.pop()
        self.pages.append(allocate((self.page_bytes,), np.uint8, huge=True))
        return self.pages[-1]

    def give_back(self, page: Page) -> None:
        """Needs no lock, so a sequence can be collected as garbage on any thread, in any step."""
        self._free.append(page)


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
        while (len(self._held) - 1) * PAGE_TOKENS >= length:
            self._pool.give_back(self._held.pop())
        self.pages = self._table()

    def _table(self) -> PageTable:
        return PageTable(np.array([page.ctypes.data for page in self._held], np.int64), self._pool.page_bytes)
