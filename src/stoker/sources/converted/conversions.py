"""Converted models, kept under `storage.home()`: one folder a source, one file a type."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stoker.errors import ModelFileError
from stoker.files.diagnosis import open_binary
from stoker.files.header import read_header
from stoker.progress import Progress
from stoker.system import storage
from stoker.system.seals import SUFFIX, Seal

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

    def contents_of(self, sources: Sequence[Path], progress: Progress) -> str:
        """Their fingerprint. If they changed in a way that it misses, their conversions go."""
        contents = fingerprint(sources)
        seals = [
            Seal(path, self.folder / f"source-{digest([contents, str(path)])}{SUFFIX}") for path in sources
        ]
        verdicts = [seal.holds() for seal in seals]
        if not all(verdicts):
            if False in verdicts:
                with self.writing(progress):
                    for stale in list(self.folder.glob(f"*-{contents}.gguf")):
                        stale.unlink()
            for seal in seals:
                seal.make()
            storage.remove(
                set(self.folder.glob(f"source-{'?' * 12}{SUFFIX}")) - {seal.path for seal in seals}
            )
        return contents

    def convert_once(
        self, type_name: str, contents: str, write: Callable[[Path], None], progress: Progress
    ) -> Path:
        path = self.conversion(type_name, contents)
        if is_sound(path):
            return path
        try:
            with self.writing(progress):
                if not is_sound(path):  # the lock's last holder may have made it
                    with storage.atomic_path(path) as partial:
                        write(partial)
                    (seal := Seal(path)).make()
                    of_this_type = self.folder.glob(f"{self._label}-{type_name}-v*.gguf*")
                    storage.remove(set(of_this_type) - {path, seal.path})
        except ModelFileError:
            if not adopt(path):
                raise
        return path

    @contextmanager
    def writing(self, progress: Progress) -> Iterator[None]:
        task = f"Waiting for another process to convert {self._label}"
        try:
            with storage.only_writer(self.folder, lambda: progress(task, 0, 0)):
                for folder in self.folder.parent.iterdir():  # a killed conversion's source may never return
                    storage.sweep(folder)
                yield
        except OSError as error:
            raise ModelFileError(
                f"Cannot write to the cache {self.folder.parent}: {error.strerror or error}. "
                "Set STOKER_HOME to a folder that you can write, on a disk with room."
            ) from error


def is_present(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path's method raises where it may not look


def is_sound(path: Path) -> bool:
    """Whether a conversion is there, and known to be as it was written. Any other is made again."""
    storage.sweep(path.parent)
    return _has_tensors(path) and bool(Seal(path).holds())


def adopt(path: Path) -> bool:
    """Seal a conversion that has no seal and cannot be made again, as it is. False for any other."""
    seal = Seal(path)
    if unsealed := _has_tensors(path) and seal.holds() is None:
        seal.make()
    return unsealed


def _has_tensors(path: Path) -> bool:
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
