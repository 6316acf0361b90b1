"""One reply, which streams or gives its whole text."""

import threading
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Self

from stoker.engine.generation import FinishReason, Generation, Timings
from stoker.engine.sampler import TokenLogprob
from stoker.text.stream import TextStream


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


class Reply:
    """Iterate for pieces of text as they are computed. Reading a result computes what is left.

    A reply is computed once: iterating again gives the same pieces.
    """

    def __init__(self, generation: Generation, text: TextStream) -> None:
        self.seed = generation.request.seed
        self._generation = generation
        self._pieces: list[str] = []
        self._tokens: list[int] = []
        self._logprobs: list[TokenLogprob] = []
        self._failure: Exception | None = None
        self._turn = threading.RLock()
        # It must not refer to the reply, or an abandoned one would hold its pages until a collection.
        self._source = _pieces(generation, text, self._tokens, self._logprobs)

    def __iter__(self) -> Iterator[str]:
        position = 0
        while self._has_piece(position):
            yield self._pieces[position]
            position += 1

    def __str__(self) -> str:
        return self.text

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the reply where it is, and frees its memory."""
        with self._turn:
            self._source.close()

    @property
    def text(self) -> str:
        return "".join(self)

    @property
    def tokens(self) -> list[int]:
        """Those of a stop string are among them; the model's end token is not."""
        return list(self._finished()._tokens)

    @property
    def logprobs(self) -> list[TokenLogprob]:
        """One for each token, if the request asked for them."""
        return list(self._finished()._logprobs)

    @property
    def finish_reason(self) -> FinishReason:
        return self._finished()._generation.finish_reason or "cancelled"

    @property
    def usage(self) -> Usage:
        return Usage(len(self._generation.request.prompt), len(self.tokens))

    @property
    def timings(self) -> Timings:
        return self._finished()._generation.timings

    def _finished(self) -> Self:
        while self._has_piece(len(self._pieces)):
            pass
        return self

    def _has_piece(self, position: int) -> bool:
        with self._turn:
            if position < len(self._pieces):
                return True
            if self._failure is not None:  # a failed reply must never pass for a short one
                raise self._failure
            try:
                self._pieces.append(next(self._source))
            except StopIteration:
                return False
            except Exception as error:
                self._failure = error
                raise
            return True


def _pieces(
    generation: Generation, text: TextStream, tokens: list[int], logprobs: list[TokenLogprob]
) -> Generator[str, None, None]:
    steps = generation.steps()
    try:
        for token, logprob in steps:
            tokens.append(token)
            if logprob is not None:
                logprobs.append(logprob)
            if piece := text.push(token, may_stop=len(tokens) > generation.request.min_tokens):
                yield piece
            if text.stopped:
                break
    finally:
        steps.close()
    rest = text.finish()
    if text.stopped:
        generation.finish_reason = "stop"
    if rest:
        yield rest
