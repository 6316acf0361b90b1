import http.client
import json
import socket
import urllib.error
import urllib.request

import httpx2
import pytest
from starlette.datastructures import Headers
from support.servers import LETTERS

from stoker.server.app import OWN
from stoker.server.config import Config
from stoker.server.errors import ApiError
from stoker.server.guards import Guards

SHORT = {"prompt": "a", "max_tokens": 1}
ENDLESS = {"prompt": "a", "max_tokens": 8000, "min_tokens": 8000, "n": 16}
JSON = {"Content-Type": "application/json"}


def post(server, content, **headers):
    return server.http.post("/v1/completions", content=content, headers=JSON | headers)


def read_to_the_end(connection):
    try:
        return b"".join(iter(lambda: connection.recv(1 << 16), b""))
    except ConnectionResetError:
        return b""


@pytest.mark.parametrize("key", ["", "Bearer", "Bearer wrong", "Basic secret", "secret", b"Bearer s\xe9cret"])
def test_a_wrong_key_is_refused(guarded, key):
    for path in ("/v1/models", "/metrics", "/admin/models", "/nowhere"):
        assert guarded.http.get(path, headers={"Authorization": key}).status_code == 401


def test_only_the_page_the_documentation_and_health_are_open(guarded):
    for path in ("/", "/docs", "/openapi.json", "/health", "/assets/icon.svg"):
        assert httpx2.get(guarded.url + path, trust_env=False).status_code == 200


def test_the_admin_routes_have_their_own_key(guarded):
    assert guarded.http.get("/admin/models").status_code == 401
    assert guarded.http.get("/admin/models", headers={"Authorization": "bearer root"}).status_code == 200


def test_with_no_key_only_this_machine_may_change_models():
    guards = Guards(Config(host="0.0.0.0", no_api_key=True))
    guards.check("POST", "/v1/completions", Headers(), "192.0.2.1", OWN.access)
    guards.check("POST", "/admin/models/load", Headers(), "::ffff:127.0.0.1", OWN.access)
    with pytest.raises(ApiError, match="--admin-key"):
        guards.check("POST", "/admin/models/load", Headers(), "192.0.2.1", OWN.access)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        *(({"Host": host}, 200) for host in ("LocalHost:1", "[::1]:8080", "llm.example", "a.localhost.")),
        *(
            ({"Host": host}, 403)
            for host in ("a.example", "localhost.a.example", "127.0.0.1.a.example", "a@b")
        ),
        ({"Host": "localhost:8080", "Origin": "http://localhost:8080"}, 200),
        ({"Host": "localhost:8080", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "https://app.example.org"}, 403),
        ({"Origin": "https://app.example"}, 200),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 200),  # as curl -d has it
        ({"Content-Type": ""}, 200),
        ({"Content-Type": "text/plain", "Origin": "https://a.example"}, 403),
        ({"Content-Type": "text/plain; application/json", "Origin": "https://app.example"}, 415),
        ({"Content-Type": "text/plain", "Referer": "https://a.example/"}, 415),
        ({"Content-Type": "text/plain", "Sec-Fetch-Site": "cross-site"}, 415),
        ({"Content-Type": "multipart/form-data; boundary=a"}, 415),
        ({"Content-Encoding": "gzip"}, 415),
        ({"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c"}, 200),  # as Java's client asks
    ],
)
def test_headers(guarded, headers, status):
    assert post(guarded, json.dumps(SHORT), **headers).status_code == status


def test_a_base_url_without_v1_is_told_so(guarded):
    for path, way in {"/chat/completions": "base URL with /v1", "/v2/chat": "/docs"}.items():
        answer = guarded.http.post(path, json={})
        assert (answer.status_code, way in answer.json()["error"]["message"]) == (404, True)


def test_only_an_allowed_page_passes_the_browsers_preflight(guarded):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for origin, allowed in {"https://app.example": True, "https://a.example": False}.items():
        answer = guarded.http.options("/v1/completions", headers=asking | {"Origin": origin})
        assert ("Access-Control-Allow-Origin" in answer.headers) == allowed


def test_a_large_body_is_refused_whether_or_not_its_length_is_stated(guarded):
    assert post(guarded, b" " * (100 * 1024 - 40) + json.dumps(SHORT).encode()).status_code == 200
    assert post(guarded, b" " * (100 * 1024 + 1)).status_code == 413
    assert post(guarded, (b" " * 4096 for _ in range(300))).status_code == 413


def test_a_client_that_sends_all_before_it_reads_still_gets_its_413(guarded):
    headers = JSON | {"Authorization": "Bearer secret"}
    request = urllib.request.Request(f"{guarded.url}/v1/completions", b" " * (20 << 20), headers)
    with pytest.raises(urllib.error.HTTPError, match="413"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)


