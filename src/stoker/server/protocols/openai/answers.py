"""What the three kinds of answer share: their chunks, counts and log-probabilities."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator

from stoker.server.errors import Json
from stoker.server.generate import Generation, Occasion


class Answer(ABC):
    """Making one checks the request and starts its replies. Then read it in one of the two ways."""

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def events(self) -> Iterator[Json]:
        """If a reply fails, it raises."""


def head_of(occasion: Occasion, prefix: str, kind: str) -> Json:
    return {
        "id": f"{prefix}-{occasion.id}",
        "object": kind,
        "created": occasion.created,
        "model": occasion.name,
    }


def chunks(
    head: Json, choices: Iterable[Iterator[Json]], generation: Generation, usage: bool
) -> Iterator[Json]:
    """A piece of each choice in turn. The last chunk has the timings."""
    waiting, head = deque(choices), head | ({"usage": None} if usage else {})
    while waiting:
        piece = next(waiting[0])
        if piece["finish_reason"]:
            waiting.popleft()
        else:
            waiting.rotate(-1)
        timings = {} if waiting or usage else {"timings": totals(generation)["timings"]}
        yield head | {"choices": [piece]} | timings
    if usage:
        yield head | {"choices": []} | totals(generation)


def totals(generation: Generation) -> Json:
    """OpenAI's `usage` and llama.cpp's `timings`."""
    prompt, cached, written, reasoning, *_ = counted = generation.totals()
    return {
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        },
        "timings": counted.timings(),
    }
