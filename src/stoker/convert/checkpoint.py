"""A folder that transformers saved, as GGUF metadata and tensors."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stoker.convert.dense import dense_placements, dense_sizes
from stoker.convert.generation_config import sampling_metadata
from stoker.convert.purpose import dense_modules, purpose_files, purpose_metadata
from stoker.convert.recipes import CONVERSION_TYPES, tensor_types
from stoker.convert.vocabulary.metadata import MERGES_FILES, VOCABULARY_FILES, vocabulary_metadata
from stoker.errors import ModelFileError, UnsupportedError
from stoker.families import family_of
from stoker.families.base import Family
from stoker.families.checkpoints.config import Config
from stoker.families.checkpoints.placement import Placement
from stoker.families.encoders.base import EncoderFamily
from stoker.families.phi3 import portable_name
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.files.names import some_of
from stoker.files.settings import read_settings
from stoker.files.tensors import TensorInfo, TensorType
from stoker.files.weights import index_files, open_weights
from stoker.models.sequences import DENSE, KEYS, POOLING_TYPES, RANK_POOLING_TYPE
from stoker.progress import Progress

CONFIG = "config.json"
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")  # which say how images are cut
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.txt", "sentencepiece.bpe.model")
_GENERATION_CONFIG = "generation_config.json"


@dataclass(frozen=True)
class Description:
    """All that a conversion needs, short of the weights."""

    folder: Path
    family: Family | EncoderFamily
    values: dict[str, Any]


def settings_files(names: Collection[str]) -> list[str]:
    """Those of `names`, other than the weights, that a conversion reads."""
    listed = (CONFIG, _GENERATION_CONFIG, *index_files(names), *VOCABULARY_FILES)
    listed += () if any(name in names for name in _VOCABULARIES) else MERGES_FILES
    return [name for name in listed if name in names] + purpose_files(names)


def describes_vocabulary(names: Collection[str]) -> bool:
    """Whether the tokenizer's own files are the only source of a vocabulary, weights or no weights."""
    has_gguf = any(name.lower().endswith(".gguf") for name in names)
    return any(name in names for name in _VOCABULARIES) and not has_gguf


def check_config(folder: Path) -> None:
    family_of(Config(folder / CONFIG))


def describe(folder: Path, name: str, type_name: str = "F32") -> Description:
    config = Config(folder / CONFIG)
    family = family_of(config)
    if isinstance(family, EncoderFamily) and type_name not in CONVERSION_TYPES:
        raise UnsupportedError(
            f"{name} is an encoder, which is not converted to {type_name}. "
            f"Ask for one of {', '.join(CONVERSION_TYPES)}."
        )
    purpose = _purpose(folder, family)
    return Description(folder, family, _metadata(folder, name, config, family) | purpose)


def read_metadata(folder: Path, name: str) -> Metadata:
    """The metadata that a conversion would write. A vocabulary is of use even if the family is not."""
    config, family = Config(folder / CONFIG, required=False), None
    with suppress(UnsupportedError):
        family = family_of(config)
    values = _metadata(folder, name, config, family)
    with suppress(UnsupportedError):
        values |= _purpose(folder, family) if family else {}
    as_stored = {key: float(np.float32(value)) for key, value in values.items() if isinstance(value, float)}
    return Metadata(values | as_stored, origin=name)


def planned(description: Description, tensor_names: Collection[str], type_name: str) -> GGUFFile:
    """The header that converting tensors of these names would write. It has no file, and no offsets."""
    from stoker.convert.writer import planned_types  # imports gguf

    family, path = description.family, Path(f"{description.values['general.name']}-{type_name}.gguf")
    placements = list(family.placements(set(map(family.plain_name, tensor_names))))
    placements += dense_placements(dense_modules(description.folder))
    keys, head = _prediction_head(family, tensor_names)
    values, placements = description.values | keys, placements + head
    lists = {key: np.array(x) for key, x in values.items() if _is_list_of_numbers(x)}
    metadata = Metadata(values | lists, path.name)

    def header(listing: Mapping[str, tuple[tuple[int, ...], TensorType]]) -> GGUFFile:
        tensors = {
            name: TensorInfo(name, kind, shape, path, 0, kind.nbytes(math.prod(shape)))
            for name, (shape, kind) in listing.items()
        }
        return GGUFFile((path,), 3, 32, metadata, tensors, sum(each.nbytes for each in tensors.values()))

    if type_name in CONVERSION_TYPES:
        return header(planned_types(family.computed, placements, type_name))
    exact = header(planned_types(family.computed, placements, "F32"))
    return header({x: (exact.tensors[x].shape, kind) for x, kind in tensor_types(exact, type_name).items()})


