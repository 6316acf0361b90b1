"""Pages of state on a GPU, and how a step tells the kernels where they are.

OpenCL 1.2 has no pointers between buffers, so pages lie in a few slabs, which every kernel is given.
Where a model is split, a page has its first layers in the CPU's memory and the others here.
"""

import heapq
import threading
import weakref
from collections import deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.device import Cpu, HostMemory
from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.kernels.attention.pages import STRETCH_PAGES, PageTable
from stoker.devices.cpu.kernels.buffers import require
from stoker.devices.opencl.driver import Buffer, Gpu
from stoker.devices.opencl.timeline import Argument, Changing
from stoker.models.device import Bytes
from stoker.models.state import PAGE_TOKENS, KeysAndValues, first_page_seen

MIXES_BYTES = 16 << 20
_SLABS, _INDEX_BITS = 16, 24  # as in common.cl
_LATER_SLABS = 10  # that the device's whole memory would make
_ENOUGH_GROUPS = 2048  # to keep a large device busy


@dataclass(frozen=True)
class Tables:
    host: PageTable
    numbers: NDArray[np.int32]
    first: int


class SplitPage:
    def __init__(self, host: HostMemory, slabs: "Slabs") -> None:
        self.host, self._slabs, self.nbytes = host, slabs, host.nbytes + slabs.page_bytes
        self.number = slabs.take(self)

    def copy_from(self, other: Self) -> None:
        self.host.copy_from(other.host)
        slabs = self._slabs
        slabs.gpu.copy(*slabs.find(other.number), *slabs.find(self.number), slabs.page_bytes)

    def read(self) -> Bytes:
        content, (slab, offset) = np.empty(self.nbytes, np.uint8), self._slabs.find(self.number)
        content[: self.host.nbytes] = self.host.read()
        self._slabs.gpu.read(slab, content[self.host.nbytes :], offset)
        return content

    def write(self, fill: Callable[[Bytes], None]) -> None:
        fill(content := np.empty(self.nbytes, np.uint8))
        self.host.write(lambda own: np.copyto(own, content[: len(own)]))
        slab, offset = self._slabs.find(self.number)
        self._slabs.gpu.write(slab, content[self.host.nbytes :], offset)


