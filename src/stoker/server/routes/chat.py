"""OpenAI's chat completions."""

from fastapi import APIRouter, Response
from pydantic import SkipValidation

from stoker.server.protocols.openai.chat import ChatAnswer, ChatRequest
from stoker.server.protocols.openai.delivering import begin, chunked, whole
from stoker.server.work import Calling

router = APIRouter(tags=["Generation"])


@router.post("/v1/chat/completions")
async def complete_chat(body: SkipValidation[ChatRequest], call: Calling) -> Response:
    """The assistant's next turn. With `stream`, it comes as server-sent events."""
    request, answer = await begin(call, body, ChatRequest, ChatAnswer)
    return chunked(call, answer) if request.stream else await whole(call, answer)
