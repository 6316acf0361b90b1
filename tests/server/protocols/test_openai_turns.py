"""Reasoning and calls in OpenAI's shapes, from a model that writes what it is told to. No HTTP is needed."""

import pydantic
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from support import structured_cases as cases
from support.openai_cases import ASK, CITY, WEATHER
from support.rewriting import rewrite

import stoker
from stoker.server.errors import ApiError
from stoker.server.generate import Occasion
from stoker.server.protocols.openai.chat import ChatAnswer, ChatRequest
from stoker.server.protocols.openai.completions import CompletionAnswer, CompletionRequest
from stoker.server.protocols.openai.response_requests import ResponseRequest
from stoker.server.protocols.openai.responses import ResponseAnswer

CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
THOUGHT = "<think>\nHm.\n</think>"
TURN = f"{THOUGHT}\n\nWait.\n{CALL}\n{CALL.replace('Oslo', '熊猫')}"
ARGUMENTS = ['{"city": "Oslo"}', '{"city": "熊猫"}']
FLAT = {"type": "function", **WEATHER["function"]}


@pytest.fixture(scope="module")
def model(generated, tmp_path_factory):
    return cases.load(generated, tmp_path_factory.mktemp("turns"), "hermes", cases.VISIBLE)


def chat(model, **fields):
    request = ChatRequest.model_validate({"messages": ASK, "seed": 1, "max_tokens": 300} | fields)
    return ChatAnswer(request, Occasion(model, "a", "1", 0))


def respond(model, **fields):
    request = ResponseRequest.model_validate({"input": ASK, "seed": 1, "max_output_tokens": 300} | fields)
    return ResponseAnswer(request, Occasion(model, "a", "1", 0))


def both_ways(model, **fields):
    """The choice, and the one that the `openai` package puts together from the stream."""
    state = ChatCompletionStreamState()
    for chunk in chat(model, **fields).events():
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    whole = ChatCompletion.model_validate(chat(model, **fields).whole())
    return whole.choices[0], state.current_completion_snapshot.choices[0]


@pytest.mark.parametrize("strict", [None, True])
def test_a_turn_has_reasoning_text_and_calls(model, monkeypatch, strict):
    cases.script(monkeypatch, model, TURN)
    for choice in both_ways(model, tools=[cases.tool("weather", CITY, strict=strict)], logprobs=True):
        message = choice.message
        assert (message.reasoning_content, message.content, choice.finish_reason) == (
            "Hm.",
            "Wait.",
            "tool_calls",
        )
        assert [(c.function.name, c.function.arguments) for c in message.tool_calls] == [
            ("weather", a) for a in ARGUMENTS
        ]
        assert "".join(each.token for each in choice.logprobs.content) == "Wait."


def test_a_call_that_proves_malformed_is_text_in_a_stream_too(model, monkeypatch):
    broken = CALL.replace('"Oslo"', "Oslo")
    cases.without_lazy_grammar(monkeypatch)
    cases.script(monkeypatch, model, f"{broken}\n{CALL}")
    with pytest.warns(stoker.StokerWarning, match="kept as text"):
        choices = both_ways(model, tools=[WEATHER])
    for choice in choices:
        assert choice.message.content == broken
        assert [call.function.arguments for call in choice.message.tool_calls] == ARGUMENTS[:1]


