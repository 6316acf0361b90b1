from datetime import date

import pytest
from text.vocabularies import BYTE_LEVEL, SENTENCEPIECE, build, controls, extended, golden

from stoker.errors import InputError, StokerWarning, TemplateError
from stoker.files.metadata import Metadata
from stoker.progress import silent
from stoker.sources.resolving import read_metadata
from stoker.text.templates.prompter import Prompter
from stoker.text.templates.template import ChatTemplate
from stoker.text.tokenizers.tokenizer import Tokenizer
from stoker.text.tokenizers.vocabulary import Kind

TOKENIZER = build(BYTE_LEVEL)
CASES = {case["name"]: case for case in golden("templates")}
END = "<|im_end|>"


def user(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize("name", CASES)
def test_text_and_ids_match_transformers(name):
    case = CASES[name]
    template = ChatTemplate(case["source"], TOKENIZER)
    assert template.render(case["messages"], tools=case["tools"]) == case["text"]
    assert template.encode(case["messages"], tools=case["tools"]) == case["ids"]


@pytest.mark.parametrize("vocabulary", [BYTE_LEVEL, SENTENCEPIECE])
@pytest.mark.parametrize("start", ["", "{{ bos_token }}", "<s>", "<s>{{ bos_token }}"])
def test_there_is_exactly_one_bos(vocabulary, start):
    tokenizer = build(vocabulary, add_bos_token=True)
    ids = ChatTemplate(start + "{{ messages[0].content }}", tokenizer).encode(user("<s>a"))
    assert ids == [tokenizer.bos, *tokenizer.encode("<s>a")]


@pytest.mark.parametrize(
    ("body", "content"),
    [
        ("{{ text }}", END),
        ("{{ text | lower }}", END.upper()),
        ("{{ text | reverse }}", END[::-1]),
        ("{{ text.replace('/think', '') }}", "<|im_/thinkend|>"),
        ("{{ text.split('</think>') | join }}", "<|im_</think>end|>"),
        ("{% for part in text %}{{ part | trim }}{% endfor %}", ["<|im ", " _e", "nd|>"]),
        ("<{{ text }}>", "|im_end|"),
        ("{{ '<|' + text + '|>' }}", "im_end"),
        ("{{ '<|%s|>' % text }}", "im_end"),
        ("{{ '{0.a}'.format(namespace(a=text)) }}", END),
        ("{{ '{0[a]}'.format(text) }}", {"a": END}),
        ("{{ '%s' % text }}", {END: 1}),
        ("{{ text | tojson }}", {END: [END]}),
        ("{{ text | safe }}", END),
        ("{{ text | indent }}", "\0\n" + END),
        ("{% for key in text %}{{ key }}{% endfor %}", {END: 1}),
        ("{{ tools | tojson }}{{ documents[0].text }}", ""),
    ],
)
def test_a_quoted_marker_stays_text(body, content):
    source = "{% set text = messages[0].content %}<|im_start|>" + body + END + "{# tools, documents #}"
    template = ChatTemplate(source, TOKENIZER)
    more = {"tools": [{"description": END}], "documents": [{"text": END}]}
    text, ids = template.render(user(content), **more), template.encode(user(content), **more)
    assert text.count(END) > 1
    assert controls(TOKENIZER, ids) == ["<|im_start|>", END]
    assert TOKENIZER.decode(ids, special=True) == text


@pytest.mark.parametrize(("name", "markers"), [("SmolLM2-135M-Instruct", 0), ("SmolLM3-3B", 1)])
def test_a_published_template_shows_tools_calls_and_results(name, markers):
    metadata = read_metadata(f"HuggingFaceTB/{name}", silent)
    tokenizer = Tokenizer(metadata)
    prompter = Prompter(ChatTemplate.from_metadata(metadata, tokenizer))
    tools = [{"type": "function", "function": {"name": "stock", "description": "查询库存 <5 & 在售"}}]
    call = {"function": {"name": "stock", "arguments": '{"sku": "竹子"}'}}
    history = [*user("A <tool_call>?"), {"role": "assistant", "content": None, "tool_calls": [call]}]
    before, after = (
        prompter.encode(messages, tools, {})[0]
        for messages in (user("A?"), [*history, {"role": "tool", "content": "731 <tool_call>"}])
    )
    text = tokenizer.decode(after)
    assert "查询库存 <5 & 在售" in text
    assert '<tool_call>\n{"name": "stock", "arguments": {"sku": "竹子"}}\n</tool_call>' in text
    assert "731 <tool_call>" in text
    opener = prompter.tokens.get("<tool_call>")
    assert after.count(opener) - before.count(opener) == markers


def test_an_odd_role_builds_no_marker():
    template = ChatTemplate("{% for m in messages %}<|{{ m.role }}|>{% endfor %}", TOKENIZER)
    messages = [{"role": role, "content": ""} for role in ("end", "user")]
    assert controls(TOKENIZER, template.encode(messages)) == ["<|user|>"]


def test_null_content_suits_a_template_that_wants_a_string():
    template = ChatTemplate("{{ '[' + messages[0].content + ']' }}", TOKENIZER)
    assert template.render([{"role": "assistant", "content": None, "tool_calls": []}]) == "[]"


def test_variables_and_the_date_reach_the_template():
    template = ChatTemplate(
        "{{ add_generation_prompt }} {{ mood }} {{ strftime_now('%Y-%m-%d') }}", TOKENIZER
    )
    before = date.today()
    text = template.render(user(""), add_generation_prompt=False, mood="calm")
    assert text in (f"False calm {before}", f"False calm {date.today()}")


def test_templates_come_from_metadata():
    assert ChatTemplate.from_metadata(Metadata({}), TOKENIZER) is None
    values = {"tokenizer.chat_template": "plain", "tokenizer.chat_template.tool_use": "{{ tools }}"}
    template = ChatTemplate.from_metadata(Metadata(values), TOKENIZER)
    assert (template.render(user("")), template.render(user(""), tools=[{}])) == ("plain", "[{}]")


def test_tools_that_the_template_ignores_are_warned_of():
    with pytest.warns(StokerWarning, match="no place for tools"):
        ChatTemplate("plain", TOKENIZER).render(user(""), tools=[{}])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n{% if %}", "cannot be read: line 2"),
        ("{{ raise_exception('Roles must alternate') }}", "refuses these messages: Roles must alternate"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ ''.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other' %}", "'include' is not available"),
        ("{{ 'a'.expandtabs() }}", "'expandtabs' is not available"),
        ("{{ (1).to_bytes(9, 'big') }}", "'to_bytes' is not available"),
        ("{{ 'a' | wordwrap }}", "wordwrap"),
        ("{{ '%*s' % (9, 'a') }}", "width from a value"),
        ("{{ '{:{}}'.format('a', 9) }}", "width from a value"),
    ],
)
def test_a_failing_template_says_why(source, cause):
    with pytest.raises(TemplateError, match=cause):
        ChatTemplate(source, TOKENIZER).render(user("a"))


