import functools
import json
import random
import re

import pytest
from support import structured_cases as cases
from support.structured_cases import CONTROL, VISIBLE, tool

import stoker
from stoker.api.reply import Outcome, Reply, Usage
from stoker.engine.sampler import Sampler
from stoker.text.events import ReasoningDelta, TextDelta, ToolCallDelta
from stoker.text.grammar import matcher

ASK = [{"role": "user", "content": "Hi"}]
ARGUMENTS = {
    "count": -3,
    "deep": {"a": [1.5, None, True, 'x"}\\']},
    "maybe": None,
    "on": False,
    "text": '熊猫 "a"\n\n{b}, </ <\n',
    "zip": "12",
}
TYPES = ["integer", "object", ["string", "null"], "boolean", "string", "string"]
SCHEMA = {"type": "object", "properties": {k: {"type": t} for k, t in zip(ARGUMENTS, TYPES, strict=True)}}
TOOLS = [tool("f", SCHEMA, description="查询库存 <5 & 在售"), tool("now", {})]
DIALECTS = ["hermes", "qwen35", "llama", "gemma", "mistral", "mistral_list", "lfm2", "granite3"]
CALL = '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>'


@pytest.fixture(scope="module")
def models(generated, tmp_path_factory):
    return functools.cache(functools.partial(cases.load, generated, tmp_path_factory.mktemp("respond")))


@pytest.fixture
def say(models, monkeypatch):
    def say(text, dialect="hermes", kind=VISIBLE, messages=ASK, **settings):
        cases.script(monkeypatch, models(dialect, kind), text)
        return models(dialect, kind).respond(
            messages, **{"tools": TOOLS, "seed": 1, "max_tokens": 400} | settings
        )

    return say


