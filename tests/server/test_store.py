"""A server with no model named: loading on demand, unloading, and changing the store."""

import hashlib
import json
import shutil
import threading
from contextlib import contextmanager

import ollama
import pytest
from convert.checkpoints import GOLDEN
from sources.mock_hub import running_hub
from support.mock_registry import running_registry
from support.ollama_store import pulled
from support.processes import stoker
from support.proxies import forget_proxies
from support.rewriting import rewrite
from support.servers import serving

from stoker.server.config import Config
from stoker.server.errors import ApiError
from stoker.server.guards import Access, Guards
from stoker.sources.store import creating

TEMPLATE = "{{ .System }}|{{ .Prompt }}>"
BRIEF = {"num_predict": 2}


@pytest.fixture
def world(tmp_path, home, monkeypatch):
    """An empty cache, an empty Ollama, and mocks of the two places that models come from."""
    forget_proxies(monkeypatch)
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    with running_registry(tmp_path / "published") as registry, running_hub() as hub:
        monkeypatch.setenv("STOKER_OLLAMA_REGISTRY", registry.url)
        monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        registry.hub = hub
        yield registry


@contextmanager
def plain_server(*flags, **environment):
    with serving("-t", 1, *flags, **environment) as server:
        server.ollama = ollama.Client(server.url)
        yield server


def loaded(server):
    return sorted(each.model.removesuffix(":latest") for each in server.ollama.ps().models)


def test_models_come_and_go_through_the_api(world, generated, home):
    world.publish("library/tiny/1b", model=generated, template=TEMPLATE, system="Old.", license="MIT")
    world.hub.files = {"m-Q8_0.gguf": generated.read_bytes()}
    with plain_server() as server:
        client = server.ollama
        with pytest.raises(ollama.ResponseError, match="try pulling it first"):
            client.generate("tiny:1b", "Hi")
        assert world.sent == 0
        steps = list(client.pull("tiny:1b", stream=True))
        assert (steps[0].status, steps[-1].status) == ("pulling manifest", "success")
        assert steps[-2].completed == steps[-2].total > generated.stat().st_size
        assert client.pull("hf.co/org/model:Q8_0").status == "success"
        client.create("mario", from_="tiny:1b", system="Mario.", parameters={"num_predict": 3})
        client.copy("mario", "luigi:v2")
        client.delete("mario")
        assert [each.model for each in client.list().models] == ["luigi:v2", "model:latest", "tiny:1b"]
        shown = server.http.post("/api/show", json={"name": "luigi:v2"}).json()
        assert (shown["system"], shown["license"], shown["parameters"].split()) == (
            "Mario.",
            "MIT",
            ["num_predict", "3"],
        )
        assert loaded(server) == []
        assert client.generate("luigi:v2", "Hi", options={"seed": 1}).eval_count == 3
        before = client.generate("tiny:1b", "Hi", options=BRIEF).prompt_eval_count
        assert client.generate("hf.co/org/model:Q8_0", "Hi", options=BRIEF).done
        world.publish("library/tiny/1b", model=generated, template=TEMPLATE, system="Newer.")
        client.pull("tiny:1b")
        assert client.generate("tiny:1b", "Hi", options=BRIEF).prompt_eval_count == before + 2
        for name in ("tiny:1b", "luigi:v2", "hf.co/org/model:Q8_0"):
            client.delete(name)
        assert (client.list().models, loaded(server), list(home.glob("registry/blobs/*"))) == ([], [], [])
        for name, words in [("absent", "not found"), (str(generated), "no valid model name")]:
            with pytest.raises(ollama.ResponseError, match=words):
                list(client.pull(name, stream=True))
            with pytest.raises(ollama.ResponseError, match="no model"):
                client.create("mine", from_=name)


def test_a_model_is_created_from_uploaded_files(world, home, tmp_path, generated):
    folder = GOLDEN / "smollm"
    with plain_server() as server:
        client = server.ollama
        client.create("one", files={"C:\\models\\a.gguf": client.create_blob(generated)}, template=TEMPLATE)
        files = {path.name: client.create_blob(path) for path in folder.iterdir() if path.suffix != ".gguf"}
        client.create("two", files=files, quantize="q4_0")
        files = {path.name: client.create_blob(path) for path in folder.iterdir() if path.suffix != ".gguf"}
        client.create("three", files=files)
        types = {each.model: each.details.quantization_level for each in client.list().models}
        assert (types["two:latest"], types["three:latest"]) == ("Q4_0", "Q8_0")
        assert all(client.generate(name, "Hi", options=BRIEF).done for name in types)
        assert server.http.post(f"/api/blobs/sha256:{'0' * 64}", content=b"other").status_code == 400
        digest = f"sha256:{hashlib.sha256(large := bytes(20 << 20)).hexdigest()}"
        assert server.http.head(f"/api/blobs/{digest}").status_code == 404
        assert server.http.post(f"/api/blobs/{digest}", content=large).status_code == 201
        for bad in ({"../a.json": digest, "b.json": digest}, {"a.gguf": digest}):
            with pytest.raises(ollama.ResponseError):
                client.create("bad", files=bad)
        for name in types:
            client.delete(name)
    assert [*home.glob("presets/files/*"), *home.glob("presets/*.json"), *home.rglob("*.gguf")] == []


