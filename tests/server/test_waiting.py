"""Streams that have nothing to say yet, and clients that read slowly or leave."""

import asyncio
import http.client
import json
import random
import signal
import socket
import sys
import threading
import time
from contextlib import contextmanager

import httpx2
import openai
import pytest
from support.servers import LETTERS, serving

from stoker import ModelFileError
from stoker.server.app import create_app
from stoker.server.config import Config, ModelConfig
from stoker.server.http import heartbeat
from stoker.server.protocols.openai.completions import CompletionAnswer
from stoker.server.registry import slots
from stoker.text.tokenizers import merging

COMMENT = b": keep-alive\n\n"
SHORT = {"model": "tiny", "prompt": "a", "max_tokens": 8, "seed": 1, "logit_bias": LETTERS}
LARGE = {"content": "a" * 400_000, "with_pieces": True}  # its answer has over 8 MB


@pytest.fixture
def waiting(generated, monkeypatch):
    """Gives a client's answer and the messages sent, where `owner.name` waits for three comments."""
    monkeypatch.setattr(heartbeat, "_QUIET_SECONDS", 0.05)
    model = ModelConfig(source=str(generated), name="tiny", lazy=True)
    app = create_app(Config(models=(model,), default_models=False, threads=1))
    sent, heard = [], threading.Event()

    async def overheard(scope, receive, send):
        async def note(message):
            sent.append(message)
            if sum(each.get("body") == COMMENT for each in sent) >= 3:
                heard.set()
            await send(message)

        await app(scope, receive, note)

    def run(ask, owner, name, then=None):
        work = then or getattr(owner, name)

        def delayed(*given):
            assert heard.wait(60)
            return work(*given)

        async def asking():
            async with httpx2.AsyncClient(transport=httpx2.ASGITransport(overheard)) as client:
                return await ask(
                    openai.AsyncOpenAI(base_url="http://localhost/v1", api_key="-", http_client=client)
                )

        monkeypatch.setattr(owner, name, delayed)
        return asyncio.run(asking()), sent

    with app.state.service.open():
        yield run


def test_a_stream_has_comments_while_its_model_loads(waiting):
    async def ask(client):
        pieces = [
            chunk.choices[0].text async for chunk in await client.completions.create(**SHORT, stream=True)
        ]
        return "".join(pieces), (await client.completions.create(**SHORT)).choices[0].text

    (streamed, whole), sent = waiting(ask, slots, "_open")
    assert (streamed, len(whole)) == (whole, 8)
    assert [message["body"] for message in sent[1:4]] == [COMMENT] * 3
    assert {b"content-type", b"x-request-id"} <= dict(sent[0]["headers"]).keys()


def test_a_stream_has_comments_between_its_events(waiting, monkeypatch):
    events, pause = CompletionAnswer.events, type("Pause", (), {"wait": staticmethod(lambda: None)})

    def interrupted(answer):
        for event in events(answer):
            yield event
            pause.wait()

    async def ask(client):
        monkeypatch.setattr(heartbeat, "_QUIET_SECONDS", 600)
        whole = (await client.completions.create(**SHORT)).choices[0].text
        monkeypatch.setattr(heartbeat, "_QUIET_SECONDS", 0.3)
        monkeypatch.setattr(CompletionAnswer, "events", interrupted)
        return whole, [
            chunk.choices[0].text async for chunk in await client.completions.create(**SHORT, stream=True)
        ]

    (whole, pieces), sent = waiting(ask, pause, "wait")
    assert "".join(pieces) == whole
    wire = b"".join(message.get("body", b"") for message in sent)
    assert COMMENT in wire[wire.index(b"data:") : wire.index(b"[DONE]")]


