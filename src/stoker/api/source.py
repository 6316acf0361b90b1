"""A reply that this process computes: from a generation's tokens to events."""

from collections.abc import Generator
from contextlib import closing

from stoker.api.reply import Outcome, Usage
from stoker.engine.generation import Generation
from stoker.engine.sampler import TokenLogprob
from stoker.text.events import Event, TextDelta
from stoker.text.stream import TextStream


class LocalSource:
    def __init__(self, generation: Generation, text: TextStream) -> None:
        self.seed = generation.request.seed
        self.cancel = generation.cancel
        self._generation, self._text = generation, text
        self._tokens: list[int] = []
        self._logprobs: list[TokenLogprob] = []

    def events(self) -> Generator[Event, None, None]:
        generation, text = self._generation, self._text
        with closing(generation.steps()) as steps:
            for token, logprob in steps:
                self._tokens.append(token)
                if logprob is not None:
                    self._logprobs.append(logprob)
                if piece := text.push(token, may_stop=len(self._tokens) > generation.request.min_tokens):
                    yield TextDelta(piece)
                if text.stopped:
                    return
        if generation.finish_reason != "cancelled" and (rest := text.finish()):
            yield TextDelta(rest)

    def outcome(self) -> Outcome:
        generation = self._generation
        usage = Usage(len(generation.request.prompt), len(self._tokens), generation.cached_tokens)
        reason = "stop" if self._text.stopped else generation.finish_reason or "cancelled"
        return Outcome(reason, usage, generation.timings, self._tokens, self._logprobs)
