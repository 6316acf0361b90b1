"""A model's own head for guessing ahead: from a token and the hidden row before it, to the next token."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import cast

import numpy as np

from stoker.frozen import frozen
from stoker.models.blocks.base import Block
from stoker.models.decoder import Decoder, DecoderSpec, Shown
from stoker.models.device import Choosing, Feed, Floats, Graph, Ids, PageTable, Rows
from stoker.models.parts import Linear, Norm, Vector, parts_of
from stoker.models.rope import AXES
from stoker.models.state import KeysAndValues, StateSpec
from stoker.models.weights import Weights

BATCH = 64


@frozen
class PredictorSpec:
    joining: Linear  # of a token's embedding and the hidden row, side by side
    blocks: tuple[Block, ...]
    norm: Norm
    input_norms: tuple[Norm, Norm] | None = None
    head: Linear | None = None  # by default the model's
    widening: Linear | None = None  # to the model's width, for the next guess
    borrowed: tuple[tuple[KeysAndValues, KeysAndValues], ...] = ()
    """If it keeps no state: each memory that it reads, and the model's that this is."""

    @cached_property
    def parts(self) -> tuple[Linear | Vector, ...]:
        members = self.joining, self.blocks, self.norm, self.input_norms, self.head, self.widening
        return tuple(dict.fromkeys(parts_of(members)))

    @property
    def linears(self) -> list[Linear]:
        return [part for part in self.parts if isinstance(part, Linear)]

    @property
    def state(self) -> StateSpec | None:
        """Only its first block has any."""
        return self.blocks[0].state

    def share_of_state(self, model: DecoderSpec) -> float:
        """In a long text. Its one layer is like the model's attending ones."""
        return 1 / (1 + model.state_layers[self.state]) if self.state else 0

    @property
    def needs(self) -> Shown:
        return "tokens" if self.state else "outputs"


class Predictor:
    """Its results are only guesses, so they need not have the same bits on every machine.

    Its model's device must make graphs that are `Choosing`, as the CPU does.
    """

    def __init__(self, spec: PredictorSpec, weights: Weights, model: Decoder) -> None:
        self.spec, self._model, self._weights = spec, model, weights
        self._table = table = model.device.graph(model.weights, BATCH, {})
        embedding, head = model.spec.embedding, spec.head or model.spec.head
        table.embed(embedding, embedded := table.rows("embedded", table.tokens, embedding.columns))
        table.finish(embedded)
        layers: dict[StateSpec, int] = {own: model.state_layers[theirs] for own, theirs in spec.borrowed}
        matrices = weights.matrices if spec.head else weights.matrices | {head: model.weights.matrices[head]}
        self._graph = model.device.graph(
            Weights(matrices, weights.vectors), BATCH, {spec.state: 1} if spec.state else layers
        )
        self._hidden = self._graph.show(self._build(self._graph, head))
        self.vocabulary = head.rows
        costs = {x: matrix.nbytes * self._share(x) / model.step_bytes for x, matrix in matrices.items()}
        self.scoring_cost, self.layers_cost = costs.pop(head), sum(costs.values())
        """Of a guess that scores every token, as shares of the model's step."""

    def step(
        self,
        tokens: Sequence[int],
        hidden: Floats,
        position: int,
        pages: Mapping[StateSpec, PageTable],
        bands: Ids | None,
    ) -> tuple[Floats, Floats]:
        """With `bands`, the last token's logits in those and its hidden row.

        `pages` are the model's, if it borrows.
        """
        spec, ids, shifts, guesses = self.spec, list(tokens), None, bands is not None
        if bands is not None:
            self._choose(bands, 1)
        embedded = self._table.run([], ids, [], [], False, None) * np.float32(
            self._model.spec.embedding_scale
        )
        halves = [embedded, hidden]
        if spec.input_norms:
            halves = [self._normed(*pair) for pair in zip(spec.input_norms, halves, strict=True)]
        if spec.borrowed:  # the token has no keys yet, so it sees what the one before it saw
            pages = {own: pages[theirs] for own, theirs in spec.borrowed}
            position, shifts = position - 1, np.ones((1, AXES), np.int64)
        feed = Feed(ids, position, pages, int(guesses), given=[(0, np.hstack(halves))], shifts=shifts)
        positions, outputs = list(range(position, position + len(ids))), [len(ids) - 1] * guesses
        return self._graph.run([feed], ids, positions, outputs, False, None), self._hidden().copy()

    def _build(self, graph: Graph, head: Linear) -> Rows:
        spec, writing = self.spec, bool(self.spec.state)
        joined = graph.rows("joined", graph.tokens, spec.joining.columns)
        rows, wanted, normed = (
            graph.rows(role, count, spec.joining.rows)
            for role, count in (
                ("residual", graph.tokens),
                ("residual", graph.outputs),
                ("normed", graph.outputs),
            )
        )
        graph.splice(joined, 0)
        graph.project(graph.normed(None, joined), (spec.joining, rows))
        for block in spec.blocks[:writing]:
            block.build(graph, rows, rows)
        graph.gather((rows, wanted))
        for block in spec.blocks[writing:]:
            block.build(graph, wanted, wanted)
        graph.norm(spec.norm, wanted, normed, add=False)
        hidden: Rows = graph.rows("widened", graph.outputs, spec.widening.rows) if spec.widening else normed
        logits = graph.rows("logits", graph.outputs, head.rows)
        if spec.widening:
            graph.project(graph.normed(None, normed), (spec.widening, hidden))
        self._choose = cast(Choosing, graph).project_chosen(graph.normed(None, normed), head, logits)
        graph.finish(logits)
        return hidden

    def _normed(self, norm: Norm, rows: Floats) -> Floats:
        with np.errstate(all="ignore"):  # NaN goes on to the logits
            spread = np.sqrt(np.square(rows).mean(axis=1, keepdims=True) + np.float32(norm.epsilon))
            return np.asarray(rows / spread * self._weights.norm(norm)[: rows.shape[1]], np.float32)

    def _share(self, linear: Linear) -> float:
        return self._model.spec.experts_used / linear.experts if linear.experts else 1
