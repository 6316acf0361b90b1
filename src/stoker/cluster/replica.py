"""One replica on Ray Serve: the server's own application, reached through a handle and not a socket."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import NamedTuple

from prometheus_client.core import Metric
from ray import serve
from starlette.types import Message

from stoker.batch.fingerprints import Fingerprints
from stoker.cluster.nodes import check_this_node, with_granted_threads
from stoker.server.app import create_app
from stoker.server.config import Config
from stoker.server.logs import json_logs
from stoker.server.service import Service

FACTS = "stoker.facts"  # the type of the last message, which is for the log


class Forwarded(NamedTuple):
    """A request that has passed the guards. It holds no key."""

    method: str
    path: str
    query: bytes
    id: str
    body: bytes


class Replica:
    def __init__(self, config: Config, version: str, models: Fingerprints) -> None:
        check_this_node(version, models)
        config = with_granted_threads(config)
        self._app = create_app(config)
        self._service: Service = self._app.state.service
        self._facts = {"replica": serve.get_replica_context().replica_tag, "threads": config.threads}
        self._running: set[asyncio.Task[None]] = set()
        self._lasting = ExitStack()
        self._lasting.enter_context(json_logs(config.log_prompts))
        self._lasting.enter_context(self._service.open())

    async def answer(self, request: Forwarded) -> AsyncIterator[Message]:
        """ASGI's messages. To the application, a cancelled call is a client that has left."""
        unread, left = [{"type": "http.request", "body": request.body}], asyncio.Event()
        sent: asyncio.Queue[Message | None] = asyncio.Queue()
        scope: Message = {
            "type": "http",
            "method": request.method,
            "path": request.path,
            "query_string": request.query,
            "headers": [(b"content-type", b"application/json"), (b"x-request-id", request.id.encode())],
        }

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await left.wait()
            return {"type": "http.disconnect"}

        task = asyncio.create_task(self._app(scope, receive, sent.put))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: sent.put_nowait(None))
        try:
            while message := await sent.get():
                yield message
            call = scope["stoker.call"]
            yield {
                "type": FACTS,
                "route": call.route,
                "status": call.status,
                "facts": call.facts | self._facts,
            }
        finally:
            left.set()

    async def metrics(self) -> tuple[str, list[Metric]]:
        families = await asyncio.to_thread(list, self._service.metrics.registry.collect())
        return str(self._facts["replica"]), families
