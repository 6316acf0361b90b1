"""A tower's tensors and settings under llama.cpp's names, wherever they lie. No weights are converted."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from stoker.errors import ModelFileError, UnsupportedError
from stoker.families.tensors import check_tensors
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.files.reader import TensorReader, widened
from stoker.files.tensors import TensorInfo
from stoker.models.parts import LayerNorm, Linear, Norm, Vector
from stoker.models.vision import VisionSpec
from stoker.models.weights import VECTOR_TYPES

Renamings = Mapping[str, str]  # patterns and what replaces them, in order
_LIMITS = ("input_min", "input_max", "output_min", "output_max")
_SPARE = re.compile(r"mm\.a\..*|v\.(head\..*|clamp_data)")  # of sound, of SigLIP's own use, and a copy


class Stored:
    def __init__(
        self, keys: Metadata, tensors: Mapping[str, TensorInfo], names: Renamings, path: Path
    ) -> None:
        """`keys` are those of a projector, without "clip.vision."."""
        self.keys, self.path = keys, path
        self.tensors: dict[str, TensorInfo] = {}
        for name, tensor in tensors.items():
            for pattern, replacement in names.items():
                name = re.sub(pattern, replacement, name)
            if name.startswith(("v.", "mm.")) and not _SPARE.fullmatch(name):
                self.tensors[name] = tensor
        self.layers = range(keys.integer("block_count", low=1, high=256))
        self.width = keys.integer("embedding_length", low=1)
        self.heads = keys.integer("attention.head_count", low=1)
        self.epsilon = keys.number("attention.layer_norm_epsilon", 1e-6, low=0, high=1)

    @classmethod
    def of_gguf(cls, file: GGUFFile, ollama_names: Renamings) -> Self:
        architecture = file.metadata.text("general.architecture")
        prefix, stated = f"{architecture}.vision.", file.metadata.items()
        keys = {key.removeprefix(prefix): value for key, value in stated if key.startswith(prefix)}
        keys["tokens_per_image"] = file.metadata.integer(f"{architecture}.mm.tokens_per_image", 0)  # Ollama's
        names = {} if architecture == "clip" else ollama_names
        return cls(Metadata(keys, file.metadata.origin), file.tensors, names, file.path)

    @classmethod
    def of_checkpoint(cls, keys: Metadata, tensors: Mapping[str, TensorInfo], names: Renamings) -> Self:
        return cls(keys, tensors, {r"^model\.": "", **names}, next(iter(tensors.values())).path)

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self.tensors:
            raise ModelFileError(f"{self.path.name} lacks the tensor {name} of its vision tower.")
        return self.tensors[name].shape

    def view(self, name: str, shape: tuple[int, ...], strides: tuple[int, ...], first: int = 0) -> TensorInfo:
        """Some of a tensor's values, or all in another order."""
        size, tensor = math.prod(self.shape(name)), self.tensors[name]
        last = first + sum((count - 1) * step for count, step in zip(shape, strides, strict=True))
        if last >= size or tensor.strides or tensor.type.name not in VECTOR_TYPES:
            raise UnsupportedError(f"{self.path.name}: {name} should hold {shape} plain floats.")
        step = tensor.type.block_bytes
        offset, nbytes = tensor.offset + first * step, math.prod(shape) * step
        return replace(tensor, shape=shape, strides=strides, offset=offset, nbytes=nbytes)

    def linear(self, name: str, columns: int, rows: int = 0) -> Linear:
        """With its bias and its limits, if it has any."""
        rows = rows or (self.shape(f"{name}.weight") or (0,))[0]
        bias = Vector(f"{name}.bias", (rows,)) if f"{name}.bias" in self.tensors else None
        limits = [self._number(f"{name}.{each}") for each in _LIMITS if f"{name}.{each}" in self.tensors]
        if len(limits) not in (0, len(_LIMITS)):
            raise ModelFileError(f"{self.path.name} lacks some of the limits of {name}.")
        return Linear(name, rows, columns, bias, limits=tuple(limits))

    def layer_norm(self, name: str, width: int = 0) -> LayerNorm:
        weights, bias = (Vector(f"{name}.{part}", (width or self.width,)) for part in ("weight", "bias"))
        return LayerNorm(weights, bias, self.epsilon)

    def norm(self, name: str, width: int = 0) -> Norm:
        return Norm(Vector(f"{name}.weight", (width or self.width,)), self.epsilon)

    def file_for(self, spec: VisionSpec) -> GGUFFile:
        """Checked against the description, for a device to load."""
        tensors = dict(self.tensors)
        for projection in spec.patches.projections:  # a convolution is a matrix over a patch's values
            if math.prod(self.shape(projection.tensor)) == math.prod(projection.shape):
                tensors[projection.tensor] = replace(tensors[projection.tensor], shape=projection.shape)
        metadata = Metadata({"general.architecture": "vision"}, self.keys.origin)
        file = GGUFFile((self.path,), 3, 32, metadata, tensors, sum(each.nbytes for each in tensors.values()))
        check_tensors(file, spec.parts, [name for name in tensors if name.endswith(_LIMITS)])
        return replace(file, tensors=self.tensors)

    def _number(self, name: str) -> float:
        tensor = self.tensors[name]
        if math.prod(tensor.shape) != 1 or tensor.type.name not in VECTOR_TYPES:
            raise ModelFileError(f"{self.path.name}: {name} should be one number.")
        with TensorReader(mmap=False) as reader, reader.bytes(tensor) as data:
            return float(widened(data, tensor.type)[0])
