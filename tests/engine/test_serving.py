"""Many requests at once, with the rounds taken by hand so that a seed fixes their order."""

import dataclasses
import math
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.rewriting import rewrite

import stoker
from stoker.engine import speculation
from stoker.engine.drafts import DraftModel
from stoker.engine.engine import Advance, Engine
from stoker.engine.prompt import Prompt
from stoker.engine.requests.batcher import Batcher
from stoker.engine.requests.generation import Generation, Request
from stoker.engine.sampler import Sampler, log_probabilities
from stoker.measure import synthetic
from stoker.options import Sampling

FEW_TOKENS = dict.fromkeys(range(10, 259), -math.inf)  # so that texts repeat, and guesses are often right
ENDLESS = {"logit_bias": {2: -math.inf}}


@pytest.fixture(scope="module")
def decoders(generated_family):
    return [
        stoker.load(generated_family, threads=2, batch=batch).internals.engine.decoder
        for batch in (5, 24, 100)
    ]


def alone(engine, request):
    """With no scheduler, no cache and no drafts."""
    sampler, tokens, choices = (
        Sampler(engine.decoder.device, request.sampling, request.prompt.ids, request.seed),
        [],
        [],
    )
    with engine.stream() as stream:
        unseen = request.prompt.ids.tolist()
        while len(tokens) < request.max_tokens:
            for _, chunk in engine.chunks(unseen):
                (rows,) = engine.step([Advance(stream, chunk, 1)])
            token = sampler.sample(rows[0])
            if token in request.end_tokens:
                return [*choices, "stop"]
            sampler.accept(token)
            choices.append((token, log_probabilities(engine.decoder.device, rows[0], token, 2)))
            tokens.append(token)
            unseen = [token]
    return [*choices, "length"]


def drawn_request(rng, earlier):
    start = rng.choice([[], *earlier])
    prompt = start[: rng.choice([len(start), rng.randint(0, len(start))])][:200]
    prompt += rng.choices(range(3, 8), k=rng.choice([0, 1, 20, 70]) if prompt else rng.choice([1, 40, 130]))
    sampling = Sampling(
        rng.choice([0, 0.3, 1.5]), logit_bias=FEW_TOKENS, presence_penalty=rng.choice([0, 0.5])
    )
    return Request(
        Prompt(prompt),
        sampling,
        seed=rng.randrange(100),
        end_tokens=frozenset(rng.choice([[], [], [2]])),
        max_tokens=rng.choice([0, 1, 12, 40]),
        logprobs=2,
        speculate=rng.random() < 0.8,
        cache=rng.random() < 0.9,
    )


def heard(generation):
    return [generation.news.get() for _ in range(generation.news.qsize())]


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_each_request_has_the_bits_of_running_alone_and_no_page_leaks(decoders, seed):
    rng = random.Random(seed)
    decoder, oracle = rng.choice(decoders), Engine(decoders[-1], 512)
    budget = int(Engine(decoder, 512).state_bytes(320) * rng.choice([1, 1.3, 2, 50]))
    engine = Engine(decoder, 512, budget)
    draft = rng.choice([None, DraftModel(Engine(decoders[0], rng.choice([50, 512])), engine, 1)])
    batcher = Batcher(engine, rng.choice([0, 1, budget]), draft)
    texts, expected, generations = [], [], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(speculation, "best_length", lambda chances, cost: rng.randint(0, len(list(chances))))
        for judgement in ("pays_to_guess", "pays_to_check"):
            patch.setattr(speculation.Odds, judgement, lambda *_: rng.random() < 0.8)
        step = engine.step

        def step_with_cancelling(batch, brake):
            if rng.random() < 0.02:
                rng.choice(generations).cancel()
            if rng.random() < 0.05:
                brake.pull()
            return step(batch, brake)

        patch.setattr(engine, "step", step_with_cancelling)
        while len(generations) < 7 or batcher.has_work:
            if len(generations) < 7 and rng.random() < (0.25 if batcher.has_work else 1):
                request = drawn_request(rng, texts)
                expected.append(alone(oracle, request))
                texts.append(request.prompt.ids.tolist() + [token for token, _ in expected[-1][:-1]])
                generations.append(Generation(engine, request, lambda: None))
                generations[-1].demand = math.inf
                batcher.arrivals.append(generations[-1])
                continue
            if rng.random() < 0.01:
                rng.choice(generations).cancel()
            batcher.round()
            assert sum(pool.in_use * pool.page_bytes for pool in engine.pools.values()) <= budget
            for pool in engine.pools.values():
                for page in pool.spare:
                    page.write(lambda content: content.fill(0xFF))
    for generation, right in zip(generations, expected, strict=True):
        news = [item for item in heard(generation) if item != "cancelled"]
        assert news == (right[: len(news)] if generation.cancelled else right)
    batcher.cache.shrink(0)
    assert [pool.in_use for pool in engine.pools.values()] == [0] * len(engine.pools)


