"""gpt-oss's published template, and its turns, from a small model that writes what it is told to.

The turns are spelt as in OpenAI's guide to the Harmony format.
"""

import re
import sys

import numpy as np
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import Response
from support import servers
from support import structured_cases as cases
from support.openai_cases import CITY, WEATHER
from support.paths import TESTS
from support.rewriting import rewrite
from text.templates.published_templates import published_templates
from text.vocabularies import BYTE_LEVEL, build, controls, extended

import stoker
from stoker.server.protocols.openai.answers import Occasion
from stoker.server.protocols.openai.chat import ChatAnswer, ChatRequest
from stoker.server.protocols.openai.response_requests import ResponseRequest
from stoker.server.protocols.openai.responses import ResponseAnswer
from stoker.text.events import ReasoningDelta, TextDelta, ToolCallDelta
from stoker.text.harmony.reader import HarmonyReader
from stoker.text.templates.prompter import Prompter
from stoker.text.templates.template import ChatTemplate

MARKERS = ["<|return|>", "<|constrain|>", "<|channel|>", "<|start|>", "<|end|>", "<|message|>", "<|call|>"]
WORDS = ["analysis", "final", "commentary", "assistant", "▁to", "functions", ".weather", "▁json", '"}']
ASK = [{"role": "user", "content": "Hi"}]
NEXT = "<|end|><|start|>assistant"
THOUGHT = f"<|channel|>analysis<|message|>Hm 熊.{NEXT}"
FINAL = "<|channel|>final<|message|>"
ARGUMENTS = '{"city":"熊猫"}'
HEADERS = [
    "<|channel|>commentary to=functions.weather <|constrain|>json",
    "<|channel|>commentary to=functions.weather<|constrain|>json",
    "<|channel|>analysis to=functions.weather",
    " to=functions.weather<|channel|>commentary json",
    " to=functions.weather<|channel|>commentary <|constrain|>json",
]
CALL = f"{HEADERS[0]}<|message|>{ARGUMENTS}<|call|>"
TOKENIZER = build(extended(BYTE_LEVEL, [each for each in MARKERS if each not in BYTE_LEVEL["tokens"]], 3))


@pytest.fixture(scope="module")
def prompter():
    return Prompter(ChatTemplate(published_templates()["openai-gpt-oss-120b"], TOKENIZER))


@pytest.fixture(scope="module")
def model(generated, tmp_path_factory):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), *MARKERS, *WORDS]
    metadata = {
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [2, 3, 3, *[6] * 256, *[3] * len(MARKERS), *[1] * len(WORDS)],
        "tokenizer.ggml.scores": [0.0] * len(tokens),
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.chat_template": published_templates()["openai-gpt-oss-120b"],
        "llama.context_length": 4096,
    }
    tables = np.random.RandomState(0).normal(0, 0.05, (2, len(tokens), 256)).astype("f4")
    tensors = dict(zip(("token_embd.weight", "output.weight"), tables, strict=True))
    path = tmp_path_factory.mktemp("harmony") / "model.gguf"
    return stoker.load(rewrite(generated, path, metadata=metadata, tensors=tensors), 1, progress=False)


@pytest.fixture
def say(model, monkeypatch):
    def say(text, messages=ASK, **settings):
        cases.script(monkeypatch, model, text)
        return model.respond(messages, **{"seed": 1, "max_tokens": 300} | settings)

    return say


def prompt(prompter, messages, tools=None, **variables):
    return TOKENIZER.decode(prompter.encode(messages, tools, variables)[0], special=True)


def read(prompter, tokens, cut=False, tools=(WEATHER,)):
    """With no grammar: the reasoning, the answer, the arguments, and the reader."""
    reader = HarmonyReader(TOKENIZER, prompter.turn(ASK, list(tools), "auto", True, {})[1], ids="123")
    tokens = TOKENIZER.encode(tokens, parse_special=True) if isinstance(tokens, str) else tokens
    events = [event for token in tokens for event in reader.push(token)] + reader.finish(cut=cut)
    texts = ("".join(e.text for e in events if isinstance(e, kind)) for kind in (ReasoningDelta, TextDelta))
    return *texts, "".join(e.arguments for e in events if isinstance(e, ToolCallDelta)), reader


def calling(**more):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
    return [{"role": "assistant", "tool_calls": [call], **more}, {"role": "tool", "content": "Wet"}]


@pytest.mark.parametrize("kind", [cases.CONTROL, cases.VISIBLE])
def test_a_turn_ends_at_return_and_call_but_not_at_the_end_of_a_message(kind):
    vocabulary = extended(BYTE_LEVEL, [each for each in MARKERS if each not in BYTE_LEVEL["tokens"]], kind)
    tokenizer = build(vocabulary, eot_token_id=vocabulary["tokens"].index("<|end|>"))
    assert set(controls(tokenizer, tokenizer.end_tokens)) & set(MARKERS) == {"<|return|>", "<|call|>"}
    assert not controls(tokenizer, tokenizer.encode("".join(MARKERS)))


