"""What blocks use to add their kernel calls to a model's plan."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from stoker.errors import ModelFileError
from stoker.jit.kernel import Call, Extent
from stoker.jit.targets.base import Target
from stoker.kernels import rope, rowwise
from stoker.kernels.activations import Encoding
from stoker.kernels.buffers import Encoded, Rows
from stoker.kernels.kv import Spans
from stoker.kernels.matmul import matmul
from stoker.models.parts import Linear, Norm, Rope
from stoker.models.state import StateSpec
from stoker.models.weights import Weights

Source = Callable[[Encoded], Call]
"""Makes the call that fills a matmul's input, in whichever encoding its weights take."""


class Graph:
    def __init__(
        self, target: Target, weights: Weights, tokens: Extent, state_layers: Mapping[StateSpec, int]
    ) -> None:
        self.target = target
        self.phases: list[list[Call]] = []
        self.positions = np.zeros(tokens.capacity, np.int64)
        self.spans = {spec: Spans(tokens, spec.page_bytes(layers)) for spec, layers in state_layers.items()}
        self._weights = weights
        self._tokens = tokens
        self._rows: dict[tuple[str, Extent, int], Rows] = {}
        self._encoded: dict[tuple[Extent, int, Encoding], Encoded] = {}
        self._angles: dict[Rope, Rows] = {}
        self._layers_placed: Counter[StateSpec] = Counter()

    def then(self, *calls: Call) -> None:
        """Adds calls that may run together, after all earlier ones."""
        self.phases.append(list(calls))

    def rows(self, role: str, count: Extent, width: int) -> Rows:
        """A buffer, which every layer that asks for the same role shares."""
        if (role, count, width) not in self._rows:
            self._rows[role, count, width] = Rows(count, width)
        return self._rows[role, count, width]

    def normed(self, norm: Norm, rows: Rows) -> Source:
        weights = self._weights.vectors[f"{norm.name}.weight"]
        return partial(rowwise.rms_norm, self.target, rows, weights, norm.epsilon)

    def project(self, source: Source, *outputs: tuple[Linear, Rows], add: bool = False) -> None:
        """Multiplies one input by each matrix."""
        inputs: dict[Encoding, Encoded] = {}
        products = []
        for linear, out in outputs:
            matrix = self._weights.matrices[f"{linear.name}.weight"]
            bias = self._weights.vectors[f"{linear.name}.bias"] if linear.bias else None
            key = (out.count, linear.columns, matrix.format.encoding)
            if key not in self._encoded:
                self._encoded[key] = Encoded(*key)
            encoded = inputs[matrix.format.encoding] = self._encoded[key]
            products.append(matmul(self.target, matrix, encoded, out, bias=bias, add=add))
        self.then(*map(source, inputs.values()))
        self.then(*products)

    def angles(self, spec: Rope) -> Rows:
        """The step's rotations, computed once for all layers that share them."""
        if spec not in self._angles:
            slowdowns = self._weights.vectors[spec.slowdowns][: spec.rotated // 2] if spec.slowdowns else None
            if slowdowns is not None and not (slowdowns > 0).all():
                raise ModelFileError(f"The tensor {spec.slowdowns} must hold positive numbers.")
            self._angles[spec] = out = Rows(self._tokens, 2 * spec.size)
            self.then(rope.rotations(self.target, spec.turns(slowdowns), self.positions, out))
        return self._angles[spec]

    def place_layer(self, spec: StateSpec) -> tuple[Spans, int]:
        """The batch as this kind of state sees it, and the next free layer of its pages."""
        self._layers_placed[spec] += 1
        return self.spans[spec], self._layers_placed[spec] - 1
