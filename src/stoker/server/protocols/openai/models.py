"""The models that a request may name."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stoker.server.config import Kind
from stoker.server.registry.registry import described
from stoker.server.service import Serving

router = APIRouter(tags=["Models"])


class ServedModel(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = Field(default=0, description="When it was loaded, in seconds since 1970.")
    owned_by: str = "stoker"
    kind: Kind
    loaded: bool
    version: int | None = Field(default=None, description="How many times this name has been loaded.")
    context: int | None = Field(default=None, description="The most tokens of one input, once it is loaded.")


class ServedModels(BaseModel):
    object: Literal["list"] = "list"
    data: list[ServedModel]


@router.get("/v1/models", response_model_exclude_none=True)
def list_models(service: Serving) -> ServedModels:
    """The first of each kind answers the requests that name no model."""
    service.registry.rescan()
    return ServedModels(data=[ServedModel(**each) for each in service.registry.describe()])


@router.get("/v1/models/{model:path}", response_model_exclude_none=True)
def retrieve_model(model: str, service: Serving) -> ServedModel:
    service.registry.refresh(model)
    return ServedModel(**described(service.registry.find(model)))
