"""With the `anthropic` package and LangChain's client, on their default settings."""

import anthropic
import pydantic
import pytest
from langchain_anthropic import ChatAnthropic
from support.openai_cases import ASK, CITY

NAME = "SmolLM2-135M-Instruct"
WEATHER = {"name": "weather", "description": "Looks it up.", "input_schema": CITY}
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
TURN = f"<think>\nHm.\n</think>\n\nWait.\n{CALL}\n{CALL.replace('Oslo', '熊猫')}"
THINKING = {"type": "enabled", "budget_tokens": 1024}


def client(server, key="none"):
    return anthropic.Anthropic(base_url=server.url, api_key=key)


def both_ways(server, **fields):
    fields = {"model": "tiny", "messages": ASK, "max_tokens": 2000} | fields
    with client(server).messages.stream(**fields) as stream:
        return client(server).messages.create(**fields), stream.get_final_message()


def test_a_turn_has_thinking_text_and_calls_and_goes_back_into_the_history(scripted):
    scripted.says(TURN)
    for message in both_ways(scripted, tools=[WEATHER], thinking=THINKING):
        thinking, text, *calls = message.content
        assert (thinking.thinking, text.text, message.stop_reason) == ("Hm.", "Wait.", "tool_use")
        assert [(call.name, call.input) for call in calls] == [
            ("weather", {"city": x}) for x in ("Oslo", "熊猫")
        ]
    results = [
        {"type": "tool_result", "tool_use_id": calls[0].id, "content": [{"type": "text", "text": "Rain"}]},
        {"type": "tool_result", "tool_use_id": calls[1].id, "content": "No such city", "is_error": True},
        {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}},
    ]
    history = [*ASK, {"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    scripted.says("Rain.")
    assert both_ways(scripted, tools=[WEATHER], messages=history)[0].content[0].text == "Rain."
    assert f"assistant:Wait.{CALL}" in scripted.prompts[-1]
    turns = "tool:Rain</s><|start|>tool:Error: No such city</s><|start|>user:Be brief.</s>"
    assert turns in scripted.prompts[-1]


def test_thinking_is_shown_only_when_asked_for(scripted):
    scripted.says("<think>\nHm.\n</think>\n\nYes.")
    assert [[block.text for block in message.content] for message in both_ways(scripted)] == [["Yes."]] * 2


@pytest.mark.parametrize(
    ("fields", "text", "reason", "sequence"),
    [
        ({}, "One, two", "end_turn", None),
        ({"max_tokens": 3}, "One", "max_tokens", None),
        ({"stop_sequences": ["x", ", "]}, "One", "stop_sequence", ", "),
    ],
)
def test_why_it_stopped(scripted, fields, text, reason, sequence):
    scripted.says("One, two")
    for message in both_ways(scripted, **fields):
        assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (
            text,
            reason,
            sequence,
        )


def test_a_call_can_be_forced_and_an_answer_held_to_a_schema(scripted):
    class Verdict(pydantic.BaseModel):
        is_fine: bool

    scripted.says(CALL.replace("Oslo", "Rome"))
    for message in both_ways(scripted, tools=[WEATHER], tool_choice={"type": "tool", "name": "weather"}):
        assert message.content[-1].input["city"] in ("Oslo", "熊猫")
    scripted.says('{"is_fine": "no"}')
    parsed = client(scripted).messages.parse(
        model="tiny", messages=ASK, max_tokens=200, output_format=Verdict
    )
    assert isinstance(parsed.parsed_output, Verdict)


def test_an_agents_system_prompt_hits_the_cache_and_is_counted(server):
    def fields(number):
        billing = {"type": "text", "text": f"x-anthropic-billing-header: cc_version=2.1; cch={number:05};"}
        rules = {"type": "text", "text": "Follow the rules. " * 200, "cache_control": {"type": "ephemeral"}}
        tools = [WEATHER, {"type": "web_search_20250305", "name": "web_search"}]
        messages = [{"role": "user", "content": f"Task {number}"}]
        return {
            "model": "claude-sonnet-4-5",
            "system": [billing, rules],
            "tools": tools,
            "messages": messages,
        }

    more = {"max_tokens": 1, "metadata": {"user_id": "u"}, "betas": ["interleaved-thinking-2025-05-14"]}
    _, second = (client(server).beta.messages.create(**fields(number), **more) for number in (1, 2))
    usage, counted = second.usage, client(server).messages.count_tokens(**fields(2)).input_tokens
    assert counted == usage.input_tokens + usage.cache_read_input_tokens > 800
    assert usage.input_tokens < 40
    assert second.model == NAME


def test_errors_have_anthropics_shape_and_the_key_its_header(guarded):
    fields = {"model": "tiny", "max_tokens": 1, "messages": ASK}
    image = {"type": "image", "source": {"type": "url", "url": "http://localhost/cat.png"}}
    for key, changes, kind, words in [
        ("wrong", {}, "authentication_error", "x-api-key"),
        ("secret", {"model": "absent"}, "not_found_error", "no model 'absent'"),
        (
            "secret",
            {"messages": [{"role": "user", "content": [image]}]},
            "invalid_request_error",
            "address",
        ),
    ]:
        with pytest.raises(anthropic.APIStatusError, match=words) as refused:
            client(guarded, key).messages.create(**fields | changes)
        assert (refused.value.body["type"], refused.value.body["error"]["type"]) == ("error", kind)
    assert "tiny" in [model.id for model in client(guarded, "secret").models.list()]


def test_a_full_context_is_told_in_the_words_that_agents_know(server):
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        client(server).messages.create(
            model=NAME, max_tokens=1, messages=[{"role": "user", "content": "a " * 3000}]
        )


def test_langchain_streams_and_calls_tools(scripted):
    chat = ChatAnthropic(model="tiny", base_url=scripted.url, api_key="none")
    scripted.says("Hello there")
    assert "".join(chunk.text for chunk in chat.stream("Hi")) == "Hello there"
    scripted.says(CALL)
    answer = chat.bind_tools([WEATHER]).invoke("Hi")
    assert [(call["name"], call["args"]) for call in answer.tool_calls] == [("weather", {"city": "Oslo"})]
