from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.onnx_cases import EXPECTED, GOLDEN

import stoker
from stoker.api.retrieval.scorer import TensorScorer, _run
from stoker.devices.onnx.session import Session
from stoker.errors import InputError, UnsupportedError

QUERY, DOCUMENTS = EXPECTED["query_vector"], EXPECTED["document_vectors"]
SCORES = np.ravel(EXPECTED["vector_scores"])


@pytest.fixture(scope="module")
def scorer():
    return TensorScorer(GOLDEN / "scorer.onnx", 1)


def einsum_model(path, equation, documents, query):
    inputs = [("docs", documents), ("q", query), ("score", None)]
    *inputs, output = (helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, shape in inputs)
    node = helper.make_node("Einsum", ["docs", "q"], ["score"], equation=equation)
    graph = helper.make_graph([node], "scorer", inputs, [output])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def test_callers_at_once_get_the_scores_of_pytorch(scorer):
    with ThreadPoolExecutor(6) as pool:
        for count, scores in enumerate(pool.map(lambda n: scorer.score(QUERY, DOCUMENTS[:n]), range(6))):
            assert scores.dtype == np.float32
            np.testing.assert_allclose(scores, SCORES[:count], atol=1e-6)


def test_in_an_int8_copy_no_document_moves_anothers_score(tmp_path):
    stoker.quantize(GOLDEN / "scorer.onnx", tmp_path / "int8.onnx", "int8")
    scorer = TensorScorer(tmp_path / "int8.onnx", 1)
    alone = [scorer.score(QUERY, [document])[0] for document in DOCUMENTS]
    np.testing.assert_allclose(alone, SCORES, atol=0.05)
    assert scorer.score(QUERY, [*DOCUMENTS, np.multiply(DOCUMENTS[0], 1000)])[:-1].tolist() == alone


@pytest.mark.parametrize(
    ("query", "documents", "message"),
    [
        (QUERY[:5], DOCUMENTS, r"query has the shape \[5\].*'query' \(float \[batch, 6\]\)"),
        (QUERY, [DOCUMENTS[0], QUERY], r"Document 1 has the shape \[6\]"),
        (QUERY, DOCUMENTS[0], r"Document 0 has the shape \[\]"),
        (QUERY, [[1e300] * 8], "too large for float32"),
        ("a question", DOCUMENTS, "not an array of float32"),
        (QUERY, [[[1], [2, 3]]], "not an array of float32"),
        (QUERY, None, "list of vectors"),
    ],
)
def test_bad_vectors_are_refused(scorer, query, documents, message):
    with pytest.raises(InputError, match=message):
        scorer.score(query, documents)


@pytest.mark.parametrize(
    ("equation", "rows", "query"),
    [
        ("ntd,nd->n", "n", ["n", "d"]),
        ("ntd,d->n", "n", ["d"]),
        ("ntd,md->n", "n", [1, "d"]),
        ("ntd,nd->n", 1, [1, "d"]),
    ],
)
def test_ragged_documents_and_each_way_to_take_the_query(tmp_path, equation, rows, query):
    path = einsum_model(tmp_path / "m.onnx", equation, [rows, "t", "d"], query)
    rng = np.random.default_rng(0)
    queries = list(rng.random((2, 4), np.float32))
    documents = [rng.random((tokens, 4), np.float32) for tokens in (3, 1, 3, 2)]
    expected = [(document @ vector).sum() for vector in queries for document in documents]
    scorer = TensorScorer(path, 1, query_input="q")
    np.testing.assert_allclose(scorer.score(queries[0], documents), expected[:4], rtol=1e-5)
    with pytest.raises(InputError, match=r"Document 0 has the shape \[3, 4\]"):
        scorer.score([1, 2, 3], documents)
    session, pairs = Session(path, 1, None, None), [(q, d) for q in queries for d in documents]
    mixed = _run(session, session.inputs["q"], session.inputs["docs"], pairs)  # as from two callers
    np.testing.assert_allclose(mixed, expected, rtol=1e-5)


def test_other_graphs_are_refused(tmp_path):
    with pytest.raises(UnsupportedError, match=r"'input_ids'.*two inputs"):
        TensorScorer(GOLDEN / "bert")
    with pytest.raises(InputError, match="no input 'question'"):
        TensorScorer(GOLDEN / "scorer.onnx", query_input="question")
    with pytest.raises(UnsupportedError, match="not one score a pair"):
        TensorScorer(einsum_model(tmp_path / "m.onnx", "nd,nd->nd", ["n", 2], ["n", 2])).score(
            [1, 2], [[3, 4]]
        )
