"""Histories that clients send back, from a model that writes what it is told to. No HTTP is needed."""

import pydantic
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from support import structured_cases as cases

from stoker.server.generate import Occasion
from stoker.server.protocols.openai.chat import ChatAnswer, ChatRequest
from stoker.server.protocols.openai.response_requests import ResponseRequest
from stoker.server.protocols.openai.responses import ResponseAnswer

ASK = {"role": "user", "content": "Count."}
BEGUN = {"role": "assistant", "content": "One,"}
WEATHER = cases.tool("weather", {"properties": {"city": {"type": "string"}}})
CONTINUED = "<|start|>user:Count.</s><|start|>assistant:One,"


@pytest.fixture(scope="module")
def loaded(generated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("histories")
    return {name: cases.load(generated, folder, name, cases.VISIBLE) for name in ("hermes", "plain")}


@pytest.fixture
def prompts(loaded, monkeypatch):
    """What reaches the engine."""
    seen = []
    for model in loaded.values():

        def submit(request, model=model, submit=model.internals.runner.submit):
            seen.append(model.tokenizer.decode(request.prompt.ids, special=True).removeprefix("<s>"))
            return submit(request)

        monkeypatch.setattr(model.internals.runner, "submit", submit)
    return seen


def chat(model, messages, **fields):
    request = ChatRequest.model_validate({"messages": messages, "seed": 1, "max_tokens": 60} | fields)
    return ChatAnswer(request, Occasion(model, "a", "1", 0))


def respond(model, items, **fields):
    request = ResponseRequest.model_validate({"input": items, "seed": 1, "max_output_tokens": 60} | fields)
    return ResponseAnswer(request, Occasion(model, "a", "1", 0))


def test_every_route_gives_a_strict_template_the_same_shape(loaded, prompts):
    roles = ["system", "developer", "assistant", "user", "user", "developer"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, "abcdef", strict=True)]
    chat(loaded["plain"], messages, max_tokens=1).whole()
    respond(loaded["plain"], messages, max_output_tokens=1).whole()
    loaded["plain"].respond(messages, 1).close()
    assert prompts == ["<|start|>a\n\nb</s><|start|>c</s><|start|>d\n\ne\n\nf</s><|start|>"] * 3


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, CONTINUED),
        ({"continue_final_message": True, "add_generation_prompt": False}, CONTINUED),
        ({"continue_final_message": False}, f"{CONTINUED}</s><|start|>assistant:"),
        ({"add_generation_prompt": True}, f"{CONTINUED}</s><|start|>assistant:"),
    ],
)
def test_a_last_reply_is_continued_unless_a_new_turn_is_asked_for(
    loaded, prompts, monkeypatch, fields, expected
):
    cases.script(monkeypatch, loaded["hermes"], " two.")
    assert (
        chat(loaded["hermes"], [ASK, BEGUN], **fields).whole()["choices"][0]["message"]["content"] == " two."
    )
    assert prompts == [expected]


def test_a_continued_answer_is_not_taken_for_reasoning(loaded, prompts, monkeypatch):
    cases.script(monkeypatch, loaded["hermes"], " two.")
    [item] = respond(loaded["hermes"], [ASK, BEGUN], chat_template_kwargs={"think": True}).whole()["output"]
    assert (item["type"], item["content"][0]["text"]) == ("message", " two.")
    assert prompts == ["<|start|>user:Count.</s><|start|>assistant:<think>\n\n</think>\n\nOne,"]


def test_a_continued_reply_keeps_its_first_space(generated, tmp_path, monkeypatch):
    model = cases.load(generated, tmp_path, "hermes", cases.VISIBLE)
    cases.script(monkeypatch, model, " two.")
    monkeypatch.setattr(model.tokenizer, "adds_space", True)
    assert (model.respond([ASK, BEGUN]).text, model.respond([ASK]).text) == (" two.", "two.")


@pytest.mark.parametrize(
    ("messages", "fields", "cause"),
    [
        ([ASK], {"continue_final_message": True}, "should be the assistant's"),
        ([ASK], {"add_generation_prompt": False}, "needs a turn"),
        ([ASK, BEGUN], {"continue_final_message": True, "add_generation_prompt": True}, "Give one"),
    ],
)
def test_what_cannot_be_continued_is_refused(loaded, messages, fields, cause):
    with pytest.raises(pydantic.ValidationError, match=cause):
        chat(loaded["hermes"], messages, **fields)


def test_a_call_that_the_limit_cut_can_be_sent_back(loaded, prompts, monkeypatch):
    model = loaded["hermes"]
    cases.script(monkeypatch, model, '<tool_call>\n{"name": "weather", "arguments": {"city": "Reykjavik')
    state = ChatCompletionStreamState()
    for chunk in chat(model, [ASK], tools=[WEATHER], tool_choice="required", max_tokens=46).events():
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    [call] = state.current_completion_snapshot.choices[0].message.tool_calls
    assert call.function.arguments.startswith('{"city": "Re')
    function = {"name": call.function.name, "arguments": call.function.arguments}
    calling = {"role": "assistant", "tool_calls": [{"id": call.id, "function": function}]}
    result = {"role": "tool", "tool_call_id": call.id, "content": "Not JSON."}
    chat(model, [ASK, calling, result], max_tokens=1).whole()
    assert r'"arguments": {"invalid_json": "{\"city\": \"Re' in prompts[-1]