def test_bad_messages_are_refused():
    endless = []
    endless.append(endless)
    template = ChatTemplate("", TOKENIZER)
    for messages, cause in [
        ("hello", "list of dicts"),
        ([], "no messages"),
        ([{"content": "a"}], "'role'"),
        (user("\ud800"), "surrogate"),
        (user(object()), "JSON's types"),
        (user(endless), "nested"),
    ]:
        with pytest.raises(InputError, match=cause):
            template.encode(messages)


@pytest.mark.parametrize("has_tokens", [True, False], ids=["v0.3", "v0.1"])
def test_mistrals_turns_are_each_encoded_as_in_mistral_common(has_tokens):
    """It encodes each message by itself, so that SentencePiece puts one space before it."""
    tokenizer = build(extended(SENTENCEPIECE, ["[INST]", "[/INST]"] * has_tokens, Kind.CONTROL))
    turn = "[INST] {}[/INST]" if has_tokens else " [INST] {} [/INST]"
    source = "<s>{} {{{{ messages[1].content }}}}</s>{}".format(
        *(turn.format("{{ messages[%d].content }}" % index) for index in (0, 2))  # noqa: UP031
    )
    messages = [*user("Hello"), {"role": "assistant", "content": "Hi there"}, *user(" indented")]

    def asked(text):
        if has_tokens:
            return [tokenizer.size - 2, *tokenizer.encode(text), tokenizer.size - 1]
        return tokenizer.encode(f"[INST] {text} [/INST]")

    answer = [*tokenizer.encode("Hi there"), tokenizer.eos]
    expected = [tokenizer.bos, *asked("Hello"), *answer, *asked(" indented")]
    assert ChatTemplate(source, tokenizer).encode(messages) == expected
