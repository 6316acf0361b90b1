"""From whatever a user calls a LoRA adapter to its files."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import ModelFileError
from stoker.files.diagnosis import unreadable
from stoker.files.names import some_of
from stoker.progress import Progress, silent
from stoker.sources.hub.names import Remote
from stoker.sources.hub.revision import NoSuchChoiceError, Revision, from_nearest_revision
from stoker.sources.location import locate

CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_TEMPLATES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")


@dataclass(frozen=True)
class AdapterFiles:
    weights: Path
    settings: tuple[Path, ...] = ()  # beside them, PEFT's config first. A GGUF file has none


def adapter_files(source: str | os.PathLike[str], progress: Progress = silent) -> AdapterFiles:
    """They are fetched if need be. After a colon, a folder or a hub name may choose a subfolder or a file."""
    location = locate(source)
    if isinstance(location, Remote):

        def fetch(revision: Revision) -> AdapterFiles:
            try:
                names = _chosen(revision.sizes, location.choice, location.repository)
            except ModelFileError as error:
                raise NoSuchChoiceError(error) from None
            return _files(revision.fetch(names, progress), names)

        return from_nearest_revision(location.repository, fetch, progress)
    path, choice = location.path, location.choice
    if not path.is_dir():
        if path.name not in (CONFIG, *_WEIGHTS):
            return AdapterFiles(path)
        path = path.parent
    try:
        present = [file.relative_to(path).as_posix() for file in (*path.iterdir(), *path.glob("*/*"))]
    except OSError as error:
        raise unreadable(path, error) from error
    return _files(path, _chosen(present, choice, str(path)))


def _files(folder: Path, names: list[str]) -> AdapterFiles:
    return AdapterFiles(folder / names[0], tuple(folder / name for name in names[1:]))


def _chosen(names: Collection[str], choice: str | None, origin: str) -> list[str]:
    """The weights first."""
    folders = [name.removesuffix(CONFIG) for name in names if name.rpartition("/")[2] == CONFIG]
    if (folder := f"{choice}/" if choice else "") in folders:
        if weights := [folder + name for name in _WEIGHTS if folder + name in names]:
            return [weights[0], *(folder + name for name in (CONFIG, *_TEMPLATES) if folder + name in names)]
        raise ModelFileError(f"{origin} has {folder}{CONFIG}, but lacks {' or '.join(_WEIGHTS)}.")
    files = [name for name in names if name.lower().endswith(".gguf")]
    fitting = [name for name in files if name == choice] or [
        name
        for name in files
        if not choice or name[:-5].lower().replace(".", "-").endswith(f"-{choice.lower()}")
    ]
    if len(fitting) == 1:
        return fitting
    if offered := [*filter(None, (folder.rstrip("/") for folder in folders)), *files]:
        raise ModelFileError(f"Choose an adapter of {origin}, after a colon: {some_of(offered, 10)}.")
    raise ModelFileError(f"{origin} holds no LoRA adapter: it has neither {CONFIG} nor a GGUF file.")
