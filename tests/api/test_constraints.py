import json
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import pydantic
import pytest
from support import structured_cases as cases

import stoker
from stoker.text.grammar import matcher

ASK = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def model(generated, tmp_path_factory):
    return cases.load(generated, tmp_path_factory.mktemp("constraints"), "hermes", cases.VISIBLE)


@pytest.fixture(scope="module")
def smollm(smollm_q8):
    return stoker.load(smollm_q8, context=512)


def accepts(model, monkeypatch, text, **constraint):
    cases.script(monkeypatch, model, text)
    reply = model.generate("a", len(text.encode()) + 1, seed=0, **constraint)
    return (reply.text, reply.finish_reason) == (text, "stop")


def test_whatever_schema_is_accepted_gives_valid_json(model):
    chance, checked = random.Random(0), 0
    for seed in range(80):
        schema = cases.random_schema(chance) | cases.CHAIN
        try:
            reply = model.generate("a", 150, schema=schema, seed=seed, **cases.hasty(model))
        except stoker.InputError as error:
            assert re.search("oneOf|[Uu]nsatisfiable", str(error)), schema  # noqa: PT017
            continue
        if reply.finish_reason == "stop":
            cases.validate(reply.text, schema)
            checked += 1
    assert checked > 60


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "string", "pattern": r"^\d+$"}, '"12"', '"١٢"'),
        ({"type": "string", "pattern": r"^\w$"}, '"_"', '"é"'),
        ({"type": "string", "pattern": r"^\s.$"}, '"\xa0a"', r'" \r"'),
        ({"type": "string", "pattern": "^a|b$"}, '"xb"', '"bx"'),
        ({"type": "string", "pattern": "^[a&&b]$"}, '"&"', '"c"'),
        ({"type": "string", "pattern": r"^[+-\d]+$"}, '"+-1"', '"A"'),
        ({"type": "string", "pattern": r"^[--/\x41-\u0043]+$"}, '".B"', '"4"'),
        ({"type": "string", "pattern": r"^[^\w-.^]$"}, '","', '"-"'),
        ({"type": "string", "pattern": r"(?is)^a.$"}, r'"A\n"', '"A"'),
        ({"type": "string", "format": "date"}, '"2000-02-29"', '"2100-02-29"'),
        ({"type": "string", "format": "duration"}, '"P1Y2MT3H"', '"P1H"'),
        ({"type": "string", "format": "uri"}, '"https://a.example/b?c=d#e"', '"a.example"'),
        ({"type": "string", "format": "hostname"}, '"a-b.example"', '"a-.example"'),
        ({"type": "string", "format": "date", "pattern": "^19"}, '"1999-01-01"', '"2000-01-01"'),
        ({"type": "integer", "format": "int32"}, "2147483647", "2147483648"),
        ({"type": "integer", "maximum": 2**63 - 1}, "1234567890123456789", str(2**63)),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1.5}, "1.5", "0.0"),
        ({"type": "number", "exclusiveMinimum": 1, "maximum": 1.5}, "1.001", "1"),
        ({"type": "number", "minimum": -0.5, "exclusiveMaximum": 0}, "-0.25", "-0"),
        ({"type": "number", "exclusiveMaximum": 0}, "-0.1", "-0.0"),
        ({"type": "number", "minimum": 1, "exclusiveMinimum": True}, "1.1", "1"),
        ({"type": "number", "multipleOf": 0.05}, "1.15", "1.16"),
        ({"items": [{"const": 1}], "additionalItems": False}, "[1]", "[1,1]"),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "prefixItems": [{"const": 1}]}, "[1]", "[2]"),
        ({"properties": {"a": {"const": 1}}, "additionalProperties": True}, '{"b":2}', r'{"a":1,"\u0061":2}'),
        ({"properties": {"a": True}}, '{"a":2}', '{"b":2}'),
        ({"patternProperties": {r"^\d$": {"const": 1}}}, '{"1":1,"a":2}', '{"1":2}'),
        ({"allOf": [{"properties": {"a": True}}, {"required": ["b"]}]}, '{"a":1,"b":2}', '{"a":1}'),
        ({"type": "array", "items": {"$ref": "#"}, "uniqueItems": False}, "[[],[[]]]", "[[1]]"),
        ({"type": "array", "x-note": 1, "description": "a"}, "[1, 2,3]", "[1,  2]"),
        ({"type": "object"}, '{"a": 1}', '{"a" : 1}'),
        ({"type": "array"}, "[1]", "[\n\t1]"),
        ({"type": "integer", "format": "int64"}, "-1234567890123456789", str(-(2**63) - 1)),
        ({"type": "number", "exclusiveMaximum": 10**18}, "123456789012345678.5", str(10**18)),
        ({"type": "string", "maxLength": 2}, r'"\u718a\ud83d\udc3c"', r'"\ud83d"'),
        ({"properties": {"required": {"type": "string"}}}, r'{"required":"\u718a"}', r'{"r\u0065quired":1}'),
        ("\ufeff{}", "null", "nul"),
    ],
)
def test_a_keyword_is_enforced(model, monkeypatch, schema, valid, invalid):
    assert accepts(model, monkeypatch, valid, schema=schema)
    assert not accepts(model, monkeypatch, invalid, schema=schema)


