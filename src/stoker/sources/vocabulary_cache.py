"""A folder's large vocabulary, kept as converted: reading its tokenizer.json takes seconds.

The file is four bytes of CRC-32, then JSON. It is optional: one that is damaged, or cannot be read or
written, only costs that time.
"""

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from stoker.errors import ModelFileError
from stoker.files.metadata import Metadata
from stoker.progress import Progress
from stoker.sources.converted.conversions import CONVERTER_VERSION, CacheEntry, fingerprint
from stoker.sources.location import Local, locate
from stoker.sources.resolving import read_metadata
from stoker.system import storage

_VERSION = 1
_WORTH_KEEPING_BYTES = 2 << 20
_CHECKSUM_BYTES = 4


def read_vocabulary(source: str | os.PathLike[str], progress: Progress) -> Metadata:
    """At least the metadata that a tokenizer needs."""
    location = locate(source)
    path = _cache_path(location.path) if isinstance(location, Local) and location.path.is_dir() else None
    if path and (kept := _read(path)):
        return kept
    metadata = read_metadata(source, progress)
    if path:
        with suppress(OSError):
            _write(path, metadata)
    return metadata


def _cache_path(folder: Path) -> Path | None:
    """None for a folder that opens quickly anyway, or whose faults the converter should name."""
    with suppress(OSError, ModelFileError):
        folder = folder.resolve()
        files = list(folder.iterdir())
        sources = [path for path in files if path.suffix in (".json", ".model")]
        is_large = sum(path.stat().st_size for path in sources) >= _WORTH_KEEPING_BYTES
        if is_large and not any(path.suffix.lower() == ".gguf" for path in files):
            name = f"v{_VERSION}.{CONVERTER_VERSION}-{fingerprint(sources)}.vocabulary"
            return CacheEntry(folder.name, str(folder)).folder / name
    return None


def _read(path: Path) -> Metadata | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    body = data[_CHECKSUM_BYTES:]
    if not body or data[:_CHECKSUM_BYTES] != _checksum(body):
        return None
    origin, values, arrays = json.loads(body)
    return Metadata(values | {key: np.array(numbers) for key, numbers in arrays.items()}, origin)


def _write(path: Path, metadata: Metadata) -> None:
    values = {key: metadata[key] for key in metadata if key.startswith(("tokenizer.ggml.", "general.name"))}
    arrays = {key: values.pop(key).tolist() for key in list(values) if isinstance(values[key], np.ndarray)}
    body = json.dumps([metadata.origin, values, arrays], separators=(",", ":")).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.atomic_path(path) as partial:
        partial.write_bytes(_checksum(body) + body)
    storage.remove(set(path.parent.glob("*.vocabulary")) - {path})


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little")
