"""The store's models: Stoker's presets, what has a manifest of Ollama's, and what came from the hub."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from stoker.errors import ModelFileError, StokerError
from stoker.sources import recipes
from stoker.sources.hub import pulled
from stoker.sources.hub.names import PREFIX, Remote
from stoker.sources.hub.revision import cache_entry, recorded
from stoker.sources.location import Local, locate_base
from stoker.sources.ollama import store
from stoker.sources.ollama.manifest import Manifest
from stoker.sources.ollama.names import Name
from stoker.sources.picking.listing import base_name
from stoker.system import storage

LATEST = ":latest"
_MOST_NAMED = 12
# "library" is Ollama's, from which Stoker pulled. A "folder" is the user's, and its conversion is Stoker's.
Origin = Literal["preset", "hub", "library", "ollama", "folder"]


@dataclass(frozen=True)
class Stored:
    name: str
    source: str  # opens it from any folder
    origin: Origin
    files: Sequence[Path]  # of its weights, the main one first. None, if they are not here
    size: int  # on disk, with what it was made from and what was made of it. A preset's is without its base
    modified: float
    spellings: frozenset[str] = frozenset()  # its other names, as `spelt` gives them
    base: str = ""  # of a preset
    contents: str = ""  # changes with whatever it has beside its weights

    def answers_to(self, name: str) -> bool:
        return spelt(name) in (spelt(self.name), *self.spellings)

    @property
    def digest(self) -> str:
        """Another one for other weights or another preset. It is no checksum of them."""
        stamps = [(str(path), *_stamp(path)) for path in self.files]
        return hashlib.sha256(repr([stamps, self.contents]).encode()).hexdigest()


def spelt(name: str) -> str:
    """The same for all ways to write one name."""
    name = name[prefix.end() :] if (prefix := PREFIX.match(name)) else str(Name.parse(name) or name)
    return name.casefold().removesuffix(LATEST)


def listed() -> list[Stored]:
    """In the order of their names. Nothing is fetched, and no weights are read."""
    readable = readable_recipes()
    pulled_ones = bases()
    hidden = {recipe.base for recipe in readable if recipe.keeps_base}
    presets = [_of_preset(name, pulled_ones, hidden) for name in recipes.names()]
    found: dict[str, Stored] = {}
    for each in (
        *presets,
        *(base for base in pulled_ones if base.source not in hidden),
        *_of_folders(readable),
    ):
        if spelt(each.name) in found and each.origin == "hub":  # its short name is taken
            each = replace(each, name=PREFIX.sub("", each.source))
        found.setdefault(spelt(each.name), each)
    return [found[name] for name in sorted(found)]


def bases() -> list[Stored]:
    """What a preset may stand on, also if it is kept only for one."""
    return [*map(_of_manifest, store.listed()), *_of_hub()]


def find(name: str, among: Sequence[Stored] | None = None) -> Stored:
    among = listed() if among is None else among
    exact = [each for each in among if spelt(each.name) == spelt(name)]
    if found := exact or [each for each in among if each.answers_to(name)]:
        return found[0]
    names = ", ".join(each.name for each in among[:_MOST_NAMED]) + ", ..." * (len(among) > _MOST_NAMED)
    raise NotStoredError(f"The model {name!r:.80} was not found. The store has: {names or 'nothing'}.")


class NotStoredError(ModelFileError):
    pass


def readable_recipes() -> list[recipes.Recipe]:
    found: list[recipes.Recipe] = []
    for name in recipes.names():
        with suppress(StokerError):
            found += filter(None, [recipes.find(name)])
    return found


def own_files(recipe: recipes.Recipe) -> set[Path]:
    """The folders of what was uploaded or quantized for it."""
    root, named = recipes.folder() / "files", map(Path, filter(None, (recipe.base, recipe.adapter)))
    return {root / path.relative_to(root).parts[0] for path in named if path.is_relative_to(root)}


def size_of(paths: Iterable[Path]) -> int:
    """Folders count whole, and a file that several links lead to counts once."""
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return sum(_stamp(file)[0] for file in {file.resolve() for file in files} if file.is_file())


def _with_caches(paths: Sequence[Path]) -> list[Path]:
    return [*paths, *(storage.weight_caches(paths[0]) if paths else ())]


def _of_manifest(manifest: Manifest) -> Stored:
    name, origin = str(manifest.name), _origin_of(manifest)
    files: list[Path] = []
    layers: list[Path] = []
    with suppress(StokerError):
        layers = [layer.path for layer in manifest.layers]
        files = [manifest.model()]
    size, contents = size_of([*layers, *_with_caches(files)]), " ".join(path.name for path in layers)
    return Stored(name, name, origin, files, size, _stamp(manifest.path)[1], contents=contents)


def _origin_of(manifest: Manifest) -> Origin:
    return "library" if manifest.is_own else "ollama"


def _of_hub() -> Iterator[Stored]:
    repositories = pulled.repositories()
    shorts = Counter(base_name(repository).casefold() for repository in repositories)
    for repository in repositories:
        short = base_name(repository) if shorts[base_name(repository).casefold()] == 1 else repository
        types, folder = pulled.types_of(repository), cache_entry(repository).folder
        snapshots = [revision.snapshot for revision in recorded(repository) if revision.snapshot]
        sizes = [size_of(_with_caches(each.files)) for each in types]
        shared = size_of([folder, *snapshots]) - sum(size_of(each.files) for each in types)
        if not types:
            source = Remote(repository).lasting_name
            yield Stored(short, source, "hub", (), shared, _stamp(folder)[1], frozenset([spelt(repository)]))
        for place, (each, size) in enumerate(zip(types, sizes, strict=True)):
            endings = [f":{each.choice}", *[""] * (place == 0)]
            yield Stored(
                f"{short}:{each.choice}" if types[1:] else short,
                Remote(repository, each.choice).lasting_name,
                "hub",
                each.files,
                size + shared * (place == 0),
                _stamp(each.files[0])[1],
                frozenset(spelt(start + end) for start in (short, repository) for end in endings),
            )


def _of_preset(name: str, bases: Sequence[Stored], hidden: set[str]) -> Stored:
    path = recipes.path_of(name)
    stored = Stored(name.removesuffix(LATEST), name, "preset", (), _stamp(path)[0], _stamp(path)[1])
    with suppress(StokerError):
        if recipe := recipes.find(name):
            base = next((each for each in bases if each.source == recipe.base), None)
            kept = base.size if base and base.source in hidden else 0
            stored = replace(
                stored,
                name=recipe.name.removesuffix(LATEST),
                size=stored.size + size_of(own_files(recipe)) + kept,
                base=base.name if base else recipe.base,
                contents=repr([replace(recipe, name="", keeps_base=False), base and base.contents]),
            )
            stored = replace(stored, files=base.files if base else _files_at(recipe.base))
    return stored


def _files_at(source: str) -> Sequence[Path]:
    location = locate_base(source)
    if not isinstance(location, Local):
        return ()
    if not location.path.is_dir():
        return [location.path]
    from stoker.sources.folder import converted

    return converted(location)


def _of_folders(readable: Sequence[recipes.Recipe]) -> Iterator[Stored]:
    """Their sources are not on record, so these can only be removed."""
    of_hub = {cache_entry(repository).folder for repository in pulled.repositories()}
    for recipe in readable:
        with suppress(StokerError):
            of_hub.update(path.parent for path in _files_at(recipe.base) if own_files(recipe))
    for folder in (storage.home().absolute() / "models").glob("*"):
        if folder not in of_hub and (conversions := list(folder.glob("*.gguf"))):
            size = size_of(
                [folder, *(cache for each in conversions for cache in storage.weight_caches(each))]
            )
            yield Stored(folder.name, str(folder), "folder", (), size, _stamp(conversions[0])[1])


def _stamp(path: Path) -> tuple[int, float]:
    try:
        status = path.stat()
    except OSError:
        return 0, 0
    return status.st_size, status.st_mtime
