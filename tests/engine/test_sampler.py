from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import engine_cases as cases

from stoker.devices.cpu.device import Cpu
from stoker.engine.sampler import Sampler, highest, log_probabilities
from stoker.options import Sampling

CPU = Cpu.chosen(1)
PLAIN = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}


def distribution(sampler, logits):
    ids, weights = sampler.candidates(logits)
    probabilities = np.zeros(len(logits))
    probabilities[ids] = weights / weights.sum(dtype=np.float64)
    return probabilities


@pytest.mark.parametrize("case", range(len(cases.SAMPLER_SETTINGS)))
def test_the_distribution_is_that_of_transformers(case):
    sampler = Sampler(CPU, Sampling(**cases.SAMPLER_SETTINGS[case]), cases.SAMPLER_HISTORY, seed=0)
    expected = np.load(cases.GOLDEN / "sampler.npy")[case]
    np.testing.assert_allclose(distribution(sampler, cases.SAMPLER_LOGITS), expected, rtol=1e-5)


def test_presence_and_frequency_count_the_reply_and_not_the_prompt():
    settings = Sampling(**PLAIN, presence_penalty=0.5, frequency_penalty=0.25, logit_bias={3: 2, 4: -np.inf})
    sampler = Sampler(CPU, settings, [0, 0, 0], seed=0)
    for token in (1, 2, 2, 2):
        sampler.accept(token)
    expected = np.exp([0, -0.75, -1.25, 2, -np.inf])
    np.testing.assert_allclose(distribution(sampler, np.zeros(5, "f4")), expected / expected.sum(), rtol=1e-6)


@pytest.mark.parametrize(("window", "expected"), [(0, [2, 2, 2]), (2, [2, 1, 1]), (-1, [1, 1, 1])])
def test_the_repetition_window(window, expected):
    sampler = Sampler(CPU, Sampling(**PLAIN, repetition_penalty=2, repetition_window=window), [0, 1, 2], 0)
    weights = np.exp([*expected, 2])
    np.testing.assert_allclose(distribution(sampler, np.full(4, 2, "f4")), weights / weights.sum(), rtol=1e-6)


@pytest.mark.parametrize("varied", ["seed", "choice", "position"])
def test_draws_follow_the_probabilities(varied):
    probabilities, draws = np.float32([0.1, 0.5, 0.15, 0.25]), Counter()
    for number in range(2000):
        prompt = [0] * (number if varied == "position" else 1)
        seed, choice = number * (varied == "seed"), number * (varied == "choice")
        draws[Sampler(CPU, Sampling(**PLAIN), prompt, seed, choice).sample(np.log(probabilities))] += 1
    expected = probabilities * 2000
    chi_squared = sum((draws[token] - count) ** 2 / count for token, count in enumerate(expected))
    assert chi_squared < 16.3  # three degrees of freedom, p = 0.001


def test_rare_tokens_are_drawn_as_often_as_they_should_be():
    logits = np.log(np.float32([0.9] + [1e-4] * 1000))
    draws = [Sampler(CPU, Sampling(**PLAIN), [0], seed).sample(logits) for seed in range(3000)]
    assert abs(np.count_nonzero(draws) - 300) < 3.3 * np.sqrt(3000 * 0.1 * 0.9)
    assert len(set(draws)) > 230  # 300 draws among 1,000 give 259 different ones, give or take 6


def test_a_guess_from_like_logits_mostly_agrees_though_their_order_differs():
    own, other = np.log(np.float32([[0.36, 0.33, 0.31], [0.31, 0.33, 0.36]]))
    samplers = (Sampler(CPU, Sampling(**PLAIN), [0], seed) for seed in range(1000))
    draws = [(sampler.sample(own), *sampler.guess(other, 0)) for sampler in samplers]
    # Gumbel's noise agrees by at least (1 - d) / (1 + d) at a total variation of d: here 0.905.
    assert sum(token == guess for token, guess, _ in draws) > 875
    assert all(token == guess for token, guess, doubt in draws if doubt < 0.7)  # (0.31 / 0.36) ** 2 is 0.74


def test_a_greedy_guess_is_as_doubtful_as_its_runner_up_is_likely():
    guess = Sampler(CPU, Sampling(temperature=0), [0], 0).guess(np.log(np.float32([0.2, 0.5, 0.3])), 2)
    assert guess == (1, pytest.approx(0.6))


@settings(max_examples=300)
@given(
    st.integers(0, 999),
    st.sampled_from([1, 5, 64, 65, 700]),
    st.fixed_dictionaries(
        {
            "temperature": st.sampled_from([0, 1e-300, 0.3, 1, 50]),
            "top_k": st.sampled_from([1, 3, 40, 256]),
            "top_p": st.sampled_from([0, 0.5, 0.95, 1]),
            "min_p": st.sampled_from([0, 0.05, 1]),
            "repetition_penalty": st.sampled_from([1, 1.3]),
        }
    ),
)
def test_the_kernel_draws_what_numpy_draws(seed, size, chosen):
    rng = np.random.default_rng(seed)
    logits = (rng.standard_normal(size) * 2).round(seed % 3).astype("f4")  # with ties
    banned = set(np.argsort(-logits)[: min(seed % 4, size - 1)].tolist())
    sampler = Sampler(CPU, Sampling(**chosen), [0], seed)
    for _ in range(5):
        token = sampler.sample_quickly(logits, banned)
        assert token == sampler.sample(logits, banned)
        sampler.accept(token)


@pytest.mark.parametrize("place", [0, 63, 64, 69])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_the_kernel_draws_nothing_from_logits_that_are_not_finite(place, value):
    logits = np.zeros(70, "f4")
    logits[place] = value
    assert Sampler(CPU, Sampling(), [0], 0).sample_quickly(logits, {place}) is None


def test_ties_go_to_the_lower_id():
    logits = np.float32([1, 3, 2, 3, 2, 2])
    assert highest(logits, 3).tolist() == [1, 3, 2]
    assert Sampler(CPU, Sampling(temperature=0), [0], 0).sample(logits) == 1


@pytest.mark.parametrize("extreme", [{"temperature": 1e-300}, {"top_p": 0}, {"min_p": 1}, {"top_k": 1}])
def test_extreme_settings_leave_the_best_token(extreme):
    sampler = Sampler(CPU, Sampling(**PLAIN | extreme), [0], 0)
    assert sampler.sample(cases.SAMPLER_LOGITS) == cases.SAMPLER_LOGITS.argmax()


def test_log_probabilities():
    expected = cases.log_softmax(cases.SAMPLER_LOGITS)
    report = log_probabilities(CPU, cases.SAMPLER_LOGITS, 7, 3)
    assert report.logprob == pytest.approx(expected[7], abs=1e-6)
    assert report.top == tuple(
        (i, pytest.approx(expected[i], abs=1e-6)) for i in np.argsort(-expected, kind="stable")[:3]
    )
