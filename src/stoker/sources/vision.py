"""Where a model's vision tower is: in its own files, in a projector beside them, or on the hub."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from stoker.convert.checkpoint import CONFIG, PROCESSOR_FILES
from stoker.errors import ModelFileError, StokerError
from stoker.families import vision as towers
from stoker.families.checkpoints.config import Config, section
from stoker.files.gguf import open_gguf
from stoker.files.settings import read_settings
from stoker.files.weights import open_weights, weight_files
from stoker.progress import Progress, silent
from stoker.sources.hub.names import Remote
from stoker.sources.hub.revision import NotFetchedError, Revision, from_nearest_revision, recorded
from stoker.sources.hub.towers import needed_from
from stoker.sources.location import Local, locate
from stoker.sources.picking.listing import projectors_for
from stoker.system import storage

if TYPE_CHECKING:
    from stoker.families.vision.base import Vision


def candidates(location: Local | Remote, model: Path, progress: Progress) -> Iterator["Vision"]:
    """The likeliest first. `model` is the GGUF file that it runs from."""
    is_converted = _is_converted(model)
    if isinstance(location, Remote):

        def fetched(revision: Revision) -> list[Path]:
            names = needed_from(revision, model.name, is_converted, progress)
            return [revision.fetch(names, progress) / name for name in names]

        paths = from_nearest_revision(location.repository, fetched, progress)
        if paths and is_converted:
            yield _of_checkpoint(paths[0].parent, [path.name for path in paths])
            return
    elif location.manifest:
        paths = location.manifest.projectors()
    elif is_converted:
        if location.path.is_dir() and "vision_config" in Config(location.path / CONFIG).outer:
            yield _of_checkpoint(location.path, [path.name for path in location.path.iterdir()])
        return
    else:
        names = [path.name for path in model.parent.glob("*") if path.suffix.lower() == ".gguf"]
        paths = [model.parent / name for name in projectors_for(model.name, names)]
    for file in map(open_gguf, [*paths, model]):
        if towers.holds_tower(file):
            yield towers.of_gguf(file)


def from_projector(path: str | os.PathLike[str]) -> "Vision":
    file = open_gguf(storage.expanded(os.fsdecode(path)))
    if not towers.holds_tower(file):
        raise ModelFileError(f"{file.path.name} is no projector: it holds no vision tower.")
    return towers.of_gguf(file)


def _of_checkpoint(folder: Path, names: Collection[str]) -> "Vision":
    older, newer = (read_settings(folder / name, required=False) for name in PROCESSOR_FILES)
    tensors = open_weights([folder / name for name in weight_files(folder, names)])
    return towers.of_checkpoint(Config(folder / CONFIG), section(newer, "image_processor") or older, tensors)


def has_tower(source: str, model: Path) -> bool:
    """Nothing is fetched."""
    try:
        if isinstance(location := locate(source), Remote):
            is_converted = _is_converted(model)
            return any(
                needed_from(each, model.name, is_converted, silent)
                for each in recorded(location.repository)[:1]
            )
        architecture = open_gguf(model).metadata.text("general.architecture")
        return any(architecture in each.architectures for each in candidates(location, model, silent))
    except (StokerError, NotFetchedError):
        return False


def _is_converted(model: Path) -> bool:
    return model.absolute().is_relative_to(storage.home().absolute() / "models")
