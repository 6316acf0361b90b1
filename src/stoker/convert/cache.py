"""Converted models, kept under `storage.home()`: one folder a source, one file a type."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stoker import storage
from stoker.errors import ModelFileError
from stoker.files.diagnosis import open_binary
from stoker.progress import Progress

CONVERTER_VERSION = 1
"""Raise this whenever the same source would convert to other bytes."""

_SAMPLE_BYTES = 16 * 1024
_LOCK_POLL_SECONDS = 0.5


class CacheEntry:
    """What is kept for one source: a folder's absolute path, or a hub name."""

    def __init__(self, label: str, source: str) -> None:
        self._label = re.sub(r"[^A-Za-z0-9_.-]+", "_", label).strip(".")[:60] or "model"
        self.folder = storage.home().absolute() / "models" / f"{self._label}-{digest([source])}"

    def conversion(self, type_name: str, contents: str) -> Path:
        """Where the conversion belongs. `contents` changes when the source does."""
        return self.folder / f"{self._label}-{type_name}-v{CONVERTER_VERSION}-{contents}.gguf"

    def convert_once(
        self, type_name: str, contents: str, write: Callable[[Path], None], progress: Progress
    ) -> Path:
        path = self.conversion(type_name, contents)
        if is_present(path):
            return path
        with self.writing(progress):
            if not is_present(path):  # the lock's last holder may have made it
                with storage.atomic_path(path) as partial:
                    write(partial)
                _remove(set(self.folder.glob(f"{self._label}-{type_name}-v*.gguf")) - {path})
        return path

    @contextmanager
    def writing(self, progress: Progress) -> Iterator[None]:
        """Be the only writer in the folder. The system drops the lock of a process that dies."""
        import filelock

        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.folder / "lock")
            while not lock.is_locked:
                try:
                    lock.acquire(timeout=_LOCK_POLL_SECONDS)
                except filelock.Timeout:
                    progress(f"Waiting for another process to convert {self._label}", 0, 1)
            try:
                _remove(self.folder.glob(".*.partial"))  # left by a process that was killed
                yield
            finally:
                lock.release()
        except OSError as error:
            raise ModelFileError(
                f"Cannot write to the cache {self.folder.parent}: {error.strerror or error}. "
                "Set STOKER_HOME to a folder that you can write, on a disk with room."
            ) from error


def is_present(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path's method raises where it may not look


def digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()[:12]


def fingerprint(paths: Iterable[Path]) -> str:
    """Names, sizes, times and, since some tools pin times, each file's start, middle and end."""
    parts: list[object] = []
    for path in sorted(paths):
        with open_binary(path) as file:
            status = os.fstat(file.fileno())
            sample = hashlib.sha256()
            for position in (0, status.st_size // 2, max(0, status.st_size - _SAMPLE_BYTES)):
                file.seek(position)
                sample.update(file.read(_SAMPLE_BYTES))
        parts.append((path.name, status.st_size, status.st_mtime_ns, sample.hexdigest()))
    return digest(parts)


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # Windows keeps a file that is open
            path.unlink()
