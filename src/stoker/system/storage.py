"""Where Stoker keeps its caches, and how it writes a file."""

import errno
import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

_LOCK_POLL_SECONDS = 0.5
_HIDDEN = re.compile(r"(\..*\.[0-9a-f]{8}\.partial)(\.lock)?", re.DOTALL)
_UNPAIRED_SECONDS = 60


def expanded(path: str) -> Path:
    """With `~` as the user's folder. A name such as `~$notes.txt` stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's method raises for an unknown user


def home() -> Path:
    """The folder of all caches: `STOKER_HOME`, or the system's place for them."""
    chosen = os.environ.get("STOKER_HOME")
    return expanded(chosen) if chosen else platformdirs.user_cache_path("stoker", appauthor=False)


def data_home() -> Path:
    """For what users made, which cannot be fetched again. Without `STOKER_HOME`, it is in no cache."""
    chosen = os.environ.get("STOKER_HOME")
    return (expanded(chosen) if chosen else platformdirs.user_data_path("stoker", appauthor=False)).absolute()


def weight_cache(model: Path, version: str) -> Path:
    return home() / "weights" / f"{model.stem[:60]}-{_place(model)}-{version}.panels"


def weight_caches(model: Path) -> list[Path]:
    """All that there are of a model's file, with their seals."""
    return list((home() / "weights").glob(f"*-{_place(model)}*.panels*"))


def _place(model: Path) -> str:
    return hashlib.sha256(os.fsencode(model.resolve())).hexdigest()[:16]


@contextmanager
def atomic_path(destination: Path, *, replace: bool = True) -> Iterator[Path]:
    """A path to write in place of `destination`, which gets the whole file or stays as it was.

    Without `replace`, a destination that is there by then raises FileExistsError.
    """
    with scratch_path(destination.parent, destination.name) as partial:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if not replace and os.path.lexists(destination):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(destination))
        partial.replace(destination)


@contextmanager
def atomic_file(destination: Path, *, replace: bool) -> Iterator[BinaryIO]:
    with atomic_path(destination, replace=replace) as partial, partial.open("xb") as file:
        yield file


@contextmanager
def scratch_path(folder: Path, name: str = "scratch") -> Iterator[Path]:
    """A hidden path for a file or a folder, which goes when the block ends or, after a kill, with `sweep`.

    A lock beside it tells that its writer lives: the system drops the lock of a process that dies.
    """
    import filelock

    sweep(folder)
    partial = folder / f".{name[:48]}.{secrets.token_hex(4)}.partial"
    marker = _marker(partial)
    marker.touch(exist_ok=False)  # filelock would make a folder that is missing
    lock = filelock.FileLock(marker, thread_local=False)
    try:
        with suppress(OSError):  # where nothing can be locked, nothing is swept either
            lock.acquire(blocking=False)
        yield partial
    finally:
        _discard(partial)
        lock.release()
        remove([marker])


def sweep(folder: Path) -> None:
    """Remove what killed writers left in a folder."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 - a Path for each of thousands of names is slow
    except OSError:
        return
    for name in {match[1] for name in names if name[0] == "." and (match := _HIDDEN.fullmatch(name))}:
        with suppress(OSError):  # which is also what a lock that is held raises
            _remove_if_abandoned(folder / name)


def _remove_if_abandoned(partial: Path) -> None:
    import filelock

    marker = _marker(partial)
    times = [path.lstat().st_mtime for path in (partial, marker) if os.path.lexists(path)]
    # A marker alone may be about to be locked, and a partial alone may be an older Stoker's.
    if len(times) == 2 or (times and time.time() - times[0] > _UNPAIRED_SECONDS):
        with filelock.FileLock(marker, timeout=0):
            _discard(partial)
        remove([marker])


def _marker(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}.lock")


def _discard(partial: Path) -> None:
    shutil.rmtree(partial, ignore_errors=True)
    remove([partial])


@contextmanager
def only_writer(folder: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Be the only process that writes in a folder."""
    with locked(folder / "lock", waiting):
        sweep(folder)
        yield


@contextmanager
def locked(path: Path, waiting: Callable[[], None]) -> Iterator[None]:
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=_LOCK_POLL_SECONDS)
        except filelock.Timeout:
            waiting()
    try:
        yield
    finally:
        lock.release()


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # Windows keeps a file that is open
            path.unlink()
