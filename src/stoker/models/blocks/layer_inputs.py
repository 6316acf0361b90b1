"""Gemma 4's embeddings for each layer: a token's own input, which the layer gates and adds."""

from dataclasses import dataclass
from functools import partial

from stoker.kernels import residual
from stoker.kernels.buffers import Rows
from stoker.kernels.functions import gelu
from stoker.kernels.rowwise import glu
from stoker.models.graph import Graph
from stoker.models.parts import Linear, Norm


@dataclass(frozen=True)
class LayerInputs:
    """A layer's input is its columns of table[token] * scale + norm(projection(embedding))."""

    table: Linear
    scale: float
    projection: Linear
    norm: Norm

    def buffers(self, graph: Graph) -> tuple[Rows, Rows]:
        count, width = graph.tokens.count, self.table.columns
        return graph.rows("looked up", count, width), graph.rows("projected", count, width)

    def build(self, graph: Graph, embeddings: Rows) -> None:
        looked_up, projected = self.buffers(graph)
        graph.embed(self.table, looked_up)
        graph.then(residual.scale(graph.target, looked_up, self.scale))
        graph.project(graph.normed(None, embeddings), (self.projection, projected))


@dataclass(frozen=True)
class GatedLayerInput:
    inputs: LayerInputs
    layer: int
    gate: Linear
    output: Linear
    state = None

    def build(self, graph: Graph, rows: Rows, norm: Norm | None, out: Rows, add: bool) -> None:
        target, width, indices = graph.target, self.gate.rows, graph.selection(rows.count).rows
        own, projected, gate = (graph.rows(role, rows.count, width) for role in ("own", "up", "gate"))
        parts = zip(self.inputs.buffers(graph), (own, projected), strict=True)
        graph.then(
            *(residual.gather(target, whole, indices, part, self.layer * width) for whole, part in parts)
        )
        weights, epsilon = graph.norm_weights(self.inputs.norm), self.inputs.norm.epsilon
        graph.then(residual.post_norm(target, projected, weights, epsilon, own, add=True))
        graph.project(graph.normed(norm, rows), (self.gate, gate))
        graph.project(partial(glu, target, gelu, gate, own), (self.output, out), add=add)
