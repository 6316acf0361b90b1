"""All that the server, its cluster and a batch job know of a protocol."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fastapi import APIRouter, Response
from starlette.routing import Route
from starlette.types import Scope

from stoker.server.config import Kind
from stoker.server.errors import ApiError, Json
from stoker.server.generate import Occasion
from stoker.server.guards import Access
from stoker.server.work import Call


class Framing(NamedTuple):
    """How a route's stream is written."""

    media_type: bytes
    keep_alive: bytes  # its clients pass over this, between two events
    error: Callable[[Json], bytes]  # the last event, from the body that a refusal would have had
    by_default: bool = False  # whether a request that leaves `stream` out wants one

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        unbuffered = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
        return [(b"content-type", self.media_type), *unbuffered]


class Line(NamedTuple):
    """A request in a batch job. No clock, cache or chance may change a byte of its answer."""

    call: Call
    body: Json
    seed: int  # for a request that gives none
    occasion: Callable[[str | None], Occasion]  # with the chat model of this name


class Batched(NamedTuple):
    kind: Kind
    answer: Callable[[Line], Json]


@dataclass(frozen=True)
class Protocol:
    """The keys of its mappings are paths."""

    routers: Sequence[APIRouter]
    access: Access = field(default_factory=Access)
    error_body: Callable[[ApiError], Json] = ApiError.body
    streams: Mapping[str, Framing] = field(default_factory=dict)
    batched: Mapping[str, Batched] = field(default_factory=dict)
    # From a body that is not yet checked: what all turns of its conversation share, or None.
    conversations: Mapping[str, Callable[[Json], object]] = field(default_factory=dict)
    prefix: str = ""  # it also answers for the unknown paths that begin so
    unbuffered: str = ""  # the start of the paths whose routes read their own bodies, as these come

    def serves(self, path: str) -> bool:
        if self.prefix and path.startswith(self.prefix):
            return True
        routes = (route for router in self.routers for route in router.routes)
        return any(isinstance(route, Route) and route.path_regex.match(path) for route in routes)

    def refusal(self, error: ApiError) -> Response:
        return Response(json.dumps(self.error_body(error)), error.status, error.headers, "application/json")


def protocol_of(path: str, protocols: Sequence[Protocol]) -> Protocol:
    """The last one also answers for the paths that are nobody's."""
    return next((each for each in protocols[:-1] if each.serves(path)), protocols[-1])


def route_path(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", "").rstrip("/")) or "/"
