"""From whatever a user calls a model to its files.

Imports wait until they are needed: naming a file should not pay for the converter.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from stoker.errors import ModelFileError, StokerError, warn
from stoker.progress import Progress, silent
from stoker.sources.hub.names import Remote
from stoker.sources.location import Local, locate, recipe_of
from stoker.sources.preset import Preset
from stoker.system import storage
from stoker.system.seals import Seal

if TYPE_CHECKING:
    from stoker.files.gguf import GGUFFile
    from stoker.files.metadata import Metadata


def model_files(source: str | os.PathLike[str], progress: Progress = silent) -> Sequence[Path]:
    """All that a model of either format is read from, its main file first. They are fetched if need be."""
    from stoker.files.gguf import open_gguf
    from stoker.sources.onnx_files import find, is_onnx

    return find(source, progress).paths() if is_onnx(source) else open_gguf(resolve(source, progress)).paths


def resolve(source: str | os.PathLike[str], progress: Progress = silent) -> Path:
    """The GGUF file for a file, a folder or a hub name, fetched and converted if that is still to do.

    A folder or a hub name may end in `:TYPE`.
    """
    location = locate(source)
    if isinstance(location, Remote):
        from stoker.sources.hub import repository

        return repository.resolve(location, progress)
    if location.path.is_dir():
        from stoker.sources import folder

        return folder.resolve(location, progress)
    if location.path.absolute().is_relative_to(storage.home().absolute() / "models"):  # as `pull` prints
        seal = Seal(location.path)
        if seal.path.exists() and seal.holds() is False:
            raise ModelFileError(f"{location.path} is damaged. Pull its model again, which makes it anew.")
    return location.path


def preset_of(source: str | os.PathLike[str]) -> Preset:
    location = locate(source)
    own = location.manifest.preset() if isinstance(location, Local) and location.manifest else Preset()
    return recipe.over(own) if (recipe := recipe_of(source)) else own


@contextmanager
def by_its_name(source: str | os.PathLike[str]) -> Iterator[None]:
    """In errors, a model of Ollama's has its name in place of its blob's. Whole paths stay."""
    location = locate(source)
    try:
        yield
    except StokerError as error:
        if isinstance(location, Local) and location.manifest:
            error.args = (
                re.sub(rf"(?<![/\\]){location.path.name}", str(location.manifest.name), str(error)),
            )
        raise


@contextmanager
def original(source: str | os.PathLike[str], progress: Progress = silent) -> Iterator[Path]:
    """The GGUF file to quantize. Safetensors are converted without loss, to a file that is not kept."""
    from stoker.sources import folder
    from stoker.sources.hub import repository

    location = locate(source)
    if isinstance(location, Remote):
        found = repository.original(location, progress)
    else:
        found = folder.original(location) if location.path.is_dir() else location.path
    if isinstance(found, Path):
        yield found
    else:
        if location.choice:
            note = (
                f"The type {location.choice} in the source's name is left aside: its safetensors are exact."
            )
            warn(note)
        with found.entry.writing(progress), found.lossless(progress) as path:
            yield path


def read_header(source: str | os.PathLike[str], memory: int, progress: Progress = silent) -> "GGUFFile":
    """Of the file that `resolve` would give with that much memory. No weights are fetched for it."""
    from stoker.files.gguf import open_gguf

    if isinstance(location := locate(source), Remote):
        from stoker.sources.hub import repository

        return repository.header(location, memory, progress)
    return open_gguf(resolve(source, progress))


def read_metadata(source: str | os.PathLike[str], progress: Progress = silent) -> "Metadata":
    """A model's metadata, vocabulary included, without fetching or converting its weights."""
    location = locate(source)
    if isinstance(location, Remote):
        from stoker.sources.hub import repository

        return repository.read_metadata(location, progress)
    if location.path.is_dir():
        from stoker.sources import folder

        return folder.read_metadata(location)
    from stoker.families import restated
    from stoker.files.gguf import open_gguf

    return restated(open_gguf(location.path)).metadata