@pytest.mark.parametrize(
    ("content", "param", "reason"),
    [
        (b'{"prompt": "a", "temperature": NaN}', "temperature", "finite"),
        (b'{"prompt": "a", "logit_bias": {"5": -1e999}}', "logit_bias.5", "finite"),
        (b'{"prompt": "a", "prompt": "b"}', "prompt", "twice"),
        (rb'{"prompt": ["a", "\ud83d"]}', "prompt[1]", "half of a character"),
        (rb'{"metadata": {"\udc00": 1}}', "metadata.\udc00", "half of a character"),
        (b'{"metadata": ' + b"[" * 16 + b"]" * 16 + b"}", "metadata", "16 deep"),
        (b"[" * 19_000, None, "16 deep"),
        (b"[" * 17, None, "16 deep"),
        (b'["' + b"[" * 17 + b'",]', None, "column"),
        (b'{"seed": ' + b"9" * 5000 + b"}", None, "digits"),
        (b'{"prompt": "\xe9"}', None, "UTF-8"),
        (b'{"prompt": "a",}', None, "column"),
        (b'{"prompt": "a", "top_p": 2}', "top_p", "1"),
        (b"[]", None, "The body"),
        (b"", None, "The body"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_faulty_body_gets_a_400_that_names_its_field(guarded, content, param, reason):
    answer = post(guarded, content)
    assert (answer.status_code, answer.json()["error"]["param"]) == (400, param)
    assert reason in answer.json()["error"]["message"]


def test_values_are_counted_outside_strings_only(guarded):
    assert post(guarded, json.dumps({"prompt": [1] * 20_001})).status_code == 413
    assert post(guarded, json.dumps(SHORT | {"user": '\\",[' * 12_000})).status_code == 200


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_as_windows_saves_it_means_the_same(guarded, encoding):
    text = json.dumps({"prompt": "熊猫🐼", "max_tokens": 0, "echo": True}, ensure_ascii=False)
    assert post(guarded, text.encode(encoding)).json()["choices"][0]["text"] == "熊猫🐼"


def test_a_full_queue_answers_429_and_leaves_other_models_alone(guarded):
    with (
        guarded.send("/v1/completions", ENDLESS),
        guarded.send("/v1/completions", ENDLESS | {"stream": True}),
    ):
        guarded.wait_until("stoker_queue_requests", 2, model="tiny")
        refused = post(guarded, json.dumps(SHORT))
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert post(guarded, json.dumps(SHORT | {"model": "other"})).status_code == 200
    guarded.wait_until("stoker_queue_requests", 0)
    guarded.wait_until("stoker_replies_running", 0)
    assert post(guarded, json.dumps(SHORT)).status_code == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_in_a_long_prompt_ends_its_work(server, stream):
    body = {"prompt": [100 + stream] * 2000, "max_tokens": 8, "stream": stream}
    with server.send("/v1/completions", body, f"leaving-{stream}"):
        server.wait_until("stoker_replies_running", 1)
    line = server.wait_for(event="request", request_id=f"leaving-{stream}")
    assert (line["status"], line["finish_reason"], line["generated_tokens"]) == (499, "cancelled", 0)
    server.wait_until("stoker_kv_bytes", 0)


def test_clients_that_stall_hold_up_no_one_and_are_dropped(guarded):
    head = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer secret\r\n"
    starts = [b"", head, head + b"Content-Type: application/json\r\nContent-Length: 9\r\n\r\n{"]
    senders = [socket.create_connection(("127.0.0.1", guarded.port), timeout=60) for _ in starts]
    for sender, start in zip(senders, starts, strict=True):
        sender.sendall(start)
    with guarded.send("/v1/completions", ENDLESS | {"stream": True, "logprobs": 20}, "deaf"):
        assert post(guarded, json.dumps(SHORT)).status_code == 200
        assert guarded.wait_for(event="request", request_id="deaf")["status"] == 499
    for sender, expected in zip(senders, [b"", b"", b"HTTP/1.1 408"], strict=True):
        with sender:
            assert read_to_the_end(sender)[:12] == expected


def test_a_stream_that_is_read_late_is_whole(guarded):
    body = {"prompt": "a", "max_tokens": 40, "seed": 1, "logit_bias": LETTERS}
    with guarded.send("/v1/completions", body | {"stream": True}, "late") as connection:
        guarded.wait_for(event="request", request_id="late")
        answer = http.client.HTTPResponse(connection)
        answer.begin()
        *events, last = (line.removeprefix(b"data: ") for line in answer.read().split(b"\n\n")[:-1])
    text = "".join(json.loads(event)["choices"][0]["text"] for event in events)
    assert (text, last) == (post(guarded, json.dumps(body)).json()["choices"][0]["text"], b"[DONE]")
