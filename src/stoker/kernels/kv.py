"""The layout of KV pages, and how a ragged batch tells the kernels where its pages are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stoker.jit.builder import Builder
from stoker.jit.kernel import Argument, Extent
from stoker.jit.targets.base import LANES
from stoker.jit.types import I64, U8, U16, Layout
from stoker.jit.values import Record, Value
from stoker.kernels.buffers import require, round_up

PAGE_TOKENS = 64  # also attention's tile, so changing it changes the bits
SPAN_TOKENS = 16
_SPAN = Layout(token=I64, count=I64, position=I64, pages=I64)


@dataclass(frozen=True)
class Heads:
    """Each of `kv` key-value heads serves `group` query heads."""

    kv: int
    group: int
    size: int

    @property
    def query_width(self) -> int:
        return self.kv * self.group * self.size

    @property
    def kv_width(self) -> int:
        return self.kv * self.size

    @property
    def layer_bytes(self) -> int:
        """What one layer takes of a page: a tile for each key-value head."""
        return self.kv * self.tile.size

    @property
    def padded_size(self) -> int:
        return round_up(self.size, LANES)

    @cached_property
    def tile(self) -> Layout:
        """F16. Keys are [dimension, position] and values [position, dimension]: no sum crosses lanes."""
        return Layout(keys=U16[self.size * PAGE_TOKENS], values=U16[PAGE_TOKENS * self.padded_size])


@dataclass(frozen=True)
class PageTable:
    """A sequence's pages, as addresses. Its maker keeps the pages alive and vouches for their size."""

    addresses: NDArray[np.int64]
    page_bytes: int


class Spans:
    """A step's tokens, cut into runs of one sequence that lie within one page."""

    def __init__(self, tokens: Extent, page_bytes: int) -> None:
        self.tokens = tokens
        self.page_bytes = page_bytes
        self.count = Extent(tokens.capacity)
        self.count.set(0)
        self._table = np.zeros((tokens.capacity, len(_SPAN.fields)), np.int64)
        self._in_use: Sequence[object] = ()

    def set(self, sequences: Sequence[tuple[int, int, PageTable]]) -> None:
        """For each sequence in the batch's order: its first position, its token count and its pages."""
        rows, token = [], 0
        for position, count, pages in sequences:
            stop = position + count
            require(position >= 0 and stop <= len(pages.addresses) * PAGE_TOKENS, "a page for every token")
            require(pages.page_bytes == self.page_bytes, "pages of this model")
            while position < stop:
                length = min(stop - position, SPAN_TOKENS - position % SPAN_TOKENS)
                rows.append((token, length, position, pages.addresses.ctypes.data))
                token, position = token + length, position + length
        require(token == self.tokens.cell[0] > 0, "a place for each token")
        self._table[: len(rows)] = rows
        self.count.set(len(rows))
        self._in_use = sequences

    def arguments(self, heads: Heads, layer: int) -> dict[str, Argument]:
        """What `Span` reads. `layer` counts the layers that share these pages."""
        require(0 <= layer < self.page_bytes // heads.layer_bytes, "a layer within the page")
        return {"spans": self._table, "span_count": self.count, "layer_offset": layer * heads.layer_bytes}


class Span:
    """In a kernel, one unit of work: a span's tokens for one key-value head."""

    def __init__(self, k: Builder, heads: Heads, unit: Value) -> None:
        count = k.extent("span_count")
        span = k.array("spans", U8).record(_SPAN, unit % count)
        self.head = unit // count
        self.token, self.count, self.position = span["token"][0], span["count"][0], span["position"][0]
        self._pages = span["pages"][0].pointer_to(I64)
        self._offset = k.integer("layer_offset") + self.head * heads.tile.size
        self._layout = heads.tile

    def tile(self, page: Value) -> Record:
        return (self._pages[page] + self._offset).pointer_to(U8).record(self._layout)
