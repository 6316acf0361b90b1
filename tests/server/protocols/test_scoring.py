"""Vectors, scores and tokens over HTTP, with the real clients, against transformers and the library."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cohere
import numpy as np
import openai
import pytest
from langchain_openai import OpenAIEmbeddings
from support.embedding_cases import DOCUMENTS, GOLDEN, LONG_TEXTS, QUERY, TEXTS, recorded, words
from text.tokenizers.encoder_cases import converted, opened

import stoker
from stoker.cancel import cancelled_by
from stoker.server.config import Config
from stoker.server.errors import ApiError
from stoker.server.protocols.openai.embeddings import EmbeddingRequest, embed
from stoker.server.protocols.rerank.ranking import RerankRequest, rerank
from stoker.server.registry.registry import Registry

EXPECTED = recorded("defaults")
EMBEDDER, RERANKER = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"
SHORT = DOCUMENTS[:-1]
RANKING = {"query": QUERY, "documents": SHORT}


@pytest.fixture(scope="module")
def embedder():
    return stoker.Embedder()


@pytest.fixture(scope="module")
def reranker():
    return stoker.Reranker()


def vectors(answer):
    assert [entry.index for entry in answer.data] == list(range(len(answer.data)))
    return np.float32([entry.embedding for entry in answer.data])


def logits(server, **body):
    results = server.http.post("/v1/rerank", json=body | {"raw_scores": True}).json()["results"]
    return [result["relevance_score"] for result in sorted(results, key=lambda result: result["index"])]


@pytest.mark.parametrize("model", ["text-embedding-ada-002", EMBEDDER, "default"])
def test_langchains_token_ids_are_refused_and_the_setting_that_is_named_works(server, embedder, model):
    langchain = OpenAIEmbeddings(model=model, base_url=f"{server.url}/v1", api_key="none")
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        langchain.client.create(input=[[9906, 1917]], model=model)  # as it sends "Hello world", by tiktoken
    langchain.check_embedding_ctx_length = False
    assert np.array_equal(np.float32([langchain.embed_query("Hello world")]), embedder.embed(["Hello world"]))


def test_token_ids_need_the_models_special_tokens_or_the_clients_word(server, embedder):
    def post(given, **more):
        return server.http.post("/v1/embeddings", json={"input": given, **more})

    bare, framed = [7592, 2088], [101, 7592, 2088, 102]
    for given in (bare, [framed, bare], ["Hello", bare], framed[:-1], framed[1:]):
        assert "own_tokens" in post(given).json()["error"]["message"]
    for answer in (post(bare, own_tokens=True), post(framed), post([*framed, 0, 0])):
        assert answer.json()["data"][0]["embedding"] == embedder.embed(["Hello world"])[0].tolist()


def test_special_tokens_that_are_openais_punctuation_prove_nothing():
    embedder = SimpleNamespace(width=8, tokenizer=opened(converted("unigram")))
    with pytest.raises(ApiError, match="check_embedding_ctx_length"):
        embed(EmbeddingRequest(input=[[0, 34, 2]]), embedder, "xlm-roberta")  # to OpenAI, "!C#"


def test_a_load_goes_on_when_the_client_that_caused_it_has_left(server):
    registry, left = Registry(Config()), threading.Event()
    left.set()
    with cancelled_by(left), registry.lease("embedding") as lease:
        assert lease.version == 1


def test_floats_base64_and_token_arrays_give_the_librarys_vectors_in_order(server, embedder):
    create, expected = server.openai().embeddings.create, embedder.embed(TEXTS)
    assert (expected * EXPECTED["texts"]).sum(1).min() > 0.998
    ids = [embedder.tokenizer.encode(text, add_special=True) for text in TEXTS]
    for given in (TEXTS, ids):
        for form in ({}, {"encoding_format": "float"}):  # unless told, the client asks for base64
            answer = create(model=EMBEDDER, input=given, **form)
            assert np.array_equal(vectors(answer), expected)
            assert (answer.model, answer.usage.prompt_tokens) == (EMBEDDER, sum(map(len, ids)))
        assert np.array_equal(vectors(create(model=EMBEDDER, input=given[0])), expected[:1])
    assert isinstance(create(model=EMBEDDER, input="a", encoding_format="base64").data[0].embedding, str)
    many = [str(number) for number in range(260)]
    assert np.array_equal(
        vectors(create(model=EMBEDDER, input=many))[127::129], embedder.embed(many[127::129])
    )


def test_dimensions_keep_the_first_values_at_length_one(server):
    answer = server.openai().embeddings.create(model=EMBEDDER, input=TEXTS, dimensions=128)
    first = EXPECTED["texts"][:, :128]
    assert np.allclose(np.linalg.norm(vectors(answer), axis=1), 1, atol=1e-6)
    assert ((vectors(answer) * first).sum(1) / np.linalg.norm(first, axis=1)).min() > 0.998


def test_long_texts_are_cut_and_reported_or_refused(server):
    embeddings = server.openai().embeddings
    raw = embeddings.with_raw_response.create(model=EMBEDDER, input=LONG_TEXTS)
    answer = raw.parse()
    assert (vectors(answer) * EXPECTED["long_texts"]).sum(1).min() > 0.998
    assert ([entry.cut for entry in answer.data], answer.usage.total_tokens) == ([0, 44, 444], 712)
    assert answer.warnings == [raw.headers["stoker-warning"]]
    assert "2 of 3 inputs did not fit the context of 256 tokens, so 488" in answer.warnings[0]
    with pytest.raises(openai.BadRequestError, match=r"input\[0\] takes 300 tokens, .* holds 256") as refusal:
        embeddings.create(model=EMBEDDER, input=LONG_TEXTS[1:], extra_body={"truncate": False})
    assert (refusal.value.param, refusal.value.code) == ("input[0]", "context_length_exceeded")


@pytest.mark.parametrize("client", [cohere.Client, cohere.ClientV2])
def test_coheres_clients_get_the_sigmoids_of_the_references_logits(server, client):
    ask = client(api_key="none", base_url=server.url).rerank
    answer = ask(model=RERANKER, query=QUERY, documents=DOCUMENTS)
    scores = np.array([result.relevance_score for result in answer.results])
    order = [result.index for result in answer.results]
    assert (sorted(order), list(scores)) == (list(range(6)), sorted(scores, reverse=True))
    assert np.abs(np.log(scores / (1 - scores)) - EXPECTED["scores"][order]).max() < 0.15
    assert "1 of 6 documents did not fit the context of 512" in answer.meta.warnings[0]
    assert [result.index for result in answer.results if result.cut] == [5]
    assert [each.index for each in ask(model=RERANKER, **RANKING, top_n=2).results] == order[:2]
    with pytest.raises(cohere.BadRequestError) as refusal:
        ask(model=RERANKER, **RANKING, top_n=0)
    assert refusal.value.body["message"].startswith("top_n")


def test_documents_come_back_as_jina_and_cohere_give_them(server, reranker):
    def best(path, **more):
        return server.http.post(path, json=RANKING | {"top_n": 99} | more).json()["results"][0]

    assert best("/v1/rerank", model=None)["document"] == {"text": SHORT[1]}
    assert "document" not in best("/v2/rerank") | best("/v1/rerank", return_documents=False)
    objects = [{"text": text, "title": f"Note {number}"} for number, text in enumerate(SHORT)]
    ask = cohere.Client(api_key="none", base_url=server.url).rerank
    assert ask(query=QUERY, documents=objects, return_documents=True).results[0].document.title == "Note 1"
    lines = [f"title: Note {number}\ntext: {text}" for number, text in enumerate(SHORT)]
    given = logits(server, query=QUERY, documents=objects, rank_fields=["title", "text"])
    assert given == reranker.score(QUERY, lines).tolist()


def test_max_tokens_per_doc_cuts_only_documents_and_says_so(server, reranker):
    ask = cohere.ClientV2(api_key="none", base_url=server.url).rerank
    answer = ask(model=RERANKER, query=QUERY, documents=[words(40), "coal"], max_tokens_per_doc=3, priority=1)
    assert {result.index: result.cut for result in answer.results} == {0: 37, 1: 0}
    assert [warning.split()[0] for warning in answer.meta.warnings] == ["max_tokens_per_doc", "priority"]
    given = logits(server, query=QUERY, documents=[words(40), "the old stokers"], max_tokens_per_doc=3)
    assert given == reranker.score(QUERY, [" ".join(words(40).split()[:3]), "the old stoke"]).tolist()


def test_a_document_is_cut_at_any_token(reranker):
    text = "Unaffable  naïve stokers 🐼 feed 锅炉, don't they?"
    count, others = len(reranker.tokenizer.encode(text)), len(reranker.tokenizer.encode("q")) + 3
    for most in range(1, count + 1):
        answer = rerank(
            RerankRequest(query="q", documents=[text], max_tokens_per_doc=most), reranker, "", "", 2
        )
        assert (answer["usage"]["total_tokens"], answer["results"][0]["cut"]) == (others + most, count - most)


def test_the_shape_of_text_embeddings_inference(server, reranker):
    def post(**more):
        return server.http.post("/rerank", json={"query": QUERY, "texts": SHORT} | more)

    ranked = reranker.rank(QUERY, SHORT)
    assert post(raw_scores=True, return_text=True).json() == [
        {"index": each.index, "score": each.score, "text": each.document, "cut": 0} for each in ranked
    ]
    plain = post(truncate=None, truncation_direction="Right").json()
    assert [each["score"] for each in plain] == pytest.approx([1 / (1 + np.exp(-x.score)) for x in ranked])
    assert "text" not in plain[0]
    refused = post(texts=DOCUMENTS[5:])
    assert (refused.status_code, refused.json()["error_type"]) == (413, "Validation")
    assert refused.json()["error"].startswith("texts[0] takes 710 tokens, but the context holds 512")
    cut = post(texts=DOCUMENTS[5:], truncate=True)
    assert cut.json()[0]["cut"] == 198
    assert "198 tokens were cut" in cut.headers["stoker-warning"]
    for wrong in ({"texts": []}, {"texts": [1]}, {"truncation_direction": "left"}):
        assert post(**wrong).json()["error"].startswith(*wrong)


def test_clients_at_once_get_the_bits_that_they_get_alone(server, reranker):
    texts = [words(count) for count in (3, 40, 90, 150, 200, 120)]
    expected = reranker.score(QUERY, texts).tolist()
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda first: logits(server, query=QUERY, documents=texts[first:]), range(6))
        assert list(answers) == [expected[first:] for first in range(6)]


def test_tokens_are_those_of_transformers(server):
    def post(path, **body):
        return server.http.post(path, json=body).json()

    text, tokens = json.loads((GOLDEN.parent / "text" / "smollm.json").read_bytes())["cases"][0][:2]
    assert post("/tokenize", content=text) == {"tokens": tokens}
    text = "<|im_start|>熊猫🐼 hi"
    tokens = post("/tokenize", content=text)["tokens"]
    assert tokens[0] == 1
    assert 1 not in post("/tokenize", content=text, parse_special=False)["tokens"]
    assert post("/detokenize", tokens=tokens) == {"content": text}
    pieces = [entry["piece"] for entry in post("/tokenize", content=text, with_pieces=True)["tokens"]]
    assert {type(piece) for piece in pieces} == {str, list}
    assert b"".join(bytes(x) if isinstance(x, list) else x.encode() for x in pieces) == text.encode()
    assert post("/tokenize", content=[2, text]) == {"tokens": [2, *tokens]}
    assert post("/tokenize", content="") == {"tokens": []}
    assert post("/tokenize", content="Hello", add_special=True, model=EMBEDDER) == {
        "tokens": [101, 7592, 102]
    }


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("/v1/embeddings", {}, 400, "input"),
        ("/v1/embeddings", {"input": []}, 400, "input"),
        ("/v1/embeddings", {"input": ["a", None]}, 400, "input[1]"),
        ("/v1/embeddings", {"input": ["a", {}]}, 400, "input[1]"),
        ("/v1/embeddings", {"input": [[1], [100_000]], "own_tokens": True}, 400, "input[1]"),
        ("/v1/embeddings", {"input": [True], "own_tokens": True}, 400, "input[0]"),
        ("/v1/embeddings", {"input": "a", "dimensions": 385}, 400, "dimensions"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "int8"}, 400, "encoding_format"),
        ("/v1/embeddings", {"input": "a", "prompt_name": "query"}, 400, "prompt_name"),
        ("/v1/embeddings", {"input": ["a"] * 4097}, 413, "input"),
        ("/v1/embeddings", {"input": "a" * (2**20 + 1)}, 413, "input[0]"),
        ("/v1/rerank", RANKING | {"documents": "a"}, 400, "documents"),
        ("/v1/rerank", RANKING | {"documents": ["a", {"title": "b"}]}, 400, "documents[1]"),
        ("/v1/rerank", RANKING | {"documents": DOCUMENTS[5:], "truncation": False}, 400, "documents[0]"),
        ("/v1/rerank", RANKING | {"instruction": "Find"}, 400, "instruction"),
        ("/v1/rerank", RANKING | {"top_k": 0}, 400, "top_k"),
        ("/v2/rerank", RANKING | {"query": 1}, 400, "query"),
        ("/v2/rerank", RANKING | {"query": "a" * (2**16 + 1)}, 413, "query"),
        ("/v2/rerank", RANKING | {"documents": [0] * 4097}, 413, "documents"),
        ("/tokenize", {"content": [1.5]}, 400, "content"),
        ("/tokenize", {"content": "a" * (2**22 + 1)}, 413, "content"),
        ("/detokenize", {"tokens": [-1]}, 400, "tokens"),
    ],
)
def test_a_wrong_value_is_refused_by_its_field(server, path, body, status, field):
    response = server.http.post(path, json=body)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (status, field)
    assert error["message"].startswith(field)
