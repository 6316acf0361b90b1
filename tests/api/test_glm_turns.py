"""GLM-4's calls, with templates that read the same fields as the published ones."""

import functools
import json

import pytest
from support import structured_cases as cases
from support.structured_cases import CONTROL, tool
from text.templates.published_templates import published_templates

import stoker

_MESSAGES = """{% for m in messages %}{% if m['tools'] is defined %}<|system|>
{{ m['tools'] | tojson }}{% endif %}{% if m.content and m.role != 'tool' %}<|{{ m.role }}|>{{ m.metadata }}
{{ m.content }}{% endif %}{% endfor %}{% if add_generation_prompt %}<|assistant|>OPENING{% endif %}"""
_WITH_TOOLS = "{% if tools %}<|system|>\n{{ tools | tojson }}{% endif %}" + _MESSAGES.replace(
    "['tools']", ".x"
)
TEMPLATES = {
    "9b": "[gMASK]<sop>" + _MESSAGES.replace("OPENING", ""),
    "0414": "[gMASK]<sop>" + _WITH_TOOLS.replace("OPENING", ""),
    "z1": "[gMASK]<sop>" + _WITH_TOOLS.replace("OPENING", "\n<think>"),
}
MARKERS = ["[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [tool("sky", CITY), tool("now", {})]
ASK = [{"role": "user", "content": "Hi"}]
SKY, NOW = ("sky", {"city": "北京"}), ("now", {})
CALL = 'sky\n{"city": "北京"}'


@pytest.fixture(scope="module")
def models(generated, tmp_path_factory):
    @functools.cache
    def load(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(cases.TEMPLATES, name, TEMPLATES[name])
            patch.setitem(cases.MARKERS, name, MARKERS)
            return cases.load(generated, tmp_path_factory.mktemp("glm"), name, CONTROL)

    return load


@pytest.fixture
def say(models, monkeypatch):
    def say(text, name="0414", **settings):
        cases.script(monkeypatch, models(name), text)
        return models(name).respond(ASK, **{"tools": TOOLS, "seed": 1, "max_tokens": 200} | settings)

    return say


def calls(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]


def prompt(model, messages, **more):
    return model.tokenizer.decode(model.chat_prompt(messages, **more), special=True).removeprefix("<s>")


@pytest.mark.parametrize("name", ["9b", "0414"])
def test_calls_and_results_go_where_the_template_reads_them(models, name):
    made = [{"id": n, "function": {"name": n, "arguments": json.dumps(a)}} for n, a in (SKY, NOW)]
    results = [{"role": "tool", "tool_call_id": n, "content": f"{n}<|user|>"} for n in ("sky", "now")]
    history = [*ASK, {"role": "assistant", "content": "Wait.", "tool_calls": made}, *results]
    start, _, rest = prompt(models(name), history, tools=TOOLS).partition("<|user|>")
    assert json.loads(start.removeprefix("[gMASK]<sop><|system|>\n")) == TOOLS
    assert rest == (
        f"\nHi<|assistant|>\nWait.<|assistant|>{CALL}<|assistant|>now\n{{}}"
        "<|observation|>\nsky<|user|><|observation|>\nnow<|user|><|assistant|>"
    )
    (user,) = models(name).tokenizer.encode("<|user|>", parse_special=True)
    assert models(name).chat_prompt(history, tools=TOOLS).count(user) == 1


def test_an_answer_begins_after_the_line_that_would_name_a_tool(models):
    assert prompt(models("0414"), ASK).endswith("Hi<|assistant|>\n")
    begun = [*ASK, {"role": "assistant", "content": "It is"}]
    assert prompt(models("0414"), begun, tools=TOOLS).endswith("Hi<|assistant|>\nIt is")
    assert prompt(models("z1"), ASK).endswith("Hi<|assistant|>\n<think>")


@pytest.mark.parametrize(
    ("written", "text", "made"),
    [
        (f"{CALL}<|observation|>more", "", [SKY]),
        ("now \n{}", "", [NOW]),
        (f"{CALL}<|assistant|>now\n{{}}<|observation|>", "", [SKY, NOW]),
        (f"\nWait.<|assistant|>{CALL}<|observation|>", "Wait.", [SKY]),
        (f"\nWait.\n{CALL}", "Wait.", [SKY]),
        ("\nThe sky\nis blue.<|user|>more", "The sky\nis blue.", []),
        ("\nvoid now\n{\n}", "void now\n{\n}", []),
    ],
)
def test_what_the_model_writes(say, written, text, made):
    reply = say(written)
    assert (reply.text, calls(reply)) == (text, made)


def test_a_forced_call_needs_no_opener(say):
    assert calls(say(f"{CALL}<|assistant|>now\n{{}}", tool_choice="required")) == [SKY, NOW]
    assert calls(say("\nNo.", tool_choice={"type": "function", "function": {"name": "now"}})) == [NOW]


def test_arguments_are_held_to_the_schema(say, models):
    reply = say('sky\n{"city": 5}', **cases.hasty(models("0414")))
    assert isinstance(calls(reply)[0][1]["city"], str)


def test_a_call_follows_the_reasoning(say):
    reply = say(f"Hm.</think>\n{CALL}<|observation|>", "z1")
    assert (reply.reasoning, reply.text, calls(reply)) == ("Hm.", "", [SKY])


def test_a_broken_call_is_kept_as_text(say, monkeypatch):
    cases.without_lazy_grammar(monkeypatch)
    with pytest.warns(stoker.StokerWarning, match="JSON"):
        assert say('sky\n{"city": oops} Sorry.').text == 'sky\n{"city": oops} Sorry.'


@pytest.mark.parametrize("name", ["GLM-4.6", "GLM-4.7-Flash"])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_in_tags_as_the_published_templates_write_them(generated, tmp_path, monkeypatch, name, choice):
    tags = [f"<{end}{tag}>" for tag in ("think", "tool_call", "arg_key", "arg_value") for end in ("", "/")]
    monkeypatch.setitem(cases.TEMPLATES, name, published_templates()[name])
    monkeypatch.setitem(cases.MARKERS, name, tags)
    model = cases.load(generated, tmp_path, name, cases.VISIBLE)
    arguments = {"count": -3, "deep": {"a": [None, "</x>"]}, "text": '\n熊 "a" <\n', "zip": "12"}
    kinds = zip(arguments, ("integer", "object", "string", "string"), strict=True)
    tools = [tool("f", {"type": "object", "properties": {k: {"type": t} for k, t in kinds}}), TOOLS[1]]
    made = [{"function": {"name": n, "arguments": a}} for n, a in (("f", arguments), NOW)]
    history = [*ASK, {"role": "assistant", "reasoning_content": "Hm.", "content": "", "tool_calls": made}]
    whole = prompt(model, history, tools=tools, add_generation_prompt=False)
    cases.script(monkeypatch, model, whole.removeprefix(prompt(model, ASK, tools=tools)).rstrip())
    reply = model.respond(ASK, tools=tools, tool_choice=choice, seed=1, max_tokens=300)
    assert (reply.reasoning, reply.text, calls(reply)) == ("Hm.", "", [("f", arguments), NOW])
