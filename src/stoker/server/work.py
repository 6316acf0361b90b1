"""One request's work: the models that it holds, its threads, and ending all that when its client leaves."""

import asyncio
import contextvars
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, ParamSpec, Self, TypeVar, overload

from fastapi import Depends, Request

from stoker.cancel import cancelled_by
from stoker.server import logs
from stoker.server.config import Kind
from stoker.server.errors import ApiError, as_api_error
from stoker.server.registry.slots import Lease
from stoker.server.service import Service

if TYPE_CHECKING:
    from stoker import Embedder, Model, Reply, Reranker, TensorScorer

_Arguments = ParamSpec("_Arguments")
_Item = TypeVar("_Item")
_MOST_WARNINGS = 16


class Call:
    """An HTTP route is given one, by an argument of type `Calling`. Other callers make one in a `with`."""

    def __init__(self, service: Service, route: str = "", *, quiet: bool = False) -> None:
        """A `quiet` one is logged only if it fails."""
        self.service, self.route = service, route
        self.id = uuid.uuid4().hex
        self.started = time.perf_counter()
        self.status = 200
        self.warnings: list[str] = []
        self.facts: dict[str, Any] = {}  # for its line in the log: never a user's text
        self._quiet, self._reported = quiet, False
        self._ended = threading.Event()
        self._endings = ExitStack()
        self._turn = threading.RLock()

    def __enter__(self) -> Self:
        self._outside = logs.caller.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()
        logs.caller.reset(self._outside)

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    @overload
    async def lease(self, kind: Literal["chat"], name: str | None = None) -> "Lease[Model]": ...
    @overload
    async def lease(self, kind: Literal["embedding"], name: str | None = None) -> "Lease[Embedder]": ...
    @overload
    async def lease(self, kind: Literal["rerank"], name: str | None = None) -> "Lease[Reranker]": ...
    @overload
    async def lease(self, kind: Literal["scorer"], name: str | None = None) -> "Lease[TensorScorer]": ...
    async def lease(self, kind: Kind, name: str | None = None) -> Lease[Any]:
        """The model that the request names, held until the call ends. It raises a 404, 429 or 503."""
        if self.service.registry.is_current(name):
            slot, warning = self.service.registry.choose(kind, name)
            if lease := slot.lease(None, self.check):
                return self._keep(lease, warning)
        return await self.run(self.hold, kind, name)

    def hold(self, kind: Kind, name: str | None = None) -> Lease[Any]:
        """`lease`, for code that is on a thread already."""
        self.service.registry.refresh(name)
        if warning := self.service.registry.choose(kind, name)[1]:
            self.warn(warning)  # a stream's headers may go out while the model loads
        return self._keep(self.service.registry.lease(kind, name, self.check))

    async def run(
        self, work: Callable[_Arguments, _Item], *given: _Arguments.args, **named: _Arguments.kwargs
    ) -> _Item:
        """On a thread. Tokenizing and scoring end with the call; a reply must be `watch`ed to do so."""

        def until_ended() -> _Item:
            with cancelled_by(self._ended):
                return work(*given, **named)

        return await asyncio.wrap_future(
            self.service.threads.submit(contextvars.copy_context().run, until_ended)
        )

    def watch(self, reply: "Reply") -> "Reply":
        """The reply is closed when the call ends, and counted in the metrics and the log."""
        model, waited = self.facts.get("model", ""), time.perf_counter() - self.started

        def close() -> None:
            reply.close()
            with suppress(Exception):  # one that failed has no counts, and its reader has the error
                first = waited + reply.timings.first_token_seconds
                self._add(self.service.metrics.reply(model, reply, first))
                self.facts["finish_reason"] = reply.finish_reason
                if reply.usage.completion_tokens:
                    self.facts["first_token_seconds"] = round(first, 4)

        self.on_end(close)
        return reply

    def each(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """The items, until the call ends: then it raises. A generator is closed either way."""
        iterator = iter(items)
        try:
            for item in iterator:
                self.check()
                yield item
        finally:
            getattr(iterator, "close", lambda: None)()

    def count(self, tokens: int, warnings: Iterable[str]) -> None:
        """Tokens that an embedder or a reranker read, for the metrics and the log, and what it left out."""
        self.service.metrics.tokens(self.facts.get("model", ""), {"prompt": tokens})
        self._add({"prompt": tokens})
        for warning in warnings:
            self.warn(warning)

    def warn(self, message: str) -> None:
        """To the log and the Stoker-Warning header, where each StokerWarning of the call goes too."""
        if message not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(message)
            logs.log("warning", logging.WARNING, request_id=self.id, message=message)

    def failed(self, error: BaseException) -> ApiError:
        """Notes the error, but not its message, which may quote the request."""
        refusal = as_api_error(error)
        if self.status != 499:
            self.status = refusal.status
        self.facts |= {"code": refusal.code} if refusal.code else {}
        return refusal

    def check(self) -> None:
        if self.ended:
            raise ApiError(499, "The client closed the request.")

    def on_end(self, ending: Callable[[], object]) -> None:
        """Any thread may run it, so it must be quick. If the call has ended, it runs now and this raises."""
        with self._turn:
            if not self.ended:
                self._endings.callback(ending)
                return
        ending()
        self.check()

    def stop(self) -> None:
        """Ends its work and gives back its models. Any thread may call it, and more than once."""
        with self._turn:
            self._ended.set()
            self._endings.close()

    def end(self) -> None:
        """Stops, and is counted and logged, once."""
        with self._turn:
            self.stop()
            reported, self._reported = self._reported, True
        if not reported:
            seconds = time.perf_counter() - self.started
            self.service.metrics.request(self.route, self.status, seconds)
            if not self._quiet or self.status >= 400:
                facts = {
                    "route": self.route,
                    "status": self.status,
                    "seconds": round(seconds, 4),
                } | self.facts
                logs.log(
                    "request",
                    logging.ERROR if self.status >= 500 else logging.INFO,
                    request_id=self.id,
                    **facts,
                )

    def _keep(self, lease: Lease[Any], warning: str | None = None) -> Lease[Any]:
        self.on_end(lease.release)
        if lease.kind == "chat" or "model" not in self.facts:
            self.facts |= {"model": lease.name, "version": lease.version}
        if warning:
            self.warn(warning)
        return lease

    def _add(self, counts: dict[str, int]) -> None:
        for name, count in counts.items():
            self.facts[f"{name}_tokens"] = self.facts.get(f"{name}_tokens", 0) + count


async def _call(request: Request) -> Call:
    call: Call = request.scope["stoker.call"]
    return call


Calling = Annotated[Call, Depends(_call)]