@pytest.mark.parametrize(
    "keywords",
    [
        {"not": {"const": 1}},
        {"if": {}, "then": {}},
        {"contains": {}},
        {"propertyNames": {"not": {"const": "a"}}},
        {"dependentRequired": {"a": ["b"]}},
        {"dependencies": {"a": ["b"]}},
        {"unevaluatedProperties": False},
        {"$dynamicRef": "#a"},
        {"$ref": "other.json"},
        {"$ref": "#/$defs/missing"},
        {"oneOf": [{"minimum": 1}, {"maximum": 5}]},
        {"minProperties": 2},
        {"pattern": r"\bword"},
        {"pattern": "(a$)b"},
        {"pattern": "[[:alpha:]]+"},
        {"x-guidance": {"lenient": True}},
        {"maxlength": 3},
        {"minimum": "3"},
        {"required": True},
        {"const": 2**53 + 1},
        {"multipleOf": 0},
        {"multipleOf": 12345.678},
        {"enum": ["\x01"]},
        {"maxItems": 10**9},
    ],
    ids=str,
)
def test_a_keyword_that_cannot_be_enforced_is_refused_by_name(model, keywords):
    schema = {
        "type": "object",
        "properties": {"a": {"items": {"$ref": "#/$defs/b"}}},
        "$defs": {"b": keywords},
    }
    with pytest.raises(stoker.InputError, match=re.escape(repr(next(iter(keywords))))):
        model.generate("a", schema=schema)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"schema": "{'a': 1}"}, "line 1 column 2"),
        ({"schema": '{"type": "null", "type": "array"}'}, "twice"),
        ({"schema": '{"items":' * 50 + "{}" + "}" * 50}, "40 deep"),
        ({"schema": "[" * 100_000}, "40 deep"),
        ({"schema": {"description": "a" * 2**20}}, "1,048,576"),
        ({"schema": {"type": "text"}}, "text"),
        ({"schema": {"type": "integer", "minimum": 3, "maximum": 2}}, "[Uu]nsatisfiable"),
        ({"schema": {"$ref": "#"}}, "cannot be enforced"),
        ({"schema": type}, "JSON"),
        ({"schema": {"name": "a", "strict": True, "schema": {}}}, "under 'schema'"),
        ({"response_format": {"type": "json_object"}}, "Did you mean 'schema'"),
        ({"regex": "(a"}, "unclosed group"),
        ({"regex": "a)(b"}, "parenthesis"),
        ({"choices": "yes"}, "list"),
        ({"choices": []}, "at least one"),
        ({"grammar": "start: missing"}, "missing"),
        ({"grammar": "root ::= missing"}, "missing"),
        ({"grammar": "other ::= [a]"}, "root"),
        ({"grammar": "# a\nroot ::= <think> [a]"}, "line 2, tokens"),
        ({"grammar": r"root ::= [\d]"}, r"no escape \\d"),
        ({"grammar": 'root ::= ("a"'}, "missing"),
        ({"grammar": 'root ::= "a'}, "not closed"),
        ({"grammar": 'root ::= * "a")'}, "out of place"),
        ({"grammar": "start: a\na[temperature=0.5]: /a/"}, "temperature"),
        ({"grammar": 'start: "%json" %json {"maxlength": 1}'}, "'maxlength'"),
        ({"schema": {"const": dict.fromkeys(map(str, range(30_000)))}}, "1,000 names"),
        ({"regex": "a?" * 6000}, "10,000"),
        ({"regex": "a", "choices": ["a"]}, "regex and choices"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_constraint_is_refused_at_once_in_one_line(model, settings, cause):
    with pytest.raises(stoker.InputError, match=cause) as caught:
        model.generate("a", **settings)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("constraint", "expression"),
    [
        ({"regex": r"^\d{3}/[a-c]\"$"}, r'[0-9]{3}/[a-c]"'),
        ({"regex": "(?i)no|yes"}, "(?i)no|yes"),
        ({"choices": ["a", "ab", " 熊\n", '"\\', ""]}, '|a|ab| 熊\n|"\\\\'),
        ({"grammar": 'start: /"/ %json {"type": "boolean"} "!" // %json'}, '"(true|false)!'),
        ({"grammar": 'start: "(" start ")" | /[xy]/'}, r"\(*[xy]\)*"),
        (
            {"grammar": '\ufeff# a\r\nroot ::= start "s" "\\u00e9\\["\r\nstart ::= [rs]{1,9}'},
            r"[rs]{1,9}sé\[",
        ),
        ({"grammar": 'root ::= "(" root ")" | "x" .'}, r"(?s)\(*x.\)*"),
    ],
)
def test_expressions_choices_and_grammars(model, constraint, expression):
    replies = [model.generate("a", 60, seed=seed, temperature=2, **constraint) for seed in range(6)]
    assert all(reply.finish_reason == "stop" and re.fullmatch(expression, reply.text) for reply in replies)
    assert len({reply.text for reply in replies}) > 1