def test_the_history_has_reasoning_and_commentary_before_a_call_and_then_its_result(prompter):
    text = prompt(prompter, [*ASK, *calling(reasoning_content="Hm.", content="Wait.")], [WEATHER])
    assert text.endswith(
        f"<|start|>user<|message|>Hi{NEXT}<|channel|>analysis<|message|>Hm.{NEXT}"
        f"<|channel|>commentary<|message|>Wait.{NEXT}"
        ' to=functions.weather<|channel|>commentary json<|message|>{"city": "熊猫"}<|call|>'
        f'<|start|>functions.weather to=assistant<|channel|>commentary<|message|>"Wet"{NEXT}'
    )


def test_an_answer_drops_the_earlier_reasoning_and_keeps_the_commentary(prompter):
    answer = {"role": "assistant", "content": "Rain.", "reasoning_content": "Hm."}
    text = prompt(prompter, [*ASK, *calling(reasoning_content="Hm.", content="Wait."), answer, *ASK])
    assert "Hm." not in text
    assert "commentary<|message|>Wait.<|end|>" in text


def test_tools_without_a_description_or_with_a_number_as_the_default_of_a_choice(prompter):
    schema = {"properties": {"days": {"type": "integer", "enum": [1, 7], "default": 7}}}
    text = prompt(prompter, ASK, [cases.tool("forecast", schema), cases.tool("now", None)])
    assert "type forecast = (_: {\ndays?: number, // default: 7" in text
    assert "type now = () => any;" in text


@pytest.mark.parametrize(
    ("variables", "effort"),
    [
        ({}, "medium"),
        ({"enable_thinking": True}, "medium"),
        ({"enable_thinking": False}, "low"),
        ({"reasoning_effort": "high"}, "high"),
        ({"reasoning_effort": "xhigh"}, "high"),
        ({"reasoning_effort": "minimal"}, "low"),
    ],
)
def test_the_effort_is_one_that_the_model_knows(prompter, variables, effort):
    assert f"\nReasoning: {effort}\n" in prompt(prompter, ASK, **variables)


def test_any_other_effort_is_refused(prompter):
    with pytest.raises(stoker.StokerError, match=r"reasoning_effort should be one of .*'most'"):
        prompt(prompter, ASK, reasoning_effort="most")


def test_no_text_spells_a_marker(prompter):
    def marks(text):
        messages = [{"role": "system", "content": text}, *ASK, *calling(reasoning=text, content=text)]
        messages[-1]["content"] = text
        tools = [cases.tool("weather", CITY, description=text)]
        return controls(
            TOKENIZER, prompter.encode([*messages, {"role": "assistant", "content": text}], tools, {})[0]
        )

    assert marks("".join(MARKERS)) == marks("a")


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        (f"{THOUGHT}{FINAL}Yes.", ("Hm 熊.", "Yes.", "")),
        (f"{FINAL}Yes.<|end|>", ("", "Yes.", "")),
        (f"{THOUGHT}{THOUGHT}{FINAL}Yes.", ("Hm 熊.\n\nHm 熊.", "Yes.", "")),
        (f"<|channel|>commentary<|message|>Wait.{NEXT}{FINAL}Yes.", ("", "Wait.\n\nYes.", "")),
        ("<|channel|>final <|constrain|>json<|message|>{}", ("", "{}", "")),
        *((f"{THOUGHT}{header}<|message|>{ARGUMENTS}", ("Hm 熊.", "", ARGUMENTS)) for header in HEADERS),
        # How the model strays.
        (f"<|channel|>commentary to=assistant{THOUGHT}{FINAL}Yes.", ("Hm 熊.", "Yes.", "")),
        (f"<|channel|>analysis<|message|>Hm.{FINAL}Yes.", ("Hm.", "Yes.", "")),
        (f"{THOUGHT}<|channel|>final Yes, it is.", ("Hm 熊.", "Yes, it is.", "")),
        ("today, yes.", ("", "today, yes.", "")),
        (f"{FINAL}Yes.<|end|><|start|>user<|message|>More", ("", "Yes.", "")),
    ],
)
def test_a_turn_is_read_by_its_channels(prompter, turn, expected):
    *parts, reader = read(prompter, turn)
    assert (tuple(parts), reader.faults, reader.whole_calls) == (expected, [], bool(expected[2]))


