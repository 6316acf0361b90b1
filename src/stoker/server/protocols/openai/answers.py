"""What the three kinds of answer share: reading replies together, their counts and log-probabilities."""

import json
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stoker import ContextError, Model, Outcome, Reply, TextDelta, Tokenizer, ToolCallDelta
from stoker.cancel import stop_if_cancelled
from stoker.server.errors import ApiError
from stoker.text.events import Event

Json = dict[str, Any]
# No real text comes near this, and tokenizing a larger one would take seconds.
_MOST_CHARACTERS_A_TOKEN = 64
_ALWAYS_COUNTED = 1 << 19
# A prompt of more bytes a token than this hardly ever fits, so it is first counted a slice at a time.
_USUAL_BYTES_A_TOKEN = 8
_SLICE, _TOKENS_OF_A_CUT = 1 << 11, 16


@dataclass(frozen=True)
class Occasion:
    """All that an answer needs beside its request. The same occasion gives the same answer."""

    model: Model
    name: str  # of the model
    id: str
    created: int
    most_choices: int = 128
    watch: Callable[[Reply], object] = bool  # is given each reply as it starts, so that it can be closed
    cancelled: Callable[[], bool] = bool

    def check_messages(self, messages: Sequence[Json], tools: Sequence[Json]) -> None:
        """A template may leave out some of the tools and of the assistant's turns, such as old reasoning."""
        own = [each for each in messages if each["role"] == "assistant"]
        texts = [each["content"] for each in messages if each["role"] != "assistant"]
        self.check_length(texts, sum(len(json.dumps(each, ensure_ascii=False)) for each in (*own, *tools)))

    def check_length(self, texts: Sequence[str], more_characters: int = 0) -> None:
        length, context = sum(map(len, texts)) + more_characters, self.model.context
        if length > max(context * _MOST_CHARACTERS_A_TOKEN, _ALWAYS_COUNTED):
            raise ContextError(
                f"The prompt has {length:,} characters, but the context holds {context} tokens. Shorten it."
            )
        if sum(len(text.encode()) for text in texts) <= max(context * _USUAL_BYTES_A_TOKEN, 16 * _SLICE):
            return
        counted = 0
        for piece in (text[at : at + _SLICE] for text in texts for at in range(0, len(text), _SLICE)):
            stop_if_cancelled()
            tokens = self.model.tokenizer.encode(piece, parse_special=True)
            if (counted := counted + max(len(tokens) - _TOKENS_OF_A_CUT, 0)) > context:
                raise ContextError(
                    f"The prompt has {length:,} characters and over {counted} tokens, "
                    f"but the context holds {context} tokens. Shorten it."
                )

    def start(self, count: int, ask: Callable[[int], Reply], field: str = "n") -> list[Reply]:
        if count > self.most_choices:
            message = f"{field}: That makes {count} choices, and the limit is {self.most_choices}."
            raise ApiError(400, message, param=field)
        replies = []
        for index in range(count):
            replies.append(ask(index))
            self.watch(replies[-1])
        return replies


class Answer(ABC):
    """Making one checks the request and starts its replies. Then read it in one of the two ways."""

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def events(self) -> Iterator[Json]:
        """If a reply fails, it raises."""


def outcome_of(reply: Reply) -> Outcome:
    if (outcome := reply.outcome).finish_reason == "cancelled":
        raise ApiError(499, "The request was cancelled before its reply's end.", code="cancelled")
    return outcome


def events_of(reply: Reply, enforced: Collection[str]) -> Iterator[Event]:
    """A call that no grammar enforces may yet prove to be text, so it is given only once it is whole."""
    pieces: dict[int, list[str]] = {}
    places: dict[int, int] = {}
    for event in reply.events():
        if not isinstance(event, ToolCallDelta):
            yield event
            continue
        arguments = event.arguments
        if event.name not in enforced:
            pieces.setdefault(event.index, []).append(arguments)
            if arguments != "}" or not is_json(arguments := "".join(pieces[event.index])):
                continue
        yield ToolCallDelta(places.setdefault(event.index, len(places)), event.id, event.name, arguments)


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def chunks(
    head: Json, choices: Iterable[Iterator[Json]], totals: Callable[[], Json], usage: bool
) -> Iterator[Json]:
    """A piece of each choice in turn. The last chunk has the timings."""
    waiting, head = deque(choices), head | ({"usage": None} if usage else {})
    while waiting:
        piece = next(waiting[0])
        if piece["finish_reason"]:
            waiting.popleft()
        else:
            waiting.rotate(-1)
        yield head | {"choices": [piece]} | ({} if waiting or usage else {"timings": totals()["timings"]})
    if usage:
        yield head | {"choices": []} | totals()


def totals(replies: Sequence[Reply], n: int) -> Json:
    """OpenAI's `usage` and llama.cpp's `timings`. Each prompt has `n` replies, and counts once."""
    outcomes = list(map(outcome_of, replies))
    groups = [outcomes[start : start + n] for start in range(0, len(outcomes), n)]
    prompt = sum(group[0].usage.prompt_tokens for group in groups)
    cached = sum(min(each.usage.cached_tokens for each in group) for group in groups)
    written = sum(each.usage.completion_tokens for each in outcomes)
    timings = [each.timings for each in outcomes]
    reading = max(each.prompt_seconds for each in timings)
    writing = max(each.generation_seconds for each in timings)
    later = sum(each.generation_steps + each.accepted_tokens for each in timings)  # the first is the prompt's
    return {
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": sum(e.reasoning_tokens for e in outcomes)},
        },
        "timings": {
            "cache_n": cached,
            "prompt_n": prompt - cached,
            "prompt_ms": reading * 1000,
            "prompt_per_second": (prompt - cached) / reading if reading else 0.0,
            "predicted_n": written,
            "predicted_ms": writing * 1000,
            "predicted_per_second": later / writing if writing else 0.0,
        },
    }


def token_text(tokenizer: Tokenizer, token: int) -> str:
    """Part of a character is written with escapes, as OpenAI does."""
    return tokenizer.piece(token).decode(errors="backslashreplace")


def logprobs_in(reply: Reply, events: Iterable[Event], tokenizer: Tokenizer) -> list[Json]:
    """Of the answer's tokens: those of reasoning, calls and a stop string are not among them."""

    def entry(token: int, logprob: float) -> Json:
        return {
            "token": token_text(tokenizer, token),
            "logprob": logprob,
            "bytes": list(tokenizer.piece(token)),
        }

    return [
        entry(each.token, each.logprob) | {"top_logprobs": [entry(*other) for other in each.top]}
        for event in events
        if isinstance(event, TextDelta)
        for each in reply.logprobs_of(event)
    ]
