"""Every ordinary order of roles, with the published templates of the families that Stoker runs."""

import functools
import json
import re

import pytest
from text.templates.published_templates import published_templates
from text.vocabularies import BYTE_LEVEL, build, controls, extended

from stoker.text.templates.prompter import Prompter
from stoker.text.templates.template import ChatTemplate

CHATML = r"<\|im_start\|>assistant\n(<think>\s*(</think>\s*)?)?"
DEEPSEEK = r"<｜Assistant｜><think>\n(</think>)?"
GEMMA4 = r"(<\|turn>model\n|<tool_response\|>)(<\|channel>thought\n<channel\|>)?"
GLM = r"<\|assistant\|>(\n|<think>)?"
GRANITE = r"<\|start_of_role\|>assistant<\|end_of_role\|>"
HARMONY = r"<\|start\|>assistant"
LLAMA = r"<\|start_header_id\|>assistant<\|end_header_id\|>\n\n"
MISTRAL = r"\[/INST\]|\[/TOOL_RESULTS\]"
PHI = r"<\|assistant\|>\n"
# With how a prompt ends when the model's turn is open.
OURS = {
    "HuggingFaceTB-SmolLM3-3B": CHATML,
    "Mistral-Small-3.2-24B-Instruct-2506": MISTRAL,
    "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use": CHATML,
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": CHATML,
    "Qwen-QwQ-32B": CHATML,
    "Qwen-Qwen2.5-7B-Instruct": CHATML,
    "Qwen-Qwen3-0.6B": CHATML,
    "Qwen3-Coder": CHATML,
    "Qwen3.5-4B": CHATML,
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": DEEPSEEK,
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": DEEPSEEK,
    "ggml-vocab-gemma-4": GEMMA4,
    "ggml-vocab-phi-3": PHI,
    "ggml-vocab-qwen2": CHATML,
    "google-gemma-2-2b-it": r"<start_of_turn>model\n",
    "google-gemma-4-31B-it": GEMMA4,
    "llama-cpp-deepseek-r1": DEEPSEEK,
    "meta-llama-Llama-3.1-8B-Instruct": LLAMA,
    "meta-llama-Llama-3.2-3B-Instruct": LLAMA,
    "meta-llama-Llama-3.3-70B-Instruct": LLAMA,
    "microsoft-Phi-3.5-mini-instruct": PHI,
    "mistralai-Ministral-3-14B-Reasoning-2512": MISTRAL,
    "mistralai-Mistral-Nemo-Instruct-2407": MISTRAL,
    "openai-gpt-oss-120b": HARMONY,
    "unsloth-mistral-Devstral-Small-2507": MISTRAL,
    **dict.fromkeys(("GLM-4.6", "GLM-4.7-Flash"), GLM),
    **dict.fromkeys(("LFM2-8B-A1B", "LFM2.5-8B-A1B", "LFM2.5-Instruct"), CHATML),
    **dict.fromkeys((f"ibm-granite-granite-{each}" for each in ("3.3-2B-Instruct", "4.0", "4.1")), GRANITE),
    # Those that only TRL has.
    **dict.fromkeys(("qwen3_6", "qwen3_8", "qwen3_coder_next", "qwen3_thinking_2507", "smollm2"), CHATML),
    **dict.fromkeys(("gemma4_v2", "gemma4_v10"), GEMMA4),
    **dict.fromkeys(("mistral", "mistral_v3", "mistral_medium_3_5"), MISTRAL),
    "qwen3_vl": CHATML,
    "gptoss": HARMONY,
    "gemma3": r"<start_of_turn>model\n",
    "llama3": LLAMA,
    "phi4": r"<\|im_start\|>assistant<\|im_sep\|>",
    "phi4_mini": r"<\|assistant\|>",
}
UNLED = set(OURS) - {"GLM-4.6"}  # whose turn gets the line end that its template leaves to the model
NEMO = "mistralai-Mistral-Nemo-Instruct-2407"  # it moves the system prompt to the last message
SMALL, MINISTRAL = "Mistral-Small-3.2-24B-Instruct-2506", "mistralai-Ministral-3-14B-Reasoning-2512"
GEMMA, FIRST_GEMMA = "google-gemma-4-31B-it", "ggml-vocab-gemma-4"
QWEN3, QWEN35, LLAMA31 = "Qwen-Qwen3-0.6B", "Qwen3.5-4B", "meta-llama-Llama-3.1-8B-Instruct"
# S system, D developer, U user, A assistant, E its empty reply, C its call, M text and a call, P two calls,
# T a result.
SHAPES = [
    *("U", "S", "SU", "DU", "SUAU", "SSU", "SDU", "DSU", "SSSSSU"),
    *("US", "USU", "USAU", "UASU", "SUADU", "SUASSU", "SUAUS", "SUASUASU", "SUCTS", "SUCTSAU"),
    *("UU", "SUUUAUU", "AU", "SAU", "SSAAUAU", "UAAU", "UEU", "UAEU"),
    *("UCT", "SUCTAU", "UCTU", "SUCTUCTUAU", "UCU", "UCTCT", "UPTT", "UPTTU", "UPTTAU"),
    *("UMT", "SUMTAU", "UMTMT", "UMTU", "UACT", "UACTAU", "UCTACT", "SAUMTU", "SCT", "STAU", "UATU"),
    *("CU", "T", "UCTT", "UCST", "UC"),
]
TURN_MARKERS = [
    *("<|im_start|>", "<|im_end|>", "<|turn>", "<turn|>", "<start_of_turn>", "<end_of_turn>", "<|eot_id|>"),
    *("<|start_header_id|>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[TOOL_RESULTS]", "<|user|>", "<|end|>"),
    *("<｜User｜>", "<|tool_call>", "<|tool_response>", "<tool_response|>", '<|"|>'),
    *("<|start_of_role|>", "<|end_of_role|>"),
]
TOKENIZER = build(extended(BYTE_LEVEL, sorted(set(TURN_MARKERS) - set(BYTE_LEVEL["tokens"])), 3))
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}}
TOOLS = [
    {"type": "function", "function": {"name": "sky", "description": "Weather.", "parameters": PARAMETERS}}
]
ROLES = {"S": "system", "D": "developer", "U": "user", "T": "tool"}


