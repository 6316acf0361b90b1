"""Pages of state: taken from the device as they are used, shared by reference, and reused once free."""

import weakref
from functools import partial

from stoker.models.device import Memory, Paging

_SPARE_BYTES = 128 << 20  # fresh memory is slow to take, so this much is kept for the next request


class Page:
    """It goes back to its pool with its last holder, so no failure can leak it."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory


class PagePool:
    """A page is not cleared between users: kernels never use a slot that was not written.

    It needs no lock, so a sequence can be collected as garbage on any thread, in any step.
    """

    def __init__(self, device: Paging, page_bytes: int) -> None:
        self._device = device
        self.page_bytes = page_bytes
        self.table = partial(device.page_table, page_bytes=page_bytes)
        self.spare: list[Memory] = []
        self.lent: dict[weakref.ref[Page], Memory] = {}

    @property
    def in_use(self) -> int:
        return len(self.lent)

    def take(self) -> Page:
        try:
            memory = self.spare.pop()
        except IndexError:
            memory = self._device.allocate(self.page_bytes)
        page, pool = Page(memory), weakref.ref(self)
        self.lent[weakref.ref(page, lambda gone: _give_back(pool(), gone))] = memory
        return page


def _give_back(pool: PagePool | None, page: weakref.ref[Page]) -> None:
    if pool is not None:
        memory = pool.lent.pop(page)
        if len(pool.spare) * pool.page_bytes < _SPARE_BYTES:
            pool.spare.append(memory)
