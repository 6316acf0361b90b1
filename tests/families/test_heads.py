"""A model's own head guesses as transformers' does, and changes no token."""

import random
import shutil

import gguf
import numpy as np
import pytest
from families import heads, tiny
from families.cases import CONFIGS
from support.rewriting import rewrite

import stoker
from stoker.api import memory
from stoker.engine.engine import Advance
from stoker.engine.prompt import Prompt
from stoker.engine.sampler import Sampler
from stoker.engine.shortlist import Coverage
from stoker.engine.speculation import Lookup, Odds, Pace
from stoker.files.gguf import open_gguf
from stoker.system.memory import Room

NAMES = ["qwen35", "qwen35moe", "gemma4"]
# So hot that the shared noise decides, and a head of random weights is often right.
HOT = {"temperature": 6, "top_k": 0, "top_p": 1, "min_p": 0, "logprobs": 0, "min_tokens": 40, "seed": 5}


@pytest.fixture
def with_head(converted, tmp_path):
    def path_of(name):
        if name == "gemma4":
            (tmp_path / "MTP").mkdir()
            shutil.copy(heads.ASSISTANT_FILE, tmp_path / "MTP")
        return shutil.copy(converted(name), tmp_path)

    return path_of


@pytest.fixture
def eager(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(Odds, "pays_to_guess", lambda *_: rng.random() < 0.8)
    monkeypatch.setattr(Odds, "pays_to_check", lambda *_: rng.random() < 0.9)
    monkeypatch.setattr(Lookup, "propose", lambda *_: [])


class Recorder(list):
    def guess(self, logits, ahead):
        self.append(logits.copy())
        return heads.FIRST_GUESS, 0.0


def two_guesses(model, stream, tokens, counts, *, trims=False):
    """After steps of so many tokens, the last of which gives logits."""
    drafts = model.internals.runner.batcher._draft.drafts(seen := Recorder(), Prompt(tokens))
    for count in counts:
        is_last = stream.length + count == len(tokens) - 1
        (rows,) = model.internals.engine.step(
            [Advance(stream, tokens[stream.length :][:count], int(is_last))]
        )
        if trims:
            drafts.notice(rows[0])
        drafts.observe(stream, tokens)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Odds, "pays_to_guess", lambda *_: True)
        patch.setattr(Odds, "pays_to_check", lambda *_: True)
        assert drafts.propose(stream, tokens, 2, Pace()) == [heads.FIRST_GUESS] * 2
    return np.array(seen)


def is_golden(name, logits):
    with np.load(heads.GOLDEN / "guesses.npz") as expected:
        return np.abs(logits - expected[name]).max() < 2 * tiny.TOLERANCE < expected[name].std()


@pytest.mark.parametrize("counts", [[99], [70, 28, 1]])
@pytest.mark.parametrize("name", NAMES)
def test_its_logits_are_those_of_transformers(with_head, name, counts):
    model = stoker.load(with_head(name))
    assert is_golden(name, two_guesses(model, model.internals.engine.stream(), tiny.TOKENS, counts))


@pytest.mark.parametrize("name", NAMES)
def test_a_part_of_the_vocabulary_keeps_its_ids_and_logits(with_head, name, monkeypatch):
    monkeypatch.setattr(Coverage, "share", 1 / 2)
    model = stoker.load(with_head(name))
    logits = two_guesses(model, model.internals.engine.stream(), tiny.TOKENS, [99], trims=True)
    is_scored = logits > np.finfo(np.float32).min
    assert 0.4 < is_scored.mean() < 0.6
    with np.load(heads.GOLDEN / "guesses.npz") as expected:
        assert np.abs(logits - expected[name])[is_scored].max() < 2 * tiny.TOLERANCE


