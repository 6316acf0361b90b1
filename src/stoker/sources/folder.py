"""A model in a local folder. Nothing is ever written there."""

from pathlib import Path

from stoker.convert import checkpoint
from stoker.families import restated
from stoker.files.diagnosis import unreadable
from stoker.files.gguf import open_gguf
from stoker.files.metadata import Metadata
from stoker.files.weights import weight_files
from stoker.progress import Progress
from stoker.sources.converted.conversions import CacheEntry
from stoker.sources.converted.original import Safetensors
from stoker.sources.location import Local
from stoker.sources.picking.choice import Ready, choose, choose_original


def resolve(location: Local, progress: Progress) -> Path:
    names = _names(location.path)
    chosen = choose(names, location.choice, str(location.path))
    if isinstance(chosen, Ready):
        return _first_present(location.path, chosen, names)
    folder = location.path.resolve()
    weights = weight_files(folder, names)
    sources = [folder / name for name in {*checkpoint.settings_files(names), *weights}]
    contents = cache_entry(folder).contents_of(sources, progress)

    def write(destination: Path) -> None:
        _safetensors(folder, names, chosen.type_name).write(chosen.type_name, destination, progress)

    return cache_entry(folder).convert_once(chosen.type_name, contents, write, progress)


def converted(location: Local) -> list[Path]:
    """What `resolve` gave before, with nothing converted now."""
    chosen = choose(_names(location.path), location.choice, str(location.path))
    if isinstance(chosen, Ready):
        return [location.path / name for name in chosen.files]
    return list(cache_entry(location.path.resolve()).folder.glob(f"*-{chosen.type_name}-v*.gguf"))[:1]


def original(location: Local) -> Path | Safetensors:
    names = _names(location.path)
    chosen = choose_original(names, location.choice, str(location.path))
    if isinstance(chosen, Ready):
        return _first_present(location.path, chosen, names)
    return _safetensors(location.path.resolve(), names)


def read_metadata(location: Local) -> Metadata:
    names = _names(location.path)
    if not checkpoint.describes_vocabulary(names):
        chosen = choose(names, location.choice, str(location.path))
        if isinstance(chosen, Ready):
            return restated(open_gguf(_first_present(location.path, chosen, names))).metadata
    return checkpoint.read_metadata(location.path, location.path.resolve().name)


def cache_entry(folder: Path) -> CacheEntry:
    return CacheEntry(folder.name, str(folder))


def _safetensors(folder: Path, names: set[str], type_name: str = "F32") -> Safetensors:
    description = checkpoint.describe(folder, folder.name, type_name)
    return Safetensors(description, weight_files(folder, names), cache_entry(folder))


def _names(folder: Path) -> set[str]:
    try:
        paths = (*folder.iterdir(), *folder.glob("*Pooling/config.json"), *folder.glob("*Dense/*"))
        return {path.relative_to(folder).as_posix() for path in paths if not path.is_dir()}
    except OSError as error:
        raise unreadable(folder, error) from error


def _first_present(folder: Path, model: Ready, names: set[str]) -> Path:
    # Opening any shard names the missing ones.
    return folder / next(name for name in model.files if name in names)
