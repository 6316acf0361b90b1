import math
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import engine_cases as cases
from support.rewriting import rewrite

import stoker

COUNTING = "1, 2, 3, 4, 5, 6,"


@pytest.fixture(scope="module")
def model(smollm_q8):
    return stoker.load(smollm_q8, context=256)


def pages_in_use(model):
    """Outside the prefix cache, which this empties."""
    model.internals.runner.settle()
    model.internals.runner.batcher.cache.shrink(0)
    return sum(pool.in_use for pool in model.internals.engine.pools.values())


def test_a_reply_streams_and_gives_its_results(model):
    reply = model.generate(COUNTING, max_tokens=8, temperature=0.0, speculate=False)
    assert list(reply) == list(reply) == [" ", "7", ",", " ", "8", ",", " ", "9"]
    assert (reply.text, reply.finish_reason) == (" 7, 8, 9", "length")
    assert reply.tokens == model.tokenizer.encode(" 7, 8, 9")
    assert reply.usage == stoker.Usage(len(model.tokenizer.encode(COUNTING)), 8)


def test_a_stop_string_that_starts_inside_a_token_and_spans_three(model):
    prompt = "The days of the week are Monday, Tuesday,"
    assert list(model.generate(prompt, 5, temperature=0)) == [" Wednesday", ",", " Thursday", ",", " Friday"]
    reply = model.generate(prompt, 20, temperature=0, stop=["never", "sday, Fri"])
    assert ("".join(reply), reply.text, reply.finish_reason) == (
        " Wednesday, Thur",
        " Wednesday, Thur",
        "stop",
    )
    assert pages_in_use(model) == 0


def test_text_held_back_for_a_stop_string_comes_out_at_the_end(model):
    assert model.generate(COUNTING, 3, temperature=0, stop="7, never").text == " 7,"


def test_characters_that_span_tokens_stream_whole(model):
    reply = model.generate("熊猫🐼" * 6, len(model.tokenizer.encode("熊猫🐼")), temperature=0)
    assert list(reply) == ["熊", "猫", "🐼"]
    assert len(reply.tokens) > 3


def test_the_minimum_length_holds_off_the_end_token_and_stop_strings(model):
    ending = {"logit_bias": {model.tokenizer.eos: 100}, "temperature": 0}
    at_once = model.generate(COUNTING, 9, **ending)
    assert (at_once.tokens, at_once.finish_reason) == ([], "stop")
    assert model.generate(COUNTING, 9, min_tokens=5, **ending).text == " 7, 8"
    assert model.generate(COUNTING, 9, min_tokens=4, temperature=0, stop=",").text == " 7, 8"


def test_a_seed_gives_the_same_reply_cold_warm_and_beside_others(model):
    def sample(seed):
        reply = model.generate("Once upon a time", 16, temperature=1.2, seed=seed, logprobs=2)
        return reply.seed, reply.logprobs

    alone = [sample(seed) for seed in (1, 2, 3, None)]
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(sample, [seed for seed, _ in alone])) == alone
    assert len({tuple(logprobs) for _, logprobs in alone[:3]}) == 3


def test_log_probabilities_are_those_of_the_logits(model):
    prompt = model.tokenizer.encode("The capital of France is")
    reply = model.generate(prompt, 5, seed=3, logprobs=2)
    expected = cases.log_softmax(model.logits(prompt + reply.tokens))[len(prompt) - 1 : -1]
    for choice, row in zip(reply.logprobs, expected, strict=True):
        assert choice.logprob == pytest.approx(row[choice.token], abs=1e-5)
        assert [token for token, _ in choice.top] == np.argsort(-row)[:2].tolist()


def test_a_prompt_past_the_context_is_refused_with_both_numbers(model):
    for ask in (model.generate, model.logits):
        with pytest.raises(stoker.ContextError, match=r"600 tokens.* 256"):
            ask([5] * 600)
    with pytest.raises(stoker.ContextError, match=r"256 tokens leave no room"):
        model.generate([5] * 256)
    with pytest.raises(stoker.ContextError, match=r"250 tokens leave no room for a reply of 7"):
        model.generate([5] * 250, min_tokens=7)


def test_a_reply_that_fills_the_context_says_so(generated):
    reply = stoker.load(generated, context=20).generate([5] * 12, 100, logit_bias={2: -math.inf})
    with pytest.warns(stoker.StokerWarning, match=r"cut after 8 tokens.* 12.* 20"):
        assert (len(reply.tokens), reply.finish_reason) == (8, "length")