def watch_steps(model, monkeypatch):
    """For each step from now on, how many tokens each of its streams has."""
    steps, step = [], model.internals.engine.step

    def watched(batch, *brake):
        steps.append([len(advance.tokens) for advance in batch])
        return step(batch, *brake)

    monkeypatch.setattr(model.internals.engine, "step", watched)
    return steps


def text(seed, length):
    return random.Random(seed).choices(range(3, 259), k=length)


def test_a_follow_up_computes_only_what_is_new(generated_family, monkeypatch):
    model, prompt = stoker.load(generated_family), text(0, 300)
    first = model.generate(prompt, 20, speculate=False, **ENDLESS)
    assert first.usage.cached_tokens == 0
    steps = watch_steps(model, monkeypatch)
    assert model.generate([*prompt, *first.tokens, 5, 6, 7], 1).usage.cached_tokens == 319
    assert steps == [[4]]
    rewritten = model.generate([*prompt[:-5], 5, 6, 7], 1)  # as a template that drops its reasoning's opening
    assert 288 <= rewritten.usage.cached_tokens <= 295
    assert model.generate(prompt, 1, cache=False).usage.cached_tokens == 0


def test_a_system_prompt_is_shared_with_later_requests_and_with_those_beside_it(
    generated_family, monkeypatch
):
    model, system = stoker.load(generated_family, batch=32), text(1, 200)
    later = [model.generate(system + [n] * 100, 1).usage.cached_tokens for n in (2, 3, 4)]
    assert later[2] == 200
    steps = watch_steps(model, monkeypatch)
    replies = [model.generate(text(5, 200) + text(n, 30), 1) for n in (6, 7, 8)]
    assert [reply.usage.cached_tokens for reply in replies] == [0, 200, 200]
    assert sum(map(sum, steps)) == 290


def test_replies_share_steps_whether_threads_read_them_or_one_caller_does(generated, monkeypatch):
    model = stoker.load(generated)

    def ask(seed):
        return model.generate(text(seed, 9), 30, seed=seed, speculate=False, cache=False, **ENDLESS)

    expected = [ask(seed).tokens for seed in range(8)]
    steps = watch_steps(model, monkeypatch)
    assert [reply.tokens for reply in [ask(seed) for seed in range(8)]] == expected
    assert steps == [[9] * 8, *[[1] * 8] * 29]
    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(lambda seed: ask(seed).tokens, range(8))) == expected


def test_a_reply_that_nobody_reads_causes_no_step_and_ends_at_its_stop_string(generated, monkeypatch):
    model = stoker.load(generated)
    steps = watch_steps(model, monkeypatch)
    unread = model.generate([5], 400, stop="A", logit_bias={3 + ord("A"): 100})
    paused = model.generate([6], 400, speculate=False, **ENDLESS)
    next(_reading := paused._source._generation.steps())
    paused.close()
    model.internals.runner.settle()
    assert steps in ([[1, 1]], [[1, 1], [1]])
    assert (unread.text, unread.finish_reason) == ("", "stop")


def test_a_budget_bounds_one_request_and_says_so(generated):
    page = 2 * 2 * 64 * 64 * 2
    model = stoker.load(generated, kv_memory=2 * page)
    with pytest.raises(stoker.ContextError, match=r"129 tokens.* 128 tokens.*KV memory"):
        model.generate([5] * 129)
    with pytest.warns(stoker.StokerWarning, match=r"cut after 8 tokens.*KV memory"):
        assert len(model.generate([5] * 120, **ENDLESS).tokens) == 8
    with pytest.raises(stoker.InputError, match=f"a context of 200 takes {4 * page:,}"):
        stoker.load(generated, context=200, kv_memory=2 * page)


def test_logits_and_loaded_states_take_their_room_from_the_cache(generated):
    model = stoker.load(generated, kv_memory=2 * (2 * 2 * 64 * 64 * 2))
    (pool,) = model.internals.engine.pools.values()
    for seed in range(3):
        model.internals.load_state(Prompt(text(seed, 100)), lambda page: page.fill(0))
    assert pool.in_use + len(pool.spare) == 2
    model.logits(text(9, 100))
    assert pool.in_use + len(pool.spare) == 2