@pytest.mark.parametrize("header", HEADERS)
def test_a_turn_that_is_cut_anywhere_shows_no_header(prompter, header):
    turn = f"<|channel|>analysis<|message|>Hm.{NEXT}<|channel|>commentary<|message|>Wait.{NEXT}{header}"
    tokens = TOKENIZER.encode(f'{turn}<|message|>{{"city":"Oslo"}}', parse_special=True)
    starts = [TOKENIZER.encode(f'{header}<|message|>{{"city":"Oslo"}}', parse_special=True), tokens]
    for cut in (each[:length] for each in starts for length in range(len(each))):
        *parts, reader = read(prompter, cut, cut=True)
        assert all(map(str.startswith, ("Hm.", "Wait.", '{"city":"Oslo"'), parts)), TOKENIZER.decode(cut)
        assert (reader.faults, reader.whole_calls) == ([], 0)


def test_an_answer_may_spell_the_markers(prompter):
    tokens = TOKENIZER.encode(FINAL, parse_special=True) + TOKENIZER.encode(THOUGHT + CALL)
    assert read(prompter, tokens)[:3] == ("", THOUGHT + CALL, "")


def test_any_tokens_are_read_as_text_without_markers(prompter):
    parts = [
        *MARKERS,
        "assistant",
        "final",
        "analysis",
        " to=",
        "functions.weather",
        "{",
        '"',
        "}",
        " ",
        "熊",
    ]
    chance = np.random.default_rng(0)
    reader_layout = prompter.turn(ASK, [WEATHER], "auto", True, {})[1]
    for _ in range(1500):
        reader = HarmonyReader(TOKENIZER, reader_layout, ids="1" * 20)
        start = chance.choice(["", HEADERS[0] + "<|message|>", FINAL])
        tokens = TOKENIZER.encode(start + "".join(chance.choice(parts, 9)), parse_special=True)
        events = [e for token in tokens for e in reader.push(token)] + reader.finish(
            cut=chance.random() < 0.5
        )
        assert not re.search(r"\\ud8|<\|", repr(events)), TOKENIZER.decode(tokens, special=True)


def test_a_message_to_a_tool_that_was_not_offered_is_kept_as_text(say):
    with pytest.warns(stoker.StokerWarning, match="no tool named 'browser.search'"):
        assert (
            say('<|channel|>analysis to=browser.search<|message|>{"query":"a"}<|call|>').text
            == '{"query":"a"}'
        )


def test_a_reply_streams_its_reasoning_and_then_its_answer(say, model):
    reply = say(f"{THOUGHT}{FINAL}Yes, Hm.<|return|>", stop=["Hm"], logprobs=0)
    events = list(reply.events())
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("Hm 熊.", "Yes, ", "stop")
    assert [event.text for event in events[:2]] == ["H", "m"]
    assert reply.outcome.reasoning_tokens == len(
        model.tokenizer.encode(THOUGHT.removesuffix("<|start|>assistant"), parse_special=True)
    )


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("header", HEADERS)
def test_a_call_with_its_recipient_in_either_place(say, header, choice):
    reply = say(f"{THOUGHT}{header}<|message|>{ARGUMENTS}<|call|>", tools=[WEATHER], tool_choice=choice)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("weather", ARGUMENTS)]
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("Hm 熊.", "", "tool_calls")


@pytest.mark.parametrize(
    ("wish", "choice"),
    [
        (CALL.replace("熊猫", "Rome"), "auto"),
        (CALL.replace("weather", "whether"), "auto"),
        (f"{FINAL}No.<|return|>", "required"),
        ("<|channel|>analysis<|message|>Again.", "required"),
    ],
)
def test_a_call_is_held_to_its_tool_after_the_reasoning(say, model, wish, choice):
    reply = say(THOUGHT + wish, tools=[WEATHER], tool_choice=choice, **cases.hasty(model))
    assert (reply.reasoning, reply.text) == ("Hm 熊.", "")
    (call,) = reply.tool_calls
    cases.validate(call.arguments, CITY)


@pytest.mark.parametrize("wish", [f"{FINAL}Rome<|return|>", CALL, f"{FINAL}{ARGUMENTS}{NEXT}{FINAL}More"])
def test_a_schema_holds_the_answer_and_not_the_reasoning(say, model, wish):
    reply = say(THOUGHT + wish, schema=CITY, **cases.hasty(model))
    assert (reply.reasoning, reply.finish_reason) == ("Hm 熊.", "stop")
    cases.validate(reply.text, CITY)


def test_with_tools_and_a_form_the_turn_is_a_call_or_such_an_answer(say):
    settings = {"tools": [WEATHER], "choices": ["yes", "no"]}
    assert say(THOUGHT + CALL, **settings).finish_reason == "tool_calls"
    assert say(f"{THOUGHT}{FINAL}never", **settings).text == "no"


