"""Which layers are of which type."""

from collections.abc import Mapping

from stoker.errors import UnsupportedError
from stoker.files.metadata import Metadata

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"


def all_but_last(layers: range, period: int) -> list[bool]:
    """False for the last layer of each period."""
    return [(layer + 1) % period != 0 for layer in layers]


def layers_of_type(
    config: Metadata, kind: str, default: list[bool], older: Mapping[str, str] = {}
) -> list[bool]:
    """For each layer, whether it is of this kind. The others must have full attention.

    `older` has the names that earlier releases of transformers gave the types.
    """
    if "layer_types" not in config:
        return default
    types = [older.get(name, name) for name in config.texts("layer_types")]
    if len(types) != len(default):
        raise config.wrong("layer_types", f"a list of {len(default)}, one for each layer")
    if others := sorted(set(types) - {kind, FULL}):
        raise UnsupportedError(f"{config.origin} has layers of the type {others[0]!r}, not {kind} or {FULL}.")
    return [name == kind for name in types]
