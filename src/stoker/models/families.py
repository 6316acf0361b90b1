"""From a GGUF file to the description of its model, checked against the tensors that the file holds."""

from collections.abc import Callable, Collection

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.gguf import GGUFFile
from stoker.kernels.formats import FORMATS
from stoker.models.decoder import DecoderSpec
from stoker.models.llama import llama
from stoker.models.weights import VECTOR_TYPES

FAMILIES: dict[str, Callable[[GGUFFile], DecoderSpec]] = {"llama": llama}


def describe(file: GGUFFile) -> DecoderSpec:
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
    spec = FAMILIES[architecture](file)
    shapes = dict(spec.shapes())
    if missing := shapes.keys() - file.tensors.keys():
        raise ModelFileError(f"{name} lacks tensors that its metadata calls for: {_some(missing)}.")
    if unused := file.tensors.keys() - shapes.keys():
        raise UnsupportedError(f"{name} has tensors that {architecture} models do not use: {_some(unused)}.")
    for tensor in file.tensors.values():
        if tensor.shape != shapes[tensor.name]:
            raise ModelFileError(
                f"{name}: {tensor.name} has the shape {tensor.shape}, "
                f"but the metadata calls for {shapes[tensor.name]}."
            )
        known = FORMATS if len(tensor.shape) == 2 else VECTOR_TYPES
        if tensor.type.name not in known:
            raise UnsupportedError(
                f"{name}: {tensor.name} has the type {tensor.type.name}. Stoker runs: {', '.join(known)}."
            )
    return spec


def _some(names: Collection[str], most: int = 3) -> str:
    listed = ", ".join(repr(name) for name in sorted(names)[:most])
    return listed + (f" and {len(names) - most} more" if len(names) > most else "")
