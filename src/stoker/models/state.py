"""What a sequence carries from step to step. Its pages hold the same bytes on every device."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stoker.models.padding import ROW_MULTIPLE, round_up

PAGE_TOKENS = 64  # also attention's tile, so changing it changes the bits
_VECTOR = 16  # numbers: the parts of a page are padded to whole vectors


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
    def padded_size(self) -> int:
        return round_up(self.size, _VECTOR)

    @property
    def block(self) -> int:
        """The dimensions that share a scale."""
        return self.size if self.kv_type == "F16" else math.gcd(self.padded_size, 32)

    @cached_property
    def tile(self) -> np.dtype[np.void]:
        """One key-value head's part of a page. Keys lie by dimension and values by position."""
        keys, values = (self.size, PAGE_TOKENS), (PAGE_TOKENS, self.padded_size)
        if self.kv_type == "F16":
            return np.dtype([("keys", "u2", keys), ("values", "u2", values)])  # the bits of halves
        blocks = self.padded_size // self.block
        return np.dtype(
            [
                ("keys", "i1", keys),
                ("key_scales", "u2", (blocks, PAGE_TOKENS)),
                ("values", "i1", values),
                ("value_scales", "u2", (PAGE_TOKENS, blocks)),
            ]
        )

    @property
    def layer_bytes(self) -> int:
        return self.kv * self.tile.itemsize

    def cleared_from(self, page: NDArray[np.uint8], slot: int) -> NDArray[np.uint8]:
        """A copy without the later slots, which hold whatever another sequence left."""
        cleared = page.copy()
        for name in self.tile.names or ():
            part = cleared.view(self.tile)[name]
            (part.swapaxes(1, 2) if name.startswith("key") else part)[:, slot:] = 0
        return cleared


@dataclass(frozen=True)
class DeltaHeads:
    """Of Gated DeltaNet. Value head h takes the query and key of head h % keys."""

    keys: int
    key_size: int
    values: int
    value_size: int
    taps: int

    @property
    def value_width(self) -> int:
        return self.values * self.value_size

    @property
    def channels(self) -> int:
        """The queries, the keys and the values, in that order."""
        return 2 * self.keys * self.key_size + self.value_width

    @property
    def strip(self) -> int:
        """A matrix's columns do not meet, so it is kept in strips that fit a cache."""
        return math.gcd(self.value_size, 2 * _VECTOR)

    @cached_property
    def layer(self) -> np.dtype[np.void]:
        """`matrices` is [strip, key dimension, column]; `history` is the last inputs, oldest first."""
        history = (self.taps - 1, round_up(self.channels, ROW_MULTIPLE))
        matrices = (round_up(self.value_width * self.key_size, _VECTOR),)
        return np.dtype([("history", "f4", history), ("matrices", "f4", matrices)])

    @property
    def layer_bytes(self) -> int:
        return self.layer.itemsize


@dataclass(frozen=True)
class KeysAndValues:
    """Of every earlier token, or of a window that counts the token itself."""

    heads: Heads
    window: int | None = None

    def most_pages(self, length: int, batch: int) -> int:
        """That a sequence holds at once on its way to `length` tokens, `batch` at a time."""
        pages = -(-length // PAGE_TOKENS)
        return pages if self.window is None else min(pages, -(-(self.window + batch - 2) // PAGE_TOKENS) + 1)


@dataclass(frozen=True)
class Recurrence:
    """A state of fixed size: a page for the start of a step, and one for its end."""

    heads: DeltaHeads

    def most_pages(self, length: int, batch: int) -> int:
        return 2


StateSpec = KeysAndValues | Recurrence
"""What a layer remembers of a sequence. Layers with equal specs keep it in the same pages."""


def first_page_seen(position: int, window: int | None) -> int:
    return 0 if window is None else max(position + 1 - window, 0) // PAGE_TOKENS