def called(name, arguments):
    call = {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def prompt(model, messages, **more):
    return model.tokenizer.decode(model.chat_prompt(messages, **more), special=True)


def written(model, name, arguments):
    text = prompt(model, [*ASK, called(name, arguments)], add_generation_prompt=False)
    return text.partition("assistant:")[2].removesuffix("</s>")


def calls(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]


@pytest.mark.parametrize("kind", [VISIBLE, CONTROL, None])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_call_as_the_template_writes_it_is_read_back_and_may_be_forced(models, say, dialect, kind):
    model = models(dialect, kind)
    text = written(model, "f", json.dumps(ARGUMENTS))
    assert text == written(model, "f", ARGUMENTS)
    for choice in ("auto", "required"):
        reply = say(text, dialect, kind, tool_choice=choice)
        assert (calls(reply), reply.text, reply.finish_reason) == ([("f", ARGUMENTS)], "", "tool_calls")
        deltas = list(reply.events())
        assert len(deltas) > 15
        assert "".join(delta.arguments for delta in deltas) == reply.tool_calls[0].arguments
    (call,) = reply.message["tool_calls"]
    assert text in prompt(model, [*ASK, reply.message | {"tool_calls": [call | {"id": "1"}]}])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_forced_calls_of_a_random_model_are_valid(models, dialect):
    model, chance, checked = models(dialect, VISIBLE), random.Random(dialect), 0
    for seed in range(16):
        schema = cases.random_object(chance) | cases.CHAIN
        try:
            reply = model.respond(
                ASK,
                300,
                tools=[tool("f", schema), tool("g", {})],
                tool_choice=tool("f", None),
                variables={"think": False},
                seed=seed,
                **cases.hasty(model),
            )
        except stoker.InputError as error:
            assert re.search("oneOf|allOf|prefixItems|maxProperties|[Uu]nsatisfiable", str(error))  # noqa: PT017
            continue
        if reply.finish_reason != "length":
            [call] = reply.tool_calls
            cases.validate(call.arguments, schema)
            checked += call.name == "f"
    assert checked > 7


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("kind", [VISIBLE, CONTROL, None])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_tool_is_enforced_once_the_model_calls_it(models, say, dialect, kind, strict):
    schema = {"properties": {"n": {"enum": [7]}}, "required": ["n"]}
    settings = {"tools": [tool("f", schema, strict=strict)], "parallel_tool_calls": False}
    wrong = [("f", {"n": 8}), ("f", {"properties": {"n": 7}}), ("f", {}), ("g", {"n": 7})]
    for name, arguments in wrong[: 3 if dialect == "llama" else 4]:  # there, the last is an answer in JSON
        reply = say(written(models(dialect, kind), name, arguments), dialect, kind, **settings)
        assert (calls(reply), reply.text) == ([("f", {"n": 7})], "")
    assert say("No <need.", dialect, kind, **settings).text == "No <need."


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_calls_that_a_random_model_begins_are_valid(models, say, dialect):
    model, chance, checked = models(dialect, VISIBLE), random.Random(dialect), 0
    start = cases.MARKERS[dialect][0]
    for seed in range(16):
        schema = cases.random_object(chance) | cases.CHAIN
        settings = {"tools": [tool("f", schema)], "parallel_tool_calls": False, **cases.hasty(model)}
        reply = say(start, dialect, seed=seed, max_tokens=250, **settings)
        in_full = not re.search("oneOf|allOf|prefixItems|maxProperties", json.dumps(schema))
        if reply.finish_reason != "length":
            [call] = reply.tool_calls
            cases.validate(call.arguments, schema if in_full else {"required": schema["required"]})
            checked += in_full
    assert checked > 4


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("odd", "value"),
    [
        ({"type": "array", "items": {"type": "string"}, "uniqueItems": True}, ["a"]),
        ({"type": "string", "pattern": "^(?!b)a", "format": "file-path", "maxlength": 3}, "a"),
        ({"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 5}]}, 1),
        ({"type": "string", "nullable": True, "required": True}, None),
        ({"$ref": "other.json"}, [1]),
        ({"type": "int"}, 1),
        ({"type": "integer", "minimum": 3, "maximum": 2}, 1),
        ({"type": "array", "prefixItems": [{"type": "integer"}], "items": False}, [1]),
        ({"allOf": [{"type": "integer"}, {"minimum": 1}]}, 1),
        ({"type": "object", "properties": {"a": {}}, "patternProperties": {"^(?=b)": {}}}, {"b": 1}),
        ("string", "a"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_cannot_be_enforced_is_passed_over_and_the_rest_holds(models, say, dialect, odd, value):
    schema = {"type": "object", "properties": {"a": odd, "n": {"enum": [7]}}, "required": ["a", "n"]}
    text = written(models(dialect, VISIBLE), "f", {"a": value, "n": 8})
    reply = say(
        text, dialect, tools=[tool("f", schema), tool("g", {"type": "array"})], parallel_tool_calls=False
    )
    assert calls(reply) == [("f", {"a": value, "n": 7})]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("count", "required"), [(3, 0), (5, 2), (9, 3), (9, 7)])
def test_a_model_that_orders_its_arguments_otherwise_loses_none(models, say, dialect, count, required):
    names = list("abcdefghi"[:count])
    inner = {"type": "object", "properties": {"y": {"type": "integer"}, "x": {"type": "integer"}}}
    listed = names[::-1] if required < 6 else names[required:] + names[:required]
    properties = {name: {"type": "array", "items": {"$ref": "#/$defs/inner"}} for name in listed}
    schema = {"properties": properties, "required": names[:required], "$defs": {"inner": inner}}
    arguments = {name: [{"x": 1, "y": 2}] for name in names}
    text = written(models(dialect, VISIBLE), "f", arguments)
    assert calls(say(text, dialect, tools=[tool("f", schema)], max_tokens=600)) == [("f", arguments)]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "schema", [{"type": "object"}, {"properties": {"z": {"type": "integer"}}, "additionalProperties": True}]
)
def test_a_tool_that_allows_other_arguments_gets_them(models, say, dialect, schema):
    arguments = {"other": ["a"], "z": 1, "zz": "b"}
    text = written(models(dialect, VISIBLE), "f", arguments)
    assert calls(say(text, dialect, tools=[tool("f", schema)])) == [("f", arguments)]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_free_text_needs_no_grammar_and_takes_the_quick_sampler(say, monkeypatch, dialect):
    monkeypatch.delattr(matcher, "Matcher")
    monkeypatch.delattr(Sampler, "sample")
    text = 'If a < b, {"name": "f", "parameters": 1} is [no] <b>call</b>.'
    assert say(text, dialect, top_k=40).text == text


def test_a_token_that_reaches_into_a_call_is_checked_too(models, monkeypatch):
    model = models("qwen35", None)
    encode = model.tokenizer.encode
    [reaching] = encode(">{")
    cases.script(monkeypatch, model, "<tool_call>{")
    reply = model.respond(
        ASK, 200, tools=TOOLS[1:], parallel_tool_calls=False, seed=1, logit_bias={encode(">")[0]: 50}
    )
    assert reaching not in reply.tokens
    assert calls(reply) == [("now", {})]


def test_a_call_is_the_same_with_or_without_speculation(models, say):
    text = f"Now. Now. Now.\n{CALL}\n{CALL}\n{CALL.replace('now', 'no')}"
    plain, fast = (
        say(text, logprobs=1, speculate=on, tools=TOOLS[1:], max_tokens=170) for on in (False, True)
    )
    assert calls(plain) == [("now", {})] * 3
    assert (fast.logprobs, fast.timings.accepted_tokens > 0) == (plain.logprobs, True)


QWEN_CALL = "<tool_call>\n<function=f>\n<parameter=zip>\n1\n</parameter>\n</function>\n</tool_call>"


@pytest.mark.parametrize("kind", [VISIBLE, CONTROL, None])
@pytest.mark.parametrize("ending", ["", "\n</think>\n\n"])
@pytest.mark.parametrize("dialect", ["hermes", "qwen35", "gemma"])
def test_a_call_before_the_end_of_the_reasoning_is_read_and_checked(models, say, dialect, ending, kind):
    ending = ending.replace("</think>", "<channel|>") if dialect == "gemma" else ending
    thought = f"Use {cases.MARKERS[dialect][0]} now."
    text = f"{thought}\n{written(models(dialect, kind), 'f', {'zip': '1'})}{ending}"
    reply = say(text, dialect, kind, variables={"think": True})
    assert (reply.reasoning, reply.text, calls(reply)) == (thought, "", [("f", {"zip": "1"})])
    assert reply.finish_reason == "tool_calls"
    wrong = say(text.replace("zip", "zap"), dialect, kind, variables={"think": True}, max_tokens=100)
    assert "zip" in models(dialect, kind).tokenizer.decode(wrong.tokens)


def test_a_draft_of_a_call_stays_reasoning_but_in_qwen35_a_call_ends_it(say):
    reply = say(f"<think>\nSay\n{CALL}\nYes.\n</think>\n\n{CALL}")
    assert (reply.reasoning, calls(reply)) == (f"Say\n{CALL}\nYes.", [("now", {})])
    forced = say(f"Hm.\n{QWEN_CALL}", "qwen35", variables={"think": True}, tool_choice="required")
    assert (forced.reasoning, calls(forced), forced.finish_reason) == (
        "Hm.",
        [("f", {"zip": "1"})],
        "tool_calls",
    )


@pytest.mark.parametrize("kind", [VISIBLE, None])
def test_qwen3_coder_may_leave_out_the_opener(say, kind):
    bare = QWEN_CALL.removeprefix("<tool_call>\n")
    reply = say(f"Wait.\n\n{bare}\n{QWEN_CALL}", "qwen35", kind)
    assert (reply.text, calls(reply)) == ("Wait.", [("f", {"zip": "1"})] * 2)
    unfit = say("<function=now>\n<parameter=a>", "qwen35", kind, parallel_tool_calls=False)
    assert calls(unfit) == [("now", {})]
    code = "#include <functional> <function=other>"
    assert say(code, "qwen35", kind).text == code


@pytest.mark.parametrize("kind", [VISIBLE, CONTROL])
@pytest.mark.parametrize("tools", [None, TOOLS])
@pytest.mark.parametrize(
    ("text", "reasoning"),
    [
        ("a b<channel|>", ""),
        ("a <channel|>b", ""),
        ("<|channel>thought<channel|>a b", ""),
        ("<|channel>thought\n<channel|>a b<|channel>thought\n<channel|><channel|>", ""),
        ("<|channel><|channel>thought\nHm.<channel|>a b", "Hm."),
        ("a <|channel>thought\nHm.<channel|>b", "Hm."),
    ],
)
def test_gemmas_channel_markers_stay_out_of_the_answer(say, text, reasoning, tools, kind):
    reply = say(text, "gemma", kind, tools=tools)
    assert (reply.reasoning, reply.text) == (reasoning, "a b")


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("mistral", '[TOOL_CALLS]now[ARGS]{}[TOOL_CALLS]f[ARGS]{"on": true}'),
        (
            "mistral_list",
            '[TOOL_CALLS] [{"name": "now", "arguments": {}}, {"name": "f", "arguments": {"on": true}}]',
        ),
    ],
)
def test_mistral_makes_several_calls(say, dialect, text, choice):
    reply = say(text, dialect, CONTROL, tool_choice=choice)
    assert (calls(reply), reply.text) == ([("now", {}), ("f", {"on": True})], "")
    assert calls(say(text, dialect, CONTROL, tool_choice=choice, parallel_tool_calls=False)) == [("now", {})]


def test_a_system_message_stays_where_a_template_shows_it_only_with_a_last_question(generated, tmp_path):
    template = cases.TEMPLATES["mistral_list"].replace(
        "in messages", "in messages if m.role != 'system' or messages[-1].role == 'user'"
    )
    model = stoker.load(
        cases.rewrite(generated, tmp_path / "a.gguf", metadata={"tokenizer.chat_template": template})
    )
    result = {"role": "tool", "tool_call_id": "1", "content": "Noon"}
    text = prompt(model, [{"role": "system", "content": "Be brief."}, *ASK, called("now", "{}"), result])
    assert "Be brief." in text
    assert "[TOOL_CALLS]" in text


@pytest.mark.parametrize("kind", [VISIBLE, None])
def test_each_piece_of_the_answer_has_the_log_probabilities_of_its_own_tokens(models, say, kind):
    text = f"<think>\nHm.\n</think>\n\nA <too 猫 st\n{CALL}\nB stop C"
    reply, tokenizer = say(text, kind=kind, logprobs=0, stop="stop"), models("hermes", kind).tokenizer
    pieces = [event for event in reply.events() if isinstance(event, TextDelta)]
    assert reply.text == "A <too 猫 stB "
    for piece in pieces:
        assert tokenizer.decode([each.token for each in reply.logprobs_of(piece)]) == piece.text
    assert reply.outcome.reasoning_tokens == len(tokenizer.encode("<think>\nHm.\n</think>"))


def test_reasoning_text_and_calls_come_in_order(say):
    reply = say(f"<think>\nHm, <tool_call>.\n</think>\n\nWait.\n\n{CALL}\n{CALL}\n")
    assert list(dict.fromkeys(map(type, reply.events()))) == [ReasoningDelta, TextDelta, ToolCallDelta]
    first, second = (call.id for call in reply.tool_calls)
    assert reply.message == {
        "role": "assistant",
        "content": "Wait.",
        "reasoning_content": "Hm, <tool_call>.",
        "tool_calls": [
            {"id": id, "type": "function", "function": {"name": "now", "arguments": "{}"}}
            for id in (first, second)
        ],
    }
    assert first != second
    assert say(CALL).tool_calls[0].id == first != say(CALL, seed=2).tool_calls[0].id
    assert say(CALL, messages=[*ASK, reply.message]).tool_calls[0].id not in (first, second)


@pytest.mark.parametrize("kind", [VISIBLE, CONTROL, None])
def test_reasoning_is_kept_apart(say, kind):
    def parts(*arguments, **settings):
        reply = say(*arguments, kind=kind, tools=None, **settings)
        return reply.reasoning, reply.text

    assert parts("a. b\n</think>\n\nc. d", variables={"think": True}, stop=".") == ("a. b", "c")
    assert parts("<|channel>thought\na\n<channel|>b", "gemma") == ("a", "b")
    assert parts("a<channel|>b", "gemma", variables={"think": True}) == ("a", "b")
    assert parts("<thin a <think>b</think>") == ("", "<thin a <think>b</think>")
    assert parts("<think>unfinished</th") == ("unfinished</th", "")


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("hermes", '{"arguments": {"zip": "1"}, "name": "f"}</tool_call>'),
        ("hermes", r'{"name": "f", "arguments": "{\"zip\": \"1\"}"}'),
        ("qwen35", "<function=f><parameter=zip>1</parameter></function>"),
        ("gemma", 'call:f{ zip: "1" }'),
        ("llama", '{"type": "function", "name": "f", "parameters": {"zip": "1"}}'),
    ],
)
def test_a_models_slips_are_understood(say, monkeypatch, dialect, text):
    cases.without_lazy_grammar(monkeypatch)
    assert calls(say(cases.MARKERS[dialect][0] + text, dialect)) == [("f", {"zip": "1"})]


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("hermes", 'a\n<tool_call>{"name": "f", "arguments": {"a": NaN}}</tool_call> b'),
        ("hermes", '<tool_call>{"name": "f", "arguments": {}} oops'),
        ("hermes", '<tool_call>{"name": "other", "arguments": {}}</tool_call>'),
        ("hermes", "Use the <tool_call> tag."),
        ("qwen35", "<tool_call><function=f><parameter=zip>1"),
        ("qwen35", "a\n<function=f> b"),
        ("gemma", "<|tool_call>call:f{a:oops}<tool_call|>"),
        ("llama", '{"name": "f", "parameters": {"a": }}'),
    ],
)
def test_a_malformed_call_stays_text_and_is_reported(say, monkeypatch, dialect, text):
    cases.without_lazy_grammar(monkeypatch)
    reply = say(text, dialect)
    with pytest.warns(stoker.StokerWarning, match="kept as text"):
        assert (reply.text, reply.tool_calls, reply.finish_reason) == (text, [], "stop")


