"""LFM2's calls in Python and Granite 3's list, beyond what `test_respond.py` asks of every dialect."""

import ast
import functools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import structured_cases as cases
from support.structured_cases import CONTROL, tool

import stoker
from stoker.text.tools.dialects.lfm2 import Lfm2
from stoker.text.tools.scanner import Scanner

TOOLS = [tool("f", {"type": "object", "additionalProperties": True}), tool("now", {})]
ASK = [{"role": "user", "content": "Hi"}]
START, END = "<|tool_call_start|>", "<|tool_call_end|>"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def models(generated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("listed")
    return functools.cache(lambda dialect: cases.load(generated, folder, dialect, CONTROL))


@pytest.fixture
def say(models, monkeypatch):
    def say(text, dialect="lfm2", **more):
        cases.script(monkeypatch, models(dialect), text)
        return models(dialect).respond(ASK, **{"tools": TOOLS, "seed": 1, "max_tokens": 300} | more)

    return say


def calls(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]


class Written(list):
    begin, write = staticmethod(len), list.append


@settings(max_examples=100)
@given(VALUES, st.sampled_from([repr, ascii, json.dumps]))
def test_what_python_writes_is_read_and_python_reads_what_is_written(value, spell):
    scanner, written = Scanner(), Written()
    reading = Lfm2().read(scanner, written)
    for character in f"[f(a={spell(value)})":
        scanner.text += character
        next(reading, None)
    assert json.loads("".join(written) + "}") == {"a": value}
    [call] = ast.parse(Lfm2().as_text([{"name": "f", "arguments": {"a": value}}]), mode="eval").body.elts
    assert ast.literal_eval(call.keywords[0].value) == value


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_several_calls_in_either_quotes(say, choice):
    reply = say(
        f"{START}[f(a='it\\'s', b=[True, None], c={{'d': \"北京\"}}), now()]{END}", tool_choice=choice
    )
    assert calls(reply) == [("f", {"a": "it's", "b": [True, None], "c": {"d": "北京"}}), ("now", {})]
    assert reply.text == ""


def test_text_may_follow_the_calls(say):
    reply = say(f"<think>Hm.</think>{START}[now()]{END}Checking.")
    assert (reply.reasoning, calls(reply), reply.text) == ("Hm.", [("now", {})], "Checking.")


@pytest.mark.parametrize("call", ["f(1)", "f(a=b)", "g()", "f(a='\\ud800')", "f(a='\\xzz')", "f(a='b"])
def test_a_malformed_call_is_kept_as_text(say, monkeypatch, call):
    cases.without_lazy_grammar(monkeypatch)
    with pytest.warns(stoker.StokerWarning):
        text = (reply := say(f"{START}[{call}]{END}")).text
    assert (reply.tool_calls, text) == ([], f"{START}[{call}]{END}")


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ("lfm2", f'{START}[f(a="{START}", b=False), now()]{END}'),
        (
            "granite3",
            f'<|tool_call|>[{{"name": "f", "arguments": {{"a": "{START}", "b": false}}}}, '
            '{"name": "now", "arguments": {}}]',
        ),
    ],
)
def test_earlier_calls_are_shown_as_the_model_writes_them(models, dialect, expected):
    made = [
        {"function": {"name": n, "arguments": a}} for n, a in (("f", {"a": START, "b": False}), ("now", {}))
    ]
    results = [{"role": "tool", "content": text} for text in "xy"]
    model = models(dialect)
    tokens = model.chat_prompt(
        [*ASK, {"role": "assistant", "content": "Wait.", "tool_calls": made}, *results]
    )
    assert model.tokenizer.decode(tokens, special=True).partition("Hi</s>")[2] == (
        f"<|start|>assistant:Wait.{expected}</s><|start|>tool:x</s><|start|>tool:y</s><|start|>assistant:"
    )
    assert tokens.count(*model.tokenizer.encode(cases.MARKERS[dialect][0], parse_special=True)) == 1


def test_granite_33_wraps_its_answer_after_reasoning(models, say):
    reply = say("<think>Hm.</think><response>Yes.</response>", "granite3", tools=None)
    assert (reply.reasoning, reply.text) == ("Hm.", "Yes.")
    assert say("Write <response>.", "granite3", tools=None).text == "Write <response>."
    prompt = models("granite3").chat_prompt(ASK, enable_thinking=True)
    assert "Think first." in models("granite3").tokenizer.decode(prompt)


def test_granite_32_reasons_between_two_sentences(generated, tmp_path, monkeypatch):
    first, second = "Here is my thought process:", "Here is my response:"
    template = cases.TEMPLATES["granite3"].replace("<response>", first + second).replace("think>", "")
    monkeypatch.setitem(cases.TEMPLATES, "granite3", template)
    model = cases.load(generated, tmp_path, "granite3", CONTROL)
    cases.script(monkeypatch, model, f"{first}\nHm.\n\n{second}\n\nYes.")
    reply = model.respond(ASK, seed=1, max_tokens=100)
    assert (reply.reasoning, reply.text) == ("Hm.", "Yes.")
