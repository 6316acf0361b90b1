"""From a GGUF file to the description of its model, checked against the tensors that the file holds."""

import itertools
from collections.abc import Callable, Collection

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.gguf import GGUFFile
from stoker.models.arena import READABLE
from stoker.models.decoder import DecoderSpec
from stoker.models.description import Description
from stoker.models.families.gemma import gemma3, gemma4
from stoker.models.families.llama import llama, phi3, qwen2, qwen3, smollm3
from stoker.models.families.qwen35 import qwen35
from stoker.models.parts import Linear
from stoker.models.weights import VECTOR_TYPES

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
    name, architecture = file.path.name, file.metadata.text("general.architecture")
    if not file.tensors:
        raise ModelFileError(f"{name} holds no weights. It can serve only as a tokenizer.")
    if file.metadata.get("general.type") is not None and file.metadata.text("general.type") == "adapter":
        raise UnsupportedError(
            f"{name} is an adapter, not a whole model. Merge it into its base model first."
        )
    if architecture not in FAMILIES:
        raise UnsupportedError(
            f"{name} has the architecture {architecture[:40]!r}. Stoker runs: {', '.join(FAMILIES)}."
        )
    spec = FAMILIES[architecture](Description(file, context, kv_type))
    needed = [(part.tensor if isinstance(part, Linear) else part.name, part) for part in spec.parts]
    names = {tensor for tensor, _ in needed}
    if missing := names - file.tensors.keys():
        raise ModelFileError(f"{name} lacks tensors that its metadata calls for: {_some(missing)}.")
    if unused := file.tensors.keys() - names - spec.spare_tensors:
        raise UnsupportedError(f"{name} has tensors that {architecture} models do not use: {_some(unused)}.")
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
    return spec


def _without_leading_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(itertools.dropwhile((1).__eq__, shape))


def _some(names: Collection[str], most: int = 3) -> str:
    listed = ", ".join(repr(name) for name in sorted(names)[:most])
    return listed + (f" and {len(names) - most} more" if len(names) > most else "")
