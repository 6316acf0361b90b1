"""Models of one process share the memory that is left."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.embedding_cases import write_qwen3
from support.memory_cases import no_other_models  # noqa: F401
from support.onnx_cases import GOLDEN

import stoker
from stoker.api import memory
from stoker.engine.cache import commons
from stoker.engine.engine import Engine
from stoker.sources.defaults import DEFAULT_EMBEDDER, DEFAULT_RERANKER
from stoker.sources.resolving import resolve


@pytest.fixture
def tight(generated, monkeypatch):
    """Loads a model as if the system had room for two, and for the state of 448 tokens beside them."""
    model = stoker.load(generated)
    page, weights = model.internals.engine.state_bytes(1), commons.weights_held()
    del model
    gc.collect()
    monkeypatch.setattr(
        "stoker.api.formats.gguf.writers.state_budget",
        lambda *needs, **more: 7 * page + weights - commons.weights_held(),
    )
    return lambda: stoker.load(generated, 1)


def test_two_models_stay_within_what_the_last_one_found_and_answer_the_same(tight, monkeypatch):
    first, second = tight(), tight()
    budget = second.statistics().kv_limit
    prompts = [[token] * 300 for token in (5, 6, 7)]
    expected = [first.generate(prompt, 20, min_tokens=20, seed=1, cache=False).tokens for prompt in prompts]
    turn, step, peaks = threading.Lock(), Engine.step, []

    def measured(engine, *arguments):
        with turn:
            results = step(engine, *arguments)
            peaks.append(
                sum(
                    p.in_use * p.page_bytes
                    for m in (first, second)
                    for p in m.internals.engine.pools.values()
                )
            )
            return results

    monkeypatch.setattr(Engine, "step", measured)
    with ThreadPoolExecutor(6) as threads:
        replies = [
            m.generate(prompt, 20, min_tokens=20, seed=1) for prompt in prompts for m in (first, second)
        ]
        answers = list(threads.map(lambda reply: reply.tokens, replies))
    assert answers[::2] == answers[1::2] == expected
    assert budget // 2 < max(peaks) <= budget


def test_a_later_models_weights_count_against_an_earlier_one_until_it_goes(tight):
    first = tight()
    whole = first.statistics().kv_limit
    second = tight()
    assert first.statistics().kv_limit < whole
    assert len(first.generate([5] * 300, 4, min_tokens=4).tokens) == 4
    del second
    gc.collect()
    assert first.statistics().kv_limit == whole


def test_an_unread_reply_of_one_model_does_not_block_another(tight):
    first, second = tight(), tight()
    unread = first.generate([5] * 400, 40, min_tokens=40, logit_bias={100: 100}, speculate=False)
    next(iter(unread))
    assert first.statistics().running == 1
    assert len(second.generate([6] * 400, 4, min_tokens=4).tokens) == 4
    assert len(unread.tokens) == 40


@pytest.fixture(params=["embedder", "reranker", "decoder", "onnx"])
def retriever(request, tmp_path):
    """What opens one, and the bytes of its file."""
    if request.param == "onnx":
        path = GOLDEN / "bert" / "model.onnx"
    elif request.param == "decoder":
        path = resolve(write_qwen3(tmp_path / "model", embedding=True))
    else:
        path = resolve(DEFAULT_RERANKER if request.param == "reranker" else DEFAULT_EMBEDDER)
    kind = stoker.Reranker if request.param in ("reranker", "onnx") else stoker.Embedder
    return lambda: kind(path, 1), path.stat().st_size


@pytest.mark.parametrize("comes_first", [True, False])
def test_an_embedder_or_a_reranker_counts_until_it_goes(generated, retriever, comes_first, monkeypatch):
    open_one, size = retriever
    monkeypatch.setenv(memory.OVERRIDE, "8G")

    def load():
        return stoker.load(generated, 1, context=10**9)

    with pytest.warns(stoker.StokerWarning, match="trained for"):  # noqa: PT031
        whole, longest = (model := load()).statistics().kv_limit, model.internals.engine.capacity
        del model
        gc.collect()
        beside, model = (open_one(), load()) if comes_first else (load(), open_one())[::-1]
    assert model.statistics().kv_limit <= whole - size
    assert model.internals.engine.capacity < longest
    del beside
    gc.collect()
    assert (model.statistics().kv_limit, model.internals.engine.capacity) == (whole, longest)


def test_a_running_reply_keeps_its_length_when_weights_come(tight):
    model, beside = tight(), threading.Event()
    reply = model.generate([5] * 300, 40, min_tokens=40, logit_bias={100: 100}, speculate=False)
    next(iter(reply))
    commons.count_weights(beside, 1 << 40)
    assert len(reply.tokens) == 40
    model.internals.runner.settle()
    with pytest.raises(stoker.ContextError, match="the 64 tokens that"):
        model.generate([5] * 300, 1)
