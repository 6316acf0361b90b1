"""The server as a process: its socket, its signals and its share of Python."""

import asyncio
import errno
import gc
import math
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import uvicorn
from fastapi import FastAPI

import stoker
from stoker.errors import InputError
from stoker.server.app import create_app
from stoker.server.config import Config
from stoker.server.http.connections import impatient
from stoker.server.logs import json_logs, log
from stoker.server.protocols.grpc import serving as grpc_serving
from stoker.server.registry.allocator import share_arenas
from stoker.server.service import Service
from stoker.system.servers import announcing

_KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep theirs, so that they are the ones to close
_OPEN_FILES = 8192
_BACKLOG = 2048


def serve(config: Config, app: FastAPI | None = None) -> None:
    """Until SIGTERM or Ctrl-C, and then until the running requests have finished."""
    app = app or create_app(config)
    service: Service = app.state.service
    if config.grpc_port is not None:
        grpc_serving.require_extra()
    with _bound(config) as listener, json_logs(config.log_prompts):
        _tune_python()
        with service.open():
            with _explained(config):
                listener.listen(_BACKLOG)
            asyncio.run(_Server(app, service).until_stopped(listener))
        log("stopped")


class _Server(uvicorn.Server):
    def __init__(self, app: FastAPI, service: Service) -> None:
        settings = uvicorn.Config(
            app,
            http=impatient(service.limits.stall_seconds),
            backlog=_BACKLOG,
            ws="none",
            lifespan="off",  # it would turn a StokerError into a traceback
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=math.ceil(service.limits.drain_seconds),
            h11_max_incomplete_event_size=64 << 10,
        )
        super().__init__(settings)
        self._app, self._service = app, service
        self._stop_grpc: Callable[[float], None] = lambda grace: None
        self._addresses: dict[str, str] = {}

    async def until_stopped(self, listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        host = f"[{host}]" if ":" in host else host
        self._addresses["url"] = f"http://{host}:{port}"
        async with self._app.router.lifespan_context(self._app):
            if (grpc_port := self._service.config.grpc_port) is not None:
                grpc = grpc_serving.start(self._service, listener.getsockname()[0], grpc_port)
                self._stop_grpc, self._addresses["grpc"] = grpc.stop, f"{host}:{grpc.port}"
            self._app.openapi()  # long enough to hold up the requests of the moment
            with announcing(self._addresses["url"]):
                await self.serve([listener])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        models = [slot.config.name for slot in self._service.registry.slots]
        log("listening", **self._addresses, models=models, stoker=stoker.__version__)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal ends it at once. Unlike uvicorn, it does not die of the first after draining."""
        if self.should_exit:
            os._exit(128 + sig)
        self.should_exit = self._service.draining = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        log("draining", requests=len(self.server_state.tasks))
        grpc = asyncio.to_thread(self._stop_grpc, self._service.limits.drain_seconds)
        await asyncio.gather(super().shutdown(), grpc)


@contextmanager
def _bound(config: Config) -> Iterator[socket.socket]:
    """Before the models load, so that a port in use is reported at once."""
    with _explained(config):
        places = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)
        family, kind, _, _, address = min(places, key=lambda place: place[0] != socket.AF_INET)
        listener = socket.socket(family, kind, socket.IPPROTO_TCP)  # by this, asyncio turns off Nagle's delay
    with listener:
        with _explained(config):
            if sys.platform != "win32":  # there it would let two servers share the port
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        yield listener


@contextmanager
def _explained(config: Config) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise InputError(
                f"Port {config.port} is in use. Stop what has it, or give another --port."
            ) from None
        reason = getattr(error, "strerror", None) or "that is no host's name"
        raise InputError(
            f"Cannot listen on {config.host}, port {config.port}: {reason}. Give another --host or --port."
        ) from None


def _tune_python() -> None:
    sys.setswitchinterval(0.001)  # a step's end, and a probe, wait this long for each busy thread
    stoker.load, stoker.Embedder, stoker.Reranker  # noqa: B018 - their modules are frozen too
    gc.freeze()  # a full collection then passes over the modules, which would stop every request for a while
    gc.set_threshold(10_000)
    share_arenas()
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            with suppress(OSError, ValueError):
                resource.setrlimit(
                    resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard), hard)
                )
