"""Checks on the numbers that callers pass, with errors that name the argument."""

import numbers
import reprlib
import typing
from collections.abc import Iterable, Mapping, Set

from stoker.errors import InputError
from stoker.system.cores import MAX_THREADS, default_threads


def whole_number(name: str, value: object, low: int = 0, high: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {_shown(value)}.")
    return int(value)


def thread_count(threads: object) -> int:
    return default_threads() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)


def number(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value < low or not value <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {_shown(value)}.")
    return float(value)


def token_ids(tokens: object, vocabulary: int) -> list[int]:
    unordered_or_text = (Mapping, Set, str, bytes, bytearray)
    if (
        isinstance(tokens, unordered_or_text)
        or not isinstance(tokens, Iterable)
        or getattr(tokens, "ndim", 1) != 1
    ):
        raise InputError(f"Expected a flat list of token ids, not {_shown(tokens)}.")
    return [
        token
        if type(token) is int and 0 <= token < vocabulary
        else whole_number("A token id", token, 0, vocabulary - 1)
        for token in tokens
    ]


def _shown(value: object) -> str:
    too_long = isinstance(value, int) and value.bit_length() > 256
    return "a number that long" if too_long else " ".join(reprlib.repr(value).split())


def is_type(given: object) -> bool:
    """A class, or one such as `list[str]` or `int | None`."""
    return isinstance(given, type) or typing.get_origin(given) is not None
