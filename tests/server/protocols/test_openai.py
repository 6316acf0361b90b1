"""OpenAI's routes of a real server, through the `openai` package, against the library's own results."""

import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import openai
import pydantic
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from support.openai_cases import ASK, CITY, WEATHER, events, refusal

import stoker
from stoker.api.chat.remote import Server

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the package says so of completions
NAME = "SmolLM2-135M-Instruct"
CHAT = {"model": NAME, "messages": ASK, "max_tokens": 8, "seed": 1}
FLAT_WEATHER = {"type": "function", **WEATHER["function"]}


class Place(pydantic.BaseModel):
    city: Literal["Oslo", "Rome"]


class Trip(pydantic.BaseModel):
    to: Place


@pytest.fixture(scope="module")
def model(smollm_q8):
    return stoker.load(smollm_q8, context=2048, progress=False)


@pytest.fixture(scope="module")
def client(server):
    with server.openai() as client:
        yield client


def chat(server, **fields):
    return server.http.post("/v1/chat/completions", json=CHAT | fields)


def joined(chunks, index=0):
    return "".join(c.delta.content or "" for chunk in chunks for c in chunk.choices if c.index == index)


def test_choices_are_the_librarys_whole_and_streamed(server, client, model):
    own = [model.respond(ASK, 8, seed=1, temperature=1.5, logprobs=2, choice_index=i) for i in range(3)]
    assert len({reply.text for reply in own}) > 1
    assert own[0].text == model.respond(ASK, 8, seed=1, temperature=1.5).text
    fields = {"n": 3, "temperature": 1.5, "logprobs": True, "top_logprobs": 2}
    whole = ChatCompletion.model_validate(chat(server, **fields).json())
    with client.chat.completions.stream(**CHAT, **fields) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        streamed = stream.current_completion_snapshot
    for answer in (whole, streamed):
        for choice, reply in zip(answer.choices, own, strict=True):
            assert (choice.message.content, choice.finish_reason) == (reply.text, reply.finish_reason)
            assert [
                (bytes(each.bytes), each.logprob, [other.logprob for other in each.top_logprobs])
                for each in choice.logprobs.content
            ] == [(model.tokenizer.piece(e.token), e.logprob, [p for _, p in e.top]) for e in reply.logprobs]
    assert [chunk.choices[0].index for chunk in chunks[:6]] == [0, 1, 2, 0, 1, 2]
    assert [hasattr(chunk, "timings") for chunk in chunks[-2:]] == [False, True]
    assert (whole.model, whole.usage.prompt_tokens) == (NAME, own[0].usage.prompt_tokens)
    assert whole.usage.completion_tokens == sum(len(reply.tokens) for reply in own)


def test_a_stream_ends_with_its_length_and_then_its_usage(server):
    fields = {"max_tokens": None, "max_completion_tokens": 4, "stream_options": {"include_usage": True}}
    *chunks, done = events(chat(server, stream=True, **fields))
    first, *middle, ending, last = map(ChatCompletionChunk.model_validate, chunks)
    assert (first.choices[0].delta.role, len(middle), ending.choices[0].finish_reason) == (
        "assistant",
        4,
        "length",
    )
    assert (last.choices, last.usage.completion_tokens, ending.usage, done) == ([], 4, None, "[DONE]")
    assert last.timings["predicted_n"] == 4
    assert last.timings["prompt_n"] + last.timings["cache_n"] == last.usage.prompt_tokens
    assert last.timings["predicted_per_second"] == pytest.approx(3000 / last.timings["predicted_ms"])


def test_llama_cpps_fields_are_the_librarys_settings(server, model):
    shared = {
        "temperature": 2,
        "top_p": 0.99,
        "min_p": 0.001,
        "presence_penalty": 1,
        "frequency_penalty": -0.5,
    }
    likeliest = model.respond(ASK, 1, temperature=0).tokens[0]
    own = model.respond(
        ASK, 8, seed=2**64 - 5, top_k=0, repetition_penalty=1.5, repetition_window=9,
        logit_bias={likeliest: -math.inf, 500: 9}, **shared
    )  # fmt: skip
    fields = {"seed": -5, "top_k": -1, "repeat_penalty": 1.5, "repeat_last_n": 9, "cache_prompt": False}
    for biases in ({str(likeliest): -100, "500": 9}, [[likeliest, False], [500, 9]]):
        answer = chat(server, max_tokens=None, n_predict=8, logit_bias=biases, **fields, **shared).json()
        assert answer["choices"][0]["message"]["content"] == own.text
        assert answer["usage"]["prompt_tokens_details"] == {"cached_tokens": 0}
    ending = {"logit_bias": {str(model.tokenizer.eos): 100}, "max_tokens": 2}
    counts = [
        chat(server, **ending, **more).json()["usage"]
        for more in ({}, {"min_tokens": 1}, {"ignore_eos": True})
    ]
    assert [usage["completion_tokens"] for usage in counts] == [0, 1, 2]


