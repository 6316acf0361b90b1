"""Keeps glibc from holding on to what the server's many threads have freed. Elsewhere it does nothing."""

import ctypes
import os
import sys

_M_ARENA_MAX = -8
_ARENAS = 2


def share_arenas() -> None:
    """By default there are eight for each core, and each grows to the most that its threads ever took."""
    if "MALLOC_ARENA_MAX" not in os.environ:
        _call("mallopt", _M_ARENA_MAX, _ARENAS)


def give_back_to_system() -> None:
    _call("malloc_trim", 0)


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
