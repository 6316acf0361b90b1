"""Documents in the order of their relevance to a query."""

from functools import partial
from typing import TYPE_CHECKING, Literal

from fastapi import APIRouter, Response

from stoker.server.errors import ApiError, Json
from stoker.server.http.protocol import Batched, Line, Protocol
from stoker.server.protocols.rerank.ranking import RerankRequest, TeiRequest, rerank, tei_ranks
from stoker.server.registry.slots import Lease
from stoker.server.score import cut_warnings, respond, score
from stoker.server.work import Call, Calling

if TYPE_CHECKING:
    from stoker import Reranker

_router, _tei_router = (APIRouter(tags=["Embeddings and reranking"]) for _ in range(2))
_TEI_TYPES = {429: "Overloaded", 503: "Unhealthy", 500: "Backend"}


@_router.post("/v1/rerank")
async def rerank_v1(body: RerankRequest, call: Calling) -> Response:
    """Jina's shape, and that of Cohere's first version."""
    return await _rerank(body, call, 1)


@_router.post("/v2/rerank")
async def rerank_v2(body: RerankRequest, call: Calling) -> Response:
    """Cohere's shape."""
    return await _rerank(body, call, 2)


@_tei_router.post("/rerank")
async def rerank_texts(body: TeiRequest, call: Calling) -> Response:
    """The shape of Text Embeddings Inference."""
    body.check(call.service.limits.documents)
    model = (await call.lease("rerank", body.model)).model

    def answer() -> object:
        scored = score(
            model, body.query, body.texts, "texts", body.instruction, truncate=body.truncate, too_long=413
        )
        warnings = cut_warnings("texts", model.context, [each.cut for each in scored])
        call.count(sum(each.tokens for each in scored), warnings)
        return tei_ranks(body, scored)

    return await respond(call, answer)


async def _rerank(body: RerankRequest, call: Call, version: Literal[1, 2]) -> Response:
    body.check(call.service.limits.documents)
    return await respond(call, partial(_ranked, body, call, await call.lease("rerank", body.model), version))


def _in_batch(version: Literal[1, 2], line: Line) -> Json:
    body, call = RerankRequest.model_validate(line.body), line.call
    body.check(call.service.limits.documents)
    return _ranked(body, call, call.hold("rerank", body.model), version)


def _ranked(body: RerankRequest, call: Call, lease: "Lease[Reranker]", version: Literal[1, 2]) -> Json:
    answer = rerank(body, lease.model, lease.name, call.id, version)
    call.count(answer["usage"]["total_tokens"], answer["meta"]["warnings"])
    return answer


def _tei_error(error: ApiError) -> Json:
    return {"error": error.message, "error_type": _TEI_TYPES.get(error.status, "Validation")}


JINA_AND_COHERE = Protocol(
    [_router],
    error_body=lambda error: error.body() | {"message": error.message, "detail": error.message},
    batched={
        "/v1/rerank": Batched("rerank", partial(_in_batch, 1)),
        "/v2/rerank": Batched("rerank", partial(_in_batch, 2)),
    },
)
TEI = Protocol([_tei_router], error_body=_tei_error)
