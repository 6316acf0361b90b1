"""Ollama's routes for text, and its errors and framing."""

import re
from functools import partial

from fastapi import APIRouter, Response
from pydantic import SkipValidation

from stoker.server.errors import ApiError, Json
from stoker.server.guards import Access
from stoker.server.http.protocol import Framing, Protocol
from stoker.server.http.streaming import EventStream, json_line
from stoker.server.protocols.conversations import conversation_of
from stoker.server.protocols.ollama import changes, embeddings, models
from stoker.server.protocols.ollama.answers import Answer, shaped
from stoker.server.protocols.ollama.requests import ChatRequest, GenerateRequest
from stoker.server.score import respond
from stoker.server.work import Call, Calling

# Its clients parse every line, an empty one too. A space only begins the next line.
_LINES = Framing(b"application/x-ndjson", b" ", json_line, by_default=True)
_KNOWN_WORDS: dict[str | None, str] = {  # of Ollama's, by which clients tell what went wrong
    "model_not_found": "model not found, try pulling it first. ",
    "context_length_exceeded": "the input length exceeds the context length. ",
}
_router = APIRouter(prefix="/api", tags=["Ollama"])


@_router.post("/chat")
async def chat(body: SkipValidation[ChatRequest], call: Calling) -> Response:
    """The assistant's next turn, as lines of JSON. With no messages, it only loads or unloads the model."""
    return await _answer(await call.run(ChatRequest.model_validate, body), call)


@_router.post("/generate")
async def generate(body: SkipValidation[GenerateRequest], call: Calling) -> Response:
    """The answer to one prompt, as lines of JSON. With none, it only loads or unloads the model."""
    return await _answer(await call.run(GenerateRequest.model_validate, body), call)


async def _answer(request: ChatRequest | GenerateRequest, call: Call) -> Response:
    if request.is_empty:
        return Response(json_line(await call.run(_loaded, request, call)), media_type="application/json")
    answer = await call.run(Answer, request, call)
    return (
        EventStream(call, map(json_line, answer.lines()))
        if request.stream
        else await respond(call, answer.whole)
    )


def _loaded(request: ChatRequest | GenerateRequest, call: Call) -> Json:
    registry = call.service.registry
    registry.refresh(request.model)
    slot = registry.find(request.model) if request.model else registry.choose("chat", None)[0]
    if request.keep_alive == 0:
        slot.evict("asked")
    else:
        call.hold(slot.config.kind, slot.config.name).keep_for(request.keep_alive)
    ending = {"done": True, "done_reason": "unload" if request.keep_alive == 0 else "load"}
    return shaped(request, request.model or slot.config.name, "", {}) | ending


def _error_body(error: ApiError) -> Json:
    return {"error": _KNOWN_WORDS.get(error.code, "") + error.message}


OLLAMA = Protocol(
    [_router, embeddings.router, models.router, changes.router],
    Access(admin=re.compile(changes.PATHS, re.DOTALL)),
    _error_body,
    streams=dict.fromkeys(("/api/chat", "/api/generate", "/api/pull", "/api/create"), _LINES),
    conversations={"/api/chat": partial(conversation_of, "messages")},
    prefix="/api/",
    unbuffered="/api/blobs/",
)
