"""From whatever a user calls a model to its GGUF file."""

import os
from pathlib import Path

from stoker.convert import folder, remote
from stoker.convert.location import Remote, locate
from stoker.files.gguf import open_gguf
from stoker.files.metadata import Metadata
from stoker.progress import Progress, silent

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def resolve(source: str | os.PathLike[str], progress: Progress = silent) -> Path:
    """The GGUF file for a file, a folder or a hub name, fetched and converted if that is still to do.

    A folder or a hub name may end in `:TYPE`.
    """
    location = locate(source)
    if isinstance(location, Remote):
        return remote.resolve(location, progress)
    return folder.resolve(location, progress) if location.path.is_dir() else location.path


def read_metadata(source: str | os.PathLike[str], progress: Progress = silent) -> Metadata:
    """A model's metadata, vocabulary included, without fetching or converting its weights."""
    location = locate(source)
    if isinstance(location, Remote):
        return remote.read_metadata(location, progress)
    return folder.read_metadata(location) if location.path.is_dir() else open_gguf(location.path).metadata
