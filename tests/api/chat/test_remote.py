import math
import threading

import pytest
from support.chat_cases import delta, said, serving
from support.proxies import forget_proxies, socks_proxy

import stoker
from stoker.api.chat.chat import Chat
from stoker.api.chat.remote import Server
from stoker.api.reply import ToolCall

HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def server():
    with serving() as running:
        yield running


@pytest.mark.parametrize(
    ("typed", "base"),
    [
        ("localhost:8080", "http://localhost:8080/v1"),
        (" http://localhost:8080/v1/ ", "http://localhost:8080/v1"),
        ("[::1]:80/v1/chat/completions", "http://[::1]/v1"),
        ("192.168.0.2", "http://192.168.0.2/v1"),
        ("models.example/api", "https://models.example/api/v1"),
        ("https://me:secret@models.example/v1beta/openai?key=secret", "https://models.example/v1beta/openai"),
    ],
)
def test_urls_as_people_type_them(typed, base):
    assert Server(typed, "named, so that nothing is asked").url == base


def test_a_request_and_its_streamed_reply(server):
    call = {"index": 0, "id": "c1", "function": {"name": "stock", "arguments": '{"item"'}}
    more = {"index": 0, "function": {"arguments": ": 1}"}}
    start = [b": a comment\r\n\r\n", delta(reasoning_content="Hm."), delta(content="熊\u2028猫")]
    server.replies.append(
        [*start, delta(tool_calls=[call]), delta("tool_calls", tool_calls=[more]), *said()[1:]]
    )
    chat = Chat(Server(server.url, api_key="sk-1\n"), temperature=0, logit_bias={5: -math.inf})
    reply = chat.send("Hi", 9)
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("Hm.", "熊\u2028猫", "tool_calls")
    assert reply.tool_calls == [ToolCall("c1", "stock", '{"item": 1}')]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.cached_tokens) == (
        31,
        7,
        20,
    )
    assert server.requests[0] == {
        "path": "/v1/chat/completions",
        "key": "Bearer sk-1",
        "model": "only",
        "messages": HI,
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 9,
        "temperature": 0,
        "logit_bias": {"5": -100},
    }
    chat.send_tool_results([3])
    chat.send("Thanks")
    assert ["reasoning_content" in request["messages"][1] for request in server.requests[1:]] == [True, False]


def called(arguments, name="f", **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


@pytest.mark.parametrize("index", [{}, {"index": None}, {"index": 0}])
def test_calls_as_other_servers_stream_them(server, index):
    first = [called('{"a"', id="x", **index), called(": 1}", None, **index)]
    server.replies.append([*first, called("", "now", id="y", **index), *said()])
    reply = Server(server.url).respond(HI)
    assert reply.tool_calls == [ToolCall("x", "f", '{"a": 1}'), ToolCall("y", "now", "{}")]
    assert reply.finish_reason == "tool_calls"


@pytest.mark.parametrize("max_tokens", [None, 50])
def test_a_reply_that_the_server_cut_before_max_tokens_is_told(server, max_tokens):
    server.replies.append([delta("length", content="Half"), *said()[1:]])
    with pytest.warns(stoker.StokerWarning, match="server cut the reply"):
        assert Server(server.url).respond(HI, max_tokens).finish_reason == "length"


def test_a_server_that_does_not_stream(server):
    server.replies.append((200, {"choices": [{"message": {"content": "Whole."}, "finish_reason": "stop"}]}))
    assert Server(server.url).respond(HI).text == "Whole."


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([delta(content="Half")], "broke off"),
        ([delta(content="Half"), "[DONE]"], "broke off"),
        ([delta(content="Half"), b'data: {"choices": [{"del'], "broke off"),
        ([delta(content="Half"), b'data: {"choices": [{"del\n\n'], "not a chat completion"),
        ([delta(content="Half"), {"error": {"message": "Out of memory"}}], "failed: Out of memory"),
        ([delta("content_filter", content="Half")], "early: content_filter"),
        ([delta(content=[1])], "not a chat completion"),
        ([called('{"a":'), delta("tool_calls")], "called f with arguments that are not"),
        ([called("[1]"), delta("tool_calls")], "called f with arguments that are not"),
        ((200, "<!DOCTYPE html><p>Hello"), "web page"),
        ((401, {"error": {"message": "Bad key sk-secret"}}), r"401.*--api-key.*Bad key \[the key\]"),
        ((404, {"detail": "No such model"}), "404 Not Found: No such model"),
    ],
)
def test_a_failure_is_named_and_leaves_no_turn(server, script, message):
    server.replies.append(script)
    chat = Chat(Server(server.url, "m", "sk-secret"))
    with pytest.raises(stoker.StokerError, match=message) as raised:
        list(chat.send("Hi"))
    assert "sk-secret" not in str(raised.value)
    assert chat.messages == []


