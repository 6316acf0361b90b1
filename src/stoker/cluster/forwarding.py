"""Behind the server's gate: requests for models go to a replica, and its answer comes back as it is made."""

import asyncio
import logging
import re

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stoker.cluster.affinity import session_of
from stoker.cluster.metrics import gathered
from stoker.cluster.replica import FACTS, Forwarded
from stoker.cluster.replicas import Replicas
from stoker.server.errors import ApiError
from stoker.server.http.protocol import Protocol, route_path
from stoker.server.logs import log
from stoker.server.work import Call

_NEEDS_NO_MODEL = re.compile(r"/(health|docs|openapi\.json|favicon\.ico|(assets|page)/.*)?")
_QUICK_BYTES = 16 << 10  # are read without a thread
_ATTEMPTS = 3


class Forwarder:
    def __init__(self, app: ASGIApp, replicas: Replicas) -> None:
        self._app, self._replicas = app, replicas

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = route_path(scope) if scope["type"] == "http" else "/"
        if path == "/health" and not self._replicas.running:
            scope["stoker.call"].route = path
            raise _no_replica()
        if _NEEDS_NO_MODEL.fullmatch(path):
            await self._app(scope, receive, send)
            return
        call: Call = scope["stoker.call"]
        protocol: Protocol = scope["stoker.protocol"]
        if protocol.access.admin.fullmatch(path):
            message = (
                "With --ray, models cannot be changed while the server runs. Start it again with others."
            )
            raise ApiError(501, message, code="not_on_ray")
        if path == "/metrics" and scope["method"] == "GET":
            call.route = path
            text = await gathered(call.service.metrics.registry, self._replicas)
            await Response(text, media_type="text/plain; version=0.0.4")(scope, receive, send)
            return
        request = Forwarded(scope["method"], path, scope["query_string"], call.id, (await receive())["body"])
        relay = _Relay(self._replicas, protocol, call, request, send)
        await relay.run(Headers(scope=scope).get("x-session-id"), receive)


class _Relay:
    def __init__(
        self, replicas: Replicas, protocol: Protocol, call: Call, request: Forwarded, send: Send
    ) -> None:
        self._replicas, self._call, self._request, self._send = replicas, call, request, send
        self._protocol = protocol
        self._started = self._answered = False

    async def run(self, header: str | None, receive: Receive) -> None:
        """Until it is answered, or its client leaves, or no replica is left to wait for."""
        relaying, leaving = asyncio.create_task(self._relay(header)), asyncio.ensure_future(receive())
        try:
            while not relaying.done():
                if leaving.done() and not self._answered:
                    return
                if not self._replicas.running and not self._started:
                    raise _no_replica()
                awaited = [relaying] if leaving.done() else [relaying, leaving]
                await asyncio.wait(awaited, timeout=1, return_when=asyncio.FIRST_COMPLETED)
            relaying.result()
        finally:
            relaying.cancel()
            leaving.cancel()

    async def _relay(self, header: str | None) -> None:
        """A request changes nothing, so another replica may have it until the client has heard from one."""
        call, request = self._call, self._request
        body = request.body if request.method == "POST" else b""
        asked = self._protocol.conversations.get(request.path), body, header
        session = (
            session_of(*asked) if len(request.body) < _QUICK_BYTES else await call.run(session_of, *asked)
        )
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                if await self._attempt(session, may_refuse=attempt == _ATTEMPTS):
                    return
                session = None
            except (RayError, RayServeException) as error:
                log("replica_lost", logging.WARNING, error=type(error).__name__)
                if self._started:
                    break
        if not self._answered:
            lost = ApiError(503, "The replica was lost. Send the request again.", code="replica_lost")
            if not self._started:
                raise lost
            refusal = self._protocol.error_body(call.failed(lost))
            framing = self._protocol.streams.get(request.path)
            await self._send(
                {"type": "http.response.body", "body": framing.error(refusal) if framing else b""}
            )

    async def _attempt(self, session: str | None, *, may_refuse: bool) -> bool:
        """False if the replica's queue is full, and another's may not be."""
        options = {"session_id": session} if session else {}
        handle = self._replicas.handle.options(method_name="answer", stream=True, **options)
        messages = handle.remote(self._request)
        start: Message = {}
        try:
            async for message in messages:
                if message["type"] == FACTS:
                    self._call.route, self._call.status = message["route"], message["status"]
                    self._call.facts |= message["facts"]
                elif message["type"] == "http.response.start":
                    if message["status"] == 429 and self._replicas.running > 1 and not may_refuse:
                        return False
                    start = {**message, "headers": [h for h in message["headers"] if h[0] != b"x-request-id"]}
                else:
                    if not self._started:  # with its first bytes, so that only a stream can break off
                        self._started = True
                        await self._send(start)
                    self._answered = not message.get("more_body")
                    await self._send(message)
        except asyncio.CancelledError:
            messages.cancel()
            raise
        return True


def _no_replica() -> ApiError:
    message = "No replica is running. Ray starts new ones as soon as it has the CPUs."
    return ApiError(503, message, code="no_replica", headers={"Retry-After": "5"})
