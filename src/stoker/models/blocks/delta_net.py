"""Gated DeltaNet, the linear attention of Qwen3.5."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from stoker.kernels.buffers import Rows, padded_vector
from stoker.kernels.delta_net import convolve, recur
from stoker.kernels.rowwise import gated_head_norm
from stoker.models.graph import Graph
from stoker.models.parts import Linear, Norm, Vector
from stoker.models.state import Recurrence


@dataclass(frozen=True)
class DeltaNet:
    channels: Linear
    gate: Linear
    alpha: Linear
    beta: Linear
    output: Linear
    taps: Vector  # [channel, tap]
    decay_rate: Vector
    decay_bias: Vector
    head_norm: Norm
    state: Recurrence

    def build(self, graph: Graph, rows: Rows, norm: Norm | None, out: Rows, add: bool) -> None:
        target, heads, count = graph.target, self.state.heads, rows.count
        linears = {"channels": self.channels, "gate": self.gate, "alpha": self.alpha, "beta": self.beta}
        channels, gate, alpha, beta = made = [graph.rows(role, count, x.rows) for role, x in linears.items()]
        convolved, mixed = (
            graph.rows("convolved", count, heads.channels),
            graph.rows("mixed", count, gate.width),
        )
        by_channel = graph.vector(self.taps)[: heads.channels * heads.taps].reshape(self.taps.shape)
        taps = np.array([padded_vector(tap) for tap in by_channel.T])
        decay = graph.vector(self.decay_rate), graph.vector(self.decay_bias)
        runs, layer = graph.runs(self.state, count), graph.place_layer(self.state)
        graph.project(graph.normed(norm, rows), *zip(linears.values(), made, strict=True))
        graph.then(convolve(target, heads, runs, layer, channels, taps, convolved))
        graph.then(recur(target, heads, runs, layer, convolved, (alpha, beta), decay, mixed))
        weights, epsilon = graph.norm_weights(self.head_norm), self.head_norm.epsilon
        source = partial(gated_head_norm, target, mixed, heads.value_size, weights, epsilon, gate)
        graph.project(source, (self.output, out), add=add)
