"""A model's metadata, read with the type and range that the caller needs."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ModelFileError


class Metadata(Mapping[str, Any]):
    """Values are bool, int, float, str, a NumPy array of numbers, or a list of strings or arrays.

    A getter with no default refuses a missing key.
    """

    def __init__(self, values: Mapping[str, Any], origin: str = "the model") -> None:
        self._values = values
        self.origin = origin

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def integer(self, key: str, default: int | None = None, *, low: int = 0, high: int = 2**31 - 1) -> int:
        value = self._find(key, default)
        if type(value) is not int or not low <= value <= high:
            raise self.wrong(key, f"a whole number from {low} to {high}")
        return value

    def number(
        self, key: str, default: float | None = None, *, low: float = -math.inf, high: float = math.inf
    ) -> float:
        value = self._find(key, default)
        if type(value) not in (int, float) or not math.isfinite(value) or not low <= value <= high:
            raise self.wrong(key, f"a finite number from {low:g} to {high:g}")
        return float(value)

    def flag(self, key: str, default: bool | None = None) -> bool:
        value = self._find(key, default)
        if not isinstance(value, bool):
            raise self.wrong(key, "true or false")
        return value

    def text(self, key: str, default: str | None = None) -> str:
        value = self._find(key, default)
        if not isinstance(value, str):
            raise self.wrong(key, "a string")
        return value

    def texts(self, key: str) -> list[str]:
        value = self._find(key, None)
        if not isinstance(value, list) or not set(map(type, value)) <= {str}:
            raise self.wrong(key, "a list of strings")
        return value

    def numbers(self, key: str) -> NDArray[Any]:
        value = self._find(key, None)
        if not isinstance(value, np.ndarray):
            raise self.wrong(key, "a list of numbers")
        return value

    def wrong(self, key: str, expected: str) -> ModelFileError:
        found = reprlib.repr(self._values[key]) if key in self._values else "missing"
        return ModelFileError(f"{self.origin}: {key} should be {expected}, but is {found}.")

    def _find(self, key: str, default: object) -> Any:
        return self._values.get(key, default)
