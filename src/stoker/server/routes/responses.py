"""OpenAI's responses, with no state."""

from collections.abc import Iterable, Iterator

from fastapi import APIRouter, Response
from pydantic import SkipValidation

from stoker.server.http.streaming import EventStream, sse
from stoker.server.protocols.openai.answers import Json
from stoker.server.protocols.openai.delivering import begin, whole
from stoker.server.protocols.openai.response_requests import ResponseRequest
from stoker.server.protocols.openai.responses import ResponseAnswer
from stoker.server.work import Calling

router = APIRouter(tags=["Generation"])


@router.post("/v1/responses")
async def create_response(body: SkipValidation[ResponseRequest], call: Calling) -> Response:
    """The assistant's next turn as items. Nothing is stored, so `input` holds the whole conversation."""
    request, answer = await begin(call, body, ResponseRequest, ResponseAnswer)
    if not request.stream:
        return await whole(call, answer)
    return EventStream(call, _named(answer.events()), lambda error: b"".join(_named(answer.failure(error))))


def _named(events: Iterable[Json]) -> Iterator[bytes]:
    return (sse(event, event["type"]) for event in events)
