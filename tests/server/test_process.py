import json
import os
import signal
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from support.processes import stoker
from support.servers import serving

from stoker import InputError
from stoker.server.config_file import configure
from stoker.server.guards import Guards
from stoker.sources.defaults import (
    DEFAULT_EMBEDDER,
    LIBRARY_CHECKER,
    LIBRARY_EMBEDDER,
    LIBRARY_READER,
    LIBRARY_RERANKER,
)


@pytest.fixture
def empty_hub(tmp_path):
    """What it was asked for, and the environment of a machine that has fetched nothing from it."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        places = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": str(tmp_path / "hub")}
        yield asked, places | {"STOKER_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "0", "NO_PROXY": "*"}
        hub.shutdown()


@pytest.mark.slow
def test_with_no_arguments_the_start_fetches_the_defaults_and_a_request_never_does(empty_hub):
    asked, environment = empty_hub
    with serving(**environment) as server:
        for model in server.openai().models.list():
            server.wait_for(event="fetch_failed", model=model.id)
        assert any(DEFAULT_EMBEDDER in path for path in asked)
        asked.clear()
        answer = server.http.post("/v1/embeddings", json={"input": "a"})
        assert answer.status_code == 503
        assert f"stoker pull {DEFAULT_EMBEDDER}" in answer.json()["error"]["message"]
        assert server.http.post("/admin/models/load", json={"model": "all-MiniLM-L6-v2"}).status_code == 400
        assert not asked


def test_the_start_fetches_a_librarys_models_or_goes_on_without(empty_hub, generated, tmp_path):
    asked, environment = empty_hub
    with serving("-m", generated, "--library", os.path.relpath(tmp_path / "a.db"), **environment) as server:
        for source in (LIBRARY_EMBEDDER, LIBRARY_RERANKER, LIBRARY_CHECKER, LIBRARY_READER):
            assert any(source in path for path in asked)
            [failure] = server.logged(event="fetch_failed", model=source.split("/")[1])
            assert failure["message"].endswith(f"stoker pull {source}")
        assert not any(DEFAULT_EMBEDDER in path for path in asked)
        asked.clear()
        answer = server.http.put("/v1/documents/a.txt", content=b"Bees make honey.").raise_for_status()
        told = answer.text + answer.headers.get("Stoker-Warning", "")
        assert f"stoker pull {LIBRARY_EMBEDDER}" in told
        assert "HF_HUB_OFFLINE" not in told
        assert not asked


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGTERM")
def test_sigterm_lets_a_running_request_finish(generated):
    body = {"prompt": "a", "max_tokens": 500, "min_tokens": 500, "n": 16, "stream": True}
    with serving(generated, "-a", "named", "-t", 1, "--log-prompts") as server:
        idle = socket.create_connection(("127.0.0.1", server.port))
        with idle, server.http.stream("POST", "/v1/completions", json=body) as running:
            server.process.send_signal(signal.SIGTERM)
            assert server.wait_for(event="draining")["requests"] == 1
            with pytest.raises(httpx2.TransportError):
                httpx2.get(f"{server.url}/health", trust_env=False)
            assert running.read().endswith(b"data: [DONE]\n\n")
            assert server.process.wait(60) == 0
        line = server.wait_for(event="request")
        assert (line["model"], line["generated_tokens"], json.loads(line["body"])) == ("named", 8000, body)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGTERM")
def test_a_request_that_outlasts_the_draining_gets_a_503(generated, tmp_path):
    (settings := tmp_path / "stoker.toml").write_text("[limits]\ndrain_seconds = 1\n")
    body = {"prompt": "a", "max_tokens": 8000, "min_tokens": 8000, "n": 128}
    with serving("-m", generated, "-c", 8192, "-t", 1, "--config", settings) as server:
        with server.send("/v1/completions", body) as running:
            server.wait_until("stoker_queue_requests", 1)
            server.process.send_signal(signal.SIGTERM)
            assert running.recv(12) == b"HTTP/1.1 503"
        assert server.process.wait(60) == 0
        assert server.wait_for(event="request")["code"] == "server_stopped"


def test_a_port_in_use_is_said_before_any_model_loads(guarded):
    done = stoker("serve", "--port", guarded.port, "-m", "absent.gguf")
    assert done.returncode == 1
    assert done.stderr == f"Error: Port {guarded.port} is in use. Stop what has it, or give another --port.\n"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "llm.example"])
def test_beyond_loopback_a_key_is_needed_or_waived(host):
    with pytest.raises(InputError, match="--api-key"):
        Guards(configure(None, {"host": host}))
    for flag in ({"api_key": "k"}, {"no_api_key": True}):
        Guards(configure(None, {"host": host} | flag))


def test_flags_win_over_the_file_whose_paths_start_beside_it(tmp_path):
    text = 'port = 1\nlibrary = "a.db"\n[limits]\nqueue = 5\nnesting = 9\n[[models]]\nsource = "b.gguf"\n'
    (file := tmp_path / "stoker.toml").write_text(text, encoding="utf-16")
    config = configure(file, {"port": 2, "limits": {"queue": 6}, "models": [{"source": "org/repo:F16"}]})
    assert (config.port, config.limits.queue, config.limits.nesting) == (2, 6, 9)
    assert config.library == tmp_path / "a.db"
    sources = {"repo:F16": "org/repo:F16", "b": str(tmp_path / "b.gguf")}
    assert {model.name: model.source for model in config.models} == sources


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("api-key = 'a'", "api-key is not a setting. Did you mean api_key"),
        ("[limits]\nport = 1", "limits.port is not a setting. It belongs in another table"),
        ("api_key = ''", "api_key: A key is"),
        ("port = 70000", "port: .*65535"),
        ("port = ", "not valid TOML.*line 1|end of document"),
        ('library = "C:\\models"', "single quotes"),
        ("[[models]]\nsource = 'a'\nkind = 'rerank'\nkv_type = 'F16'", r"models\[0\]: .*takes no kv_type"),
        ("[[models]]\nsource = 'a/x.gguf'\n[[models]]\nsource = 'b/X.gguf'", "Two models are named x"),
        ("[models]\nsource = 'a'", r"\[\[models\]\]"),
        ("[chat]\nkv_memory = 'lots'", "chat.kv_memory: .*such as 8G"),
        ("allowed_origins = ['app.example']", "a scheme and a host"),
    ],
)
def test_a_faulty_file_names_its_setting(tmp_path, text, message):
    (file := tmp_path / "stoker.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        configure(file, {})
