"""A protocol that the source does not know: lines of JSON, with a key header and errors of its own."""

import asyncio
import json
import re
import threading

import pytest
from fastapi import APIRouter, Response
from fastapi.testclient import TestClient
from pydantic import BaseModel
from support.chat_cases import with_template
from support.servers import LETTERS

from stoker import ModelFileError, TextDelta
from stoker.server.app import create_app
from stoker.server.config import Config, Limits, ModelConfig
from stoker.server.generate import Generation, Occasion, Request
from stoker.server.guards import Access, KeyHeader
from stoker.server.http import heartbeat
from stoker.server.http.protocol import Framing, Protocol
from stoker.server.http.streaming import EventStream
from stoker.server.protocols.served import PROTOCOLS
from stoker.server.work import Calling

router = APIRouter()


class Say(BaseModel):
    say: str
    most: int = 12
    n: int = 1


def line(value):
    return json.dumps(value).encode() + b"\n"


@router.post("/toy/say")
async def say(body: Say, call: Calling) -> Response:
    settings = {"max_tokens": body.most, "seed": 1, "temperature": 1.0, "logit_bias": LETTERS}
    request = Request(
        lambda model: settings, [{"role": "user", "content": body.say}], n=body.n, input_field="say"
    )
    generation = await call.run(lambda: Generation(request, Occasion.of(call, None)))

    def lines():
        yield from (line({"piece": each.text}) for each in generation.events() if isinstance(each, TextDelta))
        totals = generation.totals()
        yield line({"read": totals.prompt_tokens, "written": totals.completion_tokens})

    return EventStream(call, lines())


@router.post("/toy/forget")
async def forget() -> str:
    return "forgotten"


TOY = Protocol(
    [router],
    Access((KeyHeader("Toy-Key"),), admin=re.compile("/toy/forget")),
    lambda error: {"oops": error.message, "status": error.status},
    streams={"/toy/say": Framing(b"application/x-ndjson", b"\n", line, by_default=True)},
)
KEY, BEARER = {"Toy-Key": "secret"}, {"Authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def client(generated, tmp_path_factory):
    path = with_template(generated, tmp_path_factory.mktemp("toy") / "chat.gguf")
    config = Config(
        models=(ModelConfig(source=str(path), name="tiny", context=4096),),
        default_models=False,
        threads=1,
        api_key="secret",
        admin_key="root",
        limits=Limits(body_bytes=100_000, choices=2),
    )
    with TestClient(create_app(config, (*PROTOCOLS, TOY)), "http://localhost") as opened:
        yield opened


def test_it_gets_the_tokens_of_chat_completions(client):
    answer = client.post("/toy/say", json={"say": "Hi"}, headers=KEY)
    *pieces, counts = map(json.loads, answer.iter_lines())
    asked = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 12, "seed": 1, "temperature": 1}
    chat = client.post("/v1/chat/completions", json=asked | {"logit_bias": LETTERS}, headers=BEARER).json()
    assert answer.headers["content-type"] == "application/x-ndjson"
    assert "".join(each["piece"] for each in pieces) == chat["choices"][0]["message"]["content"]
    assert counts == {"read": chat["usage"]["prompt_tokens"], "written": 12}


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "reason"),
    [
        ("/toy/say", {"say": "Hi"}, BEARER, 401, "the header Toy-Key: KEY"),
        ("/toy/say", {"say": "Hi"}, {"Toy-Key": "wrong"}, 401, "API key"),
        ("/toy/forget", {}, KEY, 401, "admin key"),
        ("/toy/say", {}, KEY, 400, "say: Field required"),
        ("/toy/say", {"say": "a" * 100_000}, KEY, 413, "100,000 bytes"),
        ("/toy/say", {"say": "a" * 5000}, KEY, 400, "context holds 4096"),
        ("/toy/say", {"say": "Hi", "n": 3}, KEY, 400, "the limit is 2"),
    ],
)
def test_keys_and_limits_hold_and_refuse_in_its_shape(client, path, body, headers, status, reason):
    answer = client.post(path, json=body, headers=headers)
    assert answer.status_code == answer.json()["status"] == status
    assert reason in answer.json()["oops"]


def test_its_key_header_opens_only_its_own_routes_and_is_documented(client):
    assert client.post("/toy/forget", headers={"Toy-Key": "root"}).json() == "forgotten"
    assert client.get("/v1/models", headers=KEY).json()["error"]["code"] == "invalid_api_key"
    document = client.get("/openapi.json").json()
    assert document["paths"]["/toy/say"]["post"]["security"] == [{"Toy-Key": []}]
    assert document["components"]["securitySchemes"]["Toy-Key"]["in"] == "header"


def fail(*given):
    raise ModelFileError("It is cut short.")


def test_a_failure_within_its_stream_is_its_last_line(client, monkeypatch):
    monkeypatch.setattr(Generation, "totals", fail)
    first, *_, last = map(json.loads, client.post("/toy/say", json={"say": "Hi"}, headers=KEY).iter_lines())
    assert (list(first), last) == (["piece"], {"oops": "It is cut short.", "status": 500})


def exchange(client, body, heard, *, leaves):
    """The call and the bytes sent. `heard` is set at the first of them."""
    unread, sent = [{"type": "http.request", "body": line(body)}], []
    scope = {"type": "http", "method": "POST", "path": "/toy/say", "query_string": b""}
    scope["headers"] = [(b"toy-key", b"secret")]

    async def receive():
        if unread:
            return unread.pop()
        await (asyncio.to_thread(heard.wait, 60) if leaves else asyncio.Event().wait())
        return {"type": "http.disconnect"}

    async def send(message):
        if message.get("body"):
            sent.append(message["body"])
            heard.set()

    asyncio.run(client.app(scope, receive, send))
    return scope["stoker.call"], sent


def test_a_waiting_stream_is_kept_alive_with_its_own_bytes(client, monkeypatch):
    heard = threading.Event()
    monkeypatch.setattr(heartbeat, "_QUIET_SECONDS", 0.05)
    monkeypatch.setattr(Occasion, "of", lambda *given: fail(heard.wait(60)))
    _, sent = exchange(client, {"say": "Hi"}, heard, leaves=False)
    assert (set(sent[:-1]), sent[-1]) == ({b"\n"}, line({"oops": "It is cut short.", "status": 500}))


def test_its_reply_ends_when_its_client_leaves(client):
    call, _ = exchange(client, {"say": "Hi", "most": 4000}, threading.Event(), leaves=True)
    assert (call.route, call.status, call.facts["finish_reason"]) == ("/toy/say", 499, "cancelled")
    assert 0 < call.facts["generated_tokens"] < 4000
