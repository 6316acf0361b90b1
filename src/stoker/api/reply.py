"""One reply, which streams or gives its whole text."""

import contextvars
import dataclasses
import functools
import inspect
import itertools
import json
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeVar

from stoker.checks import is_type
from stoker.engine.requests.generation import Timings
from stoker.engine.sampler import TokenLogprob
from stoker.errors import StokerError
from stoker.text.events import Event, ReasoningDelta, TextDelta, ToolCallDelta

if TYPE_CHECKING:
    from concurrent.futures import Executor

_MOST_AWAITED = 1024
_Result = TypeVar("_Result")
FinishReason = Literal["stop", "length", "tool_calls", "cancelled"]


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = field(default=0, compare=False)  # of the prompt's, which were not computed again

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # a JSON object


@dataclass(frozen=True)
class Outcome:
    finish_reason: FinishReason
    usage: Usage
    timings: Timings = field(default_factory=Timings)
    tokens: Sequence[int] = ()
    logprobs: Sequence[TokenLogprob] = ()
    reasoning_tokens: int = 0
    ending: TokenLogprob | None = None  # of the model's end token, if log-probabilities were asked for
    stop: str | None = None  # the stop string that ended it


class Source(Protocol):
    """What makes a reply. It must not refer to the reply, or an abandoned one would not be cancelled."""

    @property
    def seed(self) -> int | None: ...

    def events(self) -> Generator[Event, None, None]:
        """Called once. It is closed if the reply ends early, and it raises if the reply fails."""

    def outcome(self) -> Outcome:
        """Asked for once the events have ended or were closed, perhaps before the first.

        A source whose deltas have positions is also asked earlier, for the log-probabilities so far.
        """

    def cancel(self) -> None:
        """Makes `events` end soon. Any thread may call it, a finalizer too, and more than once."""


