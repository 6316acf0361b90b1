"""Where Stoker keeps its caches, and how it writes a file."""

import errno
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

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
    partial = _partial(destination)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_file(destination: Path, *, replace: bool) -> Iterator[BinaryIO]:
    """Like `atomic_path`, but on Linux even a killed process leaves nothing: the file is named when whole.

    Without `replace`, a destination that is there by then raises FileExistsError.
    """
    partial = _partial(destination)
    try:
        unnamed = _unnamed_file(destination.parent)
        with unnamed or partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed:  # a folder's descriptor makes Python follow the link, and is otherwise unused
                os.link(_address(file), partial, src_dir_fd=file.fileno())
        if not replace and os.path.lexists(destination):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(destination))
        partial.replace(destination)
    finally:
        remove([partial])


@contextmanager
def scratch_path(folder: Path) -> Iterator[Path]:
    """A path for a file that goes when the block ends. On Linux, a kill leaves only a link to nothing."""
    path = _partial(folder / "scratch")
    with _unnamed_file(folder) or nullcontext() as unnamed:
        try:
            if unnamed:
                path.symlink_to(_address(unnamed))
            yield path
        finally:
            remove([path])


def _partial(destination: Path) -> Path:
    return destination.with_name(f".{destination.name[:48]}.{secrets.token_hex(4)}.partial")


def _unnamed_file(folder: Path) -> BinaryIO | None:
    """None where the system, or the folder's file system, has no such files."""
    if sys.platform == "linux" and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _address(file: BinaryIO) -> str:
    return f"/proc/self/fd/{file.fileno()}"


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