@pytest.mark.parametrize(
    ("grammar", "valid", "invalid"),
    [
        ('root ::= sum "\\n"\nsum ::= [0-9] gap | "(" sum ")"\ngap ::= [ \\n]*', "1\n", "1 "),
        ('root ::= "(" root ")" | word "s"\nword ::= [a-z]+', "(cats)", "(cat)"),
        ('root ::= "(" root ")" | number "."\nnumber ::= [0-9] ("." [0-9])?', "(1.)", "(1.5)"),
        ('root ::= "for" root | [a-z] [a-z] "!"', "forfo!", "for!"),
        ('root ::= Ab ab a-b 1st\nAb ::= "1"\nab ::= "2"\na-b ::= "3"\n1st ::= "4"', "1234", "1134"),
        ('root ::= "a"{0} "b\t"{ 2 } "c"?+ ()\n  | "d"', "b\tb\tcc", "ab\tb\t"),
        (r'root ::= [+--] [a-] [\]/] [^\x00-\xe9] "\U0001F43C#\\"', ",-]熊🐼#\\", ",-]é🐼#\\"),
    ],
)
def test_gbnf_has_the_sentences_that_it_has_in_llama_cpp(model, monkeypatch, grammar, valid, invalid):
    assert accepts(model, monkeypatch, valid, grammar=grammar)
    assert not accepts(model, monkeypatch, invalid, grammar=grammar)


def test_a_pydantic_model_with_a_tagged_union(model):
    class Cat(pydantic.BaseModel):
        kind: Literal["cat"]
        lives: int = pydantic.Field(ge=1, le=9)

    class Dog(pydantic.BaseModel):
        kind: Literal["dog"]

    class Home(pydantic.BaseModel):
        pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]

    reply = model.generate("a", 400, schema=Home, seed=1, **cases.hasty(model))
    assert isinstance(Home.model_validate_json(reply.text).pet, Cat | Dog)


def test_a_cut_reply_and_a_minimum_that_cannot_be_met_say_so(model):
    assert model.generate("a", 3, regex="a{9}").finish_reason == "length"
    with pytest.raises(stoker.InputError, match="min_tokens"):
        str(model.generate("a", regex="a{2}", min_tokens=5))


def test_a_grammar_that_fails_midway_fails_alone(model, monkeypatch):
    good = model.generate("a", regex="a{30}")
    monkeypatch.setattr(matcher, "_LIMITS", matcher.llguidance.LLParserLimits(max_items_in_row=20))
    bad = model.generate("a", 99, min_tokens=99, grammar='start: start start | "a"')
    assert good.text == "a" * 30
    with pytest.raises(stoker.InputError, match="could not be followed"):
        str(bad)


@pytest.mark.parametrize("kind", [cases.VISIBLE, cases.CONTROL, None])
def test_the_answer_is_constrained_and_the_reasoning_is_not(generated, tmp_path, monkeypatch, kind):
    model = cases.load(generated, tmp_path, "hermes", kind)

    def answer(text, regex, **variables):
        cases.script(monkeypatch, model, text)
        reply = model.respond(ASK, 60, regex=regex, variables=variables, seed=1)
        return reply.reasoning, reply.text

    assert answer("Hm </ so.\n</think>\n\n42", r"\d+", think=True) == ("Hm </ so.", "42")
    assert answer("Hm.</think>\nx", r"\nx", think=True)[1] == ("\nx" if kind else "")
    assert answer("Hm.</think>{", "x", think=True)[1] == ("x" if kind else "")  # ">{" is one token
    assert answer("Hm.</think>" + "\n" * 9, "x", think=True) == ("Hm.", "x")
    assert answer("<think>a", "<think>a", think=False) == ("", "<think>a")
    assert answer("<think>Hm.</think>ab", ".{2,30}") == (
        ("Hm.", "ab") if kind else ("", "<think>Hm.</think>ab")
    )
    cases.script(monkeypatch, model, "Hm.")
    assert model.respond(ASK, 9, regex="x", variables={"think": True}, seed=1).finish_reason == "length"


