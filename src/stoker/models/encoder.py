"""An encoder: whole sequences in, a row for each out, in one run of its graph."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError, ModelFileError
from stoker.files.gguf import GGUFFile
from stoker.models.device import Device, EncoderGraph, Rows
from stoker.models.parts import Activation, LayerNorm, Linear, Vector, parts_of, tanh
from stoker.models.sequences import Item, Purpose
from stoker.models.weights import Weights
from stoker.progress import Progress, silent

_TOKEN_BUDGET = 1024  # more gains nothing, and leaves the cache
_LONG_RUN = 4e10  # multiplications that take long enough for Ctrl-C to have to end them


@dataclass(frozen=True)
class EncoderLayer:
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    attention_norm: LayerNorm
    up: Linear
    down: Linear
    output_norm: LayerNorm


@dataclass(frozen=True)
class EncoderSpec:
    purpose: Purpose
    embedding: Linear
    types: Vector
    positions: Vector
    norm: LayerNorm
    layers: tuple[EncoderLayer, ...]
    heads: int
    activation: Activation
    classifier: tuple[Linear, ...]
    """A reranker's pooler, which tanh follows, and its output."""

    @cached_property
    def parts(self) -> tuple[Linear | Vector, ...]:
        members = (self.embedding, self.types, self.positions, self.norm, self.layers, self.classifier)
        return tuple(parts_of(members))

    @property
    def longest(self) -> int:
        return self.positions.shape[0]


def load_encoder(file: GGUFFile, spec: EncoderSpec, device: Device, progress: Progress = silent) -> "Encoder":
    with device.loading(file, spec.parts, progress=progress) as weights:
        return Encoder(file.path.name, spec, weights, device)


class Encoder:
    """Holds the buffers of one batch, so it runs one at a time. A `Gatherer` sees to that."""

    def __init__(self, name: str, spec: EncoderSpec, weights: Weights, device: Device) -> None:
        self.longest = spec.longest
        self.token_budget = max(spec.longest, _TOKEN_BUDGET)
        self._name, self._spec = name, spec
        self._graph = device.encoder_graph(weights, self.token_budget, spec.longest)
        out = _build(self._graph, spec)
        self._graph.finish(out)
        self.width = out.width
        self._weight_count = sum(p.rows * p.columns for p in parts_of(spec.layers) if isinstance(p, Linear))

    def run(self, items: Sequence[Item]) -> NDArray[np.float32]:
        if not items:
            return np.empty((0, self.width), np.float32)
        lengths = [len(item.ids) for item in items]
        if not 1 <= min(lengths) <= max(lengths) <= self.longest:
            wrong = min(lengths) and max(lengths)
            raise InputError(f"{self._name} takes 1 to {self.longest} tokens at once, not {wrong}.")
        if lengths != [len(item.types) for item in items]:
            raise ValueError("an item needs a type for each token")
        ids = self._checked("token", (item.ids for item in items), self._spec.embedding.rows)
        types = self._checked("token type", (item.types for item in items), self._spec.types.shape[0])
        rows = self._graph.run(ids, types, lengths, len(ids) * self._weight_count > _LONG_RUN).copy()
        if not np.isfinite(rows).all():
            raise ModelFileError(f"{self._name} gave NaN or infinity. Its weights may be damaged.")
        return rows

    def _checked(self, what: str, numbers: Iterable[Sequence[int]], count: int) -> list[int]:
        joined = list(itertools.chain.from_iterable(numbers))
        for number in (min(joined), max(joined)):
            if not 0 <= number < count:
                raise InputError(f"{self._name} has no {what} {number}. Its own are 0 to {count - 1}.")
        return joined


def _build(graph: EncoderGraph, spec: EncoderSpec) -> Rows:
    """Gives the row of each item."""
    width, pooling = spec.embedding.columns, spec.purpose.pooling
    tokens: Rows = graph.rows("residual", graph.tokens, width)
    items: Rows = graph.rows("residual", graph.items, width)
    graph.embed(spec.embedding, spec.types, spec.positions, tokens)
    graph.norm(spec.norm, tokens)
    for layer in spec.layers[:-1]:
        _build_layer(graph, spec, layer, tokens, tokens)
    if pooling in ("cls", "last"):  # of the other rows, only the keys and values are needed
        graph.pool(pooling, tokens, items)
        _build_layer(graph, spec, spec.layers[-1], tokens, items)
    else:
        _build_layer(graph, spec, spec.layers[-1], tokens, tokens)
        graph.pool(pooling, tokens, items)
    if spec.classifier:
        pooler, output = spec.classifier
        pooled = graph.rows("mixed", graph.items, width)
        logits: Rows = graph.rows("logits", graph.items, output.rows)
        graph.project(items, (pooler, pooled))
        graph.activate(tanh, pooled)
        graph.project(pooled, (output, logits))
        return logits
    if spec.purpose.normalise:
        graph.normalise(items)
    return items


def _build_layer(
    graph: EncoderGraph, spec: EncoderSpec, layer: EncoderLayer, tokens: Rows, wanted: Rows
) -> None:
    keys, values = (graph.rows(role, tokens.count, tokens.width) for role in ("keys", "values"))
    queries, mixed = (graph.rows(role, wanted.count, wanted.width) for role in ("queries", "mixed"))
    hidden, seen = (
        graph.rows("hidden", wanted.count, layer.up.rows),
        ((layer.key, keys), (layer.value, values)),
    )
    if wanted is tokens:
        graph.project(tokens, (layer.query, queries), *seen)
    else:
        graph.project(tokens, *seen)
        graph.project(wanted, (layer.query, queries))
    graph.attend(spec.heads, queries, keys, values, mixed)
    graph.project(mixed, (layer.output, wanted), add=True)
    graph.norm(layer.attention_norm, wanted)
    graph.project(wanted, (layer.up, hidden))
    graph.activate(spec.activation, hidden)
    graph.project(hidden, (layer.down, wanted), add=True)
    graph.norm(layer.output_norm, wanted)
