"""An adapter as its files have it, whatever their format."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.reader import TensorReader, widened
from stoker.files.tensors import TensorInfo
from stoker.models.weights import READABLE, VECTOR_TYPES

MAX_RANK = 4096
EMBEDDING, HEAD = "token_embd", "output"
MERGE = "Merge it into its base model, as PEFT's merge_and_unload does, and run the result."


@dataclass(frozen=True)
class Factors:
    """The two thin matrices that change one of the model's."""

    label: str  # what its file calls the matrix
    names: Sequence[str]  # what GGUF may call it. The first that the model has is meant
    down: TensorInfo  # [rank, input]
    up: TensorInfo  # [output, rank]
    scale: float
    transposed: bool = False  # whether `down` is [input, rank]


@dataclass(frozen=True)
class StoredAdapter:
    name: str
    base: str  # what it says that it was trained on, or nothing
    factors: Sequence[Factors]
    in_checkpoint_order: bool = False  # of rows and columns, which a conversion may have changed
    in_every_layer: bool = False  # whether a matrix that it changes in one layer is changed in all
    tables: Sequence[tuple[str, TensorInfo]] = ()  # copies of the base's embedding or head


def unsupported(name: str, what: str) -> UnsupportedError:
    return UnsupportedError(f"The adapter {name} {what}, which Stoker does not support. {MERGE}")


def rank_of(name: str, label: str, down: TensorInfo, up: TensorInfo, transposed: bool = False) -> int:
    if len(down.shape) != 2 or len(up.shape) != 2 or down.shape[transposed] != up.shape[1] or not up.shape[1]:
        raise ModelFileError(
            f"The adapter {name} is damaged: {label} has the shapes {down.shape} and {up.shape}."
        )
    if up.shape[1] > MAX_RANK:
        raise UnsupportedError(f"The adapter {name} has the rank {up.shape[1]}. The limit is {MAX_RANK}.")
    return up.shape[1]


def read_rows(tensor: TensorInfo, rows: range | None = None) -> NDArray[np.float32]:
    rows, kind = rows or range(tensor.shape[0]), tensor.type
    if kind.name not in READABLE:
        raise UnsupportedError(
            f"{tensor.path}: {tensor.name} has the type {kind.name}, which Stoker cannot read."
        )
    size = kind.nbytes(tensor.shape[1])
    with TensorReader() as reader, reader.bytes(tensor, rows.start * size, rows.stop * size) as data:
        if kind.name in VECTOR_TYPES:
            values = widened(data, kind)
        else:
            import gguf

            with np.errstate(all="ignore"):
                values = gguf.dequantize(data.reshape(-1, size), gguf.GGMLQuantizationType(kind.id))
    if not np.isfinite(values).all():
        raise ModelFileError(f"{tensor.path} is damaged: {tensor.name} holds NaN or infinity.")
    return values.reshape(len(rows), -1)
