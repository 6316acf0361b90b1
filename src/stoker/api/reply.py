"""One reply, which streams or gives its whole text."""

import threading
import weakref
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Self

from stoker.engine.generation import FinishReason, Generation, Timings
from stoker.engine.sampler import TokenLogprob
from stoker.text.stream import TextStream


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = field(default=0, compare=False)  # of the prompt's, which were not computed again

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass
class _Made:
    pieces: list[str] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    logprobs: list[TokenLogprob] = field(default_factory=list)


class Reply:
    """Iterate for pieces of text as they are computed. Reading a result computes what is left.

    A reply is computed once: iterating again gives the same pieces.
    """

    def __init__(self, generation: Generation, text: TextStream) -> None:
        self.seed = generation.request.seed
        self._generation = generation
        self._made = _Made()
        self._failure: Exception | None = None
        self._turn = threading.RLock()
        # It must not refer to the reply, or an abandoned one would hold its pages until a collection.
        self._source = _compute(generation, text, self._made)
        weakref.finalize(self, generation.cancel).atexit = False

    def __iter__(self) -> Iterator[str]:
        position = 0
        while self._has_piece(position):
            yield self._made.pieces[position]
            position += 1

    def __str__(self) -> str:
        return self.text

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the reply after what was read of it. Any thread may call it; its work stops within a step."""
        self._generation.cancel()
        with self._turn:
            self._source.close()

    @property
    def text(self) -> str:
        return "".join(self)

    @property
    def tokens(self) -> list[int]:
        """Those of a stop string are among them; the model's end token is not."""
        return list(self._finished()._made.tokens)

    @property
    def logprobs(self) -> list[TokenLogprob]:
        """One for each token, if the request asked for them."""
        return list(self._finished()._made.logprobs)

    @property
    def finish_reason(self) -> FinishReason:
        return self._finished()._generation.finish_reason or "cancelled"

    @property
    def usage(self) -> Usage:
        return Usage(len(self._generation.request.prompt), len(self.tokens), self._generation.cached_tokens)

    @property
    def timings(self) -> Timings:
        return self._finished()._generation.timings

    def _finished(self) -> Self:
        while self._has_piece(len(self._made.pieces)):
            pass
        return self

    def _has_piece(self, position: int) -> bool:
        with self._turn:
            while position >= len(self._made.pieces):
                if self._failure is not None:  # a failed reply must never pass for a short one
                    raise self._failure
                try:
                    next(self._source)
                except StopIteration:
                    break
                except Exception as error:
                    self._failure = error
            return position < len(self._made.pieces)


def _compute(generation: Generation, text: TextStream, made: _Made) -> Generator[None, None, None]:
    """Pauses after each token. It stores the pieces itself: an interrupt could lose one on its way out."""
    with closing(generation.steps()) as steps:
        for token, logprob in steps:
            made.tokens.append(token)
            if logprob is not None:
                made.logprobs.append(logprob)
            if piece := text.push(token, may_stop=len(made.tokens) > generation.request.min_tokens):
                made.pieces.append(piece)
            if text.stopped:
                generation.finish_reason = "stop"
                break
            yield
    if generation.finish_reason == "cancelled":
        return
    if rest := text.finish():
        made.pieces.append(rest)
    if text.stopped:
        generation.finish_reason = "stop"