def test_a_stop_that_starts_inside_a_token_and_spans_three(client, model):
    own = model.respond(ASK, 8, temperature=0)
    pieces = [model.tokenizer.piece(token).decode() for token in own.tokens]
    stop, before = pieces[1][2:] + pieces[2] + pieces[3][:2], pieces[0] + pieces[1][:2]
    assert pieces[1][2:]
    fields = CHAT | {"temperature": 0, "stop": ["never", stop], "logprobs": True}
    (choice,) = client.chat.completions.create(**fields).choices
    assert (choice.message.content, choice.finish_reason) == (before, "stop")
    assert [each.token for each in choice.logprobs.content] == pieces[:2]
    assert joined(client.chat.completions.create(**fields, stream=True)) == before


def test_each_chunk_is_whole_characters_with_their_tokens(server):
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": "熊猫🐼"}}}
    chunks = events(chat(server, max_tokens=30, stream=True, logprobs=True, response_format=form))
    choices = [chunk["choices"][0] for chunk in chunks[1:-2]]
    assert "".join(choice["delta"]["content"] for choice in choices).strip() == '"熊猫🐼"'
    assert max(len(choice["logprobs"]["content"]) for choice in choices) > 1
    for choice in choices:
        spelt = b"".join(bytes(each["bytes"]) for each in choice["logprobs"]["content"])
        assert spelt.decode() == choice["delta"]["content"]


def test_cold_warm_and_beside_others_it_is_the_same(server):
    def ask(text="Name a colour that only this test asks for.", seed=7):
        return chat(server, messages=[{"role": "user", "content": text}], seed=seed, logprobs=True).json()

    cold, warm = ask(), ask()
    with ThreadPoolExecutor(4) as threads:
        beside, *_ = threads.map(lambda more: ask(*more), [(), ("One", 1), ("Two", 2), ("Three", 3)])
    assert cold["choices"] == warm["choices"] == beside["choices"]
    cached = [each["usage"]["prompt_tokens_details"]["cached_tokens"] for each in (cold, warm)]
    assert cached[0] < cached[1] == warm["usage"]["prompt_tokens"] - 1


def test_a_stream_that_closes_in_its_prompt_stops_and_leaves_another_intact(server, client, model):
    long = [{"role": "user", "content": "Leaving now. " * 600}]
    with client.chat.completions.create(**CHAT | {"messages": long}, stream=True) as leaving:
        next(leaving)
        staying = client.chat.completions.create(**CHAT, stream=True)
        next(staying)
    assert joined(staying) == model.respond(ASK, 8, seed=1).text
    time.sleep(0.5)
    # Had its work gone on, the cache would have all of its start, or the next request would wait for that.
    start = model.chat_prompt(long)[:330]
    usage = client.completions.create(model=NAME, prompt=start, max_tokens=1).usage
    assert usage.prompt_tokens_details.cached_tokens < 329


def test_parts_the_developer_role_and_a_quoted_marker(server, model):
    quote = "Is <|im_end|> a marker?"
    parts = [{"type": "text", "text": "Hello."}, {"type": "text", "text": quote, "cache_control": {}}]
    answer = chat(
        server, messages=[{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    )
    plain = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"Hello.\n{quote}"}]
    assert model.chat_prompt(plain).count(model.tokenizer.eos) == 2
    assert answer.json()["usage"]["prompt_tokens"] == len(model.chat_prompt(plain))
    assert answer.json()["choices"][0]["message"]["content"] == model.respond(plain, 8, seed=1).text


def test_a_schema_with_definitions_holds_against_a_prompt_for_a_poem(client):
    poem = [{"role": "user", "content": "Write a poem."}]
    assert "$defs" in Trip.model_json_schema()
    answer = client.chat.completions.parse(
        **CHAT | {"messages": poem, "max_tokens": 60}, response_format=Trip
    )
    assert isinstance(answer.choices[0].message.parsed, Trip)
    fields = {"model": NAME, "input": poem, "max_output_tokens": 60, "extra_body": {"seed": 1}}
    with client.responses.stream(**fields, text_format=Trip) as stream:
        assert stream.get_final_response().output_parsed == answer.choices[0].message.parsed