def test_a_closed_or_abandoned_reply_frees_its_pages(model):
    with model.generate(COUNTING, temperature=0) as reply:
        next(iter(reply))
        assert pages_in_use(model) == 1
    assert (reply.text, reply.finish_reason, pages_in_use(model)) == (" ", "cancelled", 0)
    next(iter(model.generate(COUNTING, temperature=0)))
    assert pages_in_use(model) == 0


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"prompt": ""}, "empty"),
        ({"prompt": None}, "token ids"),
        ({"prompt": b"bytes"}, "token ids"),
        ({"prompt": [49152]}, "49151"),
        ({"prompt": [-1]}, "token id"),
        ({"prompt": [1.5]}, "token id"),
        ({"prompt": np.ones((1, 3), int)}, "flat list"),
        ({"prompt": "\ud800"}, "surrogate"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"max_tokens": 2, "min_tokens": 3}, "min_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": math.nan}, "temperature"),
        ({"temperature": "0.5"}, "temperature"),
        ({"top_k": 2.5}, "top_k"),
        ({"top_p": 1.5}, "top_p"),
        ({"min_p": 10**400}, "min_p"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"seed": -5}, "seed"),
        ({"logprobs": -1}, "logprobs"),
        ({"logit_bias": {49152: 1}}, "logit_bias"),
        ({"logit_bias": {1: math.inf}}, "logit bias"),
        ({"logit_bias": dict.fromkeys(range(49152), -math.inf)}, "every token"),
        ({"stop": [""]}, "stop string"),
        ({"temprature": 1}, "Did you mean 'temperature'"),
    ],
)
def test_a_bad_request_is_refused_at_once_by_name(model, options, named):
    with pytest.raises(stoker.StokerError, match=named):
        model.generate(**{"prompt": "Hello"} | options)


def test_defaults_come_from_the_model_where_it_states_them(generated, tmp_path):
    stated = {"general.sampling.temp": 0.6, "general.sampling.top_k": 1}
    model = stoker.load(rewrite(generated, tmp_path / "stated.gguf", metadata=stated))
    assert (model.defaults.temperature, model.defaults.top_k, model.defaults.top_p) == (0.6, 1, 0.95)
    greedy = model.generate("a", 12, temperature=0).tokens
    assert model.generate("a", 12, seed=1).tokens == greedy
    assert model.generate("a", 12, seed=1, top_k=50).tokens != greedy


def test_a_bad_or_unknown_default_is_warned_of_and_left_out(generated, tmp_path):
    stated = {"general.sampling.top_p": 1.1, "general.sampling.sequence": "top_p;top_k"}
    with pytest.warns(stoker.StokerWarning) as caught:
        model = stoker.load(rewrite(generated, tmp_path / "odd.gguf", metadata=stated))
    assert model.defaults.top_p == 0.95
    assert ["top_p" in str(caught[0].message), "sequence" in str(caught[1].message)] == [True, True]


def test_tokens_that_the_model_suppresses_are_never_chosen(generated, tmp_path):
    stated = {"tokenizer.ggml.suppress_tokens": list(range(257))}
    model = stoker.load(rewrite(generated, tmp_path / "few.gguf", metadata=stated))
    assert model.generate("a", 5, logit_bias={258: np.float32("-inf")}).tokens == [257] * 5


def test_numpy_integers_serve_as_counts(model):
    reply = model.generate([5] * 200, np.int8(3), min_tokens=np.int8(3), logprobs=np.int8(100))
    assert [len(choice.top) for choice in reply.logprobs] == [100] * 3


def test_closing_from_another_thread_brakes_the_step_and_leaves_its_neighbour_intact(generated, monkeypatch):
    model, outcomes = stoker.load(generated, batch=32), []
    alone = model.generate([7, 8], 20, min_tokens=20, seed=1, cache=False).tokens
    closed, other = model.generate([5] * 400), model.generate([7, 8], 20, min_tokens=20, seed=1)
    step = model.internals.engine.step

    def step_while_closing(batch, brake):
        if any(advance.tokens[0] == 5 and len(advance.tokens) > 20 for advance in batch):
            outcomes.append("braked")
            if len(outcomes) == 2:
                closed.close()
            results = step(batch, brake)
            outcomes[-1] = "done"
            return results
        return step(batch, brake)

    monkeypatch.setattr(model.internals.engine, "step", step_while_closing)
    assert other.tokens == alone
    assert (closed.finish_reason, outcomes, pages_in_use(model)) == ("cancelled", ["done", "braked"], 0)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_signal_handler_may_close_the_reply_that_its_thread_is_reading(generated, monkeypatch):
    model, ended = stoker.load(generated), threading.Event()
    reply, step = model.generate([5] * 100), model.internals.engine.step
    reply.on_end(lambda _: ended.set())

    def step_after_a_signal(batch, brake):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        ended.wait(10)
        return step(batch, brake)

    monkeypatch.setattr(model.internals.engine, "step", step_after_a_signal)
    earlier = signal.signal(signal.SIGUSR1, lambda *_: reply.close())
    try:
        assert (reply.text, reply.finish_reason, ended.is_set()) == ("", "cancelled", True)
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def test_every_public_name_can_be_imported():
    assert [getattr(stoker, name).__name__ for name in stoker.__all__] == stoker.__all__


def test_what_a_chat_prompt_would_lose_is_refused_or_warned_of(model):
    with pytest.raises(stoker.InputError, match="needs a 'content'"):
        model.chat_prompt([{"role": "user", "text": "Hi"}])
    with pytest.warns(stoker.StokerWarning, match="no place for persona"):
        model.chat_prompt(cases.QUESTION, persona="Be brief.")
    with pytest.raises(stoker.InputError, match="'function'"):
        model.chat_prompt([{"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}])
    with pytest.raises(stoker.InputError, match="'system'"):
        model.chat_prompt(cases.QUESTION, system="Be brief.")


def test_a_tokenizer_loads_alone_from_a_hub_name():
    tokenizer = stoker.Tokenizer.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert tokenizer.encode(cases.PASSAGE) == np.load(cases.GOLDEN / "smollm.npz")["tokens"].tolist()
