"""Compiled objects, and verdicts on targets, on disk. A file is a SHA-256 checksum, then its content."""

import contextlib
import hashlib
import os
import sys
from pathlib import Path

from stoker.errors import warn
from stoker.system import storage

_FOLDER = "kernels-v1"
_CHECKSUM_BYTES = 32
_warned_of: set[Path] = set()


def read(key: str) -> bytes | None:
    """The code saved under a key, unless it is missing or damaged."""
    with contextlib.suppress(OSError):
        content = (_private_folder() / key).read_bytes()
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum == _checksum(key, code):
            return code
    return None


def write(key: str, code: bytes) -> None:
    try:
        with storage.atomic_path(_private_folder() / key) as partial:
            partial.write_bytes(_checksum(key, code) + code)
    except OSError as error:
        folder = storage.home() / _FOLDER
        # Windows refuses to replace a file that is being read, but then another process has saved it.
        if folder not in _warned_of and read(key) is None:
            _warned_of.add(folder)
            warn(
                f"Kernels cannot be cached in {folder} ({error.strerror}), so every start compiles them. "
                "Set STOKER_HOME to a folder of your own."
            )


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _private_folder() -> Path:
    """Whoever can write here can run code as this user."""
    folder = storage.home() / _FOLDER
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if sys.platform != "win32":
        status = folder.stat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise PermissionError(0, "other users can write there")
    return folder