class Reply:
    """Iterate for pieces of the answer as they are computed. Reading a result computes what is left.

    A reply is computed once: iterating again gives the same pieces. In a coroutine, use `async for`, or
    `await` it before reading a result.
    """

    def __init__(self, source: Source, schema: Any = None) -> None:
        self._schema = schema
        self.seed = source.seed
        self._source = source
        self._coming = source.events()
        self._events: list[Event] = []
        self._state: Literal["open", "whole", "cut"] = "open"
        self._failure: Exception | None = None
        self._callback: Callable[[Reply], None] | None = None
        self._turn = threading.RLock()
        weakref.finalize(self, source.cancel).atexit = False

    def __iter__(self) -> Iterator[str]:
        return (event.text for event in self.events() if isinstance(event, TextDelta))

    def __str__(self) -> str:
        return self.text

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> AsyncIterator[str]:
        return (event.text async for event in self.async_events() if isinstance(event, TextDelta))

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._off_the_loop(self._outcome).__await__()
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._off_the_loop(self.close)

    async def async_events(self) -> AsyncIterator[Event]:
        """`events`, for a coroutine. If its task is cancelled, the reply ends."""
        position = 0
        while position < len(self._events) or await self._off_the_loop(self._has_event, position):
            yield self._events[position]
            position += 1

    async def _off_the_loop(self, work: Callable[..., _Result], *given: object) -> _Result:
        """The loop's own executor has too few threads for all the replies of one batch."""
        import asyncio

        try:
            return await asyncio.wrap_future(_threads().submit(contextvars.copy_context().run, work, *given))
        except asyncio.CancelledError:
            self._source.cancel()
            raise

    def events(self) -> Iterator[Event]:
        """Pieces of the answer, of the reasoning and of tool calls, in the order that they were written."""
        position = 0
        while self._has_event(position):
            yield self._events[position]
            position += 1

    def close(self) -> None:
        """Ends the reply after what was read of it. Any thread may call it; its work stops within a step."""
        self._source.cancel()
        with self._turn:
            # A signal's handler may run in the midst of this thread's own reading, which then ends it.
            if inspect.getgeneratorstate(self._coming) != inspect.GEN_RUNNING:
                self._end("cut")

    def on_end(self, callback: Callable[["Reply"], None]) -> None:
        """Calls back once, when reading finishes, fails or is interrupted, or when the reply is closed."""
        with self._turn:
            if self._callback is not None:
                raise RuntimeError("This reply already has a callback.")
            self._callback = callback
            if self._state != "open":
                callback(self)

    @property
    def text(self) -> str:
        return "".join(self)

    @property
    def parsed(self) -> Any:
        """The answer as its schema's Python type, or else as what its JSON holds."""
        if (reason := self.finish_reason) != "stop":
            cause = {"length": "was cut at its limit of tokens", "tool_calls": "called a tool"}.get(reason)
            raise StokerError(f"The reply {cause or 'was cancelled'}, so it has no whole answer to parse.")
        try:
            if not is_type(self._schema):
                return json.loads(self.text)
            from pydantic import TypeAdapter

            return TypeAdapter(self._schema).validate_json(self.text)
        except ValueError as error:
            what = (
                "is no JSON. Give it a schema" if self._schema is None else f"does not suit its type: {error}"
            )
            raise StokerError(f"The answer {what}.") from error

    @property
    def reasoning(self) -> str:
        return "".join(event.text for event in self.events() if isinstance(event, ReasoningDelta))

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Only whole ones."""
        deltas: dict[int, list[ToolCallDelta]] = {}
        for event in self.events():
            if isinstance(event, ToolCallDelta):
                deltas.setdefault(event.index, []).append(event)
        calls = (
            ToolCall(pieces[0].id, pieces[0].name, "".join(piece.arguments for piece in pieces))
            for pieces in deltas.values()
        )
        return [call for call in calls if _is_json(call.arguments)]

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's turn in OpenAI's shape, to go back into a history."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if reasoning := self.reasoning:
            message["reasoning_content"] = reasoning
        if calls := self.tool_calls:
            message["content"] = message["content"] or None
            message["tool_calls"] = [
                {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
                for c in calls
            ]
        return message

    @property
    def tokens(self) -> list[int]:
        """Those of a stop string are among them; the model's end token is not."""
        return list(self._outcome().tokens)

    @property
    def logprobs(self) -> list[TokenLogprob]:
        """One for each token, if the request asked for them."""
        return list(self._outcome().logprobs)

    def logprobs_of(self, delta: TextDelta) -> list[TokenLogprob]:
        """Those of one piece of the answer. It does not wait for the rest."""
        positions = delta.positions
        return list(self._source.outcome().logprobs[positions.start : positions.stop]) if positions else []

    @property
    def finish_reason(self) -> FinishReason:
        reason = self._outcome().finish_reason
        return reason if self._state == "whole" else "cancelled"

    @property
    def usage(self) -> Usage:
        return self._outcome().usage

    @property
    def timings(self) -> Timings:
        return self._outcome().timings

    @property
    def outcome(self) -> Outcome:
        return dataclasses.replace(self._outcome(), finish_reason=self.finish_reason)

    def _outcome(self) -> Outcome:
        while self._has_event(len(self._events)):
            pass
        return self._source.outcome()

    def _has_event(self, position: int) -> bool:
        with self._turn:
            while position >= len(self._events) and self._state == "open":
                self._advance()
            if position >= len(self._events) and self._failure is not None:
                raise self._failure  # a failed reply must never pass for a short one
            return position < len(self._events)

    def _advance(self) -> None:
        count = len(self._events)
        try:
            self._events.extend(itertools.islice(self._coming, 1))  # in one step: no interrupt can lose it
        except Exception as error:
            self._failure = error
        except BaseException:
            self._end("cut")
            raise
        if len(self._events) == count:
            self._end("whole")

    def _end(self, state: Literal["whole", "cut"]) -> None:
        if self._state != "open":
            return
        self._state = state
        self._source.cancel()
        self._coming.close()
        if self._callback is not None:
            self._callback(self)


@functools.cache
def _threads() -> "Executor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MOST_AWAITED, "stoker-reply")


def read_so_far(reply: Reply) -> list[Event]:
    """It computes nothing, and does not wait for a thread that is reading."""
    return list(reply._events)  # noqa: SLF001 - for Stoker's own use, so no method of the public class


def source_of(reply: Reply) -> Source:
    return reply._source  # noqa: SLF001 - likewise


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
