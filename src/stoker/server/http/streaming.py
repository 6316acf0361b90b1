"""A stream of events from an iterator that blocks, and the framing of server-sent events."""

import asyncio
import json
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from stoker.server.errors import ApiError
from stoker.server.http.protocol import Framing, route_path
from stoker.server.work import Call

# Each write takes a core from the kernels, here and in a local client, so quick tokens go out together.
_PAUSE_SECONDS = 0.03
_WRITES_WITH_NO_PAUSE = 3  # the first token follows an opening event or two
_MOST_AHEAD = 4 << 20  # bytes that a slow reader may leave unread before its reply waits for it


def sse(data: Any, event: str | None = None) -> bytes:
    """One event. A string of one line goes as it is, such as "[DONE]", and anything else as JSON."""
    text = data if isinstance(data, str) else json.dumps(data, separators=(",", ":"))
    return (f"event: {event}\ndata: {text}\n\n" if event else f"data: {text}\n\n").encode()


def json_line(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode() + b"\n"


SSE = Framing(b"text/event-stream; charset=utf-8", b": keep-alive\n\n", sse)


class EventStream(StreamingResponse):
    """`events` is read on a thread, ahead of the client. Its route must be among its protocol's `streams`.

    If it raises, the last event is the framing's error, or what `on_error` gives.
    """

    def __init__(
        self, call: Call, events: Iterable[bytes], on_error: Callable[[ApiError], bytes] | None = None
    ) -> None:
        super().__init__(())
        self._call, self._events, self._on_error = call, events, on_error
        self._ready: deque[bytes] = deque()
        self._made = self._sent = 0
        self._news, self._wants_news = asyncio.Event(), False
        self._caught_up = threading.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        protocol = scope["stoker.protocol"]
        framing = protocol.streams[route_path(scope)]
        on_error = self._on_error or (lambda error: framing.error(protocol.error_body(error)))
        await send(
            {"type": "http.response.start", "status": 200, "headers": self.raw_headers + framing.headers}
        )
        reading = asyncio.create_task(self._call.run(self._read, asyncio.get_running_loop(), on_error))
        reading.add_done_callback(lambda _: self._news.set())
        writes = 0
        while True:
            self._news.clear()
            self._wants_news = True
            if not self._ready and not reading.done():
                await self._news.wait()
            self._wants_news, more = False, not reading.done()
            body = b"".join([self._ready.popleft() for _ in range(len(self._ready))])
            await send({"type": "http.response.body", "body": body, "more_body": more})
            if not more:
                return reading.result()
            self._sent += len(body)
            self._caught_up.set()
            if (writes := writes + 1) > _WRITES_WITH_NO_PAUSE:
                await asyncio.wait([reading], timeout=_PAUSE_SECONDS)

    def _read(self, loop: asyncio.AbstractEventLoop, on_error: Callable[[ApiError], bytes]) -> None:
        call = self._call
        try:
            for event in call.each(self._events):
                self._ready.append(event)
                self._made += len(event)
                if self._wants_news:
                    self._wants_news = False
                    loop.call_soon_threadsafe(self._news.set)
                while self._made - self._sent > _MOST_AHEAD and not call.ended:
                    self._caught_up.wait(0.2)
                    self._caught_up.clear()
        except Exception as error:
            self._ready.append(on_error(call.failed(error)))
        finally:
            self._events = ()
            call.stop()  # the model and its place in the queue need not wait for the client
