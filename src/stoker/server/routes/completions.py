"""OpenAI's completions of raw text."""

from fastapi import APIRouter, Response
from pydantic import SkipValidation

from stoker.server.protocols.openai.completions import CompletionAnswer, CompletionRequest
from stoker.server.protocols.openai.delivering import begin, chunked, whole
from stoker.server.work import Calling

router = APIRouter(tags=["Generation"])


@router.post("/v1/completions")
async def complete_text(body: SkipValidation[CompletionRequest], call: Calling) -> Response:
    """Continues texts or token ids, with no chat template."""
    request, answer = await begin(call, body, CompletionRequest, CompletionAnswer)
    return chunked(call, answer) if request.stream else await whole(call, answer)
