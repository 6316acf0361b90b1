"""Receiving a request's body, within limits of size, time and memory."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import Receive

from stoker.server.config import Limits
from stoker.server.errors import ApiError
from stoker.server.http.strict_json import check_json
from stoker.server.work import Call

_JSON = re.compile(r"application/([\w.-]+\+)?json\s*(;.*)?", re.IGNORECASE)
_LEAST_BYTES_A_SECOND = 4096
_QUICK_BYTES = 16 << 10  # are checked without a thread
_LARGEST_AT_ONCE = 4


class Bodies:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._room = _LARGEST_AT_ONCE * max(limits.body_bytes, limits.upload_bytes)

    def forget(self, size: int) -> None:
        self._room += size

    async def receive(self, call: Call, method: str, headers: Headers, receive: Receive) -> bytes:
        """A PUT's is a file, and any other is JSON. Its size counts against all until it is `forget`ted."""
        limits = self._limits
        most = limits.upload_bytes if method == "PUT" else limits.body_bytes
        too_large = ApiError(
            413, f"The body is larger than the limit of {most:,} bytes.", code="body_too_large"
        )
        if (stated := headers.get("content-length", "")).isdecimal() and int(stated) > most:
            raise too_large
        if method == "POST" and not _may_be_json(headers):
            raise ApiError(415, "Send JSON, with the header Content-Type: application/json.", code="not_json")
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise ApiError(415, "Send the body without a Content-Encoding.", code="encoded_body")
        received = bytearray()
        try:
            async for piece in pieces(receive, limits.stall_seconds):
                received += piece
                self._room -= len(piece)
                if len(received) > most:
                    raise too_large
                if self._room < 0 and len(received) > _QUICK_BYTES:
                    message = "The server holds too many large requests. Try again shortly."
                    raise ApiError(429, message, code="queue_full", headers={"Retry-After": "1"})
            body = bytes(received)
            if method == "POST" and len(body) > _QUICK_BYTES:
                await call.run(check_json, body, limits)
            elif method == "POST" and body:
                check_json(body, limits)
        except BaseException:
            self.forget(len(received))
            raise
        finally:
            received.clear()  # a traceback may keep this frame
        return body


def _may_be_json(headers: Headers) -> bool:
    """curl -d calls JSON a form. A browser must name it, for then it asks before it sends to another site."""
    kind = headers.get("content-type", "")
    if any(name in headers for name in ("origin", "referer", "sec-fetch-site")):
        return bool(_JSON.fullmatch(kind))
    return not kind.lower().startswith("multipart/")


async def pieces(receive: Receive, patience: float) -> AsyncIterator[bytes]:
    now = asyncio.get_running_loop().time
    deadline = now() + patience
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise ApiError(408, "The body came too slowly.", headers={"Connection": "close"}) from None
        if message["type"] != "http.request":
            raise ApiError(499, "The client closed the request.")
        piece = message.get("body", b"")
        yield piece
        if not message.get("more_body"):
            return
        deadline = min(deadline + len(piece) / _LEAST_BYTES_A_SECOND, now() + patience)


async def discard(receive: Receive) -> None:
    """Many clients read no answer until they have sent all, and closing on them would lose it."""
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(5):
            async for _ in pieces(receive, 1):
                pass