def test_a_model_stays_as_long_as_it_is_asked_to(world, tmp_path, generated):
    pulled(tmp_path / "ollama", "library/theirs/latest", model=generated, template=TEMPLATE)
    with plain_server("--keep-alive", "200ms") as server:
        creating.create("later", {"from": "theirs"})  # while it runs
        assert server.openai().completions.create(model="later", prompt="Hi", max_tokens=1).model == "later"
        server.wait_for(event="unloaded", model="later", reason="idle")
        assert server.ollama.generate("theirs", keep_alive=-1).done_reason == "load"
        server.ollama.generate("later", "Hi", options=BRIEF, keep_alive=0)
        assert loaded(server) == ["theirs"]
        (entry,) = json.loads(stoker("ps", "--json").stdout)["models"]
        assert (entry["name"], entry["server"]) == ("theirs:latest", server.url)
        assert "for ever" in stoker("ps").stdout
        assert stoker("stop", "theirs").returncode == 0
        assert "no model 'absent'" in stoker("stop", "absent", "--url", server.url).stderr
        assert loaded(server) == []
        with pytest.raises(ollama.ResponseError, match="remove it with Ollama"):
            server.ollama.delete("theirs")
    assert "You run no server" in stoker("ps").stderr


def test_memory_is_made_by_unloading_but_no_request_is_cut(world, tmp_path, smollm_q8, smollm_f16):
    for name in ("a", "b"):
        creating.create(name, {"from": str(shutil.copy(smollm_q8, tmp_path / f"{name}.gguf"))})
    with plain_server(STOKER_MEMORY="600M") as server:
        counting = {
            "prompt": "1, 2, 3, 4, 5,",
            "raw": True,
            "options": {"temperature": 0, "num_predict": 200},
        }
        stream = server.ollama.generate("a", **counting, stream=True)
        next(stream)
        other = threading.Thread(
            target=ollama.Client(server.url).generate, args=["b", "Hi"], kwargs={"options": BRIEF}
        )
        other.start()
        assert list(stream)[-1].eval_count == 200
        other.join()
        assert loaded(server) == ["b"]
        events = [(each["event"], each.get("model")) for each in server.logged()]
        assert (
            events.index(("unloaded", "a")) < events.index(("released", "a")) < events.index(("loaded", "b"))
        )


def test_what_cannot_fit_is_refused_and_unloads_nothing(world, tmp_path, generated):
    import numpy as np

    creating.create("small", {"from": str(generated)})
    tables = dict.fromkeys(("unused.weight",), np.zeros((150_000, 1024), "f4"))
    creating.create("large", {"from": str(rewrite(generated, tmp_path / "large.gguf", tensors=tables))})
    with plain_server(STOKER_MEMORY="200M") as server:
        server.ollama.generate("small")
        with pytest.raises(ollama.ResponseError, match="large cannot be loaded"):
            server.ollama.generate("large")
        assert loaded(server) == ["small"]


def test_presets_of_one_base_share_its_weights_and_the_flags_come_before_theirs(world, generated):
    creating.create("plain", {"from": str(generated)})
    creating.create("own", {"from": str(generated), "top_k": 7})
    with plain_server("--top-k", 3) as server:
        for name, top_k in (("plain", 3), ("own", 7)):
            settings = server.http.get("/props", params={"model": name}).json()["default_generation_settings"]
            assert settings["params"]["top_k"] == top_k
        assert len([sample for sample in server.metrics() if sample.name == "stoker_kv_bytes"]) == 1


@pytest.mark.parametrize("port", [8080, 11434])
def test_on_ollamas_port_local_programs_may_ask_as_they_may_of_ollama(port):
    def is_allowed(origin):
        try:
            Guards(Config(port=port)).check("POST", "/api/chat", {"origin": origin}, "127.0.0.1", Access())
        except ApiError:
            return False
        return True

    for origin in ("http://localhost:3000", "app://obsidian.md", "vscode-webview://1a2b"):
        assert is_allowed(origin) == (port == 11434)
    assert not any(
        map(is_allowed, ("https://example.com", "http://localhost.example.com", "null", "file://"))
    )


def test_minus_one_lifts_a_presets_limit_and_seed(world, generated):
    creating.create("short", {"from": str(generated), "template": TEMPLATE, "num_predict": 2, "seed": 5})
    with plain_server() as server:
        options = {"num_predict": -1, "seed": -1, "temperature": 2, "num_ctx": 4}
        replies = [server.ollama.generate("short", "Hi", options=options) for _ in range(4)]
        assert max(each.eval_count for each in replies) > 2
        assert len({each.response for each in replies}) > 1
        assert (
            server.http.post("/completions", json={"model": "short", "prompt": "Hi", "n_predict": 1}).json()[
                "tokens_predicted"
            ]
            == 1
        )
