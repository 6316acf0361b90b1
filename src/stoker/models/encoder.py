"""An encoder: whole sequences in, a row for each out, in one run of its graph."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError, ModelFileError
from stoker.files.gguf import GGUFFile
from stoker.models.device import Device, EncoderGraph, Rows
from stoker.models.encoder_spec import EncoderSpec, Network, Norms, SelfAttention
from stoker.models.parts import Linear, parts_of
from stoker.models.sequences import Item
from stoker.models.weights import Weights
from stoker.progress import Progress, silent

BEST_BATCH = 1024  # more gains nothing, and leaves the cache
_LONG_RUN = 4e10  # multiplications that take long enough for Ctrl-C to have to end them


def load_encoder(file: GGUFFile, spec: EncoderSpec, device: Device, progress: Progress = silent) -> "Encoder":
    with device.loading(file, spec.parts, progress=progress) as weights:
        return Encoder(file.path.name, spec, weights.for_vectors(), device)


class Encoder:
    """Holds the buffers of one batch, so it runs one at a time. A `Gatherer` sees to that."""

    def __init__(self, name: str, spec: EncoderSpec, weights: Weights, device: Device) -> None:
        self.longest = spec.longest
        self.token_budget = max(spec.longest, BEST_BATCH)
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
        tables = self._spec.embeddings
        ids = self._checked("token", (item.ids for item in items), tables.words.rows)
        types = [0] * len(ids)
        if tables.types:
            types = self._checked("token type", (item.types for item in items), tables.types.shape[0])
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
    """Gives the row of each item or, with no pooling, of each token."""
    tables, pooling = spec.embeddings, spec.purpose.pooling
    tokens: Rows = graph.rows("residual", graph.tokens, tables.words.columns)
    items: Rows = graph.rows("residual", graph.items, tokens.width)
    graph.embed(tables.words, tables.types, tables.positions, tokens)
    if tables.scale != 1:
        graph.scale(tokens, tables.scale)
    if tables.norm:
        graph.norm(tables.norm, tokens, tokens)
    # Of the rows that are not pooled, the last layer needs only the keys and values.
    early = pooling == "cls" or (pooling == "last" and not spec.layers[-1][0].sight.knows_positions)
    wanted = tokens
    for number, (attention, network) in enumerate(spec.layers, 1):
        if early and number == len(spec.layers):
            graph.pool(pooling, tokens, wanted := items)
        attend(graph, attention, tokens, wanted)
        feed_forward(graph, network, wanted)
    if spec.final_norm:
        graph.norm(spec.final_norm, wanted, wanted)
    if pooling == "none":
        items = tokens
    elif not early:
        graph.pool(pooling, tokens, items)
    for number, dense in enumerate(spec.head):
        source, items = items, graph.rows(f"head {number}", items.count, dense.linear.rows)
        graph.project(source, (dense.linear, items))
        if dense.activation:
            graph.activate(dense.activation, items)
        if dense.norm:
            graph.norm(dense.norm, items, items)
    if spec.purpose.normalise and spec.purpose.kind == "embedding":
        graph.normalise(items)
    return items


def attend(graph: EncoderGraph, layer: SelfAttention, tokens: Rows, wanted: Rows) -> None:
    keys, values = (graph.rows(role, tokens.count, layer.key.rows) for role in ("keys", "values"))
    queries, mixed = (graph.rows(role, wanted.count, layer.query.rows) for role in ("queries", "mixed"))
    source, seen = _input(graph, layer.norms, tokens), ((layer.key, keys), (layer.value, values))
    if wanted is tokens:
        _project(graph, source, (layer.query, queries), *seen)
    else:
        _project(graph, source, *seen)
        graph.project(_input(graph, layer.norms, wanted), (layer.query, queries))
    graph.attend(layer.sight, queries, keys, values, mixed)
    _join(graph, layer.norms, mixed, layer.output, wanted)


def feed_forward(graph: EncoderGraph, network: Network, residual: Rows) -> None:
    source = _input(graph, network.norms, residual)
    hidden = graph.rows("hidden", residual.count, network.up.rows)
    if network.gate:
        up = graph.rows("up", residual.count, network.up.rows)
        _project(graph, source, (network.gate, hidden), (network.up, up))
        graph.activate(network.activation, hidden, times=up)
    else:
        _project(graph, source, (network.up, hidden))
        graph.activate(network.activation, hidden)
    _join(graph, network.norms, hidden, network.down, residual)


def _input(graph: EncoderGraph, norms: Norms, residual: Rows) -> Rows:
    if not norms.before:
        return residual
    normed: Rows = graph.rows("normed", residual.count, residual.width)
    graph.norm(norms.before, residual, normed)
    return normed


def _join(graph: EncoderGraph, norms: Norms, source: Rows, linear: Linear, residual: Rows) -> None:
    if norms.result:
        result = graph.rows("normed", residual.count, residual.width)
        _project(graph, source, (linear, result))
        graph.add_normed(norms.result, result, residual)
    else:
        graph.project(source, (linear, residual), add=True)
    if norms.after:
        graph.norm(norms.after, residual, residual)


def _project(graph: EncoderGraph, source: Rows, *outputs: tuple[Linear, Rows]) -> None:
    if not any(linear.limits for linear, _ in outputs):
        graph.project(source, *outputs)
        return
    clamped: Rows = graph.rows("clamped", source.count, source.width)
    for linear, out in outputs:
        least, most, least_out, most_out = linear.limits or (-math.inf, math.inf) * 2
        graph.clamp(source, least, most, clamped)
        graph.project(clamped, (linear, out))
        graph.clamp(out, least_out, most_out, out)