@functools.cache
def prompter(name):
    return Prompter(template(name))


@functools.cache
def template(name):
    sources = published_templates()
    if name.endswith("tool_use"):  # a model's second template, beside one like Qwen 2's
        return ChatTemplate(sources["ggml-vocab-qwen2"], TOKENIZER, tool_source=sources[name])
    return ChatTemplate(sources[name], TOKENIZER)


def prompt(prompter, messages, tools=None, opens=True, **variables):
    return TOKENIZER.decode(prompter.encode(messages, tools, variables, opens=opens)[0], special=True)


def conversation(shape, more=""):
    """The messages, and their texts in order. The second of two calls may come after the first's result."""
    messages, texts, waiting = [], [], []
    for index, letter in enumerate(shape):
        message = {"role": ROLES.get(letter, "assistant"), "content": "" if letter == "E" else None}
        if letter not in "CPE":
            texts.append(f"said{index}.")
            message["content"] = texts[-1] + more
        if letter in "CMP":
            texts.append(f"city{index}.")
            waiting = [f"call{index:03}x{n}" for n in range(1 + (letter == "P"))]
            function = {"name": "sky", "arguments": json.dumps({"city": texts[-1] + more})}
            message["tool_calls"] = [{"id": id, "type": "function", "function": function} for id in waiting]
        if letter == "T":
            message["tool_call_id"] = waiting.pop(0) if waiting else "abcdefghi"
        messages.append(message)
    return messages, texts


def in_order(text, parts):
    return bool(re.search(".*".join(map(re.escape, parts)), text, re.DOTALL))


def said(role, text, **more):
    return {"role": role, "content": text, **more}


@pytest.mark.parametrize("tools", [None, TOOLS], ids=["plain", "tools"])
@pytest.mark.parametrize("name", OURS)
def test_every_text_arrives_once_and_in_order_and_the_model_s_turn_opens(name, tools):
    for shape in SHAPES:
        messages, texts = conversation(shape)
        text = prompt(prompter(name), messages, tools)
        moved = len(shape) - len(shape.lstrip("SD")) if name == NEMO else 0
        assert in_order(text, texts[moved:]), (shape, text)
        assert all(text.count(each) == 1 for each in texts if each.startswith("said")), (shape, text)
        assert re.search(rf"({OURS[name]})\Z", text), (shape, text)
        assert ("Weather." in text) == bool(tools), (shape, text)


