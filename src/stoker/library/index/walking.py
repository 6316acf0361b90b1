"""The files under a folder, and whether one that is missing has really gone."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stoker.errors import InputError
from stoker.library.readers import PICTURE, format_of, is_supported
from stoker.library.readers.source import SETTINGS, has_ocr
from stoker.library.store import Record, shown
from stoker.system.storage import expanded

_CLOCK_TICK = 2 * 10**9  # nanoseconds: FAT's, the coarsest
_WINDOWS_HIDDEN = 2
_INSTALLED = {"node_modules", "bower_components", "site-packages", "__pycache__"}
_INSTALLED_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")  # of environments, and of build tools' caches
_GENERATED = re.compile(r"(?i).*(?:[.-]min\.(?:js|css)|[.-]lock\.(?:json|ya?ml)|shrinkwrap\.json)")
_SECRET = re.compile(
    r"(?i)(?<![a-z])(?:secrets?|credentials?|passwords?|tokens?|keys?|auth|service.?account|kubeconfig)(?![a-z])"
)


class Found(NamedTuple):
    path: Path
    size: int = 0
    skipped: str | None = None  # the kind of thing that it is
    error: OSError | None = None


def absolute(path: object) -> Path:
    """The same for every way to reach a folder. A link to a file keeps its own name."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path should be a string or a Path, not {type(path).__name__}.")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise InputError(f"{text!r} is not a path.")
    given = expanded(text)
    if os.path.isdir(given) or given.name == "..":  # noqa: PTH112 - never raises
        return Path(os.path.realpath(given))
    return Path(os.path.realpath(given.parent), given.name)


def walk(root: Path, roots: Container[Path]) -> Iterator[Found]:
    """In order of name. A root is taken even if hidden. Links are followed unless that would repeat files."""
    entered = [root]
    waiting = [iter([root])]
    while waiting:
        if (path := next(waiting[-1], None)) is None:
            waiting.pop()
            continue
        if path != root and path in roots:
            continue
        try:
            if path != root and _is_hidden(path):
                yield Found(path, skipped="hidden")
                continue
            status = path.stat()
            is_folder = stat.S_ISDIR(status.st_mode)
            if path != root and (is_folder or path.is_symlink()) and _repeats(path, is_folder, entered):
                yield Found(path, skipped="link")
            elif path != root and (kind := _unwanted(path, is_folder)):
                yield Found(path, skipped=kind)
            elif is_folder:
                waiting.append(map(path.joinpath, sorted(os.listdir(path))))  # noqa: PTH208 - names are smaller
            elif not stat.S_ISREG(status.st_mode):
                yield Found(path, skipped="not a file")
            elif is_supported(path) or (path == root and not path.suffix):  # as LICENSE is
                yield Found(path, status.st_size)
            else:
                yield Found(path, skipped=shown(path.suffix.lower()) or "no extension")
        except OSError as error:
            yield Found(path, error=error)


def _is_hidden(path: Path) -> bool:
    """Also Word's lock files, and what macOS adds to archives."""
    if path.name.startswith((".", "~$")) or path.name == "__MACOSX":
        return True
    return os.name == "nt" and bool(getattr(path.lstat(), "st_file_attributes", 0) & _WINDOWS_HIDDEN)


def _unwanted(path: Path, is_folder: bool) -> str | None:
    """What nobody means by a folder's documents. It is read if it is named itself."""
    if is_folder:
        is_installed = path.name in _INSTALLED or any(
            os.path.lexists(path / mark) for mark in _INSTALLED_MARKS
        )
        return "installed or built" if is_installed else None
    if format_of(path) == PICTURE and not has_ocr():
        return 'pictures, which need: pip install "stoker[ocr]"'
    if path.suffix.lower() in SETTINGS and _SECRET.search(path.stem):
        return "may hold secrets"
    return "generated" if _GENERATED.fullmatch(path.name) else None


def _repeats(path: Path, is_folder: bool, entered: list[Path]) -> bool:
    """Whether it is a link to what the walk reaches anyway, or to a folder above that."""
    target = path.resolve()
    if target == path.parent.resolve() / path.name:
        return False
    for folder in entered:
        if folder.is_relative_to(target):
            return True
        if target.is_relative_to(folder):
            steps = target.relative_to(folder).parts
            if not any(step.startswith(".") for step in steps) and (is_folder or is_supported(target)):
                return True
    if is_folder:
        entered.append(target)
    return False


def stamp(status: os.stat_result) -> str:
    """Changes whenever the file does. Empty for one so new that another write could keep its times."""
    if abs(time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns)) < _CLOCK_TICK:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def digest_of(path: Path) -> bytes:
    """Empty for a file that its reader will refuse by its size alone."""
    if path.stat().st_size > format_of(path).most_bytes:
        return b""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def has_left(record: Record, path: Path) -> bool:
    """Whether a document with the same bytes as `path` is no longer where it was."""
    if str(record.path).casefold() == str(path).casefold():  # where names ignore case, it would seem to be
        with suppress(OSError):
            return record.path.samefile(path)
    return bool(is_gone(record))


def is_gone(record: Record) -> bool | None:
    """None if that cannot be told: its drive is unplugged, or its folder cannot be read."""
    for place in (record.path, *record.path.parents):
        try:
            status = place.stat()
            if place == record.path:
                return not stat.S_ISREG(status.st_mode)
            if stat.S_ISDIR(status.st_mode) and str(status.st_dev) != record.device:
                # An empty folder on another device is where a drive was mounted.
                return any(not _is_hidden(path) for path in place.iterdir()) or None
            return True
        except (FileNotFoundError, NotADirectoryError):
            if place.is_symlink():
                return None
        except OSError:
            return None
    return None
