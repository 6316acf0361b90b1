"""What the converter needs to know about a family of models."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker.files.metadata import Metadata


@dataclass(frozen=True)
class Placement:
    """What becomes of one tensor of a checkpoint."""

    name: str
    """Its name in GGUF."""
    shape: tuple[int, ...]
    rotary_head: int | None = None
    """The rows in a head, if they are reordered: transformers rotates row i with row i + half, GGUF's
    llama rotates neighbours."""
    required: bool = True


class Family(Protocol):
    metadata: dict[str, Any]
    """`general.architecture` and the keys under it."""
    computed_tensors: dict[str, NDArray[np.float32]]
    """Tensors that follow from the configuration alone."""

    def __init__(self, config: Metadata) -> None:
        """Read config.json, refusing what GGUF or Stoker cannot express."""

    def placements(self) -> dict[str, Placement]:
        """By name in the checkpoint, in the order of writing."""

    def ignores(self, name: str) -> bool:
        """Whether a tensor of the checkpoint is a leftover that the model does not use."""