def test_allowed_tools_narrow_the_choice_and_a_forced_call_needs_no_format(model, monkeypatch):
    cases.script(monkeypatch, model, CALL.replace("weather", "other"))
    tools = [cases.tool("other", CITY), WEATHER]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [WEATHER]}}
    fields = {"tools": tools, "tool_choice": allowed, "response_format": {"type": "json_object"}}
    fields |= {"parallel_tool_calls": False, "logit_bias": {str(model.tokenizer.encode("}}")[0]): 50}}
    (call,) = chat(model, **fields).whole()["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "weather"


def test_a_responses_items_go_back_in_as_the_same_turn(model, monkeypatch):
    cases.script(monkeypatch, model, TURN)
    seen = pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(
        list(respond(model, tools=[FLAT]).events())
    )
    response = Response.model_validate(respond(model, tools=[FLAT]).whole())
    thought, _, *calls = response.output
    assert (response.status, thought.content[0].text, response.output_text) == ("completed", "Hm.", "Wait.")
    assert [call.arguments for call in calls] == ARGUMENTS
    assert response.usage.output_tokens_details.reasoning_tokens == len(model.tokenizer.encode(THOUGHT))
    assert [event.item for event in seen if event.type == "response.output_item.done"] == response.output
    for index, text in enumerate(["Hm.", "Wait.", *ARGUMENTS]):
        deltas = [event for event in seen if event.type.endswith(".delta") and event.output_index == index]
        assert "".join(event.delta for event in deltas) == text
        assert {event.item_id for event in deltas} == {response.output[index].id}

    outputs = [{"type": "function_call_output", "call_id": call.call_id, "output": "Rain"} for call in calls]
    items = [
        {"role": "developer", "content": "B"},
        *ASK,
        *(item.model_dump() for item in response.output),
        *outputs,
    ]
    assert ResponseRequest.model_validate({"instructions": "A", "input": items}).messages() == [
        {"role": "system", "content": "A\n\nB"},
        *ASK,
        model.respond(ASK, tools=[WEATHER], seed=1).message,
        *({"role": "tool", "tool_call_id": c.call_id, "name": "weather", "content": "Rain"} for c in calls),
    ]


def test_a_call_that_is_cut_is_never_given_as_whole(model, monkeypatch):
    cases.script(monkeypatch, model, CALL)
    most = len(model.tokenizer.encode(CALL.partition("slo")[0]))
    response = respond(model, tools=[FLAT], tool_choice="required", max_output_tokens=most).whole()
    assert (response["status"], [item["status"] for item in response["output"]]) == (
        "incomplete",
        ["incomplete"],
    )
    (choice,) = chat(model, tools=[WEATHER], tool_choice="required", max_tokens=most).whole()["choices"]
    assert (choice["finish_reason"], choice["message"].get("tool_calls")) == ("length", None)


def test_effort_and_keyword_arguments_reach_the_template(model, monkeypatch, tmp_path):
    template = cases.TEMPLATES["hermes"].replace("if think ", "if enable_thinking ")
    switched = stoker.load(
        rewrite(model.path, tmp_path / "a.gguf", metadata={"tokenizer.chat_template": template})
    )
    cases.script(monkeypatch, switched, "A</think>B")
    for fields, thinks in (
        ({"reasoning_effort": "low"}, True),
        ({"reasoning_effort": "none"}, False),
        ({"chat_template_kwargs": {"enable_thinking": True}}, True),
    ):
        message = chat(switched, **fields).whole()["choices"][0]["message"]
        assert message.get("reasoning_content") == ("A" if thinks else None)
    with pytest.raises(ApiError, match="cannot be kept from reasoning"):
        chat(model, reasoning_effort="none")


def test_a_reply_that_is_closed_gives_no_clean_end(model):
    answer = chat(model, min_tokens=300)
    events = answer.events()
    next(events)
    answer._generation.replies[0].close()
    with pytest.raises(ApiError, match="cancelled"):
        list(events)


def test_echo_has_an_entry_for_the_token_that_ends_the_reply(model, monkeypatch):
    cases.script(monkeypatch, model, "")
    request = CompletionRequest.model_validate({"prompt": "ab", "echo": True, "logprobs": 0, "max_tokens": 1})
    (choice,) = CompletionAnswer(request, Occasion(model, "a", "1", 0)).whole()["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("ab", "stop")
    assert (choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"]) == (
        ["<s>", "a", "b", "</s>"],
        [0, 0, 1, 2],
    )
