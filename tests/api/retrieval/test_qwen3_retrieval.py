"""Tiny models in the forms of Qwen3-Embedding and Qwen3-Reranker, against transformers."""

import json

import gguf
import numpy as np
import pytest
from families import tiny
from support.embedding_cases import (
    DOCUMENTS,
    INSTRUCTION,
    LONG_TEXTS,
    QUERY,
    QUOTING,
    TEXTS,
    recorded,
    words,
    write_qwen3,
)
from support.rewriting import rewrite

from stoker import Embedder, InputError, Reranker, StokerWarning, UnsupportedError, load

ALL_TEXTS = [*TEXTS, LONG_TEXTS[0], QUOTING]
ALL_DOCUMENTS = [*DOCUMENTS, QUOTING]
YES, NO = 280, 281


@pytest.fixture(scope="module")
def embedding_file(tmp_path_factory):
    return tiny.convert(write_qwen3(tmp_path_factory.mktemp("vectors"), embedding=True))


@pytest.fixture(scope="module", params=["tied", "untied"])
def reranking(request, tmp_path_factory):
    """Its file, and what is recorded of it."""
    folder = write_qwen3(tmp_path_factory.mktemp("scores"), embedding=False, tied=request.param == "tied")
    return tiny.convert(folder).rename(folder / "Qwen3-Reranker.gguf"), recorded(
        f"qwen3-reranker-{request.param}"
    )


def check_vectors(embedder):
    for name, options in (("documents", {}), ("queries", {"prompt_name": "query"})):
        vectors = embedder.embed(ALL_TEXTS, too_long="cut", **options)
        assert np.abs(vectors - recorded("qwen3-embedding")[name]).max() < 5e-4
        alone = [embedder.embed([text], too_long="cut", **options)[0] for text in ALL_TEXTS]
        assert np.array_equal(vectors, alone)


def test_the_embedder_gives_the_last_tokens_state(embedding_file):
    embedder = Embedder(embedding_file)
    check_vectors(embedder)
    many = embedder.embed(["a", "b"] * 40)  # more than a step takes
    assert np.array_equal(many, np.tile(embedder.embed(["a", "b"]), (40, 1)))


@pytest.mark.parametrize("early", [False, True])
def test_llama_cpps_files_of_the_embedder_get_its_prompt_and_last_token(embedding_file, tmp_path, early):
    keys = {key: None for key in gguf.GGUFReader(embedding_file).fields if key.startswith("stoker.")}
    keys |= {"general.name": "Qwen3 Embedding 0.6b", "qwen3.pooling_type": None if early else 3}
    if early:
        keys |= {"tokenizer.ggml.add_eos_token": False, "tokenizer.ggml.eos_token_id": 284}
    check_vectors(Embedder(rewrite(embedding_file, tmp_path / "theirs.gguf", metadata=keys)))


def test_the_reranker_gives_yes_less_no_and_quoted_markers_stay_text(reranking):
    file, expected = reranking
    reranker = Reranker(file)
    with pytest.warns(StokerWarning, match="1 of 7 documents"):
        scores = reranker.score(QUERY, ALL_DOCUMENTS)
    assert np.abs(scores - expected["scores"]).max() < tiny.TOLERANCE
    assert list(scores) == [reranker.score(QUERY, [one], too_long="cut")[0] for one in ALL_DOCUMENTS]
    instructed = reranker.score(QUERY, ALL_DOCUMENTS, instruction=INSTRUCTION, too_long="cut")
    assert np.abs(instructed - expected["instructed"]).max() < tiny.TOLERANCE
    with pytest.raises(InputError, match="no room for a document"):
        reranker.score(words(300), ["a"])


def test_llama_cpps_form_of_the_reranker(reranking, tmp_path):
    file, expected = reranking
    form = json.loads(expected["llama_cpp"].tobytes())
    stored = {tensor.name: tensor.data for tensor in gguf.GGUFReader(file).tensors}
    head = stored.get("output.weight", stored["token_embd.weight"])
    tensors = {"output.weight": None, "cls.output.weight": head[[YES, NO]]}
    template = (
        "Judge whether the Document meets the requirements based on the Query and the Instruct provided."
    )
    keys = form["keys"] | {"tokenizer.chat_template.rerank": template}
    theirs = rewrite(file, tmp_path / "theirs.gguf", metadata=keys, tensors=tensors)
    assert tiny.digests(theirs) == form["tensors"]
    scores = Reranker(theirs).score(QUERY, ALL_DOCUMENTS, too_long="cut")
    assert np.abs(scores - expected["scores"]).max() < tiny.TOLERANCE
    with pytest.raises(UnsupportedError, match="prompt Stoker does not know"):
        Reranker(rewrite(file, tmp_path / "other.gguf", metadata=form["keys"], tensors=tensors))
    with pytest.raises(UnsupportedError, match="is a reranker"):
        Embedder(theirs)


def test_a_rerankers_folder_is_known_by_its_name_and_is_quantized(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_HOME", str(tmp_path / "home"))
    folder = write_qwen3(tmp_path / "Qwen3-Reranker-0.6B", embedding=False)
    file = tiny.convert(folder, "Q8_0")
    with pytest.raises(UnsupportedError, match="writes text"):
        Reranker(file)
    file.unlink()
    scores = Reranker(folder).score(QUERY, ALL_DOCUMENTS, too_long="cut")
    assert 0 < np.abs(scores - recorded("qwen3-reranker-tied")["scores"]).max() < 0.15


def test_loading_one_to_write_text_is_warned_of(embedding_file, reranking):
    for path, instead in ((embedding_file, "Embedder"), (reranking[0], "Reranker")):
        with pytest.warns(StokerWarning, match=f"not made to write text.*{instead}"):
            load(path)
