"""The tensors that each kind of model takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stoker.server.errors import ApiError
from stoker.server.protocols.grpc.tensors import Input, datatype_of, read_inputs, write_output
from stoker.server.score import (
    LONGEST_QUERY,
    check_count,
    check_length,
    check_texts,
    cut_warnings,
    naming,
    score,
)
from stoker.server.work import Call

if TYPE_CHECKING:
    from stoker import Embedder, Reranker, TensorScorer

Forms = dict[str, tuple[str, list[int]]]  # a tensor's datatype and shape, by its name
_Outputs = dict[str, NDArray[Any]]
_COUNTS: Forms = {"tokens": ("INT32", [-1]), "cut": ("INT32", [-1])}


@dataclass(frozen=True)
class Signature:
    inputs: Forms
    outputs: Forms
    run: Callable[..., _Outputs]  # takes the call, the model, the inputs in order, and the parameters
    parameters: dict[str, str] = field(default_factory=dict)


def signature(kind: str, model: Any) -> Signature:
    texts, scores = ("BYTES", [-1]), ("FP32", [-1])
    if kind == "embedding":
        outputs = {"embeddings": ("FP32", [-1, model.width])} | _COUNTS
        return Signature({"texts": texts}, outputs, _embed, {"truncate": "bool", "prompt_name": "string"})
    if kind == "rerank":
        inputs = {"query": ("BYTES", [1]), "documents": texts}
        return Signature(
            inputs, {"scores": scores} | _COUNTS, _rerank, {"truncate": "bool", "instruction": "string"}
        )
    query, documents = model.inputs
    shapes = [[axis if isinstance(axis, int) else -1 for axis in port.shape] for port in model.inputs]
    inputs = {
        query.name: (datatype_of(query.dtype), [1, *shapes[0][1:]] if shapes[0][1:] else shapes[0]),
        documents.name: (datatype_of(documents.dtype), [-1, *shapes[1][1:]]),
    }
    return Signature(inputs, {"scores": scores}, _score_tensors)


def infer(call: Call, takes: Signature, model: Any, request: Any, response: Any) -> None:
    """The outputs come in the form of the inputs: raw or typed."""
    for wanted in request.outputs:
        if wanted.name not in takes.outputs:
            raise ApiError(400, f"The model gives {list(takes.outputs)}, not {wanted.name!r:.80}.")
        if wanted.parameters:
            raise ApiError(400, f"The output parameter {wanted.parameters[0].key!r:.80} is not supported.")
    inputs = read_inputs(request, tuple(takes.inputs))
    outputs = takes.run(call, model, *inputs, **_parameters(request, takes.parameters))
    for name in dict.fromkeys(wanted.name for wanted in request.outputs) or outputs:
        write_output(response, name, outputs[name], raw=bool(request.raw))
    if call.warnings:
        response.parameters.add(key="warning", value={"string": " ".join(call.warnings)})


def _parameters(request: Any, kinds: dict[str, str]) -> dict[str, Any]:
    for given in request.parameters:
        if given.key not in kinds:
            known = ", ".join(kinds) or "none"
            raise ApiError(400, f"There is no parameter {given.key!r:.80}. The model takes: {known}.")
        if given.value.WhichOneof("choice") != kinds[given.key]:
            raise ApiError(400, f"The parameter {given.key!r} should be a {kinds[given.key]}.")
    return {given.key: getattr(given.value, kinds[given.key]) for given in request.parameters}


def _embed(
    call: Call, embedder: "Embedder", texts: Input, truncate: bool = True, prompt_name: str | None = None
) -> _Outputs:
    given = _texts(call, texts)
    with naming({}, "prompt_name"):
        stream = embedder.stream(given, prompt_name=prompt_name, too_long="cut" if truncate else "refuse")
    with naming({"texts": "texts"}, "texts"):
        results = list(stream)
    vectors = np.stack([result.vector for result in results])
    return {"embeddings": vectors} | _counts(call, "texts", embedder.context, results)


def _rerank(
    call: Call,
    reranker: "Reranker",
    query: Input,
    documents: Input,
    truncate: bool = True,
    instruction: str | None = None,
) -> _Outputs:
    if query.size != 1:
        raise query.wrong(f"should be one string, not {query.size:,}")
    (asked,) = query.texts()
    check_length("query", asked, LONGEST_QUERY)
    check_length("instruction", instruction or "", LONGEST_QUERY)
    results = score(reranker, asked, _texts(call, documents), "documents", instruction, truncate=truncate)
    scores = np.array([result.score for result in results], np.float32)
    return {"scores": scores} | _counts(call, "documents", reranker.context, results)


def _score_tensors(call: Call, scorer: "TensorScorer", query: Input, documents: Input) -> _Outputs:
    if len(documents.shape) < 2:
        raise documents.wrong(f"should have a row for each document, not the shape {list(documents.shape)}")
    check_count(documents.name, documents.shape[0], call.service.limits.documents)
    vector = query.numbers()
    if vector.ndim > max(len(scorer.inputs[0].shape) - 1, 1):
        if len(vector) != 1:
            raise query.wrong(f"should have one row, not {len(vector):,}")
        vector = vector[0]
    return {"scores": scorer.score(vector, documents.numbers())}


def _texts(call: Call, given: Input) -> list[str]:
    check_count(given.name, given.size, most := call.service.limits.documents)
    check_texts(given.name, texts := given.texts(), most)
    return texts


def _counts(call: Call, noun: str, context: int, results: list[Any]) -> _Outputs:
    tokens, cuts = [result.tokens for result in results], [result.cut for result in results]
    call.count(sum(tokens), cut_warnings(noun, context, cuts))
    return {"tokens": np.array(tokens, np.int32), "cut": np.array(cuts, np.int32)}
