"""Whether the server is up, and how it is doing."""

from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client.exposition import generate_latest
from pydantic import BaseModel, Field

from stoker.server.service import Serving
from stoker.server.work import Calling

router = APIRouter(tags=["Operations"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    library: bool = Field(description="Whether the server has a library of documents.")


@router.get("/v1/health", include_in_schema=False)
@router.head("/health", include_in_schema=False)
@router.get("/health")
async def health(service: Serving) -> Health:
    """It needs no key, and waits for no model."""
    return Health(library=service.config.library is not None)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(call: Calling) -> Response:
    """In Prometheus's text format."""
    text = await call.run(generate_latest, call.service.metrics.registry)
    return Response(text, media_type="text/plain; version=0.0.4")
