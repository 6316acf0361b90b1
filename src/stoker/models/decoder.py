"""A decoder-only model: its description, and the plan that runs one step of it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.jit.kernel import Extent
from stoker.jit.pool import Plan
from stoker.jit.targets.base import Target
from stoker.kernels.buffers import Rows, require
from stoker.kernels.panels import look_up
from stoker.kernels.rowwise import gather
from stoker.models.blocks import Block
from stoker.models.graph import Graph
from stoker.models.parts import Linear, Norm, Shapes
from stoker.models.state import Feed
from stoker.models.weights import Weights

# A step past this many multiplications takes long enough for Ctrl-C to have to end it.
_LONG_STEP = 4e9
_BATCH = 256
_FREE_BUFFER_BYTES = 64 << 20
_BYTES_A_COLUMN = 24  # about six float32 buffers are as wide as the widest matrix


@dataclass(frozen=True)
class DecoderSpec:
    embedding: Linear
    blocks: tuple[Block, ...]
    norm: Norm
    head: Linear
    trained_context: int

    def shapes(self) -> Shapes:
        for part in (self.embedding, self.norm, self.head):
            yield from part.shapes()
        for block in self.blocks:
            yield from block.shapes()

    def default_batch(self, file_bytes: int) -> int:
        """Fewer tokens only where a step's buffers would dwarf the weights, as in no trained model."""
        widest = max(size for block in self.blocks for _, shape in block.shapes() for size in shape)
        return max(1, min(_BATCH, max(file_bytes, _FREE_BUFFER_BYTES) // (_BYTES_A_COLUMN * widest)))


class Decoder:
    """Holds the buffers of one step, so it runs one step at a time."""

    def __init__(self, spec: DecoderSpec, weights: Weights, target: Target, *, threads: int, batch: int):
        self.spec = spec
        self.target = target
        self.threads = threads
        self.batch = batch
        self.vocabulary = spec.embedding.rows
        self.state_layers = Counter(block.state for block in spec.blocks if block.state)
        self._tokens, self._outputs = Extent(batch), Extent(batch)
        self._ids, self._output_rows = np.zeros((2, batch), np.int64)
        self._logits = Rows(self._outputs, self.vocabulary)
        self._graph = Graph(target, weights, self._tokens, self.state_layers)
        self._build(weights)
        self._plan = Plan(self._graph.phases)
        self._weight_count = sum(matrix.rows * matrix.columns for matrix in weights.matrices.values())
        self._query_width = sum(state.heads.query_width * n for state, n in self.state_layers.items())

    def step(self, feeds: Sequence[Feed]) -> NDArray[np.float32]:
        """The logits that the feeds ask for, in their order. The next step overwrites them."""
        ids: list[int] = []
        positions: list[int] = []
        output_rows: list[int] = []
        for feed in feeds:
            require(0 <= feed.outputs <= len(feed.tokens), "outputs among its tokens")
            ids += feed.tokens
            positions += range(feed.position, feed.position + len(feed.tokens))
            output_rows += range(len(ids) - feed.outputs, len(ids))
        require(min(ids) >= 0 and max(ids) < self.vocabulary, "tokens of the vocabulary")
        self._tokens.set(len(ids))
        self._outputs.set(len(output_rows))
        self._ids[: len(ids)] = ids
        self._graph.positions[: len(ids)] = positions
        self._output_rows[: len(output_rows)] = output_rows
        for state, spans in self._graph.spans.items():
            spans.set([(feed.position, len(feed.tokens), feed.states[state].pages) for feed in feeds])
        work = len(ids) * self._weight_count + 2 * sum(positions) * self._query_width
        self._plan.run(self.threads, long=work > _LONG_STEP)
        return self._logits.values

    def _build(self, weights: Weights) -> None:
        spec, graph = self.spec, self._graph
        residual = Rows(self._tokens, spec.embedding.columns)
        graph.then(
            look_up(self.target, weights.matrices[f"{spec.embedding.name}.weight"], self._ids, residual)
        )
        mixing = max((place for place, block in enumerate(spec.blocks, 1) if block.state), default=0)
        for block in spec.blocks[:mixing]:
            block.build(graph, residual)
        # From here on no token sees another, so only those that give logits go on.
        wanted = Rows(self._outputs, residual.width)
        graph.then(gather(self.target, residual, self._output_rows, wanted))
        for block in spec.blocks[mixing:]:
            block.build(graph, wanted)
        graph.project(graph.normed(spec.norm, wanted), (spec.head, self._logits))