def test_the_cache_keeps_to_its_memory_and_drops_what_was_used_longest_ago(generated):
    model = stoker.load(generated, cache_memory=2 * (2 * 2 * 64 * 64 * 2))
    cached = [model.generate(text(seed, 50), 1).usage.cached_tokens for seed in (1, 2, 1, 3, 1, 2)]
    assert cached == [0, 0, 49, 0, 49, 0]


def with_nan_for(source, path, token):
    width = next(t for t in gguf.GGUFReader(source).tensors if t.name == "token_embd.weight").shape[0]
    table = np.random.default_rng(0).standard_normal((259, width), np.float32)
    head, table[token] = table / 16, np.nan
    return rewrite(source, path, tensors={"token_embd.weight": table, "output.weight": head})


@pytest.mark.parametrize(("family", "width"), [("llama", 40), ("gemma4", 48), ("qwen35moe", 72)])
def test_one_request_failing_leaves_those_beside_it_and_after_it(tmp_path, monkeypatch, family, width):
    for key, value in {"embedding_length": width, "attention.key_length": 32}.items():
        monkeypatch.setitem(synthetic._SHARED_KEYS, key, value)
    synthetic.write_model(tmp_path / "odd.gguf", ["F32"], family)
    model = stoker.load(with_nan_for(tmp_path / "odd.gguf", tmp_path / "nan.gguf", 9))
    bad, good = (model.generate([token], 3, logit_bias={7: 1000}) for token in (9, 8))
    with pytest.raises(stoker.ModelFileError, match="NaN"):
        str(bad)
    assert good.tokens == [7, 7, 7]
    with pytest.raises(stoker.ModelFileError, match="NaN"):
        str(model.generate([9], 3))
    assert model.generate([8], 3, logit_bias={7: 1000}).tokens == [7, 7, 7]


def test_a_draft_model_that_fails_is_left_out_with_a_warning(generated, tmp_path):
    model = stoker.load(generated, draft=with_nan_for(generated, tmp_path / "nan.gguf", 9))
    model.internals.runner.batcher._draft.odds.cost = 0
    expected = model.generate([9], 8, seed=1, speculate=False, **ENDLESS).tokens
    with pytest.warns(stoker.StokerWarning, match="draft model failed.*NaN"):
        assert model.generate([9], 8, seed=1, **ENDLESS).tokens == expected


def test_an_unread_prompt_goes_first_while_a_reply_that_is_read_waits_for_it(generated):
    engine = stoker.load(generated, batch=16).internals.engine
    batcher = Batcher(engine, 1 << 30)

    def submit(prompt, demand):
        generation = Generation(engine, Request(Prompt(prompt), Sampling(), 0, frozenset(), 1), lambda: None)
        generation.demand = demand
        batcher.arrivals.append(generation)
        return generation

    submit(text(0, 60), 0)
    follower = submit(text(0, 41), 1)
    for seed in range(1, 12):
        submit(text(seed, 30), 1)
        batcher.round()
    assert heard(follower)[-1:] == ["length"]


def test_a_finished_reply_does_not_keep_its_model_in_memory(generated):
    model = stoker.load(generated)
    reply, engine = model.generate([5], 2), weakref.ref(model.internals.engine)
    tokens = reply.tokens
    del model
    deadline = time.monotonic() + 10
    while engine() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (engine(), reply.tokens) == (None, tokens)


def test_a_draft_model_changes_the_steps_and_not_the_reply(generated_family):
    model = stoker.load(generated_family, draft=generated_family)
    model.internals.runner.batcher._draft.odds.cost = 0  # its twin, as if it cost nothing
    plain, drafted = (
        model.generate(text(3, 30), 60, seed=1, logprobs=1, speculate=on, **ENDLESS) for on in (False, True)
    )
    assert drafted.logprobs == plain.logprobs
    assert drafted.timings.accepted_tokens == drafted.timings.drafted_tokens > 0
    assert dataclasses.astuple(plain.timings)[2:5] == (59, 0, 0)
    waited, first = plain.timings.waiting_seconds, plain.timings.first_token_seconds
    assert 0 < waited + plain.timings.prompt_seconds <= first + 1e-6


def test_a_draft_model_with_other_tokens_is_refused(generated, smollm_q8):
    with pytest.raises(stoker.InputError, match="cannot draft"):
        stoker.load(generated, draft=smollm_q8)