@pytest.mark.parametrize(
    ("names", "shapes", "tools"),
    [
        (UNLED, ["U", "UAU"], None),
        (UNLED - {"google-gemma-2-2b-it", "ggml-vocab-phi-3", "mistral_v3"}, ["SU", "SUAU"], None),
        ([QWEN3, LLAMA31, GEMMA], ["SSU", "US", "SUASU", "UU", "SAU"], None),
        ([QWEN3, QWEN35, LLAMA31, GEMMA], ["SUCT", "UCTU", "UCTCTAU", "UUAU"], TOOLS),
        ([QWEN3, QWEN35, MINISTRAL], ["SUMT", "UPTTAU"], TOOLS),
        ([SMALL, NEMO], ["UCT", "UPTTAU"], TOOLS),
        ([QWEN3, QWEN35], ["AU", "UAAU", "UACT", "UEU"], TOOLS),
        ([GEMMA], ["DU", "UADU"], None),
        (["gemma4_v10", "mistral_medium_3_5"], ["SAU", "UAAU"], None),
    ],
)
def test_what_a_template_writes_whole_is_left_as_it_is(names, shapes, tools):
    for name in names:
        for shape in shapes:
            messages = conversation(shape)[0]
            assert prompt(prompter(name), messages, tools) == template(name).render(messages, tools=tools)


@pytest.mark.parametrize("name", sorted(set(OURS) - {NEMO}))
def test_a_prompt_up_to_its_last_text_begins_the_next(name):
    """These have no tools, which Mistral moves, nor an answer after the question, which Qwen rewrites."""
    for shape, more in [("SSU", "AU"), ("SUS", "AU"), ("SUASU", "ASU"), ("SAUU", "AUU"), ("UMTU", "AU")]:
        messages, texts = conversation(shape)
        start = "".join(prompt(prompter(name), messages).partition(texts[-1])[:2])
        assert prompt(prompter(name), conversation(shape + more)[0]).startswith(start), shape


@pytest.mark.parametrize("name", OURS)
def test_no_text_spells_a_control_token_wherever_it_is_moved(name):
    def marks(shape, more):
        return controls(TOKENIZER, prompter(name).encode(conversation(shape, more)[0], TOOLS, {})[0])

    for shape in ("SSAUUSU", "UMTSUACTAU", "STAUPTT", "UA"):
        assert marks(shape, "".join(TURN_MARKERS)) == marks(shape, "a") != []


CALL = '<|tool_call>call:sky{city:<|"|>city1.<|"|>}<tool_call|>'
RESULT = '<|tool_response>response:sky{value:<|"|>said2.<|"|>}<tool_response|>'


@pytest.mark.parametrize(
    ("name", "shape", "end"),
    [
        (
            "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
            "SDU",
            "said0.\n\nsaid1.<｜User｜>said2.<｜Assistant｜><think>\n",
        ),
        (NEMO, "AUUS", "[INST][/INST]said0.</s>[INST]said1.\n\nsaid2.\n\nsaid3.[/INST]"),
        (MINISTRAL, "UCTU", "said2.[/TOOL_RESULTS] </s>[INST]said3.[/INST]"),
        (
            SMALL,
            "UMT",
            '[/INST]said1.[TOOL_CALLS]sky[CALL_ID]call001x0[ARGS]{"city": "city1."}</s>'
            "[TOOL_RESULTS]call001x0[TOOL_CONTENT]said2.[/TOOL_RESULTS]",
        ),
        (GEMMA, "UMT", f"<|turn>model\nsaid1.{CALL}{RESULT}"),
        (FIRST_GEMMA, "UMT", f"<|turn>model\nsaid1.{CALL}{RESULT}"),
        (FIRST_GEMMA, "UCTAU", f"\n{CALL}{RESULT}said3.<turn|>\n<|turn>user\nsaid4.<turn|>\n<|turn>model\n"),
    ],
)
def test_the_prompt_is_in_the_model_s_own_form(name, shape, end):
    variables = {"enable_thinking": True} if "gemma" in name else {}
    assert prompt(prompter(name), conversation(shape)[0], **variables).endswith(end)


