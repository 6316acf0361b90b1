"""Logits against transformers and llama.cpp, and against themselves."""

import numpy as np
import pytest
from support import engine_cases as cases

import stoker
from stoker.devices.cpu.targets import available_targets

SMOLLM = np.load(cases.GOLDEN / "smollm.npz")


def divergence(model):
    logits = model.logits(SMOLLM["tokens"])
    return cases.mean_divergence_over_top(SMOLLM["top_ids"], SMOLLM["top_logprobs"], logits)


def test_f16_weights_give_the_distribution_and_the_answer_of_transformers(smollm_f16):
    model = stoker.load(smollm_f16)
    assert divergence(model) < 1e-5
    reply = model.generate(model.chat_prompt(cases.QUESTION), max_tokens=40, temperature=0)
    assert reply.tokens == SMOLLM["answer_tokens"].tolist()
    assert reply.text == SMOLLM["answer_text"]


def test_q8_weights_are_as_close_to_transformers_as_in_llama_cpp(smollm_q8):
    assert divergence(stoker.load(smollm_q8)) < 1.1 * SMOLLM["llama_cpp_q8_divergence"]


def test_every_format_is_as_close_to_its_exact_result_as_in_llama_cpp(generated):
    golden = np.load(cases.GOLDEN / "formats.npz")
    logits = stoker.load(generated).logits(cases.TINY_TOKENS)
    assert cases.mean_divergence(golden["logits"], logits) < 1.1 * golden["llama_cpp_divergence"]


@pytest.mark.parametrize(("index", "name"), list(enumerate(cases.TINY_CONFIGS)))
def test_a_tiny_checkpoint_gives_the_logits_of_transformers(tmp_path, monkeypatch, index, name):
    monkeypatch.setenv("STOKER_HOME", str(tmp_path / "home"))
    cases.write_tiny_checkpoint(tmp_path / "model", cases.TINY_CONFIGS[name])
    logits = stoker.load(f"{tmp_path / 'model'}:F32").logits(cases.TINY_TOKENS)
    # What is left is the rounding of keys and values to F16.
    np.testing.assert_allclose(logits[cases.TINY_ROWS], np.load(cases.GOLDEN / "tiny.npy")[index], atol=6e-3)


@pytest.mark.parametrize("source", ["smollm_q8", "smollm_f16"])
def test_a_real_model_has_the_same_bits_on_any_threads_chunks_and_target(request, source):
    path, tokens = request.getfixturevalue(source), SMOLLM["tokens"][:70]
    expected = stoker.load(path, threads=1).logits(tokens).tobytes()
    ways = [{"threads": 2}, {"threads": 3}, {"batch": 1}, {"batch": 23}]
    for way in ways + [{"target": target.name} for target in available_targets()[1:]]:
        assert stoker.load(path, **way).logits(tokens).tobytes() == expected, way
