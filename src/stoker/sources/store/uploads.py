"""Files that a client sends to the server, to create a model of."""

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from stoker.errors import InputError
from stoker.sources import recipes
from stoker.sources.store import catalog, removing
from stoker.system import storage
from stoker.system.sizes import megabytes

DIGEST = "sha256[:-][0-9a-fA-F]{64}"
_NAME = re.compile(r"\w[\w.+ ()-]{0,200}(?<![. ])(/\w[\w.+ ()-]{0,200}(?<![. ]))?")
_KEPT_SECONDS = 24 * 3600  # for a blob that no model was created of
_MOST_FILES = 2000


def path_of(digest: str) -> Path:
    if not re.fullmatch(DIGEST, digest):
        raise InputError(f"{digest!r:.90} is no digest. Write sha256: and 64 hexadecimal digits.")
    return recipes.folder() / "blobs" / f"sha256-{digest[len('sha256:') :].lower()}"


@contextmanager
def receiving(digest: str, size: int) -> Iterator[BinaryIO]:
    path = path_of(digest)
    path.parent.mkdir(parents=True, exist_ok=True)
    for older in path.parent.glob("sha256-*"):
        with suppress(OSError):
            if older.stat().st_mtime < time.time() - _KEPT_SECONDS:
                older.unlink()
    if size > (free := shutil.disk_usage(path.parent).free):
        raise InputError(f"The file has {megabytes(size)}, and the server's disk has {megabytes(free)} free.")
    with storage.atomic_file(path, replace=True) as file:
        yield file


@contextmanager
def assembled(files: Mapping[str, str], adapters: Mapping[str, str]) -> Iterator[tuple[Path, str, str]]:
    """A folder of the preset's own, and in it the sources of its model and its adapter, where it has those.

    Whatever no preset needs is gone when the block ends.
    """
    folder = recipes.folder() / "files" / secrets.token_hex(8)
    folder.mkdir(parents=True)
    try:
        yield folder, _linked(files, folder / "model"), _linked(adapters, folder / "adapter")
        storage.remove(map(path_of, (*files.values(), *adapters.values())))
    finally:
        named = [
            Path(each)
            for recipe in catalog.readable_recipes()
            for each in (recipe.base, recipe.adapter or "")
        ]
        for part in [*folder.iterdir(), folder]:
            if not any(path.is_relative_to(part) for path in named):
                removing.discard(part)


def _linked(files: Mapping[str, str], folder: Path) -> str:
    if len(files) > _MOST_FILES:
        raise InputError(f"A model may have {_MOST_FILES} files, not {len(files)}.")
    for name, digest in files.items():
        # Ollama's command names one file by its whole path.
        name = "model.gguf" if len(files) == 1 else name.replace("\\", "/")
        if not _NAME.fullmatch(name):
            raise InputError(f"{name!r:.80} is no plain file name.")
        if not (blob := path_of(digest)).is_file():
            raise InputError(f"There is no blob {digest}. Send it to /api/blobs first.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(blob, folder / name)
        except OSError:  # as on FAT
            shutil.copyfile(blob, folder / name)
    return str(folder / "model.gguf" if len(files) == 1 else folder) if files else ""