@pytest.mark.parametrize("parallel", [True, False])
@pytest.mark.parametrize(("step", "cause"), [("__init__", "too large"), ("accept", "too complex")])
def test_a_grammar_that_is_let_go_is_reported(say, monkeypatch, step, cause, parallel):
    real, failures = getattr(matcher.Matcher, step), [stoker.InputError("Past the limits.")]

    def failing_once(*arguments):
        if failures:
            raise failures.pop()
        real(*arguments)

    monkeypatch.setattr(matcher.Matcher, step, failing_once)
    with pytest.warns(stoker.StokerWarning, match=f"{cause}.*check the calls' arguments"):
        assert calls(say(CALL, parallel_tool_calls=parallel)) == [("now", {})]


def test_an_answer_in_json_is_no_call(say, recwarn):
    text = ' {"name": "f", "age": 3}'
    assert (say(text, "llama").text, len(recwarn)) == (text, 0)
    quoting = json.dumps(CALL.replace('"', "'"))
    assert say(quoting, schema={"type": "string"}).text == quoting
    assert calls(say(CALL, schema={"type": "string"})) == [("now", {})]


def test_a_cut_or_closed_call_is_not_given_as_whole(say):
    cut = say(
        CALL + '<tool_call>{"name": "f", "arguments": {"zip": "123456789 123456789 123456789"}}',
        max_tokens=90,
    )
    assert (calls(cut), cut.text, cut.finish_reason) == ([("now", {})], "", "length")
    assert list(cut.events())[-1].index == 1
    nameless = say(CALL, tool_choice="required", max_tokens=5)
    assert (list(nameless.events()), nameless.finish_reason) == ([], "length")
    with say(CALL) as closed:
        next(closed.events())
    assert (closed.message, closed.finish_reason) == ({"role": "assistant", "content": ""}, "cancelled")


