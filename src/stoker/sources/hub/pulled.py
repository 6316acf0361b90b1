"""What is on disk of the hub's models, and their short names."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from stoker.errors import ModelFileError
from stoker.sources.converted.conversions import is_present
from stoker.sources.hub.names import Remote
from stoker.sources.hub.revision import Revision, cache_entry, on_record, recorded
from stoker.sources.picking.listing import base_name, gguf_models, normal

_BEST_TYPES = ("Q8_0", "Q4_K_M")  # those that a name with no type gets


class Pulled(NamedTuple):
    """One type of a repository's model."""

    repository: str
    choice: str
    files: Sequence[Path]  # that it runs from, the main one first


def repositories(short_name: str | None = None) -> list[str]:
    names = dict.fromkeys(revision.repository for revision in on_record(short_name))
    return [name for name in names if not short_name or base_name(name).casefold() == short_name.casefold()]


def types_of(repository: str) -> list[Pulled]:
    """The best first. A repository has none if only its tokenizer was fetched, or if it is an adapter."""
    found: dict[str, Pulled] = {}
    for revision in recorded(repository):
        for pulled in _in_snapshot(revision):
            found.setdefault(pulled.choice, pulled)
    for path in cache_entry(repository).folder.glob("*-v*-*.gguf"):
        choice = path.name.split("-")[-3]
        found.setdefault(choice, Pulled(repository, choice, [path]))
    return sorted(found.values(), key=_rank)


def by_short_name(name: str, choice: str | None) -> Remote | None:
    """With no type, it is one that is on disk."""
    found = repositories(name)
    if found[1:]:
        raise ModelFileError(f"{name} may be {' or '.join(found)}. Give the whole name.")
    if not found:
        return None
    if choice is None or choice.lower() == "latest":
        choice = next((pulled.choice for pulled in types_of(found[0])), None)
    return Remote(found[0], choice)


def _in_snapshot(revision: Revision) -> Iterator[Pulled]:
    if (snapshot := revision.snapshot) is None:
        return
    models = gguf_models(revision.sizes)
    tags = [model.tag for model in models]
    for model in models:
        if all(is_present(snapshot / name) for name in model.files):
            choice = model.tag if model.tag and tags.count(model.tag) == 1 else model.name
            yield Pulled(revision.repository, choice, [snapshot / name for name in model.files])
    for name in revision.sizes:
        if name.lower().endswith(".onnx") and is_present(snapshot / name):
            parts = (snapshot / part for part in sorted(revision.sizes) if part.startswith(name))
            yield Pulled(revision.repository, base_name(name), list(filter(is_present, parts)))


def _rank(pulled: Pulled) -> tuple[bool, int, str]:
    choice = normal(pulled.choice)
    return choice.endswith(".ONNX"), (*_BEST_TYPES, choice).index(choice), choice
