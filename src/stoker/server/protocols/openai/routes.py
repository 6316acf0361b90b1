"""OpenAI's routes, over HTTP and in a batch job."""

import dataclasses
import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from fastapi import APIRouter, Response
from pydantic import SkipValidation

from stoker.server.errors import ApiError, Json
from stoker.server.generate import Occasion
from stoker.server.guards import API_KEY, BEARER, Access
from stoker.server.http.protocol import Batched, Line, Protocol
from stoker.server.http.streaming import SSE, EventStream, sse
from stoker.server.protocols.conversations import conversation_of
from stoker.server.protocols.openai import models, stored
from stoker.server.protocols.openai.answers import Answer
from stoker.server.protocols.openai.chat import ChatAnswer, ChatRequest
from stoker.server.protocols.openai.completions import CompletionAnswer, CompletionRequest
from stoker.server.protocols.openai.embeddings import EmbeddingRequest, embed
from stoker.server.protocols.openai.response_requests import ResponseRequest
from stoker.server.protocols.openai.responses import ResponseAnswer
from stoker.server.protocols.sampling import Sampled
from stoker.server.registry.slots import Lease
from stoker.server.score import respond
from stoker.server.work import Call, Calling

if TYPE_CHECKING:
    from stoker import Embedder

_Request = TypeVar("_Request", bound=Sampled)
_Answer = TypeVar("_Answer", bound=Answer)
_CHAT, _COMPLETIONS, _RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
_router = APIRouter()


@_router.post(_CHAT, tags=["Generation"])
async def complete_chat(body: SkipValidation[ChatRequest], call: Calling) -> Response:
    """The assistant's next turn. With `stream`, it comes as server-sent events."""
    request, answer = await call.run(_begin, call, body, ChatRequest, ChatAnswer)
    return EventStream(call, _chunks(answer)) if request.stream else await _whole(call, answer)


@_router.post(_COMPLETIONS, tags=["Generation"])
async def complete_text(body: SkipValidation[CompletionRequest], call: Calling) -> Response:
    """Continues texts or token ids, with no chat template."""
    request, answer = await call.run(_begin, call, body, CompletionRequest, CompletionAnswer)
    return EventStream(call, _chunks(answer)) if request.stream else await _whole(call, answer)


@_router.post(_RESPONSES, tags=["Generation"])
async def create_response(body: SkipValidation[ResponseRequest], call: Calling) -> Response:
    """The assistant's next turn as items. Unless `store` is false, later requests can refer to it."""
    request, answer = await call.run(_begin_response, call, body)
    if not request.stream:
        return await _whole(call, answer)
    return EventStream(call, _named(answer.events()), lambda error: b"".join(_named(answer.failure(error))))


@_router.get(_RESPONSES + "/{response_id}", tags=["Generation"])
async def retrieve_response(response_id: str, call: Calling) -> Response:
    return await respond(call, lambda: stored.of(call.service).response(response_id))


@_router.delete(_RESPONSES + "/{response_id}", tags=["Generation"])
async def delete_response(response_id: str, call: Calling) -> Json:
    stored.of(call.service).delete(response_id)
    return {"id": response_id, "object": "response", "deleted": True}


@_router.post("/v1/embeddings", tags=["Embeddings and reranking"])
async def embeddings(body: EmbeddingRequest, call: Calling) -> Response:
    """OpenAI's shape. Each entry's `cut` counts the tokens that did not fit."""
    body.check(call.service.limits.documents)
    return await respond(call, partial(_embedded, body, call, await call.lease("embedding", body.model)))


def _begin(
    call: Call, body: object, shape: type[_Request], kind: Callable[[_Request, Occasion], _Answer]
) -> tuple[_Request, _Answer]:
    """Refuses what it can before a stream starts. A long history takes long to check, so a thread does it."""
    request = shape.model_validate(body)
    return request, kind(request, Occasion.of(call, request.model))


def _begin_response(call: Call, body: object) -> tuple[ResponseRequest, ResponseAnswer]:
    responses = stored.of(call.service)
    body, items = responses.completed(body)
    request = ResponseRequest.model_validate(body)
    # A client may choose its request's id, but whoever knows a response's can read it.
    occasion = dataclasses.replace(Occasion.of(call, request.model), id=uuid.uuid4().hex)
    return request, ResponseAnswer(request, occasion, partial(responses.keep, items))


async def _whole(call: Call, answer: Answer) -> Response:
    return Response(await call.run(lambda: json.dumps(answer.whole())), media_type="application/json")


def _chunks(answer: Answer) -> Iterator[bytes]:
    yield from map(sse, answer.events())
    yield sse("[DONE]")


def _named(events: Iterable[Json]) -> Iterator[bytes]:
    return (sse(event, event["type"]) for event in events)


def _named_error(body: Json) -> bytes:
    return sse(body["error"] | {"type": "error", "sequence_number": 0} | body, "error")


def _embedded(body: EmbeddingRequest, call: Call, lease: "Lease[Embedder]") -> Json:
    answer = embed(body, lease.model, lease.name)
    call.count(answer["usage"]["total_tokens"], answer["warnings"])
    return answer


def _embedded_in_batch(line: Line) -> Json:
    body, call = EmbeddingRequest.model_validate(line.body), line.call
    body.check(call.service.limits.documents)
    return _embedded(body, call, call.hold("embedding", body.model))


def _written_in_batch(shape: type[_Request], kind: Callable[[_Request, Occasion], Answer]) -> Batched:
    def written(line: Line) -> Json:
        request = shape.model_validate(line.body)
        if request.stream:
            raise ApiError(400, "stream: A batch has no streams. Leave it out.", param="stream")
        if getattr(request, "previous_response_id", None):
            message = "previous_response_id: A batch stores no responses. Send the whole conversation."
            raise ApiError(400, message, param="previous_response_id")
        if request.seed == -1:
            request = request.model_copy(update={"seed": line.seed})
        answer = kind(request, line.occasion(request.model)).whole()
        del answer["timings"]
        usage = answer["usage"]
        usage.get("prompt_tokens_details", usage.get("input_tokens_details"))["cached_tokens"] = 0
        return answer

    return Batched("chat", written)


OPENAI = Protocol(
    [_router, models.router],
    Access((BEARER, API_KEY)),  # Anthropic's clients list the models here too
    streams={_CHAT: SSE, _COMPLETIONS: SSE, _RESPONSES: SSE._replace(error=_named_error)},
    batched={
        _CHAT: _written_in_batch(ChatRequest, ChatAnswer),
        _COMPLETIONS: _written_in_batch(CompletionRequest, CompletionAnswer),
        _RESPONSES: _written_in_batch(ResponseRequest, ResponseAnswer),
        "/v1/embeddings": Batched("embedding", _embedded_in_batch),
    },
    conversations={
        _CHAT: partial(conversation_of, "messages"),
        _COMPLETIONS: lambda body: body.get("prompt_cache_key") or None,
        _RESPONSES: partial(conversation_of, "input"),
    },
)
