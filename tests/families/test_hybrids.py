"""Mamba-2 and short convolutions in the engine: whatever is shared, guessed or saved, the bits stay."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from families import tiny
from families.cases import CONFIGS
from support.rewriting import rewrite

import stoker

HYBRIDS = ["granite4-h-experts", "lfm2"]
SETTINGS = {"temperature": 0, "logprobs": 0, "max_tokens": 20, "min_tokens": 20}
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant: "


def load(path, **options):
    return stoker.load(path, 1, progress=False, **options)


def bits(reply):
    return [(choice.token, choice.logprob) for choice in reply.logprobs]


def alone(path, prompt):
    return bits(load(path).generate(prompt, speculate=False, **SETTINGS))


@pytest.mark.parametrize("name", HYBRIDS)
def test_replies_in_one_batch_are_those_alone(converted, name):
    model, prompts = load(converted(name), batch=16), [tiny.TOKENS[start : 3 * start] for start in (1, 9, 30)]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(bits, [model.generate(prompt, **SETTINGS) for prompt in prompts]))
    assert together == [alone(converted(name), prompt) for prompt in prompts]


@pytest.mark.parametrize("name", HYBRIDS)
def test_a_longer_prompt_goes_on_from_the_cached_state(converted, name):
    model, start = load(converted(name)), tiny.TOKENS[:70]
    prompt = [*start, *model.generate(start, **SETTINGS).tokens, 5, 6]
    reply = model.generate(prompt, **SETTINGS)
    assert bits(reply) == alone(converted(name), prompt)
    assert reply.usage.cached_tokens >= len(start)


@pytest.mark.parametrize("name", HYBRIDS)
def test_guesses_that_are_taken_back_leave_no_trace(converted, name):
    draft = load(tiny.convert(converted(name).parent, "Q8_0"))
    for guesser in (draft, load(converted("granite4"))):  # mostly right, and mostly wrong
        reply = load(converted(name), draft=guesser).generate(tiny.TOKENS[:9], **SETTINGS)
        assert bits(reply) == alone(converted(name), tiny.TOKENS[:9])
        assert reply.timings.drafted_tokens


@pytest.mark.parametrize("name", HYBRIDS)
def test_a_saved_conversation_goes_on_from_its_state(converted, name, tmp_path):
    path = rewrite(converted(name), tmp_path / "chat.gguf", metadata={"tokenizer.chat_template": TEMPLATE})
    first, second = (load(path).chat(regex="[a-z]{4}", temperature=0, logprobs=0) for _ in range(2))
    assert first.send("Hello").text
    first.save(tmp_path / "saved.chat")
    second.load(tmp_path / "saved.chat")
    reply = second.send("More")
    assert bits(reply) == bits(first.send("More"))
    assert reply.usage.cached_tokens > 5


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("granite4-h", {"mamba_n_groups": 2}, "several groups"),
        ("granite4-h", {"time_step_limit": [0, 0.1]}, "time_step_limit"),
        ("granite4-h", {"mamba_proj_bias": True}, "mamba_proj_bias"),
        ("granite4-h", {"mamba_n_heads": 7}, "a divisor of 128"),
        ("lfm2", {"conv_bias": True}, "conv_bias"),
        ("lfm2", {"layer_types": ["conv", "mamba", "conv"]}, "'mamba'"),
        ("lfm2moe", {"routed_scaling_factor": 2.0}, "do not add up to one"),
    ],
)
def test_a_setting_that_would_be_lost_is_refused(tmp_path, name, changes, cause):
    folder = tiny.write_checkpoint(tmp_path, CONFIGS[name] | changes, tiny.recorded(name)["shapes"])
    with pytest.raises(stoker.StokerError, match=cause):
        tiny.convert(folder)


def test_the_first_lfm2_configs_list_the_layers_that_attend(converted, tmp_path):
    config = {key: value for key, value in CONFIGS["lfm2"].items() if key != "layer_types"}
    folder = tiny.write_checkpoint(
        tmp_path, config | {"full_attn_idxs": [1]}, tiny.recorded("lfm2")["shapes"]
    )
    assert tiny.convert(folder).read_bytes() == converted("lfm2").read_bytes()
