"""What clients of OpenAI's API really send."""

import openai
import pytest
from support.openai_cases import ASK, WEATHER

FLAT = {"type": "function", **WEATHER["function"]}
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


@pytest.fixture
def client(scripted):
    return openai.OpenAI(base_url=f"{scripted.url}/v1", api_key="none")


def test_a_response_goes_on_from_the_previous_one_without_its_instructions(scripted, client):
    scripted.says(CALL)
    first = client.responses.create(model="tiny", input="Rain?", instructions="Once.", tools=[FLAT])
    scripted.says("Yes.")
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "Wet"}
    with client.responses.stream(model="tiny", input=[result], previous_response_id=first.id) as stream:
        second = stream.get_final_response()
    client.responses.delete(first.id)
    client.responses.create(model="tiny", input="Sure?", previous_response_id=second.id)
    turns = ["user:Rain?", f"assistant:{CALL}", "tool:Wet", "assistant:Yes.", "user:Sure?", "assistant:"]
    assert scripted.prompts[-1].removeprefix("<s>") == "<|start|>" + "</s><|start|>".join(turns)
    assert client.responses.retrieve(second.id).output_text == "Yes."
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(first.id)


def test_an_item_is_named_by_its_id_as_in_vercels_sdk(scripted, client):
    scripted.says("Blue.")
    item = client.responses.create(model="tiny", input=ASK).output[0]
    client.responses.create(model="tiny", input=[*ASK, {"type": "item_reference", "id": item.id}, *ASK])
    assert "assistant:Blue.</s>" in scripted.prompts[-1]


def test_only_so_much_is_stored_and_no_client_chooses_an_id(scripted, client):
    scripted.says("Yes.")

    def respond(**fields):
        return client.responses.create(
            model="tiny", input="x" * 3000, extra_headers={"X-Request-Id": "a"}, **fields
        )

    unstored, ids = respond(store=False), [respond().id for _ in range(20)]
    assert len(set(ids)) == 20
    assert client.responses.retrieve(ids[-1]).store is True
    for gone in (unstored.id, ids[0]):
        with pytest.raises(openai.BadRequestError, match="is not stored"):
            respond(previous_response_id=gone)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (
            "/v1/chat/completions",
            {"messages": ASK, "max_tokens": 1, "store": True, "enable_thinking": False, "stop": [""]},
        ),
        (
            "/v1/chat/completions",
            {"messages": ASK, "max_tokens": 1, "thinking": {"type": "disabled"}, "stop": ""},
        ),
        (
            "/v1/chat/completions",
            {"messages": ASK, "max_tokens": 1, "reasoning": {"enabled": False}, "n_keep": 4},
        ),
        ("/v1/completions", {"prompt": "Hi", "dry_sequence_breakers": ["\n"], "samplers": ["top_k"]}),
        (
            "/v1/responses",
            {"input": "Hi", "max_output_tokens": 1, "include": ["web_search_call.action.sources"]},
        ),
        ("/v1/messages", {"messages": ASK, "max_tokens": 1}),
        ("/api/chat", {"messages": ASK, "stream": False, "options": {"num_predict": 1}}),
        ("/completion", {"prompt": "Hi", "n_predict": 1}),
        ("/tokenize", {"content": "Hi"}),
    ],
)
def test_a_field_that_is_unknown_is_passed_over_with_a_word(server, path, body):
    response = server.http.post(path, json=body | {"modle": "x"})
    assert response.status_code == 200, response.text
    warning = "modle has no effect. Stoker does not know this field. Did you mean model?"
    assert response.headers.get_list("Stoker-Warning") == [warning]


def test_a_stop_string_never_cuts_json(scripted, client):
    scripted.says('{"a": "b. c"}')
    answer = client.chat.completions.create(
        model="tiny", messages=ASK, stop=".", response_format={"type": "json_object"}
    )
    assert answer.choices[0].message.content == '{"a": "b. c"}'
