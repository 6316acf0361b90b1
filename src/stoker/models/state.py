"""What a sequence carries from step to step, and the ragged batch that a step takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from stoker.kernels.kv import Heads, PageTable


@dataclass(frozen=True)
class StateSpec:
    """What a layer remembers of a sequence. Layers with equal specs keep it in the same pages."""

    heads: Heads

    def page_bytes(self, layers: int) -> int:
        return layers * self.heads.layer_bytes


class LayerState(Protocol):
    """One sequence's memory in the layers of one `StateSpec`."""

    @property
    def pages(self) -> PageTable: ...

    def reserve(self, length: int) -> None:
        """Makes room for the sequence's first `length` tokens."""

    def can_rewind(self, length: int) -> bool:
        """Whether it can go back to `length` tokens. A window or a recurrence may have forgotten them."""

    def rewind(self, length: int) -> None:
        """Forgets all but `length` tokens and gives back the room. Every state can rewind to 0."""


@dataclass(frozen=True)
class Feed:
    """One sequence's part of a step: its next tokens, of which the last `outputs` give logits."""

    tokens: Sequence[int]
    position: int
    states: Mapping[StateSpec, LayerState]
    outputs: int
