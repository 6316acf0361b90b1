"""Connections that end when their client stalls, which uvicorn's do not."""

import asyncio
import functools
import sys
from typing import ClassVar

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

_PIECE_BYTES = 64 << 10


def impatient(seconds: float) -> type[asyncio.Protocol]:
    return type("Connection", (_Connection,), {"patience": seconds})


class _Connection(H11Protocol):
    """On h11, which bounds the headers, and reads the body of a request that also asks for HTTP/2."""

    patience: ClassVar[float]
    _sending: asyncio.TimerHandle | None = None
    _reading: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app = functools.partial(_piecewise, self.app)
        transport.set_write_buffer_limits(0)  # whatever the system has not taken pauses the writing
        self._time_the_headers()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in filter(None, (self._sending, self._reading)):
            timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._time_the_headers()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._time_the_reader(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._reading:
            self._reading.cancel()

    def _time_the_headers(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._sending = self._sending or self.loop.call_later(self.patience, self.transport.abort)
        elif self._sending:
            self._sending.cancel()
            self._sending = None

    def _time_the_reader(self, before: int | None) -> None:
        unread = self.transport.get_write_buffer_size() + _held_by_the_system(self.transport)
        if before is not None and unread >= before:
            self.transport.abort()
        else:
            self._reading = self.loop.call_later(self.patience, self._time_the_reader, unread)


def _held_by_the_system(transport: asyncio.Transport) -> int:
    """Linux holds megabytes, and asks for more only when a third of them has gone. Others ask at once."""
    if sys.platform == "linux":
        import fcntl
        import termios

        count = fcntl.ioctl(transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4))
        return int.from_bytes(count, sys.byteorder)
    return 0


async def _piecewise(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """uvicorn sends a message once the system has taken the one before, so an answer ends only when all has.

    Windows reports no progress within one write, so a large one would look like a stall.
    """

    async def send_in_pieces(message: Message) -> None:
        body = message.get("body", b"")
        for start in range(0, len(body), _PIECE_BYTES):
            await send({**message, "body": body[start : start + _PIECE_BYTES], "more_body": True})
            if start + _PIECE_BYTES < len(body):
                await asyncio.sleep(0)  # a failed write is reported by the loop
        if not body or not message.get("more_body"):
            await send({**message, "body": b""} if body else message)

    await app(scope, receive, send_in_pieces)