@pytest.mark.parametrize(
    "settings", [{"temperature": 0}, {"temperature": 0.1, "top_k": 0}, HOT | {"repetition_penalty": 1.5}]
)
def test_a_head_that_scores_fewer_tokens_than_a_draw_takes_changes_none(
    with_head, eager, monkeypatch, settings
):
    monkeypatch.setattr(Coverage, "share", 1 / 8)
    model, settings = stoker.load(with_head("qwen35")), {"seed": 5, "min_tokens": 40} | settings
    reply = model.generate(tiny.TOKENS[:9], 40, **settings)
    assert reply.tokens == model.generate(tiny.TOKENS[:9], 40, speculate=False, **settings).tokens
    assert reply.timings.drafted_tokens > 20


def as_ollamas(source, destination):
    """Undoes what `llama/compat/llama-ollama-compat.cpp` does to the head of a file from Ollama's library."""
    own = {
        "nextn.eh_proj.weight": "mtp.fc.weight",
        "nextn.enorm.weight": "mtp.pre_fc_norm_embedding.weight",
        "nextn.hnorm.weight": "mtp.pre_fc_norm_hidden.weight",
        "nextn.shared_head_norm.weight": "mtp.norm.weight",
    }
    tensors = {}
    for tensor in gguf.GGUFReader(source).tensors:
        if (name := tensor.name.removeprefix("blk.3.")) != tensor.name:
            is_norm = name.endswith(("_norm.weight", ".enorm.weight", ".hnorm.weight"))
            theirs = own.get(name, f"mtp.layers.0.{name}").replace("ffn_up_exps", "mlp.experts.0.up_proj")
            tensors |= {tensor.name: None, theirs: tensor.data - 1 if is_norm else tensor.data}
    keys = {"block_count": 3, "attention.head_count_kv": [0, 2, 0]}
    keys |= dict.fromkeys(["nextn_predict_layers", "attention.recurrent_layers", "full_attention_interval"])
    family = open_gguf(source).metadata["general.architecture"]
    return rewrite(source, destination, metadata={f"{family}.{x}": keys[x] for x in keys}, tensors=tensors)


def test_the_head_in_ollamas_layout_has_the_logits_of_transformers(converted, tmp_path):
    model = stoker.load(as_ollamas(converted("qwen35"), tmp_path / "blob"))
    assert is_golden("qwen35", two_guesses(model, model.internals.engine.stream(), tiny.TOKENS, [99]))


def test_ollamas_head_is_passed_over_if_its_experts_are_not_stacked(converted, tmp_path):
    model = stoker.load(as_ollamas(converted("qwen35moe"), tmp_path / "blob"))
    assert model.internals.runner.batcher._draft is None
    assert tiny.error(model.logits(tiny.TOKENS), tiny.recorded("qwen35moe")["logits"]) < tiny.TOLERANCE


def test_earlier_guesses_and_forks_leave_no_trace(with_head):
    model = stoker.load(with_head("qwen35"))
    stream = model.internals.engine.stream()
    two_guesses(model, stream, tiny.TOKENS[:64], [63])
    model.internals.engine.step([Advance(stream, tiny.TOKENS[63:64], 0)])
    model.internals.runner.batcher._draft.drafts(None, None).observe(stream, tiny.TOKENS)
    fork = stream.fork(64)
    two_guesses(model, stream, [*tiny.TOKENS[:64], 1, 2, 3], [2])
    assert is_golden("qwen35", two_guesses(model, fork, tiny.TOKENS, [35]))


@pytest.mark.parametrize("name", NAMES)
def test_replies_have_the_bits_of_plain_ones_across_turns(converted, with_head, eager, name):
    plain, model, prompt = (
        stoker.load(converted(name)),
        stoker.load(with_head(name), batch=32),
        tiny.TOKENS[:70],
    )
    for turn in range(3):  # the second goes on from a reply that the head did not see
        expected = plain.generate(prompt, 40, speculate=False, **HOT)
        reply = model.generate(prompt, 40, speculate=turn != 1, **HOT)
        assert reply.logprobs == expected.logprobs
        assert turn == 1 or 0 < reply.timings.accepted_tokens < reply.timings.drafted_tokens
        prompt = [*prompt, *reply.tokens, 3, 4]
    assert reply.usage.cached_tokens > 100


