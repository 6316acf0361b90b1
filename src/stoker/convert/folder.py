"""A model in a local folder. Nothing is ever written there."""

from pathlib import Path

from stoker.convert import checkpoint
from stoker.convert.cache import CacheEntry, fingerprint
from stoker.convert.choice import Ready, choose
from stoker.convert.location import Local
from stoker.files.diagnosis import unreadable
from stoker.files.gguf import open_gguf
from stoker.files.metadata import Metadata
from stoker.files.safetensors import weight_files
from stoker.progress import Progress


def resolve(location: Local, progress: Progress) -> Path:
    names = _names(location.path)
    chosen = choose(names, location.choice, str(location.path))
    if isinstance(chosen, Ready):
        return _first_present(location.path, chosen, names)
    folder = location.path.resolve()
    weights = weight_files(folder, names)
    contents = fingerprint(folder / name for name in {*checkpoint.settings_files(names), *weights})

    def write(destination: Path) -> None:
        description = checkpoint.describe(folder, folder.name)
        checkpoint.convert(description, weights, chosen.type_name, destination, progress)

    return CacheEntry(folder.name, str(folder)).convert_once(chosen.type_name, contents, write, progress)


def read_metadata(location: Local) -> Metadata:
    names = _names(location.path)
    if not checkpoint.describes_vocabulary(names):
        chosen = choose(names, location.choice, str(location.path))
        if isinstance(chosen, Ready):
            return open_gguf(_first_present(location.path, chosen, names)).metadata
    return checkpoint.read_metadata(location.path, location.path.resolve().name)


def _names(folder: Path) -> set[str]:
    try:
        return {path.name for path in folder.iterdir() if not path.is_dir()}
    except OSError as error:
        raise unreadable(folder, error) from error


def _first_present(folder: Path, model: Ready, names: set[str]) -> Path:
    # Opening any shard names the missing ones.
    return folder / next(name for name in model.files if name in names)
