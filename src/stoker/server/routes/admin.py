"""Loading, replacing and unloading models while the server runs."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from stoker.server.config import Kind
from stoker.server.protocols.openai.models import ServedModel
from stoker.server.registry.registry import described
from stoker.server.work import Calling

router = APIRouter(prefix="/admin", tags=["Administration"])


class Unloading(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: Annotated[str, Field(min_length=1, max_length=200, description="The name that requests use.")]


class Loading(Unloading):
    source: str | None = Field(
        default=None,
        description="A configured model, or a file or folder of the models folder. By default it is what "
        "the name stands for now, which is read again.",
    )
    kind: Kind | None = Field(default=None, description="Of a new model from the folder; by default chat.")


class Inventory(BaseModel):
    models: list[ServedModel]
    sources: list[str] = Field(description="What can be loaded.")


@router.get("/models", response_model_exclude_none=True)
async def list_sources(call: Calling) -> Inventory:
    registry = call.service.registry
    models = [ServedModel(**each) for each in registry.describe()]
    return Inventory(models=models, sources=await call.run(registry.sources))


@router.post("/models/load", response_model_exclude_none=True)
async def load_model(body: Loading, call: Calling) -> ServedModel:
    """Running requests finish on the old weights, and if the load fails those go on serving."""
    slot = await call.run(call.service.registry.load, body.model, body.source, body.kind)
    return ServedModel(**described(slot))


@router.post("/models/unload", response_model_exclude_none=True)
async def unload_model(body: Unloading, call: Calling) -> ServedModel:
    """Running requests finish first. Later ones get 404, until it is loaded again."""
    return ServedModel(**described(await call.run(call.service.registry.unload, body.model)))
