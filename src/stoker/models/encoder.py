"""An encoder: whole sequences in, a row for each out, in one native call."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError, ModelFileError
from stoker.files.gguf import GGUFFile
from stoker.jit.targets.base import Target
from stoker.kernels.buffers import require
from stoker.models.encoder_graph import EncoderGraph
from stoker.models.families import describe_encoder
from stoker.models.families.bert import EncoderSpec
from stoker.models.parts import Linear, parts_of
from stoker.models.sequences import Item, SequenceModel
from stoker.models.weights import Weights, loading_weights
from stoker.progress import Progress, silent

_TOKEN_BUDGET = 1024  # more gains nothing, and leaves the cache
_LONG_RUN = 4e10  # multiplications that take long enough for Ctrl-C to have to end them


def load_encoder(file: GGUFFile, target: Target, threads: int, progress: Progress = silent) -> SequenceModel:
    spec = describe_encoder(file)
    with loading_weights(file, spec.parts, target, threads, progress=progress) as weights:
        return Encoder(file.path.name, spec, weights, target, threads)


class Encoder:
    """Holds the buffers of one batch, so it runs one at a time. A `Gatherer` sees to that."""

    def __init__(self, name: str, spec: EncoderSpec, weights: Weights, target: Target, threads: int) -> None:
        self.longest = spec.longest
        self.token_budget = max(spec.longest, _TOKEN_BUDGET)
        self._name, self._spec, self._threads = name, spec, threads
        self._graph = EncoderGraph(spec, weights, target, self.token_budget)
        self.width = self._graph.out.width
        self._weight_count = sum(p.rows * p.columns for p in parts_of(spec.layers) if isinstance(p, Linear))

    def run(self, items: Sequence[Item]) -> NDArray[np.float32]:
        if not items:
            return np.empty((0, self.width), np.float32)
        lengths = [len(item.ids) for item in items]
        if not 1 <= min(lengths) <= max(lengths) <= self.longest:
            wrong = min(lengths) and max(lengths)
            raise InputError(f"{self._name} takes 1 to {self.longest} tokens at once, not {wrong}.")
        require(lengths == [len(item.types) for item in items], "a type for each token")
        ids = self._checked("token", (item.ids for item in items), self._spec.embedding.rows)
        types = self._checked("token type", (item.types for item in items), self._spec.types.shape[0])
        self._fill(ids, types, lengths)
        self._graph.plan.run(self._threads, long=len(ids) * self._weight_count > _LONG_RUN)
        rows = self._graph.out.values.copy()
        if not np.isfinite(rows).all():
            raise ModelFileError(f"{self._name} gave NaN or infinity. Its weights may be damaged.")
        return rows

    def _checked(self, what: str, numbers: Iterable[Sequence[int]], count: int) -> list[int]:
        joined = list(itertools.chain.from_iterable(numbers))
        for number in (min(joined), max(joined)):
            if not 0 <= number < count:
                raise InputError(f"{self._name} has no {what} {number}. Its own are 0 to {count - 1}.")
        return joined

    def _fill(self, ids: list[int], types: list[int], lengths: list[int]) -> None:
        graph, tokens, items = self._graph, len(ids), len(lengths)
        graph.tokens.chunks.set(tokens)
        graph.items.chunks.set(items)
        graph.tokens.spans.set([(length, length) for length in lengths])
        graph.items.spans.set([(1, length) for length in lengths])
        graph.ids[:tokens], graph.types[:tokens] = ids, types
        ends = graph.bounds[1 : items + 1] = np.cumsum(lengths)
        starts = graph.bounds[:items]
        graph.positions[:tokens] = np.arange(tokens) - np.repeat(starts, lengths)
        graph.chosen[:items] = ends - 1 if self._spec.purpose.pooling == "last" else starts
