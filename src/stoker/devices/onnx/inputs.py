"""Filling a text model's inputs, whichever of the usual ones its graph has, for one sequence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.devices.onnx.session import Port, Session
from stoker.errors import UnsupportedError
from stoker.files.metadata import Metadata

Pasts = Mapping[str, NDArray[Any]]
"""Keys and values, by the name of the input that takes each."""

_ROLES = {
    "input_ids": "ids",
    "attention_mask": "mask",
    "input_mask": "mask",
    "token_type_ids": "types",
    "segment_ids": "types",
    "position_ids": "positions",
    "cache_position": "positions",
    "use_cache_branch": "branch",
    "num_logits_to_keep": "kept",
    "logits_to_keep": "kept",
}
_OF_TOKENS = ("ids", "mask", "types", "positions")


@dataclass(frozen=True)
class Past:
    present: str  # the output that replaces it
    axis: int  # of its tokens
    empty: NDArray[Any]

    @property
    def token_bytes(self) -> int:
        return self.empty.itemsize * math.prod(filter(None, self.empty.shape))


class TokenInputs:
    def __init__(self, session: Session, config: Metadata, first_position: int = 0) -> None:
        self._ports, self._first = session.inputs, first_position
        self._padding = config.integer("pad_token_id", 0, low=-1) if first_position else 0
        self.pasts: dict[str, Past] = {}
        self.roles: dict[str, str] = {}
        for name, port in session.inputs.items():
            if name in _ROLES and port.dtype and len(port.shape) <= 2:
                self.roles[name] = _ROLES[name]
            elif past := _past(port, session, config):
                self.pasts[name] = past
            else:
                raise UnsupportedError(
                    f"{session.path.name} has the input {port}, which Stoker cannot fill. It fills "
                    "input_ids, attention_mask, token_type_ids, position_ids, use_cache_branch and pasts."
                )
        if (ids := session.inputs.get("input_ids")) is None:
            raise UnsupportedError(f"{session.path.name} has no input named input_ids.")
        self.fixed_length = ids.size(1)
        can_pad = "mask" in self.roles.values() or self.fixed_length in (None, 1)
        if ids.size(0) not in (None, 1) or not can_pad:
            raise UnsupportedError(f"{session.path.name} takes only {ids}. Export it with dynamic axes.")

    def fill(
        self, ids: Sequence[int], types: Sequence[int] = (), pasts: Pasts | None = None, seen: int = 0
    ) -> dict[str, NDArray[Any]]:
        """For tokens that follow the first `seen` of `pasts`, padded only if the graph's length is fixed."""
        padding = (self.fixed_length or len(ids)) - len(ids)
        start = self._first + seen
        values = {
            "ids": [*ids, *[self._padding] * padding],
            "mask": np.arange(seen + len(ids) + padding) < seen + len(ids),
            "types": [*types, *[0] * (len(ids) + padding - len(types))],
            "positions": np.arange(start, start + len(ids) + padding),
            "branch": seen > 0,
            "kept": len(ids),
        }
        inputs = {}
        for name, role in self.roles.items():
            port = self._ports[name]
            rank = len(port.shape) or (2 if role in _OF_TOKENS else 0)
            inputs[name] = np.array(values[role], port.dtype, ndmin=rank)
        for name, past in self.pasts.items():
            kept = pasts[name][(slice(None),) * past.axis + (slice(seen),)] if pasts and seen else past.empty
            inputs[name] = np.ascontiguousarray(kept)
        return inputs


def _past(port: Port, session: Session, config: Metadata) -> Past | None:
    """An input with an output of the same name, but for "present", and one axis that counts tokens."""
    twins = (port.name.replace(old, "present", 1) for old in ("past_key_values", "past"))
    present = next((name for name in twins if name != port.name and name in session.outputs), None)
    shape = [
        1 if isinstance(size, str) and (axis == 0 or "batch" in size) else size
        for axis, size in enumerate(port.shape)
    ]
    if len(shape) == 4 and "num_attention_heads" in config:  # [batch, head, token, width]
        heads = config.integer("num_attention_heads", low=1)
        width = config.integer("head_dim", config.integer("hidden_size", 0) // heads)
        for axis, stated in ((1, config.integer("num_key_value_heads", heads)), (3, width)):
            shape[axis] = port.size(axis) or stated
    free = [axis for axis, size in enumerate(shape) if isinstance(size, str)]
    if present is None or port.dtype is None or len(free) != 1:
        return None
    return Past(present, free[0], np.zeros([0 if isinstance(n, str) else n for n in shape], port.dtype))