def test_a_greeting_is_not_taken_for_the_user_s_words():
    text = prompt(prompter(LLAMA31), conversation("AU")[0], TOOLS)
    assert "<|start_header_id|>assistant<|end_header_id|>\n\nsaid0.<|eot_id|>" in text


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ('{"temp_c": 18.5, "sky": ["<turn|>"]}', '{sky:[<|"|><turn|><|"|>],temp_c:18.5}'),
        *(
            (text, f'{{value:<|"|>{text}<|"|>}}')
            for text in ("[DIR] a", "0.12345678901234567890", "1e999", "NaN", '{"a": 1, "a": 2}', r'"\ud800"')
        ),
    ],
)
def test_gemma_s_first_template_shows_a_result_as_data_if_that_loses_nothing(result, shown):
    messages = conversation("UCT")[0]
    messages[-1]["content"] = result
    assert f"{CALL}<|tool_response>response:sky{shown}<tool_response|>" in prompt(
        prompter(FIRST_GEMMA), messages
    )


@pytest.mark.parametrize("name", [GEMMA, FIRST_GEMMA, LLAMA31])
@pytest.mark.parametrize("ids", [("x", "y"), (None, None), ("", "")])
def test_each_result_goes_with_its_own_call(name, ids):
    calls = [{"id": id, "function": {"name": f, "arguments": "{}"}} for id, f in zip(ids, ("sun", "moon"))]  # noqa: B905
    results = [said("tool", text, tool_call_id=id) for id, text in zip(ids, ("hot", "cold"), strict=True)]
    order = -1 if ids[0] else 1
    messages = [said("user", "?"), said("assistant", None, tool_calls=calls), *results[::order]]
    text = prompt(prompter(name), messages)
    if name == LLAMA31:
        assert in_order(text, ["sun", "hot", "moon", "cold"])
    else:
        assert 'response:sun{value:<|"|>hot' in text
        assert 'response:moon{value:<|"|>cold' in text


@pytest.mark.parametrize("name", OURS)
def test_a_call_that_was_cut_short_is_shown_as_far_as_it_went(name):
    messages = conversation("UCT")[0]
    messages[1]["tool_calls"][0]["function"]["arguments"] = '{"city": "Reykjav'
    assert in_order(prompt(prompter(name), messages, TOOLS), ["said0.", "sky", "Reykjav", "said2."])


@pytest.mark.parametrize("name", OURS)
def test_a_last_message_of_the_assistant_is_continued(name):
    for shape in ("", "SU", "UMT", "UA"):
        messages = [*conversation(shape)[0], said("assistant", "")]
        start = prompt(prompter(name), messages)
        assert re.search(rf"({OURS[name]})\Z", start)
        messages[-1]["content"] = "It is "
        closing = "\n</think>\n\n" if start.endswith("<think>\n") else ""
        closing += "</think>" * start.endswith("<think>")
        closing += "<|channel|>final<|message|>" * (OURS[name] == HARMONY)
        assert prompt(prompter(name), messages) == f"{start}{closing}It is "


@pytest.mark.parametrize("name", [QWEN3, QWEN35])
@pytest.mark.parametrize(
    ("begun", "end", "state"),
    [
        ({"reasoning_content": "Hm", "content": "Yes"}, "<think>\nHm\n</think>\n\nYes", "closed"),
        ({"reasoning_content": "Hm"}, "<think>\nHm", "open"),
        ({"content": "<think>\nHm"}, "<think>\nHm", "open"),
        ({"content": "<think>\nHm\n</think>\n\nYes"}, "<think>\nHm\n</think>\n\nYes", "closed"),
    ],
)
def test_a_reply_goes_on_in_its_reasoning_or_after_it(name, begun, end, state):
    tokens, thinking = prompter(name).encode([said("user", "?"), {"role": "assistant", **begun}], None, {})
    assert TOKENIZER.decode(tokens, special=True).endswith(f"<|im_start|>assistant\n{end}")
    assert thinking.state == state
