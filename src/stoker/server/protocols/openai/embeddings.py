"""OpenAI's embeddings."""

import base64
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainValidator

from stoker.server.errors import ApiError
from stoker.server.score import Body, check_texts, cut_warnings, naming, shortened

if TYPE_CHECKING:
    from stoker import Embedder
    from stoker.text.tokenizers.tokenizer import Tokenizer

_OPENAI_ASCII_TOKENS = 94  # its vocabularies begin with the characters from ! to ~


def _as_list(given: object) -> list[Any]:
    """Only the outer form is checked here, so that a list that is too long is refused before it is read."""
    if not isinstance(given, str | list) or given == []:
        raise ValueError("Give a string, a list of token ids, or a list of either that is not empty")
    return [given] if isinstance(given, str) or isinstance(given[0], int) else given


class EmbeddingRequest(Body):
    input: Annotated[
        list[Any],
        PlainValidator(_as_list, json_schema_input_type=str | list[str] | list[int] | list[list[int]]),
    ] = Field(examples=[["A stoker feeds the boiler."]])
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1, description="Keeps a vector's first values, at length 1.")
    truncate: bool = Field(True, description="If false, a text that is too long is refused, not cut.")
    prompt_name: str | None = Field(None, description="One of the model's prompts, such as `query`.")
    own_tokens: bool = Field(False, description="Says that the token ids in `input` are this model's own.")
    user: str | None = None

    def check(self, most: int) -> None:
        check_texts("input", [text if isinstance(text, str | list) else "" for text in self.input], most)


def embed(request: EmbeddingRequest, embedder: "Embedder", name: str) -> dict[str, Any]:
    width = request.dimensions or embedder.width
    if width > embedder.width:
        raise ApiError(400, f"dimensions: The vectors of {name} have {embedder.width}.", param="dimensions")
    for index, given in enumerate(request.input):
        if isinstance(given, list) and not request.own_tokens and not _is_framed(given, embedder.tokenizer):
            message = (
                f"input[{index}]: These token ids may be another model's, which mean other words to {name}. "
                "Send text; in LangChain, set check_embedding_ctx_length=False. "
                "If they are its own, add own_tokens: true."
            )
            raise ApiError(400, message, param=f"input[{index}]")
    with naming({}, "prompt_name"):
        results = embedder.stream(
            request.input, prompt_name=request.prompt_name, too_long="cut" if request.truncate else "refuse"
        )
    data: list[dict[str, Any]] = []
    tokens = 0
    with naming({"texts": "input"}, "input"):
        for index, result in enumerate(results):
            vector = result.vector if width == embedder.width else shortened(result.vector, width)
            written = _base64(vector) if request.encoding_format == "base64" else vector.tolist()
            data.append({"object": "embedding", "index": index, "embedding": written, "cut": result.cut})
            tokens += result.tokens
    return {
        "object": "list",
        "model": name,
        "data": data,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        "warnings": cut_warnings("inputs", embedder.context, [entry["cut"] for entry in data]),
    }


def _is_framed(ids: list[Any], tokenizer: "Tokenizer") -> bool:
    """Whether it has the model's special tokens at its ends, which another tokenizer's ids have not."""
    start, end = [tokenizer.bos] * tokenizer.adds_bos, [tokenizer.eos] * tokenizer.adds_eos
    if all(token is None or token < _OPENAI_ASCII_TOKENS for token in start + end):
        return False  # XLM-RoBERTa's are OpenAI's "!" and "#"
    if tokenizer.padding not in start + end:
        ids = [token for token in ids if token != tokenizer.padding]
    return ids[: len(start)] == start and ids[len(ids) - len(end) :] == end


def _base64(vector: NDArray[np.float32]) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()
