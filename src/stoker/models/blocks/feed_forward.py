"""Gated feed-forward networks, alone or as a mixture of experts."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from stoker.kernels import experts
from stoker.kernels.buffers import Rows
from stoker.kernels.functions import silu
from stoker.kernels.rowwise import Activation, glu
from stoker.models.graph import Graph
from stoker.models.parts import Linear, Norm, Vector


@dataclass(frozen=True)
class FeedForward:
    gate: Linear
    up: Linear
    down: Linear
    activation: Activation = silu
    state = None

    def build(self, graph: Graph, rows: Rows, norm: Norm | None, out: Rows, add: bool) -> None:
        gate, up = (graph.rows(role, rows.count, self.gate.rows) for role in ("gate", "up"))
        graph.project(graph.normed(norm, rows), (self.gate, gate), (self.up, up))
        graph.project(partial(glu, graph.target, self.activation, gate, up), (self.down, out), add=add)


@dataclass(frozen=True)
class SharedExpert:
    """Serves every token, weighed by the sigmoid of a gate of one row."""

    network: FeedForward
    gate: Linear


@dataclass(frozen=True)
class Experts:
    router: Linear
    networks: FeedForward  # of stacked matrices
    used: int
    renormalize: bool = True  # so that the weights of the chosen add up to one
    router_norm: Norm | None = None  # in place of the block's
    scales: Vector | None = None  # for each expert's result
    shared: SharedExpert | None = None
    state = None

    def build(self, graph: Graph, rows: Rows, norm: Norm | None, out: Rows, add: bool) -> None:
        target, count, networks, choices = graph.target, rows.count, self.networks, self.router.rows
        routing, scores = graph.routing(count, choices, self.used), graph.rows("scores", count, choices)
        shared, judges = None, [(self.router, scores)]
        if self.shared:
            shared = graph.rows("shared", count, rows.width), graph.rows("shared gate", count, 1)
            judges.append((self.shared.gate, shared[1]))
            self.shared.network.build(graph, rows, norm, shared[0], False)
        graph.project(graph.normed(self.router_norm or norm, rows), *judges)
        scales = graph.vector(self.scales) if self.scales else np.ones(choices, np.float32)
        graph.then(experts.choose(target, scores, scales, routing, renormalize=self.renormalize))
        graph.then(experts.sort(target, routing))

        gate, up = (graph.rows(role, routing.slots, networks.gate.rows) for role in ("gate", "up"))
        results = graph.rows("results", routing.slots, rows.width)
        source = graph.normed(norm, rows)
        graph.project_by_experts(source, routing, (networks.gate, gate), (networks.up, up), spread=True)
        source = partial(glu, target, networks.activation, gate, up)
        graph.project_by_experts(source, routing, (networks.down, results))
        graph.then(experts.mix(target, results, routing, shared, out, add=add))