def test_one_call_or_none_on_request(say):
    assert calls(say(CALL + CALL, parallel_tool_calls=False)) == [("now", {})]
    assert calls(say(f"{CALL}\n{CALL}", tool_choice="required")) == [("now", {})] * 2
    assert say(CALL, kind=None, tool_choice="none").text == CALL
    assert "<tool_call>" not in say(CALL, tool_choice="none", max_tokens=3).text


def test_a_template_with_no_place_for_tools_drops_nothing(models, say):
    result = {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "Noon"}]}
    messages = [{"role": "developer", "content": "Be brief."}, *ASK, called("now", ""), result, result, *ASK]
    first, call, results, _ = prompt(models("plain", None), messages, tools=TOOLS).split("</s>")
    assert re.search(r"Be brief\..*查询库存 <5 & 在售.*<tool_call>.*Hi$", first, re.DOTALL)
    assert call == f"<|start|>{CALL}"
    assert results == "<|start|>" + "<tool_response>\nNoon\n</tool_response>\n" * 2 + "Hi"
    assert calls(say(CALL, "plain", None, messages)) == [("now", {})]


@pytest.mark.parametrize("kind", [VISIBLE, CONTROL])
@pytest.mark.parametrize("dialect", ["hermes", "gemma"])
def test_quoted_markers_stay_text(models, dialect, kind):
    model = models(dialect, kind)

    def markers(text):
        messages = [
            {"role": "user", "content": text},
            called("f", {"a": text}),
            {"role": "tool", "content": text},
        ]
        tokens = model.chat_prompt(messages, tools=[tool("f", {}, description=text)])
        return [t for t in tokens if model.tokenizer.piece(t).decode("latin-1") in quoted]

    quoted = [*cases.MARKERS[dialect], "</s>", "<|start|>"]
    assert markers("".join(quoted)) == markers("a")
    assert model.tokenizer.encode(quoted[0], parse_special=True)[0] in markers("a")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tools": [{"name": "f"}]}, '"function"'),
        ({"tools": [tool("f", None, input_schema=SCHEMA)]}, "'input_schema' would have no effect"),
        ({"tools": [tool("f", SCHEMA) | {"strict": True}]}, "'strict' would have no effect"),
        ({"tools": TOOLS * 2}, "two tools named f"),
        ({"tools": [tool("a b", {})]}, "tool name"),
        ({"tools": None, "tool_choice": "required"}, "no tools"),
        ({"tool_choice": "any"}, "'required'"),
        ({"tool_choice": tool("g", None)}, "'g'"),
        ({"tools": [tool("f", {"not": {"const": 1}})], "tool_choice": "required"}, "tool f's schema's 'not'"),
        ({"tool_choice": "required", "schema": {}}, "no answer"),
        ({"regex": "a"}, "tool_choice='none'"),
        ({"messages": [called("f", "{oops")]}, "JSON object"),
        ({"messages": [{"role": "human", "content": "a"}]}, "'human'"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "cannot see images"),
        ({"variables": {"tools": []}}, "tools as an argument"),
    ],
)
def test_a_bad_turn_is_refused_at_once(say, settings, cause):
    with pytest.raises(stoker.InputError, match=cause):
        say("", **settings)


