"""With the `ollama` package and LangChain's client, on their default settings."""

import json

import numpy as np
import ollama
import pydantic
import pytest
from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM
from support.openai_cases import ASK, WEATHER

import stoker

NAME, EMBEDDER = "SmolLM2-135M-Instruct", "all-MiniLM-L6-v2"
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
TURN = f"<think>\nHm.\n</think>\n\nWait.\n{CALL}\n{CALL.replace('Oslo', '熊猫')}"


class Verdict(pydantic.BaseModel):
    is_fine: bool


def test_a_turn_has_thinking_text_and_calls_and_goes_back_into_the_history(scripted):
    client = ollama.Client(scripted.url)
    scripted.says(TURN)
    whole = client.chat("tiny", ASK, tools=[WEATHER], think=True)
    for lines in ([whole], list(client.chat("tiny", ASK, tools=[WEATHER], stream=True))):
        messages = [line.message for line in lines]
        assert "".join(each.thinking or "" for each in messages) == "Hm."
        assert "".join(each.content for each in messages) == "Wait."
        calls = [call.function for each in messages for call in each.tool_calls or ()]
        assert [(call.name, call.arguments) for call in calls] == [
            ("weather", {"city": x}) for x in ("Oslo", "熊猫")
        ]
        assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]
        assert lines[-1].done_reason == "stop"
    results = [{"role": "tool", "content": text, "tool_name": "weather"} for text in ("Rain", "Sun")]
    assert (
        client.chat("tiny", [*ASK, whole.message, *results], tools=[WEATHER], think=False).message.thinking
        is None
    )
    assert f"assistant:Wait.{CALL}" in scripted.prompts[-1]
    assert "tool:Rain</s><|start|>tool:Sun</s>" in scripted.prompts[-1]


def test_generate_has_a_system_prompt_a_context_a_template_and_a_raw_mode(scripted):
    client = ollama.Client(scripted.url)
    scripted.says("熊猫 eats")
    first = client.generate("tiny", "Who?", system="Be kind.")
    client.generate("tiny", "Why?", context=first.context)
    client.generate("tiny", "Why?", system="S", template="[{{ .System }}|{{ .Prompt }}]")
    assert client.generate("tiny", "<|start|>Raw", raw=True).context is None
    assert [prompt.removeprefix("<s>") for prompt in scripted.prompts] == [
        "<|start|>system:Be kind.</s><|start|>user:Who?</s><|start|>assistant:",
        "<|start|>user:Who?</s><|start|>assistant:熊猫 eats</s><|start|>user:Why?</s><|start|>assistant:",
        "[S|Why?]",
        "<|start|>Raw",
    ]
    with pytest.raises(ollama.ResponseError, match="context is not one that this model gave"):
        client.generate("tiny", "Why?", context=[5, 6, 7])


def test_a_full_context_loses_its_oldest_turns_unless_told_not_to(scripted):
    turns = [
        {"role": role, "content": f"{n}:" + "x" * 300} for n in range(10) for role in ("user", "assistant")
    ]
    body = {
        "model": "tiny",
        "messages": [{"role": "system", "content": "Stay."}, *turns, *ASK],
        "stream": False,
    }
    scripted.says("Yes")
    http = ollama.Client(scripted.url)._client
    with pytest.warns(stoker.StokerWarning, match="oldest 8 of 11 turns"):
        http.post("/api/chat", json=body)
    assert "system:Stay.</s><|start|>user:8:" in scripted.prompts[-1]
    assert "context" in http.post("/api/chat", json=body | {"truncate": False}).json()["error"]


def test_formats_options_and_counts(server):
    client = ollama.Client(server.url)
    Verdict.model_validate_json(client.chat(NAME, ASK, format=Verdict.model_json_schema()).message.content)
    assert client.generate(NAME, "Hi", format="json", options={"num_predict": 3}).response.startswith("{")
    # Every option of Ollama's own example.
    options = {"num_keep": 5, "seed": 42, "num_predict": 7, "top_k": 20, "top_p": 0.9, "min_p": 0.0}
    options |= {
        "typical_p": 0.7,
        "repeat_last_n": 33,
        "temperature": 0.8,
        "repeat_penalty": 1.2,
        "numa": False,
    }
    options |= {
        "presence_penalty": 1.5,
        "frequency_penalty": 1.0,
        "penalize_newline": True,
        "stop": ["user:"],
    }
    options |= {
        "num_ctx": 1024,
        "num_batch": 2,
        "num_gpu": 1,
        "main_gpu": 0,
        "use_mmap": True,
        "num_thread": 8,
    }
    answer = client.chat(f"{NAME}:latest", ASK, options=options, logprobs=True, top_logprobs=2)
    assert (answer.model, answer.eval_count, answer.done_reason) == (f"{NAME}:latest", 7, "length")
    assert "".join(each.token for each in answer.logprobs) == answer.message.content
    assert min(answer.load_duration, answer.prompt_eval_duration, answer.eval_duration) > 0
    assert answer.total_duration > answer.eval_duration


