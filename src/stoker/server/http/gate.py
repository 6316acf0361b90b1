"""What every HTTP request passes through: the guards, its body, and a watch on its client."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stoker.server.errors import ApiError
from stoker.server.http.bodies import Bodies, discard
from stoker.server.http.heartbeat import Heartbeat
from stoker.server.http.protocol import Protocol, protocol_of, route_path
from stoker.server.service import Service
from stoker.server.work import Call

_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_UNLOGGED = ("/health", "/metrics", "/assets/", "/page/")
_MOST_WARNINGS, _LONGEST_WARNING = 4, 400  # proxies allow 4 KB of headers


class Gate:
    def __init__(self, app: ASGIApp, service: Service, protocols: Sequence[Protocol]) -> None:
        self._app, self._service, self._protocols = app, service, protocols
        self._bodies = Bodies(service.limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, path = Headers(scope=scope), route_path(scope)
        scope["stoker.protocol"] = protocol = protocol_of(path, self._protocols)
        scope["stoker.call"] = call = Call(self._service, "unknown", quiet=path.startswith(_UNLOGGED))
        if _REQUEST_ID.fullmatch(given := headers.get("x-request-id", "")):
            call.id = given
        exchange = _Exchange(call, protocol, scope, receive, send)
        with call:
            try:
                client = (scope.get("client") or ("localhost",))[0]
                self._service.guards.check(scope["method"], path, headers, client, protocol.access)
                if protocol.unbuffered and path.startswith(protocol.unbuffered):
                    await self._app(scope, exchange.receive_piece, exchange.send)
                    return
                body = await self._bodies.receive(call, scope["method"], headers, exchange.receive_piece)
                try:
                    if scope["method"] == "POST":  # whatever its client called it
                        MutableHeaders(scope=scope)["content-type"] = "application/json"
                    if body and scope["method"] == "POST" and self._service.config.log_prompts:
                        call.facts["body"] = body.decode(errors="replace")
                    await exchange.run(self._app, body)
                finally:
                    self._bodies.forget(len(body))
            except Exception as error:
                await exchange.refuse(call.failed(error))
            except asyncio.CancelledError:
                if not self._service.draining:
                    raise
                message = "The server stopped before this request was done. Send it again."
                await exchange.refuse(call.failed(ApiError(503, message, code="server_stopped")))
            finally:
                if exchange.was_cut:  # whatever status its answer had
                    call.status = 499
                call.route = getattr(
                    scope.get("route"), "path", path if path == "/openapi.json" else call.route
                )


class _Exchange:
    def __init__(self, call: Call, protocol: Protocol, scope: Scope, receive: Receive, send: Send) -> None:
        self._call, self._scope, self._receive, self._send = call, scope, receive, send
        self._received = self._started = self._answered = self.was_cut = False
        self._refusal = protocol.refusal
        self._heartbeat = Heartbeat(self._write, protocol.streams.get(route_path(scope)))

    async def receive_piece(self) -> Message:
        message = await self._receive()
        self._received = not message.get("more_body")
        return message

    async def run(self, app: ASGIApp, body: bytes) -> None:
        unread = [{"type": "http.request", "body": body}]
        leaving = asyncio.create_task(self._watch())
        beating = asyncio.create_task(self._heartbeat.beat(self._call, body))

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await asyncio.wait([leaving])
            return {"type": "http.disconnect"}

        try:
            await app(self._scope, receive, self.send)
        finally:
            leaving.cancel()
            beating.cancel()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._started = True
            if self._call.status != 499:
                self._call.status = message["status"]
        is_last = message["type"] == "http.response.body" and not message.get("more_body")
        if is_last:
            self._call.stop()  # the model and its place in the queue need not wait for the client
        await self._heartbeat.send(message)
        self._answered = is_last

    async def refuse(self, error: ApiError) -> None:
        if self._started:
            return
        response = self._refusal(error)
        await self.send(
            {"type": "http.response.start", "status": error.status, "headers": response.raw_headers}
        )
        await self.send({"type": "http.response.body", "body": response.body, "more_body": True})
        if not self._received and error.status != 408:
            await discard(self._receive)
        await self.send({"type": "http.response.body"})

    async def _write(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), *self._headers()]}
        with suppress(OSError):  # how some servers say that the client has left
            await self._send(message)

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if not self._answered:
            self._call.status, self.was_cut = 499, True
            await self._call.run(self._call.stop)

    def _headers(self) -> Iterator[tuple[bytes, bytes]]:
        yield b"x-request-id", self._call.id.encode()
        for warning in self._call.warnings[:_MOST_WARNINGS]:
            line = re.sub(r"[\s\0-\x1f\x7f]+", " ", warning)
            yield b"stoker-warning", line.encode("ascii", "backslashreplace")[:_LONGEST_WARNING].strip()
