"""Adapters over one base: what they share, and what they never do."""

import warnings

import numpy as np
import pytest
from families import tiny
from families.cases import CONFIGS
from support import adapter_cases

import stoker
from stoker.api.likelihood import prompt_logprobs
from stoker.devices.cpu.targets import available_targets

PROMPT = tiny.TOKENS[:70]
TEMPLATE = "{% for m in messages %}[{{ m.role }}: {{ m.content }}]{% endfor %}"


def family(name, folder):
    """A Q8_0 base, and adapters of different ranks on different matrices."""
    shapes = tiny.recorded(name)["shapes"]
    modules = adapter_cases.linear_modules(shapes)
    with warnings.catch_warnings(action="ignore"):
        base = tiny.convert(tiny.write_checkpoint(folder / "base", CONFIGS[name], shapes), "Q8_0")
    return base, [
        adapter_cases.write_adapter(
            folder / seed,
            {"lora_alpha": 2},
            adapter_cases.factors(dict(list(modules.items())[::step]), rank, seed),
        )
        for seed, rank, step in (("narrow", 2, 3), ("wide", 20, 1))
    ]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return family("qwen3", tmp_path_factory.mktemp("adapters"))


def load(path, threads=1, **options):
    return stoker.load(path, threads, progress=False, **options)


def ask(model, prompt=PROMPT, count=12):
    return model.generate(prompt, count, min_tokens=count, seed=3, logprobs=0)


def bits(reply):
    return tuple((choice.token, choice.logprob) for choice in reply.logprobs)


@pytest.mark.parametrize("name", ["qwen3", "qwen35", "phi3"])
def test_a_reply_has_the_same_bits_whatever_shares_its_batch(name, tmp_path):
    """That of Phi-3 outgrows LongRoPE's short factors, and is computed again."""
    (path, adapters), prompt = family(name, tmp_path), PROMPT[:58]
    chosen = [{}, {"lora": adapters[0]}, {"lora": adapters[1]}, {"lora": adapters[1], "lora_scale": 0.5}]
    alone = [bits(ask(load(path, **options), prompt)) for options in chosen]
    assert len(set(alone)) == len(chosen)
    base = load(path, 3, batch=48, target=available_targets()[-1].name)
    models = [base.with_lora(**options) if options else base for options in chosen]
    replies = [ask(model, prompt) for model in models]
    assert [bits(reply) for reply in replies] == alone
    assert max(base.statistics().steps) >= 3
    tokens = [token for token, _ in alone[2]]
    whole = models[2].logits([*prompt, *tokens[:-1]])[-1].astype(float)
    assert whole[tokens[-1]] - np.log(np.exp(whole).sum()) == pytest.approx(alone[2][-1][1], abs=1e-4)


def test_only_the_same_adapter_at_the_same_scale_finds_cached_state(files):
    path, (narrow, wide) = files
    base = load(path)
    models = [base, base.with_lora(narrow), base.with_lora(wide), base.with_lora(wide, 2)]
    assert [ask(model).usage.cached_tokens for model in models] == [0] * 4
    again = [models[1].with_lora(None), models[2].with_lora(narrow), base.with_lora(wide), models[3]]
    assert [ask(model).usage.cached_tokens for model in again] == [len(PROMPT) - 1] * 4


def test_a_scale_of_zero_gives_the_base_and_a_prompts_logprobs_are_the_adapters(files):
    path, (_, wide) = files
    base = load(path)
    assert (base.with_lora(wide, 0).logits(PROMPT) == base.logits(PROMPT)).all()
    adapted = base.with_lora(wide)
    token, logprob = bits(ask(adapted))[0]
    assert prompt_logprobs(adapted, [*PROMPT, token], 0)[-1].logprob == logprob
    with pytest.raises(stoker.InputError, match="lora_scale is for an adapter"):
        load(path, lora_scale=2)
    with pytest.raises(stoker.InputError, match="lora_scale"):
        base.with_lora(wide, float("nan"))


def test_a_saved_conversations_state_serves_only_its_own_adapter(files, tmp_path):
    path, (narrow, wide) = files

    def cached(saved, options):
        (chat := load(path, **options).chat(max_tokens=1)).load(saved)
        return chat.send("More").usage.cached_tokens

    for saver, others in (
        ({"lora": wide}, [{}, {"lora": narrow}, {"lora": wide, "lora_scale": 2}]),
        ({}, [{"lora": wide}]),
    ):
        chat = load(path, **saver).chat(max_tokens=4)
        list(chat.send("Hello there"))
        chat.save(saved := tmp_path / f"{len(others)}.chat")
        assert cached(saved, saver) > 10
        for options in others:
            with pytest.warns(match="with another LoRA adapter or scale"):
                assert cached(saved, options) == 0


def test_an_adapter_brings_the_chat_template_that_was_saved_with_it(tmp_path):
    path, (narrow, wide) = family("qwen3", tmp_path)
    (wide / "chat_template.jinja").write_text(TEMPLATE)
    base, messages = load(path), [{"role": "user", "content": "Hi"}]
    usual = base.chat_prompt(messages)
    adapted = base.with_lora(wide)
    assert adapted.tokenizer.decode(adapted.chat_prompt(messages)) == "[user: Hi]"
    assert base.chat_prompt(messages) == adapted.with_lora(narrow).chat_prompt(messages) == usual
