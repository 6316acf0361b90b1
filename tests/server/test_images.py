"""Images through every protocol and command, with real clients."""

import base64
import json
import shutil

import anthropic
import ollama
import pytest
from api.images.looking import GOLDEN, asking
from sources.mock_hub import running_hub
from support.processes import stoker as run
from support.proxies import forget_proxies
from support.servers import serving

import stoker

MODEL, IMAGE = f"{GOLDEN / 'gemma3'}:F32", GOLDEN / "wide.png"
DATA = base64.b64encode(IMAGE.read_bytes()).decode()
URL = f"data:image/png;base64,{DATA}"


@pytest.fixture(scope="module")
def server():
    with serving("-m", MODEL) as running:
        yield running


@pytest.fixture(scope="module")
def expected():
    reply = stoker.load(MODEL, progress=False).respond(asking("wide", "What?"), 8, temperature=0)
    return reply.text, reply.usage.prompt_tokens


def test_every_protocol_gives_the_same_reply(server, expected):
    parts = [
        {"type": "image_url", "image_url": {"url": URL, "detail": "auto"}},
        {"type": "text", "text": "What?"},
    ]
    answer = server.openai().chat.completions.create(
        model="any", messages=[{"role": "user", "content": parts}], max_tokens=8, temperature=0
    )
    assert (answer.choices[0].message.content, answer.usage.prompt_tokens) == expected
    parts = [
        {"type": "input_image", "image_url": URL, "detail": "auto"},
        {"type": "input_text", "text": "What?"},
    ]
    answer = server.openai().responses.create(
        model="any", input=[{"role": "user", "content": parts}], max_output_tokens=8, temperature=0
    )
    assert (answer.output_text, answer.usage.input_tokens) == expected
    client, options = ollama.Client(server.url), {"num_predict": 8, "temperature": 0}
    answer = client.chat("any", [{"role": "user", "content": "What?", "images": [IMAGE]}], options=options)
    assert (answer.message.content, answer.prompt_eval_count) == expected
    assert client.generate("any", "What?", images=[IMAGE], options=options).response == expected[0]
    assert "vision" in client.show("gemma3:F32").capabilities
    assert server.http.get("/props").json()["modalities"]["vision"]
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}
    messages = [{"role": "user", "content": [block, {"type": "text", "text": "What?"}]}]
    client = anthropic.Anthropic(base_url=server.url, api_key="none").messages
    answer = client.create(model="any", messages=messages, max_tokens=8, extra_body={"temperature": 0})
    assert (
        answer.content[0].text,
        client.count_tokens(model="any", messages=messages).input_tokens,
    ) == expected


def test_a_tools_screenshot_is_seen(server):
    def length(result):
        call = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
        turns = ["Look.", [call], [{"type": "tool_result", "tool_use_id": "a", "content": result}]]
        messages = [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(turns)]
        return server.http.post("/v1/messages/count_tokens", json={"messages": messages}).json()[
            "input_tokens"
        ]

    assert length([{"type": "image", "source": {"type": "base64", "data": DATA}}]) > length("") + 81


@pytest.mark.parametrize("place", ["{url}/health", "file://{path}", "{path}"])
def test_no_address_is_fetched_and_no_path_is_read(server, place):
    url = place.format(url=server.url, path=IMAGE)
    for path, message in (
        ("/v1/chat/completions", {"content": [{"type": "image_url", "image_url": {"url": url}}]}),
        ("/v1/messages", {"content": [{"type": "image", "source": {"type": "url", "url": url}}]}),
        ("/api/chat", {"content": "?", "images": [url]}),
    ):
        answer = server.http.post(path, json={"messages": [{"role": "user", **message}], "stream": False})
        assert (answer.status_code, "fetches no address" in answer.text) == (400, True)


def test_run_and_chat(expected, tmp_path):
    image, flags = shutil.copy(IMAGE, tmp_path / "my 照片.png"), ["-m", MODEL, "-n", 8, "--temp", 0]
    assert json.loads(run("run", "What?", "--image", image, "--json", *flags).stdout)["text"] == expected[0]
    script = f'/image absent.png\n/image "{image}"\nWhat?\n/stats\n/save {tmp_path / "a.chat"}\n'
    assert "absent.png cannot be read" in run("chat", *flags, stdin=script.encode()).stderr
    (chat := stoker.load(MODEL, progress=False).chat()).load(tmp_path / "a.chat")
    assert (chat.messages[0]["content"][0]["image_url"]["url"], chat.messages[1]["content"]) == (
        URL,
        expected[0],
    )


def test_a_pull_brings_the_projector_and_rm_frees_it(expected, tmp_path, monkeypatch):
    files = {
        "m-F32.gguf": stoker.load(MODEL, progress=False).path,
        "mmproj-model-f16.gguf": GOLDEN / "gemma3-mmproj.gguf",
    }
    forget_proxies(monkeypatch)
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    with running_hub() as hub:
        hub.files = {name: path.read_bytes() for name, path in files.items()} | {
            "mmproj-model-Q8_0.gguf": b"."
        }
        for name, value in {
            "STOKER_HOME": tmp_path,
            "HF_HOME": tmp_path / "hf",
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        }.items():
            monkeypatch.setenv(name, str(value))
        assert run("run", "-m", "org/model:F32", "Hi", "-n", 1).returncode == 0
        hub.down = True
        answer = run("run", "model", "What?", "--image", IMAGE, "--json", "-n", 8, "--temp", 0)
        assert json.loads(answer.stdout)["text"] == expected[0]
        assert "vision" in run("show", "model").stdout
        run("rm", "model")
        assert list(tmp_path.rglob("*.gguf")) == []


@pytest.mark.parametrize("stream", [False, True])
def test_ollamas_context_is_said_to_hold_no_image(server, stream):
    body = {"model": "gemma3:F32", "prompt": "What?", "stream": stream, "options": {"num_predict": 1}}
    for images in ([DATA], []):
        answer = server.http.post("/api/generate", json=body | {"images": images}).raise_for_status()
        assert ("holds no images" in answer.headers.get("Stoker-Warning", "")) == bool(images)
