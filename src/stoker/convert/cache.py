"""Converted models, kept under `storage.home()`: one folder a source, one file a type."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stoker import storage
from stoker.errors import ModelFileError
from stoker.files.diagnosis import open_binary
from stoker.files.header import read_header
from stoker.progress import Progress

CONVERTER_VERSION = 1
"""Raise this whenever the same source would convert to other bytes."""

_SAMPLE_BYTES = 16 * 1024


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
        if is_sound(path):
            return path
        with self.writing(progress):
            if not is_sound(path):  # the lock's last holder may have made it
                with storage.atomic_path(path) as partial:
                    write(partial)
                storage.remove(set(self.folder.glob(f"{self._label}-{type_name}-v*.gguf")) - {path})
        return path

    @contextmanager
    def writing(self, progress: Progress) -> Iterator[None]:
        task = f"Waiting for another process to convert {self._label}"
        try:
            with storage.only_writer(self.folder, lambda: progress(task, 0, 0)):
                yield
        except OSError as error:
            raise ModelFileError(
                f"Cannot write to the cache {self.folder.parent}: {error.strerror or error}. "
                "Set STOKER_HOME to a folder that you can write, on a disk with room."
            ) from error


def is_present(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path's method raises where it may not look


def is_sound(path: Path) -> bool:
    """Whether a conversion is there and whole. One that is not is made again."""
    try:
        return is_present(path) and bool(read_header(path).tensors)
    except ModelFileError:
        return False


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
