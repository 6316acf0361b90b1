"""An ONNX graph as a `SequenceModel`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.devices.onnx.inputs import TokenInputs
from stoker.devices.onnx.session import Session
from stoker.errors import ModelFileError, UnsupportedError
from stoker.models.sequences import Item, Kind, Purpose

VECTORS = ("sentence_embedding", "last_hidden_state", "token_embeddings")
_USUAL_LIMIT = 512
_LEAST_BUDGET = 512  # items run one by one, so a larger batch would only keep other callers waiting


class EncoderGraph:
    """What a graph gives for one item. A first run shows the shape, which a graph need not state."""

    def __init__(self, session: Session, inputs: TokenInputs) -> None:
        self._session, self._inputs = session, inputs
        self.name, self.fixed_length = session.path.name, inputs.fixed_length
        self._output = session.output(*VECTORS, "logits")
        shape = self.run(Item([0], [0])).shape
        if len(shape) > 2 or shape[:-1] not in ((), (self.fixed_length or 1,)):
            raise UnsupportedError(f"{self.name} gives {self._output}: no row for a text or for each token.")
        self.pooled, self.width = len(shape) == 1, shape[-1]

    def kind(self, stated: Kind | None) -> Kind:
        """The graph's word counts first: an export may have left out the head that its config.json names."""
        if self._output.name in VECTORS:
            return "embedding"
        if not self.pooled:
            return "generation" if self._output.name == "logits" else "embedding"
        return "rerank" if self._output.name == "logits" or self.width <= 2 else stated or "embedding"

    def run(self, item: Item) -> NDArray[np.float32]:
        """[width], or [token, width]."""
        (values,) = self._session.run([self._output.name], self._inputs.fill(item.ids, item.types))
        return np.atleast_1d(np.atleast_1d(values)[0]).astype(np.float32, copy=False)


class OnnxEncoder:
    """Runs items one at a time. On a CPU that beats padded batches, and no item can change another's row."""

    def __init__(self, graph: EncoderGraph, purpose: Purpose) -> None:
        self._graph, self._purpose = graph, purpose
        self.width = graph.width
        self.longest = min(filter(None, (purpose.limit, graph.fixed_length)), default=_USUAL_LIMIT)
        self.token_budget = max(self.longest, _LEAST_BUDGET)

    def run(self, items: Sequence[Item]) -> NDArray[np.float32]:
        rows = np.empty((len(items), self.width), np.float32)
        for row, item in zip(rows, items, strict=True):
            values = self._graph.run(item)
            row[:] = values if self._graph.pooled else self._pool(values[: len(item.ids)])
        if not np.isfinite(rows).all():
            raise ModelFileError(f"{self._graph.name} computed NaN or infinity.")
        if self._purpose.normalise:
            rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
        return rows

    def _pool(self, tokens: NDArray[np.float32]) -> Any:
        match self._purpose.pooling:
            case "mean":
                return tokens.mean(0)
            case "max":
                return tokens.max(0)
            case first_or_last:
                return tokens[0 if first_or_last == "cls" else -1]