def test_forced_characters_stream_whole(smollm):
    reply = smollm.respond(ASK, schema={"const": "熊猫🐼"}, temperature=0)
    assert ("".join(reply), reply.finish_reason) == ('"熊猫🐼"', "stop")
    assert len(reply.tokens) > len(list(reply))


def test_white_space_cannot_use_up_a_reply(smollm):
    flags = {"rhymes": {"type": "boolean"}, "is_sad": {"type": "boolean"}}
    schema = {"type": "object", "properties": flags, "required": list(flags)}
    spaces = {token: 30 for text in " \t\n" for token in smollm.tokenizer.encode(text)}
    for settings in ({"temperature": 0}, {"seed": 1, "logit_bias": spaces}):
        reply = smollm.respond([{"role": "user", "content": "Write a poem."}], 40, schema=schema, **settings)
        assert re.fullmatch(r'{"rhymes": ?(true|false), ?"is_sad": ?(true|false)}', reply.text)


def test_a_mask_that_takes_long_holds_up_no_other_request_and_changes_no_bit(model, monkeypatch):
    def ambiguous():
        grammar = 'root ::= x\nx ::= x x | [a-z ] | ""'
        return model.generate("a", 12, min_tokens=12, grammar=grammar, seed=1, logprobs=1)

    def plain():
        return model.generate("b", 30, min_tokens=30, seed=2).tokens

    expected, entered, released = (ambiguous().logprobs, plain()), threading.Event(), threading.Event()
    accept = matcher.Matcher.accept

    def blocking(self, token):
        entered.set()
        released.wait()
        accept(self, token)

    monkeypatch.setattr(matcher.Matcher, "accept", blocking)
    monkeypatch.setattr(matcher, "_COSTLY_SECONDS", -1)
    with ThreadPoolExecutor(3) as callers:
        try:
            slow, dropped = callers.submit(lambda: ambiguous().logprobs), ambiguous()
            assert entered.wait(60)
            assert callers.submit(plain).result(60) == expected[1]
            dropped.close()
            callers.submit(model.internals.runner.settle).result(60)
            assert not slow.done()
        finally:
            released.set()
        assert slow.result(60) == expected[0]


def test_a_poem_comes_out_as_the_schema_says_with_or_without_speculation(smollm):
    line = {
        "type": "object",
        "properties": {"the_line_of_the_poem": {"enum": ["Roses are red", "So are you"]}},
    }
    schema = {
        "$defs": {"line": line | {"required": ["the_line_of_the_poem"]}},
        "type": "array",
        "items": {"$ref": "#/$defs/line"},
        "minItems": 4,
        "maxItems": 4,
    }
    poem = [{"role": "user", "content": "Write a poem."}]
    plain, fast = (
        smollm.respond(poem, schema=schema, seed=1, logprobs=1, speculate=on) for on in (False, True)
    )
    cases.validate(plain.text, schema)
    assert (fast.logprobs, len(json.loads(fast.text))) == (plain.logprobs, 4)
    assert fast.timings.drafted_tokens > 0


PERSON = {
    "properties": {"name": {"enum": ["A, b", "李"]}, "age": {"enum": [12]}},
    "required": ["name", "age"],
    "additionalProperties": False,
    "type": "object",
}


def continuing(text):
    return [*ASK, {"role": "assistant", "content": text}]


@pytest.mark.parametrize("thought", ["", "<think>\nHm.\n</think>\n\n"])
@pytest.mark.parametrize(
    "begun", ["{", '{"name": "A, ', '{\n  "name": "李",\n  "age": 1', ' {"name": "李", "age": 12\n}']
)
def test_a_schema_holds_for_a_begun_answer_with_its_continuation(model, thought, begun):
    reply = model.respond(continuing(thought + begun), 60, schema=PERSON, seed=0)
    cases.validate(begun + reply.text, PERSON)


def test_a_regex_and_choices_go_on_from_a_begun_answer(model):
    assert re.fullmatch(r"\d\d", model.respond(continuing("No. 1"), 9, regex=r"No\. [0-9]{3}", seed=0).text)
    assert model.respond(continuing("ma"), 9, choices=["yes", "maybe"], seed=0).text == "ybe"


@pytest.mark.parametrize("begun", ["Here it is: ", '{"nome', '{"name": "李", "age": 1 2'])
def test_a_begun_answer_that_cannot_suit_its_schema_is_refused(model, begun):
    with pytest.raises(stoker.InputError, match="no answer that suits the schema begins with"):
        model.respond(continuing(begun), schema=PERSON)
