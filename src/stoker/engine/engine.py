"""Sequences, and the steps that move any number of them forward together."""

import itertools
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.engine.pages import PagePool, new_state
from stoker.errors import ContextError, ModelFileError
from stoker.models.decoder import Decoder
from stoker.models.state import Feed, LayerState, StateSpec


@dataclass(eq=False)
class Stream:
    """One sequence of tokens as the model has seen it. Leaving a `with` block frees its pages."""

    states: dict[StateSpec, LayerState]
    length: int = 0

    def rewind(self, length: int) -> None:
        if not 0 <= length <= self.length or not all(s.can_rewind(length) for s in self.states.values()):
            raise ValueError(f"a stream of {self.length} tokens cannot go back to {length}")
        self.length = length
        for state in self.states.values():
            state.rewind(length)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.rewind(0)


@dataclass(frozen=True)
class Advance:
    """A stream's next tokens, of which the last `outputs` give logits."""

    stream: Stream
    tokens: Sequence[int]
    outputs: int


class Engine:
    def __init__(self, decoder: Decoder, context: int) -> None:
        self.decoder = decoder
        self.context = context
        self.pools = {spec: PagePool(n * spec.heads.layer_bytes) for spec, n in decoder.state_layers.items()}
        self._turn = threading.Lock()
        _engines.add(self)

    def stream(self) -> Stream:
        return Stream({spec: new_state(spec, pool) for spec, pool in self.pools.items()})

    def check_fits(self, length: int, what: str = "The input") -> None:
        if length > self.context:
            raise ContextError(
                f"{what} has {length} tokens, but the context holds {self.context}. Shorten it, or ask "
                f"for a larger context; the model was trained for {self.decoder.spec.trained_context}."
            )

    def step(self, batch: Sequence[Advance]) -> list[NDArray[np.float32]]:
        """Each stream's logits. If the step fails or is interrupted, no stream has moved."""
        if len({advance.stream for advance in batch}) < len(batch):
            raise ValueError("a stream can be in a step only once")
        if not all(len(advance.tokens) for advance in batch):
            raise ValueError("a stream in a step needs tokens")
        with self._turn:
            feeds = []
            for advance in batch:
                stream = advance.stream
                self.check_fits(stream.length + len(advance.tokens))
                for state in stream.states.values():
                    state.reserve(stream.length, stream.length + len(advance.tokens))
                feeds.append(Feed(advance.tokens, stream.length, stream.states, advance.outputs))
            logits = self.decoder.step(feeds).copy()
        if not np.isfinite(logits).all():
            raise ModelFileError("The model computed NaN or infinity, so its weights are damaged.")
        for advance in batch:
            advance.stream.length += len(advance.tokens)
        bounds = itertools.accumulate((advance.outputs for advance in batch), initial=0)
        return [logits[start:stop] for start, stop in itertools.pairwise(bounds)]

    def logits(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        self.check_fits(len(tokens))
        logits = np.empty((len(tokens), self.decoder.vocabulary), np.float32)
        with self.stream() as stream:
            for start, chunk in self.chunks(tokens):
                (logits[start : start + len(chunk)],) = self.step([Advance(stream, chunk, len(chunk))])
        return logits

    def chunks(self, tokens: Sequence[int]) -> Iterator[tuple[int, Sequence[int]]]:
        """As many tokens at a time as a step takes, each with its start."""
        size = self.decoder.batch
        return ((start, tokens[start : start + size]) for start in range(0, len(tokens), size))


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


def _release_after_fork() -> None:
    """The thread that was in a step does not exist in the child."""
    for engine in _engines:
        engine._turn = threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_release_after_fork)
