"""Repacked weights in a file, which processes map and share instead of repacking.

The file is a header of `_HEADER_BYTES`, then the arena. The header is `_MAGIC` and a digest of what the
arena was made from. A file with any other header or length, or that fails its seal, is made anew.
"""

import hashlib
import mmap as mapping
import os
import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.arena import Arena, Repacker
from stoker.devices.cpu.jit.memory import allocate
from stoker.errors import StokerError
from stoker.files.gguf import GGUFFile
from stoker.system import storage
from stoker.system.seals import Seal

_MAGIC = b"Stoker panels, version 2\n"  # a change to any format's panels is a new version
_HEADER_BYTES = 4096


def cached_arena(file: GGUFFile, arena: Arena, repacker: Repacker, *, mmap: bool) -> NDArray[np.uint8]:
    sources = [(s.linear, s.tensor.type.name, s.tensor.offset, s.tensor.stamp, s.start) for s in arena.slots]
    digest = hashlib.sha256(repr(sources).encode()).digest()
    header = (_MAGIC + digest).ljust(_HEADER_BYTES, b"\0")
    # Other weights get another name, for Windows replaces no file that a process has mapped.
    path = storage.weight_cache(file.path, digest[:4].hex())
    storage.sweep(path.parent)
    try:
        memory = _open(path, header, arena.size, mmap)
        if memory is None:
            task = "Waiting for another process to cache weights"
            with storage.only_writer(path.parent, lambda: repacker.progress(task, 0, 0)):
                memory = _open(path, header, arena.size, mmap)  # the lock's last holder may have made it
                if memory is None:
                    storage.remove(storage.weight_caches(file.path))
                    _write(path, header, arena, repacker)
                    memory = _open(path, header, arena.size, mmap)
    except OSError as error:
        raise StokerError(
            f"Cannot keep {arena.size / 1e6:,.0f} MB of weights in {path.parent} ({error.strerror}). "
            "Set STOKER_HOME to another folder, or do without the weight cache."
        ) from error
    if memory is None:
        raise StokerError(f"{file.path} changed while its weights were being cached. Load it again.")
    return memory


def _open(path: Path, header: bytes, size: int, mmap: bool) -> NDArray[np.uint8] | None:
    if not path.exists():
        return None
    with path.open("rb") as file:
        if file.read(_HEADER_BYTES) != header or os.fstat(file.fileno()).st_size != _HEADER_BYTES + size:
            return None
        if not Seal(path).holds():
            return None
        if mmap:
            pages = mapping.mmap(file.fileno(), 0, access=mapping.ACCESS_READ)
            return np.frombuffer(pages, np.uint8, size, _HEADER_BYTES)
        memory = allocate((size,), np.uint8, huge=True)
        return memory if file.readinto(memory.data) == size else None


def _write(path: Path, header: bytes, arena: Arena, repacker: Repacker) -> None:
    pieces = list(arena.pieces())
    buffer = allocate((max(piece.stop - piece.start for piece in pieces),), np.uint8)
    with storage.atomic_path(path) as partial, partial.open("wb") as file:
        file.write(header)
        for piece in pieces:
            panels = buffer[: piece.stop - piece.start]
            repacker.fill(piece, panels, arena.size)
            file.seek(_HEADER_BYTES + piece.start)
            file.write(panels.data)
    Seal(path).make()


def has_room(file: GGUFFile, nbytes: int) -> bool:
    """Whether the disk can take a cache of this size, in place of any that the file has."""
    try:
        folder = next(filter(Path.exists, (home := storage.home().absolute(), *home.parents)))
        taken = sum(path.stat().st_size for path in storage.weight_caches(file.path))
        return taken + shutil.disk_usage(folder).free > nbytes
    except OSError:
        return False
