"""Text to tokens and back."""

from typing import TYPE_CHECKING

from fastapi import APIRouter, Response

from stoker.server.config import Kind
from stoker.server.errors import ApiError
from stoker.server.scoring import tokens
from stoker.server.scoring.answering import respond
from stoker.server.work import Call, Calling

if TYPE_CHECKING:
    from stoker.text.tokenizers.tokenizer import Tokenizer

router = APIRouter(tags=["Tokens"])
_WITH_TOKENIZER: tuple[Kind, ...] = ("chat", "embedding", "rerank")


@router.post("/tokenize")
async def tokenize(body: tokens.TokenizeRequest, call: Calling) -> Response:
    """llama.cpp's shape. `model` may also name an embedder or a reranker."""
    return await respond(call, lambda: tokens.tokenize(body, _tokenizer(call, body.model)))


@router.post("/detokenize")
async def detokenize(body: tokens.DetokenizeRequest, call: Calling) -> Response:
    """llama.cpp's shape. Control tokens are written out."""
    return await respond(call, lambda: tokens.detokenize(body, _tokenizer(call, body.model)))


def _tokenizer(call: Call, name: str | None) -> "Tokenizer":
    registry = call.service.registry
    try:
        kind = registry.kind_of(name or "")
    except ApiError:  # no name or a placeholder will do, and the lease refuses any other
        served = {each["kind"] for each in registry.describe()}
        kind = next((each for each in _WITH_TOKENIZER if each in served), "chat")
    if kind not in _WITH_TOKENIZER:
        raise ApiError(400, f"model: {name} takes tensors, and has no tokenizer.", param="model")
    tokenizer: Tokenizer = call.hold(kind, name).model.tokenizer
    return tokenizer