def _prediction_head(
    family: Family | EncoderFamily, names: Collection[str]
) -> tuple[dict[str, Any], list[Placement]]:
    """Its keys and tensors, if all of it is there."""
    keys, head = family.predictor_placements(names) if isinstance(family, Family) else ({}, [])
    if not all(source.name in names for place in head for source in place.sources):
        return {}, []
    return {f"{family.architecture}.{key}": value for key, value in keys.items()}, head


def _is_list_of_numbers(value: object) -> bool:
    return isinstance(value, list) and not any(isinstance(item, str) for item in value[:1])


def convert(
    description: Description, weights: Collection[str], type_name: str, destination: Path, progress: Progress
) -> None:
    from stoker.convert.writer import write_gguf  # imports gguf

    folder, family = description.folder, description.family
    tensors, values = open_weights([folder / name for name in weights]), description.values
    stored = _by_plain_name(family, tensors, folder)
    if isinstance(family, Family) and family.config.flag("tie_word_embeddings", False):
        head, table = stored.get("lm_head.weight"), stored.get("model.embed_tokens.weight")
        if head and table and replace(head, name=table.name) == table:  # a pickle names it twice
            del stored["lm_head.weight"]
    modules = dense_modules(folder)
    placements = [*family.placements(stored), *dense_placements(modules)]
    for module in modules:
        stored |= module.tensors()
    if description.values.get(f"{KEYS}.kind") == "embedding":  # it needs no head, and is saved without
        placements = [p for p in placements if p.name != "output.weight" or "lm_head.weight" in stored]
    _check_sources(placements, stored, folder)
    keys, guessing = _prediction_head(family, tensors)
    shapes = {source.name: source.shape for place in guessing for source in place.sources}
    if all(tensors[name].shape == shape for name, shape in shapes.items()):
        values, placements = values | keys, placements + guessing
        stored |= {name: tensors[name] for name in shapes}
    write_gguf(destination, values, family.computed, placements, stored, type_name, progress)


def _metadata(
    folder: Path, name: str, config: Config, family: Family | EncoderFamily | None
) -> dict[str, Any]:
    generation = read_settings(folder / _GENERATION_CONFIG, required=False)
    vocabulary = vocabulary_metadata(
        folder, config.for_vocabulary(family.defaults if family else {}), generation
    )
    name = portable_name(name, vocabulary["tokenizer.ggml.tokens"])
    return {
        **(family.metadata if family else {}),
        "general.type": "model",
        "general.name": name.encode(errors="replace").decode(),
        **sampling_metadata(generation),
        **vocabulary,
    }


def _purpose(folder: Path, family: Family | EncoderFamily) -> dict[str, Any]:
    """With the keys of it that llama.cpp reads."""
    values = purpose_metadata(folder)
    if DENSE in values and not isinstance(family, EncoderFamily):
        raise UnsupportedError(f"{folder} has Dense modules, which Stoker runs only after an encoder.")
    values |= {f"{family.architecture}.{key}": x for key, x in dense_sizes(dense_modules(folder)).items()}
    if values.get(f"{KEYS}.kind") == "embedding" and values[f"{KEYS}.pooling"] in POOLING_TYPES:
        values[f"{family.architecture}.pooling_type"] = POOLING_TYPES[values[f"{KEYS}.pooling"]]
    elif values.get(f"{KEYS}.kind") == "rerank" and isinstance(family, EncoderFamily):
        values[f"{family.architecture}.pooling_type"] = RANK_POOLING_TYPE
    return values


def _by_plain_name(
    family: Family | EncoderFamily, tensors: Mapping[str, TensorInfo], folder: Path
) -> dict[str, TensorInfo]:
    stored: dict[str, TensorInfo] = {}
    for tensor in tensors.values():
        name = family.plain_name(tensor.name)
        if not family.ignores(name) and (other := stored.setdefault(name, tensor)) is not tensor:
            raise ModelFileError(
                f"{folder} holds both {other.name!r} and {tensor.name!r}. Keep one model in a folder."
            )
    return stored


def _check_sources(placements: list[Placement], stored: Mapping[str, TensorInfo], folder: Path) -> None:
    shapes = {source.name: source.shape for place in placements for source in place.sources}
    if unknown := [tensor.name for name, tensor in stored.items() if name not in shapes]:
        raise UnsupportedError(
            f"{folder} has tensors that its {CONFIG} does not account for: {some_of(unknown)}."
        )
    if missing := [name for name in shapes if name not in stored]:
        raise ModelFileError(f"{folder} lacks tensors that its {CONFIG} calls for: {some_of(missing)}.")
    for name, shape in shapes.items():
        if (tensor := stored[name]).shape != shape:
            raise ModelFileError(
                f"{folder}: {tensor.name} has the shape {tensor.shape}, but {CONFIG} implies {shape}."
            )