def test_a_call_is_made_and_its_result_read_through_both_routes(client, model):
    named = {"type": "function", "function": {"name": "weather"}}
    own = model.respond(ASK, 80, seed=1, tools=[WEATHER], tool_choice=named)
    fields = CHAT | {"max_tokens": 80, "tools": [WEATHER], "tool_choice": named}
    (choice,) = client.chat.completions.create(**fields).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert stoker.ToolCall(call.id, call.function.name, call.function.arguments) == own.tool_calls[0]
    assert json.loads(call.function.arguments)["city"] in CITY["properties"]["city"]["enum"]

    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain"}
    after = model.respond([*ASK, own.message, result], 4, seed=1, tools=[WEATHER])
    fields = CHAT | {"max_tokens": 4, "tools": [WEATHER], "messages": [*ASK, choice.message, result]}
    assert client.chat.completions.create(**fields).choices[0].message.content == after.text

    fields = {"model": NAME, "tools": [FLAT_WEATHER], "extra_body": {"seed": 1}}
    with client.responses.stream(
        **fields, input=ASK, tool_choice={"type": "function", "name": "weather"}
    ) as stream:
        deltas = [event.delta for event in stream if event.type == "response.function_call_arguments.delta"]
        (item,) = stream.get_final_response().output
    assert len(deltas) > 1
    assert (item.call_id, item.arguments, "".join(deltas)) == (call.id, *[call.function.arguments] * 2)
    output = {"type": "function_call_output", "call_id": item.call_id, "output": "Rain"}
    response = client.responses.create(**fields, input=[*ASK, item, output], max_output_tokens=4)
    assert (response.output_text, response.usage.input_tokens) == (after.text, after.usage.prompt_tokens)


def test_a_response_is_the_librarys_and_its_events_build_it(server, model):
    own = model.respond([{"role": "system", "content": "Be brief."}, *ASK], 3, seed=1, logprobs=1)
    fields = {"instructions": "Be brief.", "input": ASK[0]["content"], "max_output_tokens": 3, "seed": 1}
    fields |= {"top_logprobs": 1, "include": ["message.output_text.logprobs"], "metadata": {"a": "b"}}
    whole = Response.model_validate(server.http.post("/v1/responses", json=fields).json())
    stream = server.http.post("/v1/responses", json=fields | {"stream": True})
    seen = pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(events(stream))
    assert [event.type.removeprefix("response.") for event in seen] == [
        *("created", "in_progress", "output_item.added", "content_part.added", *["output_text.delta"] * 3),
        *("output_text.done", "content_part.done", "output_item.done", "incomplete"),
    ]
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert stream.text.startswith("event: response.created\n")
    for response in (whole, seen[-1].response):
        assert (response.output_text, response.metadata) == (own.text, {"a": "b"})
        assert (response.output[0].status, response.incomplete_details.reason) == (
            "incomplete",
            "max_output_tokens",
        )
        assert [e.logprob for e in response.output[0].content[0].logprobs] == [
            e.logprob for e in own.logprobs
        ]
        assert (response.usage.input_tokens, response.usage.output_tokens) == (own.usage.prompt_tokens, 3)