def test_every_protocol_gives_the_same_tokens(server):
    usual = {"model": NAME, "messages": ASK, "temperature": 0.9, "top_k": 30, "seed": 5, "max_tokens": 24}
    options = {"temperature": 0.9, "top_k": 30, "seed": 5, "num_predict": 24}

    def post(path, body):
        return server.http.post(path, json=body).raise_for_status().json()

    text = post("/v1/chat/completions", usual)["choices"][0]["message"]["content"]
    prompt = (
        "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
        f"<|im_start|>user\n{ASK[0]['content']}<|im_end|>\n<|im_start|>assistant\n"
    )
    raw = {key: value for key, value in usual.items() if key != "messages"} | {"prompt": prompt}
    assert len(text) > 50
    assert {
        post("/v1/messages", usual)["content"][0]["text"],
        ollama.Client(server.url).chat(NAME, ASK, options=options).message.content,
        ollama.Client(server.url).generate(NAME, ASK[0]["content"], options=options).response,
        post("/completion", raw)["content"],
        post("/v1/completions", raw)["choices"][0]["text"],
    } == {text}


def test_embeddings_are_those_of_openais_route(server):
    client, texts = ollama.Client(server.url), ["A boiler", "熊猫"]
    expected = [
        each.embedding for each in server.openai().embeddings.create(model=EMBEDDER, input=texts).data
    ]
    assert client.embed(EMBEDDER, texts).embeddings == expected
    assert client.embeddings(EMBEDDER, texts[0]).embedding == expected[0]
    assert OllamaEmbeddings(model=EMBEDDER, base_url=server.url).embed_documents(texts) == expected
    (short,) = client.embed(EMBEDDER, texts[0], dimensions=8).embeddings
    np.testing.assert_allclose(short, expected[0][:8] / np.linalg.norm(expected[0][:8]), rtol=1e-5)
    assert client.embed(EMBEDDER, "").embeddings == []
    assert client.embed(EMBEDDER, "A boiler room", options={"num_ctx": 4}).embeddings == expected[:1]
    with pytest.raises(ollama.ResponseError, match="input length exceeds the context length"):
        client.embed(EMBEDDER, "word " * 600, truncate=False)


def test_the_operators_models_are_listed_and_shown(server):
    client = ollama.Client(server.url)
    details = {model.model: model.details for model in client.list().models}
    assert details.keys() == {f"{NAME}:latest", f"{EMBEDDER}:latest"}
    own = details[f"{NAME}:latest"]
    assert (own.family, own.parameter_size, own.quantization_level) == ("llama", "134.5M", "Q8_0")
    shown = client.show(NAME)
    assert (shown.capabilities, shown.modelinfo["llama.block_count"]) == (["completion", "tools"], 30)
    assert client.show(EMBEDDER).capabilities == ["embedding"]
    assert [each.context_length for each in client.ps().models if each.model.startswith(NAME)] == [2048]
    with pytest.raises(ollama.ResponseError, match="--store"):
        client.copy(NAME, "other")


def test_errors_have_ollamas_shape_and_changes_need_the_admin_key(guarded):
    for method, path, body, status in [
        ("POST", "/api/chat", {"model": "absent", "messages": ASK}, 404),
        ("POST", "/api/generate", {"model": "tiny", "prompt": "Hi", "images": ["AA=="]}, 400),
        ("POST", "/api/generate", {"model": "tiny", "prompt": "Hi", "options": {"top_p": 7}}, 400),
        ("POST", "/api/generate", {"model": "tiny", "keep_alive": "soon"}, 400),
        ("GET", "/api/nothing", None, 404),
        *(
            ("POST", f"/api/{name}", {}, 401)
            for name in ("pull", "create", "copy", f"blobs/sha256:{'0' * 64}")
        ),
        ("DELETE", "/api/delete", {"model": "tiny"}, 401),
    ]:
        response = guarded.http.request(method, path, json=body)
        assert (response.status_code, type(response.json()["error"])) == (status, str)
    assert guarded.http.get("/api/tags", headers={"Authorization": ""}).status_code == 401
    assert guarded.wait_for(event="request", path="/api/nothing")["method"] == "GET"


def test_a_stream_ends_when_its_client_leaves(server):
    body = {"model": NAME, "prompt": "1, 2, 3, 4, 5,", "raw": True, "options": {"temperature": 0}}
    with server.send("/api/generate", body, "leaves-ollama") as connection:
        connection.recv(1)
    assert server.wait_for(event="request", request_id="leaves-ollama")["status"] == 499


def test_langchain(scripted):
    chat = ChatOllama(model="tiny", base_url=scripted.url, validate_model_on_init=True)
    scripted.says("Hello there")
    assert "".join(chunk.content for chunk in chat.stream("Hi")) == "Hello there"
    assert OllamaLLM(model="tiny", base_url=scripted.url).invoke("Hi") == "Hello there"
    scripted.says(CALL)
    answer = chat.bind_tools([WEATHER]).invoke("Hi")
    assert [(call["name"], call["args"]) for call in answer.tool_calls] == [("weather", {"city": "Oslo"})]
    scripted.says(json.dumps({"is_fine": True}))
    assert chat.with_structured_output(Verdict).invoke(["Hi", answer, "And?"]) == Verdict(is_fine=True)
