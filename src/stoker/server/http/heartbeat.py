"""Signs of life for a stream that has nothing to say yet, so that no proxy or client takes it for dead."""

import asyncio
import json

from starlette.types import Message, Send

from stoker.server.http.protocol import Framing
from stoker.server.work import Call

_QUIET_SECONDS = 10.0


class Heartbeat:
    """Stands between an answer and its client. The stream of a request that waits too long is opened here."""

    def __init__(self, send: Send, framing: Framing | None) -> None:
        self._send, self._framing = send, framing
        self._turn = asyncio.Lock()  # a sign of life goes between two writes, which are whole events
        self._last_write = asyncio.get_running_loop().time()
        self._status: int | None = None  # of the answer itself
        self._opened = self._done = False
        self._refusal = b""

    async def send(self, message: Message) -> None:
        async with self._turn:
            if message["type"] == "http.response.start":
                self._status = message["status"]
                if self._opened:
                    return
            else:
                self._done = not message.get("more_body")
                if self._framing and self._opened and self._status != 200:
                    self._refusal += message.get("body", b"")
                    if not self._done:
                        return
                    message = {**message, "body": self._framing.error(json.loads(self._refusal))}
            await self._write(message)

    async def beat(self, call: Call, body: bytes) -> None:
        """Until it is cancelled. Only a request that has waited is parsed, to see if it wants a stream."""
        if not (framing := self._framing) or not body:
            return
        await asyncio.sleep(_QUIET_SECONDS)
        if not await call.run(_wants_stream, body, framing):
            return
        while True:
            async with self._turn:
                if self._done or self._status not in (None, 200):
                    return
                if self._status is None and not self._opened:
                    self._opened = True
                    await self._send(
                        {"type": "http.response.start", "status": 200, "headers": framing.headers}
                    )
                if self._time_left() <= 0:
                    await self._write(
                        {"type": "http.response.body", "body": framing.keep_alive, "more_body": True}
                    )
            await asyncio.sleep(self._time_left())

    def _time_left(self) -> float:
        return self._last_write + _QUIET_SECONDS - asyncio.get_running_loop().time()

    async def _write(self, message: Message) -> None:
        await self._send(message)
        self._last_write = asyncio.get_running_loop().time()


def _wants_stream(body: bytes, framing: Framing) -> bool:
    if not isinstance(request := json.loads(body), dict):
        return False
    return framing.by_default if request.get("stream") is None else request["stream"] is True