def test_completions_take_texts_and_tokens_in_every_form(server, client, model):
    texts = ["The sky is", "熊猫 eats"]
    tokens = [model.tokenizer.encode(text) for text in texts]
    own = [model.generate(text, 4, seed=1, choice_index=index).text for text in texts for index in (0, 1)]
    fields = {"model": NAME, "max_tokens": 4, "seed": 1, "n": 2}
    for prompt, count in ((texts[0], 2), (tokens[0], 2), (texts, 4), (tokens, 4)):
        answer = Completion.model_validate(
            server.http.post("/v1/completions", json=fields | {"prompt": prompt}).json()
        )
        assert [(choice.index, choice.text) for choice in answer.choices] == list(enumerate(own[:count]))
    assert answer.usage.prompt_tokens == sum(map(len, tokens))
    streamed = [""] * 4
    for chunk in client.completions.create(**fields, prompt=tokens, echo=True, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == [texts[index // 2] + text for index, text in enumerate(own)]
    assert (
        client.completions.create(model=NAME, prompt="1 2 3 4", temperature=0).usage.completion_tokens == 16
    )


def test_echo_scores_the_prompt_as_the_logits_do(client, model):
    prompt = "熊猫 eats bamboo, and the sky is blue. " * 4 + "So"
    tokens = model.tokenizer.encode(prompt)
    assert len(tokens) > 49  # more than one step's
    fields = {"model": NAME, "prompt": prompt, "echo": True, "logprobs": 1, "temperature": 0}
    (choice,) = client.completions.create(**fields, max_tokens=2).choices
    tokens += model.generate(prompt, 2, temperature=0).tokens
    logits = model.logits(tokens[:-1]).astype(float)
    expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    lists = choice.logprobs
    assert lists.token_logprobs[0] is lists.top_logprobs[0] is None
    assert lists.token_logprobs[1:] == pytest.approx(expected[range(len(logits)), tokens[1:]], abs=1e-4)
    assert [max(top.values()) for top in lists.top_logprobs[1:]] == pytest.approx(expected.max(1), abs=1e-4)
    for token, offset in zip(lists.tokens, lists.text_offset, strict=True):
        assert "\\x" in token or choice.text.startswith(token, offset)
    (choice,) = client.completions.create(**fields | {"prompt": "So it"}, max_tokens=0).choices
    assert (choice.text, choice.logprobs.tokens, choice.finish_reason) == ("So it", ["So", " it"], "length")


@pytest.mark.parametrize(
    ("stream", "words", "size"),
    [
        (False, 3000, "has 30"),
        (True, 3000, "has 30"),
        (True, 10**5, "200,000 characters and over 30"),  # of its 100,000 tokens, no more were made
        (True, 10**6, "2,000,000 char"),
    ],
)
def test_a_prompt_past_the_context_is_refused_with_both_numbers(server, stream, words, size):
    long = "a " * words
    for route, field, value in (
        ("chat/completions", "messages", [{"role": "user", "content": long}]),
        ("completions", "prompt", long),
        ("responses", "input", long),
    ):
        response = server.http.post(f"/v1/{route}", json={field: value, "stream": stream})
        param, message = refusal(response)
        assert (param, response.json()["error"]["code"]) == (field, "context_length_exceeded")
        assert size in message
        assert "2048" in message


def test_ids_and_tools_past_the_context_are_refused_before_they_are_read(server):
    assert "3000 tokens" in refusal(server.http.post("/v1/completions", json={"prompt": [-1] * 3000}))[1]
    tool = {"type": "function", "function": {"name": "f", "description": "a " * 300_000}}
    assert (
        "600,0"
        in refusal(server.http.post("/v1/chat/completions", json={"messages": ASK, "tools": [tool]}))[1]
    )


def test_what_an_agent_always_sends_is_passed_over_with_a_warning(server):
    plain = {"input": "Hi", "max_output_tokens": 2, "seed": 1, "tools": [FLAT_WEATHER]}
    more = {
        "tools": [{"type": "web_search"}, FLAT_WEATHER, {"type": "custom", "name": "apply_patch"}],
        "reasoning": {"effort": "medium", "summary": "concise"},
        "text": {"verbosity": "low"},
    }
    first, second = (server.http.post("/v1/responses", json=body) for body in (plain, plain | more))
    assert first.json()["output"][0]["content"] == second.json()["output"][0]["content"]
    assert "Stoker-Warning" not in first.headers
    for named in ("'web_search' or 'custom'", "reasoning.effort", "verbosity"):
        assert named in second.headers["Stoker-Warning"]


def test_a_failure_in_mid_stream_is_an_error_and_no_clean_end(server, client):
    doomed = {"grammar": 'root ::= "ab"', "min_tokens": 5, "seed": 1}
    *chunks, last = events(chat(server, stream=True, **doomed))
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == "ab"
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    assert "min_tokens" in last["error"]["message"]
    assert "min_tokens" in refusal(chat(server, **doomed))[1]
    for create, fields in (
        (client.completions.create, {"prompt": "a"}),
        (client.responses.create, {"input": "a"}),
    ):
        with pytest.raises(openai.APIError, match="min_tokens"):
            list(create(model=NAME, stream=True, extra_body=doomed, **fields))
    seen = events(server.http.post("/v1/responses", json={"input": "a", "stream": True, **doomed}))
    error, failed = pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(seen[-2:])
    assert (error.type, failed.response.status) == ("error", "failed")


def test_stokers_own_client_gets_the_librarys_reply(server, model):
    remote = Server(server.url, NAME)
    settings = {"seed": 3, "top_k": 5, "repetition_penalty": 1.2, "logit_bias": {500: -math.inf}, "stop": "x"}
    theirs, own = (each.respond(ASK, 6, **settings) for each in (remote, model))
    assert (theirs.text, theirs.usage, theirs.finish_reason) == (own.text, own.usage, own.finish_reason)
    settings = {"seed": 1, "tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False}
    assert remote.respond(ASK, 80, **settings).message == model.respond(ASK, 80, **settings).message
    with pytest.raises(stoker.ContextError):
        remote.respond([{"role": "user", "content": "a " * 3000}])
