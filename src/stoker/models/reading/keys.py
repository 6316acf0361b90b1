"""The metadata keys under an architecture's name, with the types and ranges that make them safe."""

import math

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.gguf import GGUFFile

_LARGEST = 2**31 - 1


class Keys:
    def __init__(self, file: GGUFFile) -> None:
        self.file = file
        self.family = file.metadata.text("general.architecture")
        self._metadata = file.metadata
        # Each layer has some tensors, which bounds their count.
        self._stated_layers = self.size("block_count", high=len(file.tensors))
        # The last ones may be heads that predict further tokens, which generation does not need.
        self.layers = range(self._stated_layers - self.count("nextn_predict_layers", self._stated_layers - 1))

    def has(self, key: str) -> bool:
        return f"{self.family}.{key}" in self._metadata

    def size(self, key: str, default: int | None = None, *, high: int = _LARGEST) -> int:
        return self._metadata.integer(f"{self.family}.{key}", default, low=1, high=high)

    def count(self, key: str, high: int = _LARGEST) -> int:
        """Zero if it is missing."""
        return self._metadata.integer(f"{self.family}.{key}", 0, high=high)

    def number(self, key: str, default: float | None, low: float = 0, high: float = math.inf) -> float:
        return self._metadata.number(f"{self.family}.{key}", default, low=low, high=high)

    def flag(self, key: str, default: bool) -> bool:
        return self._metadata.flag(f"{self.family}.{key}", default)

    def text(self, key: str, default: str) -> str:
        return self._metadata.text(f"{self.family}.{key}", default)

    def layer_size(self, key: str, layer: int, default: int | None = None) -> int:
        """From one number for all layers, or a list with one for each."""
        size = self._of_layer(key, layer)
        if size is None:
            return self.size(key, default)
        if not 1 <= size <= _LARGEST:
            raise self.wrong(key, f"a list of whole numbers from 1 to {_LARGEST}")
        return size

    def in_pattern(self, key: str, layer: int, period: int) -> bool:
        """From a list with a flag for each layer, or else a period whose last layer is left out."""
        flag = self._of_layer(key, layer)
        if flag is not None:
            return bool(flag)
        period = self.count(key) if self.has(key) else period
        return not period or (layer + 1) % period != 0

    def wrong(self, key: str, expected: str) -> ModelFileError:
        return self._metadata.wrong(f"{self.family}.{key}", expected)

    def unsupported(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{self.file.path.name} cannot be run. It has {what}.")

    def _of_layer(self, key: str, layer: int) -> int | None:
        if isinstance(self._metadata.get(f"{self.family}.{key}", 0), int):
            return None
        values = self._metadata.numbers(f"{self.family}.{key}")
        if not len(self.layers) <= len(values) <= self._stated_layers or values.dtype.kind not in "iub":
            raise self.wrong(key, f"a whole number, or one for each of the {len(self.layers)} layers")
        return int(values[min(layer, len(values) - 1)])  # a head that is not listed is like the last layer
