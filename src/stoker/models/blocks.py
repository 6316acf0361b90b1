"""The mechanisms that layers are made of. Each reads the residual rows and adds its result to them."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

from stoker.kernels import rowwise
from stoker.kernels.attention import attention
from stoker.kernels.buffers import Rows
from stoker.kernels.kv import Heads
from stoker.kernels.rope import rotate_and_store
from stoker.models.graph import Graph
from stoker.models.parts import Linear, Norm, Rope, Shapes
from stoker.models.state import StateSpec


class Block(Protocol):
    @property
    def state(self) -> StateSpec | None:
        """None for a block in which tokens do not see each other."""

    def shapes(self) -> Shapes: ...

    def build(self, graph: Graph, residual: Rows) -> None: ...


@dataclass(frozen=True)
class Attention:
    norm: Norm
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    heads: Heads
    rope: Rope

    @property
    def state(self) -> StateSpec:
        return StateSpec(self.heads)

    def shapes(self) -> Shapes:
        for part in (self.norm, self.query, self.key, self.value, self.output, self.rope):
            yield from part.shapes()

    def build(self, graph: Graph, residual: Rows) -> None:
        target, heads = graph.target, self.heads
        queries, mixed = (
            graph.rows(role, residual.count, heads.query_width) for role in ("queries", "mixed")
        )
        keys, values = (graph.rows(role, residual.count, heads.kv_width) for role in ("keys", "values"))
        angles = graph.angles(self.rope)
        spans, layer = graph.place_layer(self.state)
        normed = graph.normed(self.norm, residual)
        graph.project(normed, (self.query, queries), (self.key, keys), (self.value, values))
        graph.then(rotate_and_store(target, heads, spans, layer, (queries, keys, values), angles))
        graph.then(attention(target, heads, spans, layer, queries, mixed))
        graph.project(partial(rowwise.encode, target, mixed), (self.output, residual), add=True)


@dataclass(frozen=True)
class GatedFeedForward:
    norm: Norm
    gate: Linear
    up: Linear
    down: Linear
    state = None

    def shapes(self) -> Shapes:
        for part in (self.norm, self.gate, self.up, self.down):
            yield from part.shapes()

    def build(self, graph: Graph, residual: Rows) -> None:
        gate, up = (graph.rows(role, residual.count, self.gate.rows) for role in ("gate", "up"))
        graph.project(graph.normed(self.norm, residual), (self.gate, gate), (self.up, up))
        graph.project(partial(rowwise.swiglu, graph.target, gate, up), (self.down, residual), add=True)
