"""A reply in the shape of `/api/chat` or `/api/generate`, whole or a line at a time."""

import dataclasses
import datetime
import json
import time
from collections.abc import Iterator, Sequence

from stoker import ReasoningDelta, TextDelta, ToolCallDelta
from stoker.server.errors import Json
from stoker.server.generate import Generation, Occasion, is_json
from stoker.server.protocols.logprobs import logprobs_in
from stoker.server.protocols.ollama.requests import ChatRequest, GenerateRequest, Served
from stoker.server.registry.slots import Lease
from stoker.server.work import Call
from stoker.text.events import Event

_LATEST_TIME = 9_000_000_000  # seconds since 1970 that Go's nanoseconds still hold


def timestamp(seconds: float | None = None) -> str:
    moment = time.time() if seconds is None else min(seconds, _LATEST_TIME)
    return datetime.datetime.fromtimestamp(moment, datetime.UTC).isoformat().replace("+00:00", "Z")


def nanoseconds(seconds: float) -> int:
    """Clients divide by these, so none is zero."""
    return max(round(seconds * 1e9), 1)


def name_in_answer(call: Call, request: Served, lease: Lease[object]) -> str:
    """As the client spelt it, unless another model stands in."""
    return (
        request.model
        if request.model and not call.service.registry.choose(lease.kind, request.model)[1]
        else lease.name
    )


class Answer:
    """Making one checks the request and starts its reply. Then read it in one of the two ways."""

    def __init__(self, request: ChatRequest | GenerateRequest, call: Call) -> None:
        self._request, self._started = request, call.started
        lease = call.hold("chat", request.model)
        lease.keep_for(request.keep_alive)
        self._loading = time.perf_counter() - call.started
        self._name, occasion = name_in_answer(call, request, lease), Occasion.with_lease(call, lease)
        if isinstance(request, GenerateRequest):
            occasion = dataclasses.replace(occasion, model=request.with_template(occasion.model))
        self._tokenizer = occasion.model.tokenizer
        self._generation = Generation(request.neutral_request(occasion.model), occasion)

    def whole(self) -> Json:
        return self._line(list(self._events())) | self._ending()

    def lines(self) -> Iterator[Json]:
        for event in self._events():
            yield self._line([event])
        yield self._line([]) | self._ending()

    def _events(self) -> Iterator[Event]:
        """A call comes in one piece."""
        arguments: dict[int, str] = {}
        for event in self._generation.events():
            if isinstance(event, ToolCallDelta):
                text = arguments[event.index] = arguments.get(event.index, "") + event.arguments
                if event.arguments.endswith("}") and is_json(text):
                    yield dataclasses.replace(event, arguments=text)
            elif not (isinstance(event, ReasoningDelta) and self._request.think is False):
                yield event

    def _line(self, events: Sequence[Event]) -> Json:
        text = "".join(event.text for event in events if isinstance(event, TextDelta))
        more: Json = {
            "thinking": "".join(event.text for event in events if isinstance(event, ReasoningDelta)),
            "tool_calls": [_call(event) for event in events if isinstance(event, ToolCallDelta)],
        }
        line = shaped(self._request, self._name, text, {key: value for key, value in more.items() if value})
        if logprobs := logprobs_in(self._generation.replies[0], events, self._tokenizer):
            line["logprobs"] = logprobs
        return line

    def _ending(self) -> Json:
        outcome, request = self._generation.outcome(), self._request
        ending: Json = {
            "done": True,
            "done_reason": "length" if outcome.finish_reason == "length" else "stop",
        }
        text = self._generation.replies[0].text
        if isinstance(request, GenerateRequest) and (context := request.context_after(text, self._tokenizer)):
            ending["context"] = context
        usage, timings = outcome.usage, outcome.timings
        # Clients take the count over the time for the speed. The first token's step is in the prompt's time.
        timed = timings.generation_steps + timings.accepted_tokens
        writing = (
            timings.generation_seconds * usage.completion_tokens / timed if timed else timings.prompt_seconds
        )
        return ending | {
            "total_duration": nanoseconds(time.perf_counter() - self._started),
            "load_duration": nanoseconds(self._loading),
            "prompt_eval_count": usage.prompt_tokens,
            "prompt_eval_duration": nanoseconds(timings.prompt_seconds),
            "eval_count": usage.completion_tokens,
            "eval_duration": nanoseconds(writing),
        }


def shaped(request: ChatRequest | GenerateRequest, name: str, text: str, more: Json) -> Json:
    head = {"model": name, "created_at": timestamp()}
    if isinstance(request, ChatRequest):
        return head | {"message": {"role": "assistant", "content": text, **more}, "done": False}
    return head | {"response": text, **more, "done": False}


def _call(event: ToolCallDelta) -> Json:
    function = {"index": event.index, "name": event.name, "arguments": json.loads(event.arguments)}
    return {"id": event.id, "function": function}