@pytest.mark.parametrize(
    "create",
    [
        lambda client: client.completions.create(**SHORT, stream=True),
        lambda client: client.chat.completions.create(
            model="tiny", messages=[{"role": "user", "content": "a"}], stream=True
        ),
        lambda client: client.responses.create(model="tiny", input="a", stream=True),
    ],
    ids=["completions", "chat", "responses"],
)
def test_a_failure_after_the_first_comment_is_an_error_event(waiting, create):
    def fail(*given):
        raise ModelFileError("It is cut short.")

    async def ask(client):
        stream = await create(client)
        with pytest.raises(openai.APIError, match="It is cut short") as failure:
            await anext(stream)
        return failure.value.code

    assert waiting(ask, slots, "_open", fail)[0] == "model_unavailable"


def test_a_slow_answer_that_is_no_stream_keeps_its_status(waiting, monkeypatch):
    judged, wants_stream = threading.Event(), heartbeat._wants_stream
    monkeypatch.setattr(heartbeat, "_wants_stream", lambda *given: (wants_stream(*given), judged.set())[0])

    def fail(*given):
        assert judged.wait(60)
        time.sleep(0.2)
        raise ModelFileError("It is cut short.")

    async def ask(client):
        monkeypatch.setattr(slots, "_open", fail)
        with pytest.raises(openai.InternalServerError) as failure:
            await client.with_options(max_retries=0).completions.create(**SHORT)
        return failure.value.status_code

    assert waiting(ask, slots, "_open")[0] == 503


@contextmanager
def impatient(generated, tmp_path):
    (settings := tmp_path / "stoker.toml").write_text("[limits]\nstall_seconds = 1.5\n")
    with serving("-m", generated, "-t", 1, "--config", settings) as server:
        yield server


def begun(connection):
    answer = http.client.HTTPResponse(connection)
    answer.begin()
    return answer


def test_a_slow_reader_gets_all_even_while_draining_and_one_that_stalls_is_logged(generated, tmp_path):
    with impatient(generated, tmp_path) as server:
        with server.send("/tokenize", LARGE, "stalled") as stalled, begun(stalled) as answer:
            assert server.wait_for(event="request", request_id="stalled")["status"] == 499
            with pytest.raises((http.client.IncompleteRead, ConnectionError)):
                answer.read()
        with server.send("/tokenize", LARGE, "slow") as slow, begun(slow) as answer:
            if sys.platform != "win32":
                server.process.send_signal(signal.SIGTERM)
            start = b""
            while len(start) < 1_200_000:  # less than Linux wants gone before it asks for more
                start += answer.read(30_000)
                time.sleep(0.1)
            assert len(json.loads(start + answer.read())["tokens"]) == 400_001
        assert server.wait_for(event="request", request_id="slow")["status"] == 200


def test_an_answer_whose_client_leaves_halfway_is_logged_so(generated, tmp_path):
    with impatient(generated, tmp_path) as server:
        with server.send("/tokenize", LARGE, "left") as connection:
            connection.recv(1000, socket.MSG_PEEK)
        assert server.wait_for(event="request", request_id="left")["status"] == 499


@pytest.mark.parametrize(("path", "field"), [("/tokenize", "content"), ("/v1/completions", "prompt")])
def test_tokenizing_ends_when_its_client_leaves(generated, monkeypatch, path, field):
    model = ModelConfig(source=str(generated), name="tiny", context=8192)
    app = create_app(Config(models=(model,), default_models=False, threads=1))
    text = "".join(random.Random(1).choices("abcdefgh", k=60_000))
    unread = [{"type": "http.request", "body": json.dumps({field: text}).encode()}]
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": []}
    merged, merge, begins = [], merging._merge_at_once, threading.Event()

    def counted(word, cost):
        merged.append(len(word))
        begins.set()
        while not scope["stoker.call"].ended:
            time.sleep(0.01)
        return merge(word, cost)

    async def receive():
        if unread:
            return unread.pop()
        await asyncio.to_thread(begins.wait, 60)
        return {"type": "http.disconnect"}

    with app.state.service.open():
        monkeypatch.setattr(merging, "_merge_at_once", counted)
        asyncio.run(app(scope, receive, asyncio.Queue().put))
    assert scope["stoker.call"].status == 499
    assert begins.is_set()
    assert sum(merged) < 10_000
