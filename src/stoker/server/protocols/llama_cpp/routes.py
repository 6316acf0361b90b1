"""llama-server's own routes, and its errors."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import SkipValidation

import stoker
from stoker.server.errors import ApiError, Json
from stoker.server.generate import Occasion, template_of
from stoker.server.http.protocol import Protocol
from stoker.server.http.streaming import SSE, EventStream, sse
from stoker.server.protocols.llama_cpp import tokens
from stoker.server.protocols.llama_cpp.completions import (
    Completing,
    Completion,
    CompletionRequest,
    InfillRequest,
    sampling_of,
)
from stoker.server.score import respond
from stoker.server.work import Call, Calling

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    503: "unavailable_error",
}
_router = APIRouter(tags=["llama-server"])


@_router.post("/completions", include_in_schema=False)
@_router.post("/completion")
async def complete(body: SkipValidation[CompletionRequest], call: Calling) -> Response:
    """Continues a text or token ids, with no chat template."""
    return await _completed(CompletionRequest, body, call)


@_router.post("/infill")
async def infill(body: SkipValidation[InfillRequest], call: Calling) -> Response:
    """Fills the gap between a prefix and a suffix, with a model that was trained to."""
    return await _completed(InfillRequest, body, call)


@_router.get("/props")
async def properties(call: Calling, model: str | None = None) -> Response:
    """Of the first chat model, or of the one that is named. It is loaded for this."""
    return await respond(call, lambda: _properties(call, model))


async def _completed(shape: type[Completing], body: Any, call: Call) -> Response:
    request = await call.run(shape.model_validate, body)
    answer = await call.run(lambda: Completion(request, Occasion.of(call, request.model)))
    return (
        EventStream(call, map(sse, answer.events())) if request.stream else await respond(call, answer.whole)
    )


def _properties(call: Call, name: str | None) -> Json:
    lease = call.hold("chat", name)
    model = lease.model
    limit = model.internals.preset.settings.get("max_tokens") or -1
    return {
        "default_generation_settings": {
            "params": sampling_of(model, {}) | {"n_predict": limit},
            "n_ctx": model.context,
        },
        "total_slots": call.service.limits.queue,
        "model_alias": lease.name,
        "model_path": model.path.name,
        "chat_template": template_of(model),
        "modalities": {"vision": model.internals.eyes.can_see(), "audio": False},
        "build_info": f"stoker-{stoker.__version__}",
        "is_sleeping": False,
    }


def _error_body(error: ApiError) -> Json:
    kind = _TYPES.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    kind = "exceed_context_size_error" if error.code == "context_length_exceeded" else kind
    return {"error": {"code": error.status, "message": error.message, "type": kind}}


LLAMA_CPP = Protocol(
    [_router], error_body=_error_body, streams=dict.fromkeys(("/completion", "/completions", "/infill"), SSE)
)
TOKENS = Protocol([tokens.router])  # its errors have OpenAI's shape, which has every field of llama-server's
