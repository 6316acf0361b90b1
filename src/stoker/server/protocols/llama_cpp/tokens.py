"""Text to tokens and back, as llama.cpp's server offers it."""

from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Response
from pydantic import Field, PlainValidator

from stoker.cancel import stop_if_cancelled
from stoker.server.config import Kind
from stoker.server.errors import ApiError
from stoker.server.score import Body, check_length, naming, respond
from stoker.server.work import Call, Calling

if TYPE_CHECKING:
    from stoker.text.tokenizers.tokenizer import Tokenizer

_LONGEST_CONTENT, _MOST_TOKENS = 1 << 22, 1 << 20
_WITH_TOKENIZER: tuple[Kind, ...] = ("chat", "embedding", "rerank")
router = APIRouter(tags=["Tokens"])


def _as_parts(given: object) -> list[Any]:
    if not isinstance(given, str | list):
        raise ValueError("Give a string, or a list of strings and token ids")
    return [given] if isinstance(given, str) else given


class TokenizeRequest(Body):
    content: Annotated[list[Any], PlainValidator(_as_parts, json_schema_input_type=str | list[str | int])] = (
        Field(examples=["A stoker feeds the boiler."])
    )
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class DetokenizeRequest(Body):
    tokens: list[int] = Field(fail_fast=True)


@router.post("/tokenize")
async def tokenize(body: TokenizeRequest, call: Calling) -> Response:
    """llama.cpp's shape. `model` may also name an embedder or a reranker."""
    return await respond(call, lambda: _tokens_of(body, _tokenizer(call, body.model)))


@router.post("/detokenize")
async def detokenize(body: DetokenizeRequest, call: Calling) -> Response:
    """llama.cpp's shape. Control tokens are written out."""
    return await respond(call, lambda: _text_of(body, _tokenizer(call, body.model)))


def _tokenizer(call: Call, name: str | None) -> "Tokenizer":
    registry = call.service.registry
    registry.refresh(name)
    try:
        kind = registry.kind_of(name or "")
    except ApiError:  # no name or a placeholder will do, and the lease refuses any other
        served = {each["kind"] for each in registry.describe()}
        kind = next((each for each in _WITH_TOKENIZER if each in served), "chat")
    if kind not in _WITH_TOKENIZER:
        raise ApiError(400, f"model: {name} takes tensors, and has no tokenizer.", param="model")
    tokenizer: Tokenizer = call.hold(kind, name).model.tokenizer
    return tokenizer


def _tokens_of(request: TokenizeRequest, tokenizer: "Tokenizer") -> dict[str, Any]:
    check_length("content", request.content, _MOST_TOKENS)
    texts = (part for part in request.content if isinstance(part, str))
    check_length("content", "".join(texts), _LONGEST_CONTENT)
    tokens: list[int] = []
    with naming({"The text": "content"}, "content"):
        for place, part in enumerate(request.content):
            stop_if_cancelled()
            if isinstance(part, str):
                tokens += tokenizer.encode(part, request.add_special and not place, request.parse_special)
            else:
                tokenizer.piece(part)  # refuses what is no token id
                tokens.append(part)
    if not request.with_pieces:
        return {"tokens": tokens}
    entries = {token: {"id": token, "piece": _written(tokenizer.piece(token))} for token in set(tokens)}
    return {"tokens": [entries[token] for token in tokens]}


def _text_of(request: DetokenizeRequest, tokenizer: "Tokenizer") -> dict[str, Any]:
    check_length("tokens", request.tokens, _MOST_TOKENS)
    with naming({}, "tokens"):
        return {"content": tokenizer.decode(request.tokens, special=True)}


def _written(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