def test_no_call_or_no_reasoning_if_that_is_asked(say):
    reply = say(THOUGHT + CALL, tools=[WEATHER], tool_choice="none", max_tokens=60)
    assert not reply.tool_calls
    assert "city" not in reply.text
    for variables in ({"enable_thinking": False}, {"reasoning_effort": "none"}):
        reply = say(THOUGHT, variables=variables, max_tokens=30, min_tokens=30)
        assert reply.text
        assert not reply.reasoning


def test_a_last_message_of_the_assistant_is_continued(say, prompter):
    thinks, answers = (
        [*ASK, {"role": "assistant", "reasoning_content": "Hm", "content": text}] for text in ("", '{"ci')
    )
    assert prompt(prompter, answers).endswith(f'assistant<|channel|>analysis<|message|>Hm{NEXT}{FINAL}{{"ci')
    reply = say(f", so.{NEXT}{FINAL}Yes.", thinks)
    assert (reply.reasoning, reply.text) == (", so.", "Yes.")
    assert say('ty":"Oslo"}', answers, schema=CITY).text == 'ty":"Oslo"}'
    with pytest.raises(stoker.StokerError, match="no call can be forced"):
        say("", answers, tools=[WEATHER], tool_choice="required")


def test_a_chat_gives_the_model_its_reasoning_back_with_a_result(model, monkeypatch):
    chat = stoker.Chat(model, tools=[WEATHER], seed=1)
    cases.script(monkeypatch, model, THOUGHT + CALL)
    (call,) = chat.send("Hi").tool_calls
    text = model.tokenizer.decode(
        model.internals.prompter.encode([*chat.messages, {"role": "tool", "content": "Wet"}], [WEATHER], {})[
            0
        ],
        special=True,
    )
    assert f"{THOUGHT} to=functions.{call.name}" in text


def test_the_server_s_chat_stream_and_response(model, monkeypatch):
    cases.script(monkeypatch, model, f"{THOUGHT}<|channel|>commentary<|message|>Wait.{NEXT}{CALL}")
    fields = {"messages": ASK, "tools": [WEATHER], "reasoning_effort": "high", "logprobs": True}
    state = ChatCompletionStreamState()
    for chunk in ChatAnswer(ChatRequest.model_validate(fields), Occasion(model, "a", "1", 0)).events():
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    choice = state.current_completion_snapshot.choices[0]
    assert (choice.message.reasoning_content, choice.message.content) == ("Hm 熊.", "Wait.")
    assert (choice.message.tool_calls[0].function.arguments, choice.finish_reason) == (
        ARGUMENTS,
        "tool_calls",
    )
    assert "".join(each.token for each in choice.logprobs.content) == "Wait."

    request = ResponseRequest.model_validate(
        {"input": ASK, "tools": [{"type": "function", **WEATHER["function"]}]}
    )
    response = Response.model_validate(ResponseAnswer(request, Occasion(model, "a", "1", 0)).whole())
    assert [item.type for item in response.output] == ["reasoning", "message", "function_call"]


_SCRIPTED_SERVER = f"""
import runpy, pytest
from support import structured_cases as cases
from stoker.server.registry import slots

def load(*arguments, load=slots._open):
    model = load(*arguments)
    cases.script(pytest.MonkeyPatch(), model, {THOUGHT + CALL!a})
    return model

slots._open = load
runpy.run_module("stoker", run_name="__main__")
"""


def test_a_call_and_its_result_over_http(model, monkeypatch):
    monkeypatch.setattr(servers, "STOKER", [sys.executable, "-c", _SCRIPTED_SERVER])
    with servers.serving("-m", model.path, "-a", "oss", "-t", 1, PYTHONPATH=str(TESTS)) as server:
        chat, asked = server.openai().chat.completions, {"model": "oss", "tools": [WEATHER]}
        message = chat.create(messages=ASK, **asked).choices[0].message
        assert (message.reasoning_content, message.content) == ("Hm 熊.", None)
        (call,) = message.tool_calls
        result = {"role": "tool", "tool_call_id": call.id, "content": "Wet"}
        *chunks, last = chat.create(
            messages=[*ASK, message, result], stream=True, stream_options={"include_usage": True}, **asked
        )
    deltas = [each for chunk in chunks for each in chunk.choices[0].delta.tool_calls or ()]
    assert "".join(each.function.arguments or "" for each in deltas) == call.function.arguments == ARGUMENTS
    history = [*ASK, message.model_dump(exclude_none=True), result]
    tokens = model.chat_prompt(history, tools=[WEATHER])
    assert last.usage.prompt_tokens == len(tokens)
    assert THOUGHT in model.tokenizer.decode(tokens, special=True)
