"""Holding the description of a model to the tensors that its file has."""

import itertools
from collections.abc import Collection, Sequence

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.gguf import GGUFFile
from stoker.files.names import some_of
from stoker.models.parts import Linear, Vector
from stoker.models.weights import READABLE, VECTOR_TYPES


def check_tensors(file: GGUFFile, parts: Sequence[Linear | Vector], spare: Collection[str]) -> None:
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
