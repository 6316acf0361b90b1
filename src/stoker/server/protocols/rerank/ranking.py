"""The requests and their answers, with nothing of HTTP."""

import bisect
import json
from collections.abc import Iterator, Sequence
from decimal import Context, Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, PlainValidator

from stoker.cancel import stop_if_cancelled
from stoker.server.errors import ApiError
from stoker.server.score import (
    LONGEST_QUERY,
    Body,
    check_count,
    check_length,
    check_texts,
    cut_warnings,
    naming,
    score,
)

if TYPE_CHECKING:
    from stoker import Reranker, Scored

_Document = str | dict[str, Any]
_DECIMAL = Context(prec=20, traps=[])


def _not_empty(given: object) -> list[Any]:
    """Its entries are checked later, so that a list that is too long is refused before it is read."""
    if not isinstance(given, list) or not given:
        raise ValueError("Give a list that is not empty")
    return given


class _Query(Body):
    query: str = Field(examples=["Who tends the fire?"])
    instruction: str | None = Field(None, description="What a Qwen3 reranker should look for.")
    raw_scores: bool = Field(False, description="Gives logits, in place of scores from 0 to 1.")

    def _check_query(self) -> None:
        check_length("query", self.query, LONGEST_QUERY)
        check_length("instruction", self.instruction or "", LONGEST_QUERY)

    def written(self, logit: float) -> float:
        """The sigmoid comes from `decimal`, for libm's last bit differs among systems."""
        if self.raw_scores:
            return logit
        return float(_DECIMAL.divide(1, _DECIMAL.add(1, _DECIMAL.exp(Decimal(-logit)))))


class RerankRequest(_Query):
    documents: Annotated[list[Any], PlainValidator(_not_empty, json_schema_input_type=list[_Document])] = (
        Field(examples=[["Bread needs flour.", "A stoker feeds the boiler."]])
    )
    top_n: int | None = Field(None, ge=1)
    top_k: int | None = Field(None, ge=1, description="Voyage's name for `top_n`.")
    return_documents: bool | None = Field(None, description="By default true in /v1, and false in /v2.")
    rank_fields: list[str] = Field(["text"], min_length=1, max_length=64, fail_fast=True)
    max_tokens_per_doc: int | None = Field(None, ge=1)
    truncation: bool = Field(True, description="If false, a pair that is too long is refused, not cut.")
    max_chunks_per_doc: int = Field(1, ge=1, description="A document is always one chunk.")
    priority: int = Field(0, ge=0, description="Requests are served in their order of arrival.")

    def check(self, most: int) -> None:
        self._check_query()
        check_count("documents", len(self.documents), most)

    def texts(self) -> Iterator[str]:
        for index, document in enumerate(self.documents):
            text = self._text(document, field := f"documents[{index}]")
            check_length(field, text)
            yield text

    def _text(self, document: object, field: str) -> str:
        """Several fields are read as lines of `name: value`."""
        if isinstance(document, str):
            return document
        given = document if isinstance(document, dict) else {}
        values = {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name in self.rank_fields
            if (value := given.get(name)) is not None
        }
        if not values:
            wanted = " or ".join(f"{name!r:.40}" for name in self.rank_fields)
            raise ApiError(400, f"{field} should be a string, or an object with {wanted}.", param=field)
        labelled = len(self.rank_fields) > 1
        return "\n".join(f"{name}: {value}" if labelled else value for name, value in values.items())


class TeiRequest(_Query):
    texts: Annotated[list[Any], PlainValidator(_not_empty, json_schema_input_type=list[str])] = Field(
        examples=[["Bread needs flour.", "A stoker feeds the boiler."]]
    )
    return_text: bool = False
    truncate: bool = Field(False, description="If true, a pair that is too long is cut, not refused.")
    truncation_direction: Literal["right", "Right"] = "right"

    def check(self, most: int) -> None:
        self._check_query()
        check_texts("texts", [text if isinstance(text, str) else "" for text in self.texts], most)


def rerank(
    request: RerankRequest, reranker: "Reranker", name: str, id: str, version: Literal[1, 2]
) -> dict[str, Any]:
    """One answer has the fields of both Jina and Cohere."""
    texts = list(request.texts())
    dropped = [0] * len(texts)
    if most := request.max_tokens_per_doc:
        for index, text in enumerate(texts):
            with naming({"The text": f"documents[{index}]"}, "documents"):
                texts[index], dropped[index] = _first_tokens(reranker, text, most)
    scored = score(
        reranker, request.query, texts, "documents", request.instruction, truncate=request.truncation
    )
    warnings = cut_warnings("documents", reranker.context, [each.cut for each in scored])
    if warnings and request.max_chunks_per_doc > 1:
        warnings.append("max_chunks_per_doc has no effect: only a document's start is read.")
    if any(dropped):
        warnings.append(f"max_tokens_per_doc cut off {sum(dropped):,} tokens.")
    if request.priority:
        warnings.append("priority has no effect: requests are served in their order of arrival.")
    returns_documents = version == 1 if request.return_documents is None else request.return_documents
    results = []
    for each in _best_first(scored)[: request.top_n or request.top_k]:
        result: dict[str, Any] = {"index": each.index, "relevance_score": request.written(each.score)}
        if returns_documents:
            document = request.documents[each.index]
            result["document"] = {"text": document} if isinstance(document, str) else document
        results.append(result | {"cut": each.cut + dropped[each.index]})
    tokens = sum(each.tokens for each in scored)
    return {
        "id": id,
        "object": "list",
        "model": name,
        "results": results,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        "meta": {
            "api_version": {"version": str(version)},
            "tokens": {"input_tokens": tokens},
            "warnings": warnings,
        },
    }


def tei_ranks(request: TeiRequest, scored: Sequence["Scored"]) -> list[dict[str, Any]]:
    return [
        {"index": each.index, "score": request.written(each.score), "cut": each.cut}
        | ({"text": each.document} if request.return_text else {})
        for each in _best_first(scored)
    ]


def _best_first(scored: Sequence["Scored"]) -> list["Scored"]:
    return sorted(scored, key=lambda each: -each.score)


def _first_tokens(reranker: "Reranker", text: str, most: int) -> tuple[str, int]:
    """The start of a text that has `most` tokens, and how many follow it."""
    stop_if_cancelled()
    encode = reranker.tokenizer.encode
    tokens = encode(text)
    if len(tokens) <= most or most >= reranker.context:  # then it is the context that cuts
        return text, 0
    wanted = tokens[:most]

    def covers(length: int) -> bool:
        return encode(text[:length])[:most] == wanted

    enough = most
    while not covers(enough):
        enough *= 2
    length = bisect.bisect_left(range(enough), True, key=covers)
    while (kept := len(encode(text[:length]))) > most:  # a character of several tokens goes whole
        length -= 1
    return text[:length], len(tokens) - kept
