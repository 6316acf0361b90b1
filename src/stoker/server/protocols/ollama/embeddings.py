"""Ollama's two routes for embeddings."""

import time
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from stoker.server.errors import ApiError, Json
from stoker.server.protocols.ollama.answers import name_in_answer, nanoseconds
from stoker.server.protocols.ollama.requests import Served
from stoker.server.score import check_texts, cut_warnings, naming, respond, shortened
from stoker.server.work import Call, Calling

_LEAST_CONTEXT = 3  # one token, between the two that mark its ends
router = APIRouter(prefix="/api", tags=["Ollama"])


class EmbedRequest(Served):
    input: str | Annotated[list[str], Field(fail_fast=True)] = Field(
        [], examples=["A stoker feeds the boiler."]
    )
    truncate: bool = Field(True, description="If false, a text that is too long is refused, not cut.")
    dimensions: int = Field(0, ge=0, description="Keeps a vector's first values.")


class OlderRequest(Served):
    prompt: str = Field("", examples=["A stoker feeds the boiler."])


@router.post("/embed")
async def embed(body: EmbedRequest, call: Calling) -> Response:
    """Each vector has the length 1."""
    return await respond(call, lambda: _embedded(body, "input", call, normalised=True))


@router.post("/embeddings")
async def embed_one(body: OlderRequest, call: Calling) -> Response:
    """The older route, for one text. Its vector is as the model gives it."""
    request = EmbedRequest.model_construct(
        model=body.model, keep_alive=body.keep_alive, options=body.options, input=body.prompt
    )

    def answer() -> Json:
        return {
            "embedding": next(iter(_embedded(request, "prompt", call, normalised=False)["embeddings"]), [])
        }

    return await respond(call, answer)


def _embedded(request: EmbedRequest, field: str, call: Call, *, normalised: bool) -> Json:
    texts = [request.input] * bool(request.input) if isinstance(request.input, str) else request.input
    check_texts(field, texts, call.service.limits.documents)
    lease = call.hold("embedding", request.model)
    lease.keep_for(request.keep_alive)
    embedder, loading = lease.model, time.perf_counter() - call.started
    if isinstance(context := request.options.get("num_ctx"), int):
        if context < _LEAST_CONTEXT:
            message = (
                f"options.num_ctx: At {context}, any input after truncation exceeds maximum context length."
            )
            raise ApiError(400, message, param="options.num_ctx")
        embedder = embedder.within(context)
    if (width := request.dimensions or embedder.width) > embedder.width:
        raise ApiError(
            400, f"dimensions: The vectors of {lease.name} have {embedder.width}.", param="dimensions"
        )
    with naming({"texts": field}, field):
        results = list(embedder.stream(texts, too_long="cut" if request.truncate else "refuse"))
    tokens = sum(result.tokens for result in results)
    call.count(tokens, cut_warnings("inputs", embedder.context, [result.cut for result in results]))
    is_as_given = width == embedder.width and (embedder.normalises or not normalised)
    vectors = (result.vector if is_as_given else shortened(result.vector, width) for result in results)
    return {
        "model": name_in_answer(call, request, lease),
        "embeddings": [vector.tolist() for vector in vectors],
        "total_duration": nanoseconds(time.perf_counter() - call.started),
        "load_duration": nanoseconds(loading),
        "prompt_eval_count": tokens,
    }
