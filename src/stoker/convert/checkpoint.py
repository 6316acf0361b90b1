"""A folder that transformers saved, as GGUF metadata and tensors."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stoker.convert.family import Family, Placement
from stoker.convert.llama import Llama
from stoker.convert.sampling import sampling_metadata
from stoker.convert.vocabulary import VOCABULARY_FILES, vocabulary_metadata
from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.metadata import Metadata
from stoker.files.safetensors import INDEX, open_safetensors
from stoker.files.settings import read_settings
from stoker.files.tensors import TensorInfo
from stoker.progress import Progress

CONFIG = "config.json"
FAMILIES: dict[str, type[Family]] = {"LlamaForCausalLM": Llama}
"""By the class that config.json names under "architectures"."""

_GENERATION_CONFIG = "generation_config.json"
_SETTINGS_FILES = (CONFIG, _GENERATION_CONFIG, INDEX, *VOCABULARY_FILES)


@dataclass(frozen=True)
class Description:
    """All that a conversion needs, short of the weights."""

    folder: Path
    family: Family
    values: dict[str, Any]


def settings_files(names: Collection[str]) -> list[str]:
    """Those of `names`, other than the weights, that a conversion reads."""
    return [name for name in _SETTINGS_FILES if name in names]


def describes_vocabulary(names: Collection[str]) -> bool:
    """Whether the tokenizer's own files are the only source of a vocabulary, weights or no weights."""
    has_gguf = any(name.lower().endswith(".gguf") for name in names)
    return ("tokenizer.json" in names or "tokenizer.model" in names) and not has_gguf


def check_config(folder: Path) -> None:
    _family(read_settings(folder / CONFIG))


def describe(folder: Path, name: str) -> Description:
    config = read_settings(folder / CONFIG)
    family = _family(config)
    return Description(folder, family, family.metadata | _text_metadata(folder, name, config))


def read_metadata(folder: Path, name: str) -> Metadata:
    """The metadata that a conversion would write. A vocabulary is of use even if the family is not."""
    config = read_settings(folder / CONFIG, required=False)
    values = _text_metadata(folder, name, config)
    with suppress(UnsupportedError):
        values = _family(config).metadata | values
    as_stored = {key: float(np.float32(value)) for key, value in values.items() if isinstance(value, float)}
    return Metadata(values | as_stored, origin=name)


def convert(
    description: Description, weights: Collection[str], type_name: str, destination: Path, progress: Progress
) -> None:
    from stoker.convert.writer import write_gguf  # imports gguf

    folder, family = description.folder, description.family
    tensors = open_safetensors([folder / name for name in weights])
    placed = _place(family, tensors, folder)
    write_gguf(destination, description.values, family.computed_tensors, placed, type_name, progress)


def _family(config: Metadata) -> Family:
    named = config.texts("architectures") if "architectures" in config else []
    if not named or named[0] not in FAMILIES:
        found = f"the architecture {named[0]!r}" if named else 'no "architectures"'
        raise UnsupportedError(f"{config.origin} names {found}. Stoker converts {', '.join(FAMILIES)}.")
    if "quantization_config" in config:
        raise UnsupportedError(
            f"{config.origin} describes weights that are already quantized. "
            "Use the original model, or a GGUF file of it."
        )
    return FAMILIES[named[0]](config)


def _text_metadata(folder: Path, name: str, config: Metadata) -> dict[str, Any]:
    generation = read_settings(folder / _GENERATION_CONFIG, required=False)
    return {
        "general.type": "model",
        "general.name": name.encode(errors="replace").decode(),
        **sampling_metadata(generation),
        **vocabulary_metadata(folder, config, generation),
    }


def _place(
    family: Family, tensors: dict[str, TensorInfo], folder: Path
) -> list[tuple[Placement, TensorInfo]]:
    placements = family.placements()
    if unknown := [name for name in tensors if name not in placements and not family.ignores(name)]:
        raise UnsupportedError(
            f"{folder} has tensors that its {CONFIG} does not account for: {_some(unknown)}."
        )
    if missing := [name for name, place in placements.items() if place.required and name not in tensors]:
        raise ModelFileError(f"{folder} lacks tensors that its {CONFIG} calls for: {_some(missing)}.")
    placed = [(place, tensors[name]) for name, place in placements.items() if name in tensors]
    for place, tensor in placed:
        if tensor.shape != place.shape:
            raise ModelFileError(
                f"{folder}: {tensor.name} has the shape {tensor.shape}, but {CONFIG} implies {place.shape}."
            )
    return placed


def _some(names: list[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(map(repr, names[:shown])) + more
