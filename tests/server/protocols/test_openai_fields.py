"""Each field of OpenAI's requests is used, harmless, or refused by name."""

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as ChatFields
from openai.types.completion_create_params import CompletionCreateParamsStreaming as TextFields
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as ResponseFields
from support.openai_cases import ASK, WEATHER, refusal
from support.structured_cases import tool

CHAT, TEXT, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
USUAL = {
    CHAT: {"messages": ASK, "max_tokens": 1, "seed": 1},
    TEXT: {"prompt": "The sky", "max_tokens": 1, "seed": 1},
    RESPONSES: {"input": "Hi", "max_output_tokens": 1, "seed": 1},
}
LOOSE = {"type": "array", "contains": {"const": 1}}
NOTES = {"user": "a", "metadata": {"a": "b"}, "store": False, "service_tier": "auto", "prompt_cache_key": "a"}
OFF = {"mirostat": 0, "mirostat_tau": 5.0, "typical_p": 1.0, "grammar": "", "stop": [], "logit_bias": {}}


def said(**fields):
    return [{"role": "user", "content": "Hi"} | fields]


def formatted(schema):
    return {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}


WRONG = {
    CHAT: [
        ("temperature", {"temperature": 2.5}),
        ("temperature", {"temperature": "1"}),
        ("top_p", {"top_p": -0.1}),
        ("max_tokens", {"max_tokens": 0}),
        ("max_tokens", {"max_tokens": True}),
        ("max_tokens", {"max_completion_tokens": 2}),
        ("min_tokens", {"min_tokens": 2}),
        ("n", {"n": 0}),
        ("n", {"n": 129}),
        ("seed", {"seed": 2**64}),
        ("stop", {"stop": ["a"] * 65}),
        ("logit_bias", {"logit_bias": {"49152": 1}}),
        ("logit_bias", {"logit_bias": {"hello": 1}}),
        ("logit_bias.5", {"logit_bias": {"5": 101}}),
        ("top_logprobs", {"top_logprobs": 2}),
        ("top_logprobs", {"logprobs": True, "top_logprobs": 21}),
        ("repetition_penalty", {"repeat_penalty": 1.1, "repetition_penalty": 1.2}),
        ("stream_options.include_usage", {"stream_options": {"include_usage": "yes"}}),
        ("schema", {"schema": {}}),
        ("mirostat", {"mirostat": 3}),
        ("modalities", {"modalities": ["text", "audio"]}),
        ("functions", {"functions": [WEATHER["function"]]}),
        ("reasoning_effort", {"reasoning_effort": "huge"}),
        ("messages", {"messages": []}),
        ("messages", {"messages": None}),
        ("messages", {"messages": said() * 10_001}),
        ("messages[0].role", {"messages": said(role="human")}),
        ("messages[0].content", {"messages": said(content=None)}),
        ("messages[0].content", {"messages": said(content=5)}),
        ("messages[0].images", {"messages": said(images=["AAAA"])}),
        (
            "messages[0].content[0].image_url.url",
            {"messages": said(content=[{"type": "image_url", "image_url": {}}])},
        ),
        ("messages[0].content[0].type", {"messages": said(content=[{"type": "input_audio"}])}),
        ("tools", {"tools": [WEATHER, WEATHER]}),
        ("tools", {"tools": [tool("f", {"properties": {"a": LOOSE}}, strict=True)]}),
        ("tools[0]", {"tools": [tool("f", {}, strict="yes")]}),
        ("tools[0].type", {"tools": [{"type": "custom", "custom": {"name": "f"}}]}),
        ("tool_choice", {"tool_choice": "required"}),
        ("tool_choice", {"tools": [WEATHER], "tool_choice": "any"}),
        ("tool_choice", {"tools": [WEATHER], "tool_choice": tool("other", None)}),
        ("tool_choice", {"tools": [WEATHER], "tool_choice": {"type": "allowed_tools"}}),
        ("response_format.type", {"response_format": {"type": "yaml"}}),
        ("response_format.json_schema", {"response_format": {"type": "json_schema"}}),
        ("response_format", {"response_format": formatted(LOOSE)}),
        ("response_format", {"response_format": formatted({"const": "a" * 2**20})}),
        ("json_schema", {"json_schema": LOOSE}),
        ("grammar", {"grammar": "root ::= ("}),
        ("grammar", {"grammar": 'root ::= "a"', "response_format": {"type": "json_object"}}),
        ("chat_template_kwargs", {"chat_template_kwargs": {"messages": []}}),
    ],
    TEXT: [
        ("prompt", {"prompt": []}),
        ("prompt", {"prompt": ""}),
        ("prompt", {"prompt": [1, 49152]}),
        ("prompt", {"prompt": ["a"] * 129}),
        ("suffix", {"suffix": "."}),
        ("best_of", {"best_of": 2}),
        ("logprobs", {"logprobs": True}),
    ],
    RESPONSES: [
        ("previous_response_id", {"previous_response_id": "resp_1"}),
        ("conversation", {"conversation": "conv_1"}),
        ("background", {"background": True}),
        ("max_output_tokens", {"max_output_tokens": 0}),
        ("input[0].id", {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        ("input[0].type", {"input": [{"type": "web_search_call"}]}),
        ("input[0].content[0].image_url", {"input": said(content=[{"type": "input_image"}])}),
        ("input[0].call_id", {"input": [{"type": "function_call_output", "call_id": "1", "output": ""}]}),
        ("tools[0].type", {"tools": [{"type": "web_search"}]}),
        ("tools[0].name", {"tools": [WEATHER]}),
        ("text.format", {"text": {"format": {"type": "json_schema", "name": "a", "schema": LOOSE}}}),
        ("text.format.schema", {"text": {"format": {"type": "json_schema", "name": "a"}}}),
        ("reasoning.effort", {"reasoning": {"effort": "huge"}}),
    ],
}


@pytest.mark.parametrize(("route", "field", "fields"), [(r, *case) for r in WRONG for case in WRONG[r]])
def test_a_wrong_value_gets_a_400_that_names_its_field_before_any_stream(server, route, field, fields):
    assert refusal(server.http.post(route, json=USUAL[route] | fields | {"stream": True}))[0] == field


@pytest.mark.parametrize(
    ("route", "known"), [(CHAT, ChatFields), (TEXT, TextFields), (RESPONSES, ResponseFields)]
)
def test_nulls_and_harmless_fields_change_nothing(server, route, known):
    def result(fields):
        response = server.http.post(route, json=fields | USUAL[route])
        assert response.status_code == 200, response.text
        return response.json().get("choices") or response.json()["output"][0]["content"]

    assert result({}) == result(dict.fromkeys(known.__annotations__)) == result(NOTES | OFF)
