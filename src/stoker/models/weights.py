"""A model's weights: its matrices on a device, and its few vectors here."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ModelFileError
from stoker.files.reader import TensorReader, widened
from stoker.files.tensors import TensorInfo
from stoker.frozen import frozen
from stoker.models.padding import padded_vector
from stoker.models.parts import Linear, Norm, Vector
from stoker.models.rope import Rope

VECTOR_TYPES = ("F32", "F16", "BF16")
READABLE = (
    *VECTOR_TYPES,
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "Q2_K", "Q3_K"),
    *("IQ4_NL", "IQ4_XS", "MXFP4"),
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0", "TQ2_0"),
)
"""The types that a matrix may have in a file. Every device runs them all."""


@frozen
class Weights:
    matrices: dict[Linear, Any]  # the device's own, each a dataclass with `nbytes` and a `format`
    vectors: dict[str, NDArray[np.float32]]  # flat, and padded like rows

    def for_vectors(self) -> Self:
        """The same memory, for a model whose results people store, so that they never change."""
        matrices = {linear: replace(x, format=x.format.for_vectors) for linear, x in self.matrices.items()}
        return replace(self, matrices=matrices)

    def vector(self, vector: Vector) -> NDArray[np.float32]:
        return self.vectors[vector.name]

    def norm(self, norm: Norm) -> NDArray[np.float32]:
        weights = self.vector(norm.weights)
        return weights if norm.factor == 1 else weights * np.float32(norm.factor)

    def bias(self, linear: Linear) -> NDArray[np.float32]:
        """Padded like a row of results. Experts' lie one after another."""
        assert linear.bias
        stack, rows = linear.experts or 1, linear.fused_rows or linear.rows
        stored = self.vector(linear.bias)[: stack * rows].reshape(stack, rows)
        return np.concatenate([padded_vector(each[linear.first :][: linear.rows]) for each in stored])

    def taps(self, taps: Vector) -> NDArray[np.float32]:
        """From [channel, tap] to [tap, padded channel]."""
        by_channel = self.vector(taps)[: taps.shape[0] * taps.shape[1]].reshape(taps.shape)
        return np.array([padded_vector(tap) for tap in by_channel.T])

    def turns(self, rope: Rope) -> NDArray[np.float64]:
        if not rope.slowdowns:
            return rope.turns(None)
        slowdowns = self.vector(rope.slowdowns)[: rope.pairs.count]
        if not (slowdowns > 0).all():
            raise ModelFileError(f"The tensor {rope.slowdowns.name} must hold positive numbers.")
        return rope.turns(slowdowns)


def read_vector(reader: TensorReader, tensor: TensorInfo) -> NDArray[np.float32]:
    with reader.bytes(tensor) as data:
        stored = widened(data, tensor.type)
        if not np.isfinite(stored).all():
            raise ModelFileError(f"{tensor.path.name} is damaged: {tensor.name} holds NaN or infinity.")
        return padded_vector(stored)
