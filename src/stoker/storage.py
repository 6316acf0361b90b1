"""Where Stoker keeps its caches, and how it writes a file."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

_LOCK_POLL_SECONDS = 0.5


def expanded(path: str) -> Path:
    """With `~` as the user's folder. A name such as `~$notes.txt` stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's method raises for an unknown user


def home() -> Path:
    """The folder of all caches: `STOKER_HOME`, or the system's place for them."""
    chosen = os.environ.get("STOKER_HOME")
    return expanded(chosen) if chosen else platformdirs.user_cache_path("stoker", appauthor=False)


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


@contextmanager
def only_writer(folder: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Be the only process that writes in a folder. The system drops the lock of one that dies."""
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / "lock")
    while not lock.is_locked:
        try:
            lock.acquire(timeout=_LOCK_POLL_SECONDS)
        except filelock.Timeout:
            waiting()
    try:
        remove(folder.glob(".*.partial"))  # left by a process that was killed
        yield
    finally:
        lock.release()


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # Windows keeps a file that is open
            path.unlink()
