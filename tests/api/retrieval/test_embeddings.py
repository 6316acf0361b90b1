"""The default embedder and reranker, against transformers."""

import itertools
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.embedding_cases import DOCUMENTS, EMBEDDER, LONG_TEXTS, QUERY, RERANKER, TEXTS, recorded, words
from support.processes import python
from support.rewriting import rewrite

from stoker import ContextError, Embedder, InputError, Reranker, StokerError, StokerWarning, UnsupportedError
from stoker.api.formats.opened import Retriever
from stoker.api.retrieval.feeding import Feeder
from stoker.files.gguf import open_gguf
from stoker.models.sequences import KEYS
from stoker.sources.resolving import resolve
from stoker.text.pairs import Framed

EXPECTED = recorded("defaults")
SHORT_DOCUMENTS = DOCUMENTS[:-1]


@pytest.fixture(scope="module")
def embedder():
    return Embedder()


@pytest.fixture(scope="module")
def reranker():
    return Reranker()


def cosines(vectors, expected):
    return (vectors * expected).sum(axis=1)


def test_vectors_are_the_references_and_a_cut_is_reported_once(embedder):
    expected = np.concatenate([EXPECTED["texts"], EXPECTED["long_texts"]])
    for model, least in ((embedder, 0.998), (Embedder(f"{EMBEDDER}:F16"), 0.9999)):
        with pytest.warns(
            StokerWarning, match="2 of 8 texts .* context of 256 tokens, so 488 tokens"
        ) as seen:
            vectors = model.embed(TEXTS + LONG_TEXTS)
        assert [warning.filename for warning in seen] == [__file__]
        assert (vectors.dtype, vectors.shape) == (np.float32, (8, 384))
        assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-6)
        assert cosines(vectors, expected).min() > least


def test_scores_are_the_references_logits(reranker):
    for model, tolerance in ((reranker, 0.15), (Reranker(f"{RERANKER}:F16"), 0.01)):
        with pytest.warns(StokerWarning, match="1 of 6 documents .* context of 512"):
            scores = model.score(QUERY, DOCUMENTS)
        both_cut = model.score(words(600), [words(400)], too_long="cut")
        assert scores.dtype == np.float32
        assert np.abs([*scores, *both_cut] - EXPECTED["scores"]).max() < tolerance


def test_a_long_text_is_counted_cut_quietly_or_refused(embedder):
    with warnings.catch_warnings(action="error"):
        results = list(embedder.stream(LONG_TEXTS, too_long="cut"))
    assert [(result.tokens, result.cut) for result in results] == [(200, 0), (256, 44), (256, 444)]
    with pytest.raises(ContextError, match=r"texts\[1\] takes 300 tokens, but the context holds 256"):
        embedder.embed(LONG_TEXTS, too_long="refuse")


def test_the_context_can_be_set_up_to_the_models_positions():
    vectors = Embedder(context=300).embed(LONG_TEXTS[2:], too_long="cut")
    assert cosines(vectors, EXPECTED["limit_300"]) > 0.998 > cosines(vectors, EXPECTED["long_texts"][2:])
    with pytest.raises(InputError, match=r"context is 513 tokens, .* at most 512"):
        Embedder(context=513)


def test_token_ids_give_their_texts_vector_with_or_without_special_tokens(embedder):
    texts = [*TEXTS, LONG_TEXTS[1]]
    expected = embedder.embed(["steam: " + text for text in texts], too_long="cut")
    bare, framed = ([embedder.tokenizer.encode(text, special) for text in texts] for special in (False, True))
    for given in (texts, bare, map(np.array, framed)):
        assert np.array_equal(embedder.embed(given, prefix="steam: ", too_long="cut"), expected)


def test_padding_of_token_ids_is_dropped(embedder):
    hello = [101, 7592, 102]
    vectors = embedder.embed([[*hello, 0, 0], [0, 0, *hello], [7592, 0], [0, 0]])
    assert np.array_equal(vectors, embedder.embed(["hello", "hello", "hello", ""]))


def test_a_prompt_or_a_context_with_no_room_for_text_is_refused(embedder):
    assert not np.array_equal(*embedder.embed(["coal", "steam"], prefix="a " * 253))
    for count in (254, 300):
        with pytest.raises(InputError, match=f"prompt takes {count + 2} tokens, .* context of 256"):
            embedder.stream(["coal"], prefix="a " * count, too_long="cut")
    with pytest.raises(InputError, match=r"no room for text\. The least is 4"):
        Reranker(context=3)


def test_same_bits_alone_and_among_other_callers(embedder, reranker):
    texts = [words(count) for count in (1, 7, 30, 64, 65, 130)] + TEXTS
    vectors = np.concatenate([embedder.embed([text]) for text in texts])
    scores = np.concatenate([reranker.score(QUERY, [text]) for text in texts])

    def call(seed):
        order = np.random.default_rng(seed).integers(len(texts), size=3 * seed)
        chosen = [texts[place] for place in order]
        if seed == 3:
            with pytest.raises(InputError):
                embedder.embed([*chosen, [10**6]])
        assert np.array_equal(embedder.embed(chosen), vectors[order])
        assert np.array_equal(reranker.score(QUERY, chosen), scores[order])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(call, range(6)))


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_fork_or_an_exit_in_the_middle_of_a_batch():
    python("""
        import itertools, os, signal, threading, time
        import stoker
        from stoker.devices.cpu.jit import pool

        embedder = stoker.Embedder()
        expected = embedder.embed(["hi"]).tobytes()
        threading.Thread(target=embedder.embed, args=[itertools.repeat("steam " * 200)], daemon=True).start()
        while not pool._turn.locked():
            time.sleep(0.001)
        if not os.fork():
            signal.alarm(60)
            os._exit(embedder.embed(["hi"]).tobytes() != expected)
        assert os.wait()[1] == 0
    """)