class Slabs:
    """The pages of one kind of state. `page_bytes` are those of the GPU's layers."""

    def __init__(self, cpu: Cpu, gpu: Gpu, page_bytes: int, promised_pages: int) -> None:
        self.gpu, self.page_bytes, self._cpu = gpu, page_bytes, cpu
        self._slabs = [Changing() for _ in range(_SLABS)]
        self._free: list[int] = []  # a heap, so that later slabs drain
        self._returned: deque[int] = deque()  # by any thread, in any garbage collection
        self._lock = threading.Lock()
        while len(self._free) < promised_pages:
            self._add_slab(promised_pages - len(self._free))
        self._kept = sum(slab.buffer is not None for slab in self._slabs)
        _all_slabs.add(self)

    def allocate(self, nbytes: int) -> SplitPage:
        return SplitPage(self._cpu.allocate(nbytes - self.page_bytes), self)

    def page_table(self, pages: Sequence[SplitPage], page_bytes: int, first: int = 0) -> Tables:
        host = self._cpu.page_table([page.host for page in pages], page_bytes - self.page_bytes, first)
        return Tables(host, np.array([page.number for page in pages], np.int32), first)

    def layer(self, layer_bytes: int, layer: int) -> list[Argument]:
        """What PAGES stands for."""
        require(0 <= layer < self.page_bytes // layer_bytes, "a layer within the page")
        return [*self._slabs, np.int64(self.page_bytes), np.int64(layer * layer_bytes)]

    def take(self, owner: object) -> int:
        if not self._free and not self._returned:
            for other in _all_slabs.copy():
                other.give_back_empty()
        with self._lock:
            self._collect()
            if not self._free:
                self._add_slab(min(self.gpu.memory // _LATER_SLABS, self.gpu.room) // self.page_bytes)
            number = heapq.heappop(self._free)
        weakref.finalize(owner, self._returned.append, number).atexit = False
        return number

    def find(self, number: int) -> tuple[Buffer, int]:
        slab, index = divmod(number, 1 << _INDEX_BITS)
        buffer = self._slabs[slab].buffer
        assert buffer
        return buffer, index * self.page_bytes

    def give_back_empty(self) -> None:
        with self._lock:
            self._collect()
            for place, slab in enumerate(self._slabs[self._kept :], self._kept):
                others = [number for number in self._free if number >> _INDEX_BITS != place]
                if slab.buffer and (len(self._free) - len(others)) * self.page_bytes == slab.buffer.nbytes:
                    slab.buffer, self._free = None, sorted(others)

    def _collect(self) -> None:
        while self._returned:
            heapq.heappush(self._free, self._returned.pop())

    def _add_slab(self, pages: int) -> None:
        place = next((place for place, slab in enumerate(self._slabs) if not slab.buffer), None)
        pages = min(pages, self.gpu.largest // self.page_bytes, 1 << _INDEX_BITS)
        if place is None or not pages:
            raise self.gpu.lack_of_memory()
        # A card takes its memory only at the first use, which had better not be in a step.
        self._slabs[place].buffer = self.gpu.allocate(
            pages * self.page_bytes, zeroed=not self.gpu.shares_memory
        )
        self._free = sorted([*self._free, *range(place << _INDEX_BITS, (place << _INDEX_BITS) + pages)])


_all_slabs: weakref.WeakSet[Slabs] = weakref.WeakSet()

Place = tuple[int, int, Tables]
"""A sequence in a step: its first position, its token count and its pages."""


class Runs:
    """A step's sequences, as recurrent.cl reads them."""

    def __init__(self, tokens: Extent) -> None:
        self.table, self.count = Changing(), Extent(tokens.capacity)

    def arranged(self, sequences: Sequence[Place], unmasked: Container[int]) -> NDArray[np.int32]:
        rows, token = [], 0
        for position, count, pages in sequences:
            require(len(pages.numbers) == 2, "a state to read and one to write")
            rows.append((token, count, position, *pages.numbers))
            token += count
        self.count.set(len(rows))
        return np.array(rows, np.int32)


class Places(Runs):
    """A step's tokens, as attention.cl reads them."""

    def __init__(self, tokens: Extent, memory: KeysAndValues) -> None:
        super().__init__(tokens)
        self._tokens, self._memory, self.pieces = tokens, memory, Extent(MIXES_BYTES)

    def arranged(self, sequences: Sequence[Place], unmasked: Container[int]) -> NDArray[np.int32]:
        tokens, heads, window = self._tokens.view[0], self._memory.heads, self._memory.window
        rows, start, stretches = [], 3 * tokens, 1
        for number, (position, count, pages) in enumerate(sequences):
            stop, first_page = position + count, first_page_seen(position, window)
            is_held = pages.first <= first_page and stop <= (pages.first + len(pages.numbers)) * PAGE_TOKENS
            require(is_held or not count, "a page for every token")
            last = stop - 1 if number in unmasked else 0
            for own in range(position, stop):
                rows += [own, max(own, last), start - pages.first]
            start += len(pages.numbers)
            stretches = max(
                stretches, (stop - 1) // PAGE_TOKENS // STRETCH_PAGES + 1 - first_page // STRETCH_PAGES
            )
        require(len(rows) == 3 * tokens, "a place for each token")
        fits = 4 * tokens * heads.kv * heads.group * stretches * (heads.size + 2) <= MIXES_BYTES
        self.pieces.set(stretches if fits and tokens * heads.kv < _ENOUGH_GROUPS else 1)
        return np.concatenate([np.array(rows, np.int32), *(pages.numbers for *_, pages in sequences)])
