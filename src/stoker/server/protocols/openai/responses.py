"""Responses: a reply as a list of items, and as the events that build it."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator

from stoker import ReasoningDelta, TextDelta, ToolCallDelta
from stoker.server.errors import ApiError, Json
from stoker.server.generate import Generation, Occasion, is_json
from stoker.server.protocols.logprobs import logprobs_in
from stoker.server.protocols.openai.answers import Answer, totals
from stoker.server.protocols.openai.response_requests import ResponseRequest
from stoker.text.events import Event

_Building = Generator[Json, None, Json]  # it gives an item's events, and then the item


class ResponseAnswer(Answer):
    def __init__(
        self, request: ResponseRequest, occasion: Occasion, keep: Callable[[Json], bool] | None = None
    ) -> None:
        """`keep` stores the finished response, or says that it cannot."""
        self._request, self._occasion, self._keep = request, occasion, keep if request.store else None
        self._output: list[Json] = []
        self._numbers = itertools.count()
        self._generation = Generation(request.neutral_request(), occasion)

    def whole(self) -> Json:
        response: Json = deque(self.events(), maxlen=1)[0]["response"]
        return response

    def events(self) -> Iterator[Json]:
        for kind in ("created", "in_progress"):
            yield self._event(kind, response=self._response("in_progress"))
        done = None
        for _, run in itertools.groupby(self._generation.events(), _item_of):
            if done:
                yield self._finish(done)
            done = yield from self._item(run)
        cut = self._generation.outcome().finish_reason == "length"
        done = done or (yield from self._message(iter(())))
        if cut and not (done["type"] == "function_call" and done["status"] == "completed"):
            done["status"] = "incomplete"
        yield self._finish(done)
        status = "incomplete" if cut else "completed"
        details = {"incomplete_details": {"reason": "max_output_tokens"} if cut else None}
        response = self._response(status) | details | self._totals()
        yield self._event(status, response=response | {"store": bool(self._keep and self._keep(response))})

    def failure(self, error: ApiError) -> list[Json]:
        """The last events of a stream that failed. The `openai` package raises only on the nested form."""
        fields = {"code": error.code, "message": error.message, "param": error.param}
        cause = {
            "code": "server_error" if error.status >= 500 else "invalid_prompt",
            "message": error.message,
        }
        return [
            {"type": "error", "sequence_number": next(self._numbers), **fields, **error.body()},
            self._event("failed", response=self._response("failed") | {"error": cause}),
        ]

    def _item(self, run: Iterator[Event]) -> _Building:
        first = next(run)
        events = itertools.chain([first], run)
        if isinstance(first, ToolCallDelta):
            return self._call(first, events)
        return self._reasoning(events) if isinstance(first, ReasoningDelta) else self._message(events)

    def _message(self, events: Iterator[Event]) -> _Building:
        item = {"id": self._id("msg"), "type": "message", "role": "assistant", "content": []}
        part: Json = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
        place, texts, all_logprobs = self._place(item) | {"content_index": 0}, [], []
        yield self._begin(item)
        yield self._event("content_part.added", **place, part=part)
        for event in events:
            assert isinstance(event, TextDelta)
            logprobs = logprobs_in(self._generation.replies[0], [event], self._occasion.model.tokenizer)
            texts.append(event.text)
            all_logprobs += logprobs
            yield self._event("output_text.delta", **place, delta=event.text, logprobs=logprobs)
        written = {"text": "".join(texts), "logprobs": all_logprobs}
        yield self._event("output_text.done", **place, **written)
        yield self._event("content_part.done", **place, part=part | written)
        return item | {"content": [part | written], "status": "completed"}

    def _reasoning(self, events: Iterator[Event]) -> _Building:
        item = {"id": self._id("rs"), "type": "reasoning", "summary": [], "content": []}
        place, texts = self._place(item) | {"content_index": 0}, []
        yield self._begin(item)
        yield self._event("content_part.added", **place, part={"type": "reasoning_text", "text": ""})
        for event in events:
            assert isinstance(event, ReasoningDelta)
            texts.append(event.text)
            yield self._event("reasoning_text.delta", **place, delta=event.text)
        part = {"type": "reasoning_text", "text": "".join(texts)}
        yield self._event("reasoning_text.done", **place, text=part["text"])
        yield self._event("content_part.done", **place, part=part)
        return item | {"content": [part], "status": "completed"}

    def _call(self, first: ToolCallDelta, events: Iterator[Event]) -> _Building:
        item = {"id": self._id("fc"), "type": "function_call", "call_id": first.id, "name": first.name}
        place, pieces = self._place(item), []
        yield self._begin(item | {"arguments": ""})
        for event in events:
            assert isinstance(event, ToolCallDelta)
            pieces.append(event.arguments)
            yield self._event("function_call_arguments.delta", **place, delta=event.arguments)
        arguments = "".join(pieces)
        yield self._event("function_call_arguments.done", **place, name=first.name, arguments=arguments)
        return item | {"arguments": arguments, "status": "completed" if is_json(arguments) else "incomplete"}

    def _id(self, prefix: str) -> str:
        return f"{prefix}_{self._occasion.id}_{len(self._output)}"

    def _place(self, item: Json) -> Json:
        return {"item_id": item["id"], "output_index": len(self._output)}

    def _begin(self, item: Json) -> Json:
        begun = item | {"status": "in_progress"}
        return self._event("output_item.added", output_index=len(self._output), item=begun)

    def _finish(self, item: Json) -> Json:
        self._output.append(item)
        return self._event("output_item.done", output_index=len(self._output) - 1, item=item)

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _response(self, status: str) -> Json:
        request, occasion = self._request, self._occasion
        asked = ("instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "tool_choice")
        sampling = occasion.model.defaults.changed(temperature=request.temperature, top_p=request.top_p)
        return {
            "id": f"resp_{occasion.id}",
            "object": "response",
            "created_at": occasion.created,
            "model": occasion.name,
            "status": status,
            "output": list(self._output),
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            **{
                name: getattr(request, name)
                for name in (*asked, "tools", "top_logprobs", "previous_response_id")
            },
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "reasoning": {"effort": request.reasoning.effort, "summary": None},
            "text": {"format": request.text.format.model_dump(by_alias=True, exclude_none=True)},
            "truncation": "disabled",
            "store": self._keep is not None,
        }

    def _totals(self) -> Json:
        counted = totals(self._generation)
        usage = counted["usage"]
        return counted | {
            "usage": {
                "input_tokens": usage["prompt_tokens"],
                "input_tokens_details": usage["prompt_tokens_details"] | {"cache_write_tokens": 0},
                "output_tokens": usage["completion_tokens"],
                "output_tokens_details": usage["completion_tokens_details"],
                "total_tokens": usage["total_tokens"],
            }
        }


def _item_of(event: Event) -> object:
    return event.index if isinstance(event, ToolCallDelta) else type(event)