def test_rank_is_sorted_and_stable(reranker):
    documents = [*SHORT_DOCUMENTS, SHORT_DOCUMENTS[1]]
    ranked = reranker.rank(QUERY, iter(documents))
    expected = [*EXPECTED["scores"][:5], EXPECTED["scores"][1]]
    assert [one.index for one in ranked][:3] == sorted(range(6), key=lambda index: -expected[index])[:3]
    scores = reranker.score(QUERY, documents)
    assert all((one.document, one.score) == (documents[one.index], scores[one.index]) for one in ranked)
    assert [one.score for one in ranked] == sorted(scores, reverse=True)
    assert [reranker.rank(QUERY, documents, k) for k in (0, 2, 9)] == [[], ranked[:2], ranked]


def test_nothing_in_gives_nothing_out(embedder, reranker):
    assert embedder.embed([]).shape == (0, 384)
    assert reranker.score(QUERY, []).shape == (0,)
    assert reranker.rank("", []) == []
    assert np.isfinite(reranker.score("", [""])).all()


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("one text", {}, "a list, not one string"),
        (None, {}, "not NoneType"),
        ({"a", "b"}, {}, "not set"),
        (["a", None], {}, r"texts\[1\] should be a string or a list of token ids, not NoneType"),
        ([b"a"], {}, r"texts\[0\] .* not bytes"),
        ([101, 102], {}, r"texts\[0\] .* not int"),
        ([["a", "b"]], {}, r"texts\[0\] is neither"),
        ([[30522]], {}, "from 0 to 30521"),
        (["\ud800"], {}, r"texts\[0\] is not valid Unicode"),
        (["a"], {"prompt_name": "query"}, "no prompt named 'query'"),
        (["a"], {"prompt_name": "query", "prefix": ""}, "not both"),
        (["a"], {"too_long": True}, "too_long must be"),
    ],
)
def test_bad_texts_are_named(embedder, texts, options, message):
    with pytest.raises(InputError, match=message):
        embedder.embed(texts, **options)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((QUERY, "one"), {}, "documents should be a list, not one string"),
        (([QUERY], ["a"]), {}, "The query should be a string"),
        ((QUERY, ["a", 1.5]), {}, r"documents\[1\] should be a string, not float"),
        ((QUERY, ["a"], -1), {}, "top_k must be"),
        ((QUERY, ["a"]), {"instruction": "Find it"}, "takes no instruction"),
    ],
)
def test_bad_documents_are_named(reranker, arguments, options, message):
    with pytest.raises(InputError, match=message):
        reranker.rank(*arguments, **options)


def test_a_stream_gives_all_that_came_before_a_bad_text(embedder):
    results = embedder.stream(["a", "b c", 5])
    assert [next(results).tokens, next(results).tokens] == [3, 4]
    with pytest.raises(InputError, match=r"texts\[2\]"):
        next(results)


def test_the_wrong_kind_of_model_or_option_is_refused(generated):
    with pytest.raises(UnsupportedError, match=r"is a reranker, not an embedding model.*stoker\.Reranker"):
        Embedder(RERANKER)
    with pytest.raises(UnsupportedError, match=r"is an embedding model, not a reranker.*stoker\.Embedder"):
        Reranker(EMBEDDER)
    for kind in (Embedder, Reranker):
        with pytest.raises(UnsupportedError, match=r"writes text.*stoker\.load"):
            kind(generated)
    with pytest.raises(InputError, match="provider can apply only to an ONNX model"):
        Embedder(provider="CPUExecutionProvider")


def test_a_reranker_whose_converter_dropped_the_pooler_is_refused(tmp_path):
    dropped = {"cls.weight": None, "cls.bias": None}
    with pytest.raises(StokerError, match="pooler"):
        Reranker(rewrite(resolve(RERANKER), tmp_path / "dropped.gguf", tensors=dropped))


def test_memory_is_flat_over_an_endless_input():
    class Lengths:
        def run(self, items):
            return np.array([[len(item.ids)] for item in items], np.float32).repeat(256, axis=1)

    feeder = Feeder(Retriever(Lengths(), None, None, budget=512, context=8), "texts")
    texts = (str(number) for number in itertools.count())
    rows = feeder.rows(texts, lambda text, name: Framed([1] * len(text), [0] * len(text), 0), "warn")
    tracemalloc.start()
    try:
        assert all(row[0] == len(text) for text, _, row in itertools.islice(rows, 10_000))
        assert tracemalloc.get_traced_memory()[1] < 5e6  # the rows alone would take 11 MB
    finally:
        tracemalloc.stop()


def test_a_copy_without_its_settings_keeps_the_published_limit(tmp_path):
    source = resolve(EMBEDDER)
    ours = [key for key in open_gguf(source).metadata if key.startswith(KEYS)]
    bare = rewrite(source, tmp_path / "copy.gguf", metadata=dict.fromkeys(ours))
    with pytest.warns(StokerWarning, match="context of 256 tokens"):
        assert cosines(Embedder(bare).embed(LONG_TEXTS), EXPECTED["long_texts"]).min() > 0.998
