"""Pages of state: taken from the system as they are used, shared by reference, and reused once free."""

import weakref

import numpy as np
from numpy.typing import NDArray

from stoker.jit.memory import allocate

_SPARE_BYTES = 128 << 20  # fresh memory is slow to take, so this much is kept for the next request


class Page:
    """It goes back to its pool with its last holder, so no failure can leak it."""

    def __init__(self, memory: NDArray[np.uint8]) -> None:
        self.memory = memory
        self.address: int = memory.ctypes.data


class PagePool:
    """A page is not cleared between users: kernels never use a slot that was not written.

    It needs no lock, so a sequence can be collected as garbage on any thread, in any step.
    """

    def __init__(self, page_bytes: int) -> None:
        self.page_bytes = page_bytes
        self.spare: list[NDArray[np.uint8]] = []
        self._lent: dict[weakref.ref[Page], NDArray[np.uint8]] = {}

    @property
    def in_use(self) -> int:
        return len(self._lent)

    def take(self) -> Page:
        try:
            memory = self.spare.pop()
        except IndexError:
            memory = allocate((self.page_bytes,), np.uint8, huge=True)
        page, pool = Page(memory), weakref.ref(self)
        self._lent[weakref.ref(page, lambda gone: _give_back(pool(), gone))] = memory
        return page


def _give_back(pool: PagePool | None, page: weakref.ref[Page]) -> None:
    if pool is not None:
        memory = pool._lent.pop(page)
        if len(pool.spare) * pool.page_bytes < _SPARE_BYTES:
            pool.spare.append(memory)
