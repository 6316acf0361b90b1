"""A reply that a server computes: from its server-sent events to ours."""

import itertools
import json
import socket
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any

import httpx2

from stoker.api.reply import FinishReason, Outcome, Usage
from stoker.engine.requests.generation import Timings
from stoker.errors import StokerError, warn
from stoker.text.events import Event, ReasoningDelta, TextDelta, ToolCallDelta

_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence", "end_turn"), "stop"),
    "length": "length",
    "tool_calls": "tool_calls",
}
_MOST_EVENT_BYTES = 64 << 20  # a server may send a whole reply as one


class RemoteSource:
    def __init__(
        self,
        response: httpx2.Response,
        seed: int | None,
        max_tokens: int | None,
        failure: Callable[[str, str], StokerError],
    ) -> None:
        self.seed = seed
        self._response, self._max_tokens, self._failure = response, max_tokens, failure
        self._reason: FinishReason | None = None
        self._usage, self._timings = Usage(0, 0), Timings()
        self._calls: list[tuple[str, str, list[str]]] = []  # each one's id, name and pieces of arguments
        self._places: dict[object, int] = {}  # by the server's index
        self._cancelled = False
        chunks = self._chunks()
        try:  # some servers refuse a prompt only in the stream's first event
            self._coming = itertools.chain(list(itertools.islice(chunks, 1)), chunks)
        except BaseException:
            response.close()
            raise

    def events(self) -> Generator[Event, None, None]:
        started = time.perf_counter()
        for chunk in self._coming:
            try:
                events = list(self._events_in(chunk))
            except (TypeError, ValueError, LookupError, AttributeError):
                raise self._failure("sent what is not a chat completion", json.dumps(chunk)) from None
            self._timings.generation_seconds = time.perf_counter() - started
            yield from events
        if self._cancelled:
            return
        if self._reason is None:
            raise self._failure("broke off before the reply's end", "")
        if self._reason != "length" and self._calls:
            yield from self._ends_of_calls()
            self._reason = "tool_calls"
        most = self._max_tokens
        if self._reason == "length" and (most is None or 0 < self._usage.completion_tokens < most):
            warn("The server cut the reply, at its own limit or its context's.")

    def outcome(self) -> Outcome:
        self._timings.generation_steps = max(self._usage.completion_tokens - 1, 0)
        return Outcome(self._reason or "cancelled", self._usage, self._timings)

    def cancel(self) -> None:
        self._cancelled = True
        if not self._response.is_closed:
            with suppress(OSError):  # closing alone would not wake a thread that waits for the next event
                self._response.extensions["network_stream"].get_extra_info("socket").shutdown(
                    socket.SHUT_RDWR
                )
        self._response.close()

    def _chunks(self) -> Iterator[Any]:
        try:
            for data in self._data():
                if data.strip() == "[DONE]":
                    return
                try:
                    chunk = json.loads(data)
                except (ValueError, RecursionError):
                    raise self._failure("sent what is not a chat completion", data) from None
                if isinstance(chunk, dict) and (chunk.get("error") or chunk.get("object") == "error"):
                    raise self._failure("failed", data)
                yield chunk
        except (httpx2.HTTPError, httpx2.StreamError) as error:
            if not self._cancelled and self._reason is None:
                raise self._failure("broke off before the reply's end", str(error)) from None

    def _data(self) -> Iterator[str]:
        """Each event's, or the whole body of a server that does not stream."""
        if "json" in (kind := self._response.headers.get("content-type", "")) or "html" in kind:
            yield self._response.read().decode(errors="replace")
            return
        self._response.headers["content-type"] = "text/event-stream"  # some servers call theirs plain text
        events = httpx2.EventSource(self._response, _MOST_EVENT_BYTES)
        yield from (event.data for event in events if event.data.strip())

    def _events_in(self, chunk: dict[str, Any]) -> Iterator[Event]:
        if usage := chunk.get("usage"):
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            counts = (usage.get("prompt_tokens"), usage.get("completion_tokens"), cached)
            self._usage = Usage(*(int(count or 0) for count in counts))
        for choice in (chunk.get("choices") or [])[:1]:
            delta = choice.get("delta") or choice.get("message") or {}
            if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
                yield ReasoningDelta(_text(reasoning))
            if content := delta.get("content") or delta.get("refusal"):
                yield TextDelta(_text(content))
            yield from map(self._call_delta, delta.get("tool_calls") or ())
            if reason := choice.get("finish_reason"):
                if reason not in _REASONS:
                    raise self._failure("ended the reply early", _text(reason))
                self._reason = _REASONS[reason]

    def _call_delta(self, call: dict[str, Any]) -> ToolCallDelta:
        """Only a call's first delta names it. Some servers give no index, or the same one to every call."""
        function, index = call.get("function") or {}, call.get("index")
        place, id = self._places.get(index), call.get("id")
        if place is None or (function.get("name") and (id != self._calls[place][0] if id else index is None)):
            place = self._places[index] = self._places[None] = len(self._calls)
            self._calls.append((_text(id or f"call_{place}"), _text(function["name"]), []))
        arguments = function.get("arguments")
        arguments = json.dumps(arguments, ensure_ascii=False) if isinstance(arguments, dict) else arguments
        id, name, pieces = self._calls[place]
        pieces.append(_text(arguments or ""))
        return ToolCallDelta(place, id, name, pieces[-1])

    def _ends_of_calls(self) -> Iterator[ToolCallDelta]:
        """A reply leaves out a call whose arguments are not JSON, and some servers send none for `{}`."""
        for place, (id, name, pieces) in enumerate(self._calls):
            if not (arguments := "".join(pieces).strip()):
                yield ToolCallDelta(place, id, name, "{}")
                continue
            with suppress(ValueError, RecursionError):
                if isinstance(json.loads(arguments), dict):
                    continue
            raise self._failure(f"called {name[:60]} with arguments that are not a JSON object", arguments)


def _text(value: object) -> str:
    """JSON can spell a lone surrogate, which nothing could print or send again."""
    if not isinstance(value, str):
        raise TypeError
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
