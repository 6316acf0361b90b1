"""Where Stoker keeps its caches, and how it writes a file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def home() -> Path:
    """The folder of all caches: `STOKER_HOME`, or the system's place for them."""
    chosen = os.environ.get("STOKER_HOME")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("stoker", appauthor=False)


@contextmanager
def atomic_path(destination: Path) -> Iterator[Path]:
    """A path to write in place of `destination`, which gets the whole file or stays as it was."""
    partial = destination.with_name(f".{destination.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)
