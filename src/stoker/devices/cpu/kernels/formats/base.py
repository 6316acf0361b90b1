"""What a weight format gives the matmul, the repacker and the embedding lookup.

A panel is `LANES` rows. Its block holds the rows' GGUF blocks interleaved, element by element of each
field, so one vector load gives the same element of every row, and a panel is as large as its rows.
The exception is in `widened`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.types import Layout
from stoker.devices.cpu.jit.values import Pointer, Record, Value
from stoker.devices.cpu.kernels.matmul.inputs import Encoding
from stoker.devices.cpu.kernels.matmul.prefetching import Ahead
from stoker.devices.cpu.targets.base import LANES


class Format(ABC):
    name: str
    layout: Layout  # of a block in a GGUF file
    encoding: Encoding  # of the input; its blocks are as long as the weights'
    decoded: Layout  # of a row's block in a form that needs no decoding. Every element has four bytes

    @cached_property
    def packed(self) -> Layout:
        return self.layout.interleaved(LANES)

    @property
    def for_vectors(self) -> "Format":
        """The same panels, as an embedder multiplies them. People store vectors, so those must not move."""
        return self

    def unpacked(self, panels: int = 1) -> Layout:
        """The decoded blocks of some panels, side by side."""
        return self.decoded.interleaved(panels * LANES)

    def rearrange(self, k: Builder, block: Record) -> None:  # noqa: B027
        """Changes a panel's block in place, once at load, where GGUF's order is slow to decode.

        The scratch has room for a copy of the block.
        """

    @abstractmethod
    def unpack(self, k: Builder, packed: Record, unpacked: Record, ahead: Ahead) -> None:
        """Fills the first `LANES` lanes of `unpacked`."""

    def prepare(self, k: Builder, unpacked: Record) -> None:  # noqa: B027
        """Fills what only a full tile of tokens needs, in all lanes of an unpacked block of 256 columns."""

    @abstractmethod
    def accumulate(
        self, k: Builder, block: Record, inputs: Sequence[Record], totals: Pointer, ahead: Ahead
    ) -> None:
        """Adds each input block's product with a packed or unpacked block to its totals, one a lane."""

    @abstractmethod
    def decode_row(self, k: Builder, unpacked: Record, lane: Value, out: Pointer) -> None:
        """Writes one row's weights as floats."""


def lanes_of(block: Record, field: str, element: Value | int = 0) -> Value:
    """One element of a field, for all rows of a block."""
    return block[field].load(element * block.layout.lanes, block.layout.lanes)
