"""A reply that this process computes: from a generation's tokens to events."""

from collections.abc import Generator
from contextlib import closing

from stoker.api.reply import FinishReason, Outcome, Usage
from stoker.engine.requests.generation import Generation
from stoker.engine.sampler import TokenLogprob
from stoker.errors import warn
from stoker.text.events import Event
from stoker.text.turn import TurnReader


class LocalSource:
    def __init__(self, generation: Generation, reader: TurnReader) -> None:
        self.seed = generation.request.seed
        self.cancel = generation.cancel
        self._generation, self._reader = generation, reader
        self._tokens: list[int] = []
        self._logprobs: list[TokenLogprob] = []

    def events(self) -> Generator[Event, None, None]:
        generation, reader = self._generation, self._reader
        with closing(generation.steps()) as steps:
            for token, logprob in steps:
                self._tokens.append(token)
                if logprob is not None:
                    self._logprobs.append(logprob)
                yield from reader.push(token)
                if reader.stopped:
                    break
        if not reader.stopped and generation.finish_reason != "cancelled":
            yield from reader.finish(cut=generation.finish_reason == "length")
        if reader.faults:
            message = f"The model wrote a tool call that was kept as text: {reader.faults[0]}."
            warn(message)

    def outcome(self) -> Outcome:
        generation = self._generation
        usage = Usage(len(generation.request.prompt), len(self._tokens), generation.cached_tokens)
        reason: FinishReason = "stop" if self._reader.stopped else generation.finish_reason or "cancelled"
        if reason == "stop" and self._reader.whole_calls:
            reason = "tool_calls"
        thought, ending = self._reader.reasoning_tokens, generation.ending
        return Outcome(reason, usage, generation.timings, self._tokens, self._logprobs, thought, ending)