@pytest.mark.parametrize(
    "overflow",
    [
        (400, {"error": {"message": "Too long.", "code": "context_length_exceeded"}}),
        (400, {"error": {"message": "Too long.", "type": "exceed_context_size_error"}}),
        (400, {"error": "The model is loaded with context length of only 64 tokens."}),
        (400, {"error": "The input token count (99) exceeds the maximum number of tokens allowed (64)."}),
        (422, {"error": "`inputs` tokens + `max_new_tokens` must be <= 64."}),
        [{"object": "error", "message": "This model's maximum context length is 64 tokens."}],
    ],
)
def test_turns_leave_when_the_server_says_that_it_is_full(server, overflow):
    chat = Chat(Server(server.url), "Rules.")
    for text in "abcde":
        chat.send(text, pin=text == "a")
    before = chat.turns
    server.replies += [overflow] * 4
    with pytest.raises(stoker.ContextError):
        chat.send("too long")
    assert chat.turns == before
    server.replies.append(overflow)
    with pytest.warns(stoker.StokerWarning, match="oldest 2 turns"):
        chat.send("f")
    assert [message["content"] for message in server.requests[-1]["messages"][1::2]] == list("adef")


def test_closing_wakes_a_reader_that_waits_for_the_server(server):
    never, started = threading.Event(), threading.Event()
    server.replies.append([delta(content="Half"), never, *said("Rest")])
    reply = Server(server.url).respond(HI)
    reader = threading.Thread(target=lambda: [started.set() for _ in reply])
    reader.start()
    started.wait()
    reply.close()
    reader.join()
    never.set()
    assert (reply.text, reply.finish_reason) == ("Half", "cancelled")


def test_what_cannot_be_asked_is_refused(server):
    with pytest.raises(stoker.InputError, match="min_tokens cannot be sent"):
        Server(server.url).respond(HI, min_tokens=3)
    with pytest.raises(stoker.InputError, match="API key holds"):
        Server(server.url, api_key="sk-…")
    with pytest.raises(stoker.InputError, match="URL should look like"):
        Server("localhost:port")
    server.models = ["big", "small"]
    with pytest.raises(stoker.StokerError, match="name one with -m: big, small"):
        Server(server.url)
    server.shutdown()
    server.server_close()
    with pytest.raises(stoker.StokerError, match="cannot be reached"):
        Server(server.url)


@pytest.mark.parametrize("host", ["127.0.0.1", "LOCALHOST", "127.1"])
def test_loopback_is_reached_without_the_proxy(server, monkeypatch, host):
    forget_proxies(monkeypatch)
    with serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("all_proxy", "unknown://127.0.0.1:1")
        assert Server(f"{host}:{server.server_port}", "m", "sk-1").respond(HI).text == "reply 1"
    assert (len(server.requests), proxy.requests) == (1, [])


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
def test_a_socks_proxy(server, monkeypatch, scheme):
    forget_proxies(monkeypatch)
    with socks_proxy(server.server_port) as proxy:
        monkeypatch.setenv("all_proxy", f"{scheme}://{proxy.address}/")
        assert Server("http://models.invalid", "m").respond(HI).text == "reply 1"
    assert proxy.hosts == ["models.invalid"]


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch):
    forget_proxies(monkeypatch)
    monkeypatch.setenv("all_proxy", "ftp://me:secret@127.0.0.1:1")
    with pytest.raises(stoker.StokerError, match="proxy's address should be like") as raised:
        Server("http://models.invalid")
    assert "secret" not in str(raised.value)


def test_comments_and_empty_events_are_passed_over(server):
    noise = [b": keep-alive\n\n", b"event: ping\n\n", b"data:\n\n", b"retry: 5\r\r"]
    server.replies.append([*noise, delta(content="One"), *noise, *said(" two")])
    assert Server(server.url).respond(HI).text == "One two"
