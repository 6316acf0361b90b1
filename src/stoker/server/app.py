"""The ASGI application: its routes, behind the gate."""

import functools
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

import stoker
from stoker.server.config import Config
from stoker.server.errors import ApiError
from stoker.server.guards import Access
from stoker.server.http.gate import Gate
from stoker.server.http.openapi import openapi_document
from stoker.server.http.protocol import Protocol, route_path
from stoker.server.protocols.served import PROTOCOLS
from stoker.server.routes import admin, health, library, originals, page
from stoker.server.service import Service

OWN = Protocol(
    [library.router, admin.router, health.router, page.router, originals.router],
    Access(
        keyless=re.compile(
            rf"/((v1/)?health|docs|openapi\.json|favicon\.ico|assets/[\w./-]+|{originals.KEYLESS})?"
        ),
        admin=re.compile("/admin.*", re.DOTALL),
    ),
    streams=library.STREAMS,
)


def create_app(config: Config, protocols: Sequence[Protocol] = PROTOCOLS) -> FastAPI:
    """Its lifespan loads the models. From then to its end, the process downloads nothing."""
    service, protocols = Service(config), (*protocols, OWN)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with service.open():
            yield

    app = FastAPI(
        title="Stoker",
        summary="Language models on your own CPU, offline.",
        version=stoker.__version__,
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.openapi = functools.cache(lambda: openapi_document(app, config, protocols))  # type: ignore[method-assign]
    app.state.service = service
    for protocol in protocols:
        for router in protocol.routers:
            app.include_router(router)
    for kind in (stoker.StokerError, RequestValidationError, ValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Gate, service=service, protocols=protocols)
    if config.allowed_origins or config.local_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=config.allowed_origins,
            allow_origin_regex=config.local_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["X-Request-Id", "Stoker-Warning", "Retry-After"],
        )
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    path = route_path(request.scope)
    if isinstance(error, HTTPException) and error.status_code == 404:
        misplaced = f"/v1{path}" in request.app.openapi()["paths"]
        way = "End the client's base URL with /v1." if misplaced else "/docs lists those that there are."
        error = ApiError(404, f"There is no route {path!r:.80}. {way}", code="unknown_route")
        request.scope["stoker.call"].facts |= {"method": request.method, "path": path[:200]}
    response: Response = request.scope["stoker.protocol"].refusal(request.scope["stoker.call"].failed(error))
    return response
