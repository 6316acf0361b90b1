"""Chat formats for Ollama's files, against Go's own package and the publishers' templates."""

import json

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from text.templates import ollama_cases as cases
from text.templates.published_templates import published_templates

from stoker.errors import TemplateError
from stoker.files.gguf import open_gguf
from stoker.files.metadata import Metadata
from stoker.text.templates.jinja.sandbox import FIXED_DAY
from stoker.text.templates.ollama.choosing import chosen_template
from stoker.text.templates.prompter import Prompter
from stoker.text.tokenizers.tokenizer import Tokenizer

METADATA = open_gguf(cases.GOLDEN.with_name("gemma3.gguf")).metadata
TOKENIZER = Tokenizer(METADATA)
PROMPTS = json.loads(cases.GOLDEN.read_text("utf-8"))
QUESTION = [{"role": "user", "content": "Hi"}]
JINJA = "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}</s>{% endfor %}<assistant>"


@pytest.fixture(autouse=True)
def fixed_day():
    before = FIXED_DAY.set(cases.DAY)
    yield
    FIXED_DAY.reset(before)


def chosen(go="", renderer="", jinja=""):
    return chosen_template(Metadata({**METADATA, "tokenizer.chat_template": jinja}), TOKENIZER, go, renderer)


@pytest.mark.filterwarnings("ignore:The chat template has no place")
@pytest.mark.parametrize("name", cases.CONVERSATIONS)
def test_a_go_template_writes_what_it_does_in_go(name):
    assert chosen(cases.GO_TEMPLATE).render(**cases.CONVERSATIONS[name]) == PROMPTS[f"go {name}"]


@pytest.mark.parametrize(
    ("go", "expected"),
    [
        ("{{ with .System }}S{{ . }}{{ end }}U{{ .Prompt }}A{{ .Response }}</s>", "S0U1A2</s>U3A"),
        ("[{{ .System }}{{ .Prompt }}]", "[01]2[3]"),
        ("{{ .Prompt }}>{{ if .Response }}{{ .Response }}.{{ end }}<end>", "1>2.<end>3>"),
    ],
)
def test_a_template_of_one_exchange_is_repeated_and_cut_at_the_last_response(go, expected):
    roles = ["system", "user", "assistant", "user"]
    assert chosen(go).render([{"role": role, "content": str(n)} for n, role in enumerate(roles)]) == expected


@pytest.mark.filterwarnings("ignore:The chat template has no place")
@pytest.mark.parametrize(("renderer", "name"), [(r, n) for r, names in cases.BUILT_IN.items() for n in names])
def test_a_built_in_format_writes_what_its_publishers_template_does(renderer, name):
    assert chosen(renderer=renderer).render(**cases.CONVERSATIONS[name]) == PROMPTS[f"{renderer} {name}"]


_CALLED, _RESULT = cases.CONVERSATIONS["result"]["messages"][1:]
_TWICE = _CALLED | {"content": "Wait.", "tool_calls": _CALLED["tool_calls"] * 2}
_QWENS = cases.CONVERSATIONS | {
    "two calls": {"messages": [*QUESTION, _TWICE, _RESULT, _RESULT], "tools": cases.TOOLS},
    "inline": {"messages": [*QUESTION, {"role": "assistant", "content": "<think>a</think>\nb"}, *QUESTION]},
    "kept": cases.CONVERSATIONS["later"] | {"preserve_thinking": True},
    **{effort: {"messages": QUESTION, "reasoning_effort": effort} for effort in ("low", "medium")},
}


@pytest.mark.filterwarnings("ignore:The chat template has no place")
@pytest.mark.parametrize(
    ("renderer", "published", "dialect"),
    [
        ("qwen3.5", "qwen3_6", "Qwen3.5"),
        ("qwen3.8", "qwen3_8", "Qwen3.5"),
        ("qwen3-vl-instruct", "qwen3_vl", "Hermes"),
        ("qwen3-vl-thinking", "qwen3_thinking_2507", "Hermes"),
    ],
)
def test_the_qwens_get_tools_calls_and_reasoning_as_they_were_trained(renderer, published, dialect):
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    theirs, ours = environment.from_string(published_templates()[published]), chosen(renderer=renderer)
    for name, asked in _QWENS.items():
        if (renderer, name) != ("qwen3-vl-thinking", "not-thinking"):  # its template has no such switch
            assert ours.render(**asked) == theirs.render(asked, add_generation_prompt=True), name
    assert Prompter(ours).own_dialect.name == dialect


@pytest.mark.parametrize(
    ("go", "renderer", "opener"), [(cases.GO_TEMPLATE, "", "[TOOL_CALLS]"), ("", "gemma4", "<|tool_call>")]
)
def test_the_models_own_way_of_calling_tools_is_found(go, renderer, opener):
    assert Prompter(chosen(go, renderer)).own_dialect.opener == opener


def test_a_users_text_stays_text():
    template = chosen("{{ range .Messages }}{{ .Content }}</s>{{ end }}")
    assert template.encode([{"role": "user", "content": "a</s>b"}]).count(TOKENIZER.eos) == 1


def test_dates_are_those_of_today_and_yesterday():
    assert chosen("{{ currentDate }} {{ yesterdayDate }}").render(QUESTION) == "2026-03-01 2026-02-28"


@pytest.mark.parametrize(
    ("go", "renderer", "expected"),
    [
        ("<user>{{ .Prompt }}</s> <assistant>{{ .Response }}</s>", "", "<user>\nHi</s><assistant>"),
        ("{{ .Prompt }}", "", "<user>\nHi</s><assistant>"),
        ("{{ .Prompt }}", "gemma4", "<user>\nHi</s><assistant>"),
        ("{{ if }", "", "<user>\nHi</s><assistant>"),
        ("Q: {{ .Prompt }} A:", "", "Q: Hi A:"),
    ],
)
def test_the_files_template_is_taken_unless_the_manifest_marks_turns_otherwise(go, renderer, expected):
    assert chosen(go, renderer, JINJA).render(QUESTION) == expected


@pytest.mark.parametrize(("go", "renderer"), [("", ""), ("{{ .Prompt }}", ""), ("{{ .Prompt }}", "olmo3")])
def test_no_format_is_made_up(go, renderer):
    assert chosen(go, renderer) is None


@pytest.mark.parametrize(
    ("go", "cause"),
    [
        ("{{ if .System }}", "a block has no end"),
        ("{{ .Prompt", "not closed"),
        ("{{ end }}", "outside any block"),
        ("{{ $x }}", r"\$x is not defined"),
        ("{{ " + "(" * 500 + " }}", "nested too deeply"),
        ('{{ printf "%q" .Prompt }}', "uses printf"),
        ("a" * 60_000, "more than 50,000 characters"),
    ],
    ids=range(7),
)
def test_a_template_that_cannot_be_followed_says_why(go, cause):
    with pytest.raises(TemplateError, match=cause):
        chosen(go).render(QUESTION)


_WORDS = [*("{{", "}}", "{{-", "-}}", "if", "else", "end", "range", "with", "eq", "len"), *'()|=,."`\\1é²']
_WORDS += ["$x", ":=", ".Messages", ".Response"]


@given(st.lists(st.sampled_from(_WORDS), max_size=12).map(" ".join))
def test_any_text_gives_a_prompt_or_a_template_error(go):
    try:
        prompt = chosen(f"Q{{{{ {go} }}}}").render(QUESTION)
    except TemplateError:
        return
    assert prompt.startswith("Q")
