"""Freeing what Stoker fetched or made for a model. Ollama's files and the user's own are never touched."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from stoker.errors import InputError, ModelFileError, StokerError
from stoker.progress import silent
from stoker.sources import folder, recipes
from stoker.sources.hub import pulled
from stoker.sources.hub.names import Remote
from stoker.sources.hub.revision import cache_entry, fetched_by_stoker, recorded
from stoker.sources.location import Local, locate_base
from stoker.sources.ollama import registry, store
from stoker.sources.store import catalog
from stoker.sources.store.catalog import Stored
from stoker.system import storage
from stoker.system.sizes import megabytes


class NotOursError(InputError):
    pass


@dataclass
class Removal:
    names: list[str] = field(default_factory=list)
    freed: int = 0
    notes: list[str] = field(default_factory=list)  # on what stays

    def delete(self, paths: Iterable[Path]) -> None:
        for path in paths:
            size = 0 if path.is_symlink() else catalog.size_of([path])
            try:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            except FileNotFoundError:
                continue
            except OSError as error:
                raise ModelFileError(
                    f"{error.filename or path} cannot be deleted: {error.strerror}. "
                    "If a program has the model loaded, stop that first."
                ) from None
            self.freed += size


@contextmanager
def changing() -> Iterator[None]:
    """Presets share bases and files, so one process at a time creates or removes."""
    try:
        with storage.only_writer(recipes.folder(), lambda: None):
            yield
    except OSError as error:
        raise ModelFileError(
            f"Cannot write to {recipes.folder()}: {error.strerror or error}. "
            "Set STOKER_HOME to a folder that you can write, on a disk with room."
        ) from None


def remove(name: str) -> Removal:
    """A hub model's name with no type stands for all its types."""
    removal, among = Removal(), catalog.listed()
    chosen = [catalog.find(name, among)]
    if chosen[0].origin == "hub" and ":" not in catalog.spelt(name):
        chosen = [each for each in among if _repository(each) == _repository(chosen[0])]
    with changing():
        for each in chosen:
            _remove(each, removal)
            removal.names.append(each.name)
    return removal


def remove_made_of(path: Path) -> Removal:
    """The conversions and weight caches of a file or a folder, which itself stays."""
    removal = Removal([f"what was made of {path}"])
    if path.is_dir():
        removal.delete(cache for file in path.glob("*.gguf") for cache in storage.weight_caches(file))
        _delete_entry(folder.cache_entry(path.resolve()).folder, removal)
    removal.delete(storage.weight_caches(path))
    if not removal.freed:
        raise NotOursError(f"{path} is your own, and Stoker keeps nothing that it made of it.")
    return removal


def discard(path: Path) -> int:
    """A file or a folder of a preset's own, with what was made of it. Gives the bytes freed."""
    removal = Removal()
    for each in (path, *path.glob("*")):
        with suppress(NotOursError):
            removal.freed += remove_made_of(each).freed
    removal.delete([path])
    return removal.freed


def release(recipe: recipes.Recipe, removal: Removal) -> None:
    """Frees what only this preset needed, once it has gone or been replaced. The caller is `changing`."""
    others = catalog.readable_recipes()
    for unused in catalog.own_files(recipe).difference(*map(catalog.own_files, others)):
        removal.freed += discard(unused)
    if recipe.keeps_base and all(other.base != recipe.base for other in others):
        with suppress(StokerError):
            _remove_base(locate_base(recipe.base), removal)


def show_again(path: Path) -> None:
    """A model that was kept only for its presets is in the store again once it is pulled."""
    for recipe in catalog.readable_recipes():
        has_its_name = catalog.spelt(recipe.name) == catalog.spelt(recipe.base)
        if recipe.keeps_base and not has_its_name and path in catalog.find(recipe.name).files:
            with changing():
                recipes.write(replace(recipe, keeps_base=False))


def drop_older_revisions(repository: str) -> None:
    older = {revision.snapshot for revision in recorded(repository)[1:]}
    paths = [path for path in fetched_by_stoker(repository) if not older.isdisjoint(path.parents)]
    with suppress(ModelFileError):  # Windows keeps a file that is loaded, and `rm` frees it later
        _delete_fetched(repository, paths, Removal())


