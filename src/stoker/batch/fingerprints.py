"""Telling that a model is the same one, in a later run or on another machine."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from stoker.errors import ModelFileError
from stoker.progress import Progress, silent
from stoker.server.config import Config, Options
from stoker.sources.adapters import adapter_files
from stoker.sources.location import Local, locate
from stoker.sources.resolving import model_files
from stoker.system.storage import home

Fingerprints = dict[str, str]  # by source, and that of an adapter after `ADAPTER`
ADAPTER = "The adapter "
_CHECKPOINT = ("*.safetensors", "*.json", "*.jinja", "tokenizer.model", "vocab.txt", "merges.txt")


def fingerprint(source: str, progress: Progress = silent) -> str:
    """Of all its bytes. A hub's model is fetched, if that is still to do."""
    if source.startswith(ADAPTER):
        files = adapter_files(source.removeprefix(ADAPTER), progress)
        return _digest(source, (files.weights, *files.settings))
    location = locate(source)
    manifest = location.manifest if isinstance(location, Local) else None  # it stands for the preset
    return _digest(source, [*model_files(source, progress), *([manifest.path] if manifest else [])])


def origin(source: str) -> str | None:
    """Of a model that Stoker converts: what stays the same if a later release converts it to other bytes."""
    location = locate(source)
    if not model_files(source)[0].absolute().is_relative_to(home().absolute() / "models"):
        return None
    if not isinstance(location, Local):
        return f"{location.repository}:{location.choice or ''}"
    if not location.path.is_dir():
        return None
    files = (path for pattern in _CHECKPOINT for path in sorted(location.path.glob(pattern)))
    return f"{_digest(source, files)}:{location.choice or ''}"


def fingerprints(config: Config, progress: Progress = silent) -> Fingerprints:
    """Of the models that are not lazy, and of their drafts and adapters."""
    sources: dict[str, None] = {}
    for model in (model for model in config.models if not model.lazy):
        draft = model.draft or (config.chat.draft if model.kind == "chat" else None)
        lora = model.lora or (config.chat.lora if model.kind == "chat" else None)
        sources |= dict.fromkeys(filter(None, (model.source, draft, lora and ADAPTER + lora)))
    return {source: fingerprint(source, progress) for source in sources}


def check_fingerprints(expected: Fingerprints) -> None:
    for source, digest in expected.items():
        if fingerprint(source) != digest:
            raise ModelFileError(f"{source} has other bytes than on the machine that runs the command.")


def portable(config: Config) -> Config:
    """With paths that do not depend on the working folder."""

    def placed(options: Options) -> Options:
        given = {name: getattr(options, name, None) for name in ("source", "draft", "lora")}
        return options.model_copy(update={name: _absolute(each) for name, each in given.items() if each})

    return config.model_copy(
        update={"chat": placed(config.chat), "models": tuple(map(placed, config.models))}
    )


def _absolute(source: str) -> str:
    return location.lasting_name if isinstance(location := locate(source), Local) else source


def _digest(source: str, paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    try:
        for path in paths:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        raise ModelFileError(f"{source} cannot be read: {error.strerror}.") from None
    return digest.hexdigest()
