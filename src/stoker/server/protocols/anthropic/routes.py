"""Anthropic's routes, key header and errors."""

from functools import partial

from fastapi import APIRouter, Response
from pydantic import SkipValidation

from stoker.server.errors import ApiError, Json
from stoker.server.fields import naming
from stoker.server.generate import Occasion
from stoker.server.guards import API_KEY, BEARER, Access
from stoker.server.http.protocol import Protocol
from stoker.server.http.streaming import SSE, EventStream, sse
from stoker.server.protocols.anthropic.answers import MessageAnswer
from stoker.server.protocols.anthropic.requests import CountRequest, MessageRequest
from stoker.server.protocols.conversations import conversation_of
from stoker.server.score import respond
from stoker.server.work import Call, Calling

_MESSAGES = "/v1/messages"
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
_router = APIRouter(tags=["Anthropic"])


@_router.post(_MESSAGES)
async def create_message(body: SkipValidation[MessageRequest], call: Calling) -> Response:
    """The assistant's next turn. With `stream`, it comes as server-sent events."""
    request, answer = await call.run(_begin, call, body)
    if request.stream:
        return EventStream(call, (sse(event, event["type"]) for event in answer.events()))
    return await respond(call, answer.whole)


@_router.post(f"{_MESSAGES}/count_tokens")
async def count_tokens(body: SkipValidation[CountRequest], call: Calling) -> Response:
    """The length of the prompt that these messages and tools make."""
    return await respond(call, partial(_counted, call, body))


def _begin(call: Call, body: object) -> tuple[MessageRequest, MessageAnswer]:
    request = MessageRequest.model_validate(body)
    return request, MessageAnswer(request, Occasion.of(call, request.model))


def _counted(call: Call, body: object) -> Json:
    request = CountRequest.model_validate(body)
    model = call.hold("chat", request.model).model
    tools = request.plain_tools() if request.tool_choice.type != "none" else []
    with naming("messages"):
        prompt = model.chat_prompt(request.plain_messages(), tools=tools or None, **request.variables(model))
    return {"input_tokens": len(prompt)}


def _error_body(error: ApiError) -> Json:
    kind = _TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    # By these words an agent knows to shorten its history.
    lead = "prompt is too long: " if error.code == "context_length_exceeded" else ""
    return {"type": "error", "error": {"type": kind, "message": lead + error.message}}


ANTHROPIC = Protocol(
    [_router],
    Access((API_KEY, BEARER)),
    _error_body,
    streams={_MESSAGES: SSE._replace(error=partial(sse, event="error"))},
    conversations={_MESSAGES: partial(conversation_of, "messages")},
    prefix=f"{_MESSAGES}/",
)
