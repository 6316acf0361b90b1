"""The pages of a sequence's state, and how a ragged batch tells the kernels where they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stoker.jit.builder import Builder
from stoker.jit.kernel import Argument, Extent
from stoker.jit.types import I64, U8, Layout
from stoker.jit.values import Record, Value
from stoker.kernels.buffers import require
from stoker.kernels.tiles import PAGE_TOKENS, TILES, HalfTile

SPAN_TOKENS = 16
_SPAN = Layout(token=I64, count=I64, position=I64, pages=I64)


@dataclass(frozen=True)
class Heads:
    """Each of `kv` key-value heads serves `group` query heads."""

    kv: int
    group: int
    size: int
    kv_type: str = "F16"

    @property
    def query_width(self) -> int:
        return self.kv * self.group * self.size

    @property
    def kv_width(self) -> int:
        return self.kv * self.size

    @property
    def layer_bytes(self) -> int:
        """What one layer takes of a page: a tile for each key-value head."""
        return self.kv * self.tile.layout.size

    @cached_property
    def tile(self) -> HalfTile:
        return TILES[self.kv_type](self.size)


@dataclass(frozen=True)
class PageTable:
    """A sequence's pages, as addresses. Its maker keeps the pages alive and vouches for their size."""

    addresses: NDArray[np.int64]
    page_bytes: int
    first: int = 0  # the pages before this one are gone


Place = tuple[int, int, PageTable]
"""A sequence in a step: its first position, its token count and its pages."""


def first_page_seen(position: int, window: int | None) -> int:
    """A window counts the token itself."""
    return 0 if window is None else max(position + 1 - window, 0) // PAGE_TOKENS


class Runs:
    """A step's tokens, as runs of one sequence."""

    def __init__(self, tokens: Extent, page_bytes: int) -> None:
        self.tokens = tokens
        self.page_bytes = page_bytes
        self.count = Extent(tokens.capacity)
        self.count.set(0)
        self._table = np.zeros((tokens.capacity, len(_SPAN.fields)), np.int64)
        self._in_use: Sequence[object] = ()

    def set(self, sequences: Sequence[Place]) -> None:
        """In the batch's order."""
        rows, token = [], 0
        for position, count, pages in sequences:
            require(pages.page_bytes == self.page_bytes and position >= 0, "pages of this model")
            for length in self._lengths(position, count, pages) if count else ():
                rows.append((token, length, position, pages.addresses.ctypes.data))
                token, position = token + length, position + length
        require(token == self.tokens.cell[0], "a place for each token")
        if rows:
            self._table[: len(rows)] = rows
        self.count.set(len(rows))
        self._in_use = sequences

    def arguments(self, layer_bytes: int, layer: int) -> dict[str, Argument]:
        """What `Span` reads. `layer` counts the layers that share these pages."""
        require(0 <= layer < self.page_bytes // layer_bytes, "a layer within the page")
        return {"spans": self._table, "span_count": self.count, "layer_offset": layer * layer_bytes}

    def _lengths(self, position: int, count: int, pages: PageTable) -> list[int]:
        """A recurrence takes a sequence's tokens whole, from its first page to its second."""
        require(len(pages.addresses) == 2, "a state to read and one to write")
        return [count]


class Spans(Runs):
    """Short runs that lie within one KV page."""

    def __init__(self, tokens: Extent, page_bytes: int, window: int | None = None) -> None:
        super().__init__(tokens, page_bytes)
        self.window = window

    def _lengths(self, position: int, count: int, pages: PageTable) -> list[int]:
        stop, lengths = position + count, []
        require(stop <= len(pages.addresses) * PAGE_TOKENS, "a page for every token")
        require(pages.first <= first_page_seen(position, self.window), "the pages of the window")
        while position < stop:
            lengths.append(min(stop - position, SPAN_TOKENS - position % SPAN_TOKENS))
            position += lengths[-1]
        return lengths


class Span:
    """In a kernel, one unit of work: a run's tokens for one part of a layer, such as a head."""

    def __init__(self, k: Builder, unit: Value) -> None:
        count = k.extent("span_count")
        span = k.array("spans", U8).record(_SPAN, unit % count)
        self.part = unit // count
        self.token, self.count, self.position = span["token"][0], span["count"][0], span["position"][0]
        self._pages = span["pages"][0].pointer_to(I64)
        self._offset = k.integer("layer_offset")

    def layer(self, page: Value | int, layout: Layout) -> Record:
        return (self._pages[page] + self._offset).pointer_to(U8).record(layout)

    def tile(self, page: Value, heads: Heads) -> Record:
        return self.layer(page, heads.tile.layout) + self.part