def _repository(stored: Stored) -> str:
    location = locate_base(stored.source) if stored.origin == "hub" else None
    return location.repository if isinstance(location, Remote) else ""


def _remove(stored: Stored, removal: Removal) -> None:
    if stored.origin == "preset":
        recipe = next((each for each in catalog.readable_recipes() if stored.answers_to(each.name)), None)
        removal.delete([recipes.path_of(stored.source)])
        if recipe:
            release(recipe, removal)
    elif stored.origin == "folder":
        _delete_entry(Path(stored.source), removal)
    elif stored.origin == "ollama":
        removal.delete(cache for path in stored.files[:1] for cache in storage.weight_caches(path))
        freed = f" Its weight cache of {megabytes(removal.freed)} is gone." if removal.freed else ""
        raise NotOursError(f"{stored.name} is Ollama's own, so remove it with Ollama.{freed}")
    elif users := [each for each in catalog.readable_recipes() if each.base == stored.source]:
        for recipe in users:
            recipes.write(replace(recipe, keeps_base=True))
        names = ", ".join(recipe.name.removesuffix(catalog.LATEST) for recipe in users)
        removal.notes.append(f"The weights of {stored.name} stay for as long as these presets do: {names}.")
    else:
        _remove_base(stored.source if stored.origin == "library" else locate_base(stored.source), removal)


def _remove_base(location: Local | Remote | str, removal: Removal) -> None:
    """A string is the name of a manifest, which may be too damaged to be located."""
    if isinstance(location, Remote):
        _remove_from_hub(location, removal)
    elif (manifest := store.find(getattr(location, "lasting_name", str(location)))) and manifest.is_own:
        with registry.writing():
            blobs = [manifest.blobs, storage.home() / "weights"]
            before = catalog.size_of(blobs)
            removal.delete([manifest.path])
            registry.drop_unused(unfinished=True)
            removal.freed += before - catalog.size_of(blobs)


def _remove_from_hub(location: Remote, removal: Removal) -> None:
    repository, entry = location.repository, cache_entry(location.repository)
    types, ours = pulled.types_of(repository), fetched_by_stoker(repository)
    chosen = [path for each in types if each.choice == location.choice for path in each.files]
    removal.delete(cache for path in chosen[:1] for cache in storage.weight_caches(path))
    if any(each.choice != location.choice for each in types):
        if foreign := [path for path in chosen if path not in ours and path.parent != entry.folder]:
            raise NotOursError(f"Another program fetched {foreign[0]}, so remove it with `hf cache rm`.")
        with entry.writing(silent):
            removal.delete(made for path in chosen for made in entry.folder.glob(f"{path.name}*"))
        _delete_fetched(repository, ours.intersection(chosen), removal)
        return
    snapshots = [revision.snapshot for revision in recorded(repository) if revision.snapshot]
    _delete_fetched(repository, ours, removal)
    if left := catalog.size_of(snapshots):
        removal.notes.append(
            f"{megabytes(left)} of {repository} stay in Hugging Face's cache: another program fetched them."
        )
    else:
        for root in {snapshot.parent.parent for snapshot in snapshots}:
            removal.delete(root.glob("blobs/*.incomplete"))
            _prune(root)
    _delete_entry(entry.folder, removal)


def _delete_fetched(repository: str, paths: Collection[Path], removal: Removal) -> None:
    """A snapshot's file is usually a link to a blob, which other snapshots may share."""
    roots = {each.snapshot.parent.parent for each in recorded(repository) if each.snapshot}
    blobs = {path.resolve() for path in paths if path.is_symlink()}
    blobs &= {blob.resolve() for root in roots for blob in root.glob("blobs/*")}
    blobs -= {link.resolve() for root in roots for link in root.glob("snapshots/**/*") if link not in paths}
    removal.delete(
        [cache for path in paths if path.resolve() in blobs for cache in storage.weight_caches(path)]
    )
    removal.delete([*blobs, *paths])


def _delete_entry(entry: Path, removal: Removal) -> None:
    removal.delete([cache for path in entry.glob("*.gguf") for cache in storage.weight_caches(path)])
    removal.delete([entry])


def _prune(root: Path) -> None:
    """Only folders that are empty."""
    for parent, _, _ in os.walk(root, topdown=False):
        with suppress(OSError):
            Path(parent).rmdir()
