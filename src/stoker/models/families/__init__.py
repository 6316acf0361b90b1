"""From a GGUF file to the description of its model, checked against the tensors that the file holds."""

import itertools
from collections.abc import Callable, Collection, Sequence

from stoker.errors import InputError, ModelFileError, UnsupportedError
from stoker.files.gguf import GGUFFile
from stoker.files.names import some_of
from stoker.models.decoder import DecoderSpec
from stoker.models.description import Description
from stoker.models.encoder import EncoderSpec
from stoker.models.families.bert import ENCODER, bert
from stoker.models.families.gemma import gemma3, gemma4
from stoker.models.families.llama import llama, phi3, qwen2, qwen3, smollm3
from stoker.models.families.qwen35 import qwen35
from stoker.models.parts import Linear, Vector
from stoker.models.sequences import purpose_of
from stoker.models.weights import READABLE, VECTOR_TYPES

FAMILIES: dict[str, Callable[[Description], DecoderSpec]] = {
    "gemma3": gemma3,
    "gemma4": gemma4,
    "llama": llama,
    "mistral3": llama,
    "phi3": phi3,
    "qwen2": qwen2,
    "qwen3": qwen3,
    "qwen3moe": qwen3,
    "qwen35": qwen35,
    "qwen35moe": qwen35,
    "smollm3": smollm3,
}


def describe(file: GGUFFile, context: int | None = None, kv_type: str = "F16") -> DecoderSpec:
    """After this, every size in the description is one that the file's own bytes bear out."""
    name, architecture = file.path.name, _architecture(file)
    if architecture == ENCODER:
        reranks = purpose_of(file.metadata, file.tensors).kind == "rerank"
        instead = "stoker.Reranker or `stoker rerank`" if reranks else "stoker.Embedder or `stoker embed`"
        raise InputError(f"{name} is an encoder, not a model that generates text. Use it with {instead}.")
    spec = FAMILIES[architecture](Description(file, context, kv_type))
    _check_tensors(file, spec.parts, spec.spare_tensors)
    return spec


def describe_encoder(file: GGUFFile) -> EncoderSpec:
    """Like `describe`."""
    if _architecture(file) != ENCODER:
        raise InputError(f"{file.path.name} is not an encoder.")
    spec = bert(file)
    _check_tensors(file, spec.parts, ("cls.weight", "cls.bias", "cls.output.weight", "cls.output.bias"))
    return spec


def _architecture(file: GGUFFile) -> str:
    name, architecture = file.path.name, file.metadata.text("general.architecture")
    if not file.tensors:
        raise ModelFileError(f"{name} holds no weights. It can serve only as a tokenizer.")
    if file.metadata.get("general.type") is not None and file.metadata.text("general.type") == "adapter":
        raise UnsupportedError(
            f"{name} is an adapter, not a whole model. Merge it into its base model first."
        )
    if architecture not in (known := (ENCODER, *FAMILIES)):
        raise UnsupportedError(
            f"{name} has the architecture {architecture[:40]!r}. Stoker runs: {', '.join(known)}."
        )
    return architecture


def _check_tensors(file: GGUFFile, parts: Sequence[Linear | Vector], spare: Collection[str]) -> None:
    name, architecture = file.path.name, file.metadata.text("general.architecture")
    needed = [(part.tensor if isinstance(part, Linear) else part.name, part) for part in parts]
    names = {tensor for tensor, _ in needed}
    if missing := names - file.tensors.keys():
        raise ModelFileError(f"{name} lacks tensors that its metadata calls for: {some_of(missing)}.")
    if unused := file.tensors.keys() - names - set(spare):
        raise UnsupportedError(
            f"{name} has tensors that {architecture} models do not use: {some_of(unused)}."
        )
    for tensor, part in ((file.tensors[tensor], part) for tensor, part in needed):
        if _without_leading_ones(tensor.shape) != _without_leading_ones(part.shape):
            raise ModelFileError(
                f"{name}: {tensor.name} has the shape {tensor.shape}, "
                f"but the metadata calls for {part.shape}."
            )
        known = READABLE if isinstance(part, Linear) else VECTOR_TYPES
        if tensor.type.name not in known:
            raise UnsupportedError(
                f"{name}: {tensor.name} has the type {tensor.type.name}. Stoker runs: {', '.join(known)}."
            )


def _without_leading_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(itertools.dropwhile((1).__eq__, shape))
