"""The chat model that runs when none is named: the default one, or with no network the best on disk."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from stoker.errors import StokerError, warn
from stoker.progress import Progress, silent
from stoker.sources.defaults import DEFAULT_MODEL
from stoker.sources.ollama import store
from stoker.sources.resolving import preset_of, resolve
from stoker.system.memory import free_memory

_SHARE_OF_MEMORY = 0.6  # of what is free. The rest is for its context, and for other programs


def default_model(progress: Progress = silent, fetch: Callable[[str, Progress], object] = resolve) -> str:
    """Its name. `fetch` gets as much of the default as the caller needs."""
    try:
        fetch(DEFAULT_MODEL, progress)
    except StokerError as error:
        from stoker.sources.hub.client import HubUnreachableError

        if not isinstance(error, HubUnreachableError) or not (other := best_on_disk()):
            raise
        warn(stand_in_note(other))
        return other
    return DEFAULT_MODEL


def stand_in_note(source: str) -> str:
    return (
        f"The default model, {DEFAULT_MODEL}, is not on this machine, so {source} runs in its place. "
        "Run `stoker pull` when there is a network, or name a model."
    )


def best_on_disk() -> str | None:
    """The chat model with the most weights that fits the memory, or else the smallest."""
    from stoker.families import describe, restated
    from stoker.files.gguf import open_gguf
    from stoker.models.sequences import purpose_of

    room = free_memory()
    fitting_bytes = room.memory * _SHARE_OF_MEMORY if room else math.inf
    ranked = []
    for source, path in itertools.chain(_fetched(), _pulled_by_ollama()):
        with suppress(StokerError):
            file = restated(open_gguf(path))
            if purpose_of(file.metadata, file.tensors).kind == "generation":
                describe(file)
                weights = sum(math.prod(tensor.shape) for tensor in file.tensors.values())
                ranked.append((weights if file.size <= fitting_bytes else 0, -file.size, source))
    for *_, source in sorted(ranked, reverse=True):
        with suppress(StokerError):
            if _has_template(source):
                return source
    return None


def _has_template(source: str) -> bool:
    from stoker.families import restated
    from stoker.files.gguf import open_gguf
    from stoker.text.templates.ollama.choosing import chosen_template
    from stoker.text.tokenizers.tokenizer import Tokenizer

    path, preset = resolve(source), preset_of(source)  # either may be damaged
    metadata = restated(open_gguf(path)).metadata
    return chosen_template(metadata, Tokenizer(metadata), preset.go_template, preset.renderer) is not None


def _pulled_by_ollama() -> Iterator[tuple[str, Path]]:
    for manifest in store.listed():
        with suppress(StokerError):
            yield str(manifest.name), manifest.model()


def _fetched() -> Iterator[tuple[str, Path]]:
    """Each GGUF file that came from the hub, or was converted from it, with the name that opens it."""
    from stoker.sources.hub.revision import cache_entry, on_record

    for revision in on_record():
        for path in cache_entry(revision.repository).folder.glob("*-v*-*.gguf"):
            type_name = path.name.split("-")[-3]
            yield revision.repository + ("" if type_name == "Q8_0" else f":{type_name}"), path
        for name in revision.sizes:
            if revision.snapshot and name.lower().endswith(".gguf"):
                yield str(revision.snapshot / name), revision.snapshot / name