def test_a_head_that_is_always_wrong_is_seldom_asked_and_never_checked(with_head, monkeypatch):
    asked = []
    monkeypatch.setattr(Sampler, "guess", lambda *_: asked.append(1) or (heads.FIRST_GUESS, 0.0))
    monkeypatch.setattr(Pace, "record", lambda *_: None)  # so that no clock decides
    monkeypatch.setattr(Lookup, "propose", lambda *_: [])
    model, settings = stoker.load(with_head("qwen35")), HOT | {"logit_bias": {heads.FIRST_GUESS: -100}}
    counts = []
    for _ in range(3):
        asked.clear()
        reply = model.generate([1, 2], 100, **settings | {"min_tokens": 100})
        counts.append((len(reply.tokens), len(asked), reply.timings.drafted_tokens))
    assert counts[0][2] > 10
    assert counts[2] == (100, 100 // 17, 0)


def test_two_replies_guess_side_by_side(with_head, eager):
    model, prompts = stoker.load(with_head("qwen35")), [tiny.TOKENS[:30], tiny.TOKENS[40:45]]
    expected = [model.generate(each, 40, speculate=False, cache=False, **HOT).tokens for each in prompts]
    replies = [model.generate(each, 40, **HOT) for each in prompts]
    assert [reply.tokens for reply in replies] == expected
    assert all(reply.timings.accepted_tokens for reply in replies)


def test_a_head_can_be_named_and_must_be_the_models_own(converted, eager):
    model = stoker.load(converted("gemma4"), draft=heads.ASSISTANT_FILE)
    assert model.generate([1, 2], 40, **HOT).timings.accepted_tokens
    with pytest.raises(stoker.InputError, match="the head of another model"):
        stoker.load(converted("gemma4-experts"), draft=heads.ASSISTANT_FILE)


def test_a_damaged_head_is_left_out_with_a_warning(converted, tmp_path):
    path = rewrite(converted("qwen35"), tmp_path / "cut.gguf", tensors={"blk.3.nextn.hnorm.weight": None})
    with pytest.warns(stoker.StokerWarning, match="hnorm.*runs without its head"):
        model = stoker.load(path)
    assert tiny.error(model.logits(tiny.TOKENS), tiny.recorded("qwen35")["logits"]) < tiny.TOLERANCE


def test_a_checkpoint_without_its_whole_head_converts_without_it(tmp_path):
    shapes = {name: x for name, x in tiny.recorded("qwen35")["shapes"].items() if name != "mtp.norm.weight"}
    model = stoker.load(tiny.convert(tiny.write_checkpoint(tmp_path, CONFIGS["qwen35"], shapes)))
    assert (model.metadata["qwen35.block_count"], model.internals.runner.batcher._draft) == (3, None)


def test_a_head_that_does_not_fit_beside_the_model_is_left_out(converted, monkeypatch):
    def loaded_within(nbytes):
        monkeypatch.setattr(memory, "_room", lambda: Room(nbytes, nbytes, "the limit"))
        return stoker.load(path)

    path = converted("qwen35")
    head = stoker.load(path).internals.runner.batcher._draft
    expected = stoker.load(path).generate([1, 2], 3, temperature=0).tokens
    with pytest.warns(stoker.StokerWarning, match="read from the disk"):
        models = [loaded_within(nbytes) for nbytes in [*range(600_000, 1_200_000, 40_000), 10**9]]
    has_head = [isinstance(model.internals.runner.batcher._draft, type(head)) for model in models]
    assert (has_head[0], has_head[-1], has_head) == (False, True, sorted(has_head))
    assert all(model.generate([1, 2], 3, temperature=0).tokens == expected for model in models)
