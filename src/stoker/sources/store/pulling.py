"""Putting a model in the store, or bringing it up to date."""

from contextlib import suppress
from pathlib import Path

from stoker.errors import InputError, ModelFileError, StokerError
from stoker.progress import Progress
from stoker.sources.hub import pulled, revision
from stoker.sources.hub.names import PREFIX, REPOSITORY, Remote
from stoker.sources.location import Local, locate, locate_base, recipe_of
from stoker.sources.ollama import registry, store
from stoker.sources.ollama.names import Name
from stoker.sources.resolving import model_files
from stoker.sources.store import removing


def pull(source: str, progress: Progress, *, update: bool = False, insecure: bool = False) -> Path:
    """Its main file. Without `update`, a model that is here needs no network."""
    if recipe := recipe_of(source):
        return _fetched(locate_base(recipe.base), progress, update, insecure)
    try:
        location = locate(source)
    except ModelFileError:
        if (name := _in_library(source)) is None or (store.find(source) and not update):
            raise
        location, update = _from_library(name, progress, insecure), False
    path = _fetched(location, progress, update, insecure)
    removing.show_again(path)
    return path


def pull_for_client(source: str, progress: Progress, *, insecure: bool) -> None:
    """As Ollama does: it updates, `user/model` is first looked for in its library, and no name is a path."""
    repository, _, choice = PREFIX.sub("", source, count=1).partition(":")
    remote = Remote(repository, choice or None) if REPOSITORY.fullmatch(repository) else None
    if "/" not in source and not store.find(source):
        remote = pulled.by_short_name(repository, choice or None)
    is_known = remote and (PREFIX.match(source) or remote.repository in pulled.repositories())
    if not is_known and (name := Name.parse(source)):
        with suppress(*[ModelFileError] * bool(remote)):
            removing.show_again(_from_library(name, progress, insecure).path)
            return
    if remote is None:
        raise InputError(f"{source!r:.80} is no valid model name. Write model:tag, or hf.co/org/repo:TYPE.")
    removing.show_again(_fetched(remote, progress, True, insecure))


def _in_library(source: str) -> Name | None:
    """`org/repo` is the hub's, so another user's model is `ollama.com/user/model`."""
    is_file = source.lower().endswith((".gguf", ".onnx", ".safetensors", ".bin", ".json"))
    name = None if is_file or PREFIX.match(source) or source.count("/") == 1 else Name.parse(source)
    return name if name and any(mark in name.host for mark in ".:") else None


def _from_library(name: Name, progress: Progress, insecure: bool) -> Local:
    manifest = registry.pull(name, progress, insecure=insecure)
    return Local(manifest.model(), manifest=manifest)


def _fetched(location: Local | Remote, progress: Progress, update: bool, insecure: bool) -> Path:
    if isinstance(location, Local) and location.manifest:
        return (_from_library(location.manifest.name, progress, insecure) if update else location).path
    if isinstance(location, Remote) and update:
        _update(location, progress)
    path = model_files(location.lasting_name, progress)[0]
    if isinstance(location, Remote) and path.suffix == ".gguf":
        from stoker.sources.vision import candidates

        with suppress(StokerError):  # it may have come before Stoker could see, and serves for text anyway
            list(candidates(location, path, progress))
    return path


def _update(location: Remote, progress: Progress) -> None:
    """Every type that is here moves to the newest commit, or none does. The older files then go."""
    repository = location.repository
    here = [each.choice for each in pulled.types_of(repository)]
    with revision.preferring(revision.newest(repository)):
        for choice in dict.fromkeys([*here, location.choice] if location.choice or not here else here):
            model_files(Remote(repository, choice).lasting_name, progress)
    removing.drop_older_revisions(repository)
