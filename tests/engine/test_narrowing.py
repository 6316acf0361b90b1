import json

import numpy as np
import pytest
from support import sampler_cases as cases

import stoker
from stoker.devices.cpu.device import Cpu
from stoker.engine.repeats import Repeats
from stoker.engine.sampler import Sampler
from stoker.options import Sampling

CPU = Cpu.chosen(1)
PLAIN = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
GOLDEN = json.loads(cases.GOLDEN.read_text())


@pytest.fixture(scope="module")
def model(smollm_q8):
    return stoker.load(smollm_q8, context=512, progress=False)


@pytest.mark.parametrize(("settings", "left"), list(zip(cases.NARROWING, GOLDEN["narrowing"], strict=True)))
def test_the_distribution_is_that_of_llama_cpp(settings, left):
    ids, weights = Sampler(CPU, Sampling(**PLAIN | settings), [0], seed=0).candidates(cases.LOGITS)
    assert sorted(ids.tolist()) == sorted(map(int, left))
    expected = np.exp([left[str(token)] for token in ids])
    np.testing.assert_allclose(weights / weights.sum(), expected / expected.sum(), rtol=1e-3)


@pytest.mark.parametrize("in_prompt", [1, 5, 1000])
@pytest.mark.parametrize(("case", "expected"), list(zip(cases.REPEATING, GOLDEN["repeating"], strict=True)))
def test_dry_has_the_penalties_of_llama_cpp(model, case, expected, in_prompt):
    text, allowed, window, breakers = case
    settings = Sampling(
        dry_multiplier=0.8,
        dry_allowed_length=allowed,
        dry_penalty_last_n=window,
        dry_sequence_breakers=breakers,
    )
    tokens = model.tokenizer.encode(text)
    repeats = Repeats(settings, model.tokenizer.piece, tokens[:in_prompt])
    for token in tokens[in_prompt:]:
        repeats.accept(token)
    assert repeats.penalties() == pytest.approx({int(token): x for token, x in expected.items()}, rel=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_holds_the_surprise_near_its_target(version):
    sampler, surprises = Sampler(CPU, Sampling(mirostat=version, mirostat_tau=2, temperature=1), [0], 1), []
    for _ in range(600):
        ids, weights = sampler.candidates(cases.LOGITS)
        token = sampler.sample(cases.LOGITS)
        surprises.append(-np.log2(weights[ids == token][0] / weights.sum()))
        sampler.accept(token)
    assert np.mean(surprises[100:]) == pytest.approx(2, abs=0.1)


def test_xtc_acts_as_often_as_it_is_told():
    settings = Sampling(**PLAIN, xtc_probability=0.3, xtc_threshold=0.04)
    best = cases.LOGITS.argmax()
    acted = [
        best not in Sampler(CPU, settings, [0], seed).candidates(cases.LOGITS)[0] for seed in range(1000)
    ]
    assert np.mean(acted) == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("settings", [*cases.NARROWING, {"dry_multiplier": 2.0}])
def test_guessing_ahead_and_a_grammar_work_with_each(model, settings):
    prompt = "one two three, one two three, one two three, one"
    guessed, plain = (
        model.generate(prompt, 16, seed=1, speculate=x, **settings).tokens for x in (True, False)
    )
    assert guessed == plain
    assert model.generate(prompt, seed=1, choices=[" two", " six"], **settings).text in (" two", " six")


def test_dry_ends_a_loop(model):
    prompt = " one two three" * 6
    assert model.generate(prompt, 6, temperature=0).text == " one two three" * 2
    assert not model.generate(prompt, 6, temperature=0, dry_multiplier=0.8).text.startswith(" one")