def test_a_turn_drops_sentencepieces_leading_space(generated, tmp_path, monkeypatch):
    path = cases.rewrite(generated, tmp_path / "spaced.gguf", metadata={"tokenizer.chat_template": "a"})
    model = stoker.load(path)
    cases.script(monkeypatch, model, "b")
    assert (model.generate("a").text, model.respond(ASK).text) == (" b", "b")
    assert model.respond(ASK, choices=[" b"]).text == " b"


@pytest.mark.parametrize("ending", [None, "close", OSError, KeyboardInterrupt])
def test_the_callback_comes_once_however_a_reply_ends(ending):
    class Source:
        seed = None

        def events(self):
            yield TextDelta("a")
            if isinstance(ending, type):
                raise ending

        def outcome(self):
            return Outcome("stop", Usage(1, 1))

        def cancel(self):
            pass

    reply, ends = Reply(Source()), []
    reply.on_end(ends.append)
    assert (next(iter(reply)), ends) == ("a", [])
    if isinstance(ending, type):
        with pytest.raises(ending):
            str(reply)
    elif ending is None:
        str(reply)
    else:
        reply.close()
    assert ends == [reply]
    reply.close()
    assert ends == [reply]
    if ending is not OSError:
        assert (reply.text, reply.finish_reason) == ("a", "cancelled" if ending else "stop")
