"""With no network, the best chat model on disk takes the default's place."""

import json
import shutil

import pytest
from families import tiny
from families.cases import CONFIGS
from huggingface_hub import constants
from support.batch_cases import records, write_lines
from support.damage import zero_the_middle
from support.ollama_store import pulled
from support.processes import stoker as command

import stoker
from stoker.batch.job import in_this_process, run_job
from stoker.server.config import Config
from stoker.server.registry.registry import Registry
from stoker.sources import default_model
from stoker.sources.defaults import DEFAULT_MODEL, FORMER_DEFAULT_MODEL
from stoker.sources.hub import client
from stoker.sources.resolving import resolve
from stoker.system.memory import Room

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
SMALL, LARGE, LARGEST = "granite4", "granitemoe", "granitemoe-shared"


@pytest.fixture
def pull(home, tmp_path, monkeypatch):
    """Fetches a tiny model under a name. At all other times there is no network."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def fetch(name, case, template=TEMPLATE):
        folder = client.snapshot_folder(name.partition(":")[0], "commit")
        folder.parent.mkdir(parents=True)
        tiny.write_checkpoint(folder, CONFIGS[case], tiny.recorded(case)["shapes"])
        (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
        files = [client.File(path.name, path.stat().st_size, "") for path in folder.iterdir()]
        with monkeypatch.context() as online:
            online.setattr(client, "list_files", lambda repository: ("commit", files))
            return resolve(name)

    return fetch


def test_the_default_comes_before_a_larger_model(pull):
    expected, _ = pull(DEFAULT_MODEL, SMALL), pull("org/large", LARGE)
    assert stoker.load(threads=1).path == expected


def test_a_machine_with_only_the_former_default_keeps_working(pull, tmp_path):
    expected = pull(FORMER_DEFAULT_MODEL, SMALL)
    shutil.rmtree(tmp_path / "hub")  # a conversion does not need its safetensors
    with pytest.warns(stoker.StokerWarning, match=f"{FORMER_DEFAULT_MODEL} runs in its place"):
        assert stoker.load(threads=1).path == expected
    done = command("run", "Hi", "-n", 1, "-t", 1)
    assert done.returncode == 0
    assert "SmolLM2-360M-Instruct |" in done.stderr


def test_a_model_that_is_named_has_no_stand_in(pull):
    pull("org/small", SMALL)
    with pytest.raises(stoker.StokerError, match="has not been fetched"):
        stoker.load(DEFAULT_MODEL)
    assert "has not been fetched" in command("run", "-m", DEFAULT_MODEL, "Hi").stderr


def test_with_no_chat_model_the_error_is_the_defaults(pull):
    pull("org/base", SMALL, template=None)
    with pytest.raises(stoker.StokerError, match=f"{DEFAULT_MODEL} has not been fetched"):
        stoker.load()


def test_a_model_of_ollamas_stands_in_too(pull, tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(store := tmp_path / "ollama"))
    pulled(
        store, "library/base/latest", model=pull("org/c", LARGEST, template=None), template="{{ .Prompt }}"
    )
    pulled(store, "library/talk/1b", model=pull("org/b", LARGE, template=None), template="Q:{{ .Prompt }}A:")
    pulled(store, "library/cloud/latest", {"remote_host": "elsewhere"})
    pull("org/a", SMALL)
    with pytest.warns(stoker.StokerWarning, match="talk:1b runs in its place"):
        model = stoker.load(threads=1)
    assert "Q:HiA:" in model.tokenizer.decode(model.chat_prompt([{"role": "user", "content": "Hi"}]))
    monkeypatch.setattr("stoker.server.config._DEFAULTS", {"chat": DEFAULT_MODEL})
    registry = Registry(Config(threads=1, models_dir=tmp_path))
    with registry.open(), registry.lease("chat") as lease:
        assert lease.model.path == model.path


def test_the_best_is_the_largest_that_is_sound_and_fits(pull, monkeypatch):
    _, large, largest = pull("org/a", SMALL), pull("org/b-v2:F16", LARGE), pull("org/c:F32", LARGEST)
    assert default_model.best_on_disk() == "org/c:F32"
    with monkeypatch.context() as small:
        for memory, expected in ((2 * large.stat().st_size, "org/b-v2:F16"), (1, "org/a")):
            small.setattr(default_model, "free_memory", lambda memory=memory: Room(memory, memory, ""))
            assert default_model.best_on_disk() == expected
    zero_the_middle(largest)
    (client.snapshot_folder("org/c", "commit") / "model.safetensors").unlink()
    assert default_model.best_on_disk() == "org/b-v2:F16"


@pytest.mark.parametrize("fetches", [True, False])
def test_the_server_serves_the_stand_in_under_its_own_name(pull, tmp_path, monkeypatch, fetches):
    expected = pull("org/small", SMALL)
    monkeypatch.setattr("stoker.server.config._DEFAULTS", {"chat": DEFAULT_MODEL})
    registry = Registry(Config(threads=1, models_dir=None if fetches else tmp_path))
    with registry.open(), registry.lease("chat") as lease:
        assert (lease.name, lease.model.path) == ("small", expected)


def test_a_batch_job_takes_the_stand_in_and_resumes_with_the_former_default(pull, tmp_path):
    pull(FORMER_DEFAULT_MODEL, SMALL)
    line = {"method": "POST", "url": "/v1/completions", "body": {"prompt": "a", "max_tokens": 1}}
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    write_lines(source, [line | {"custom_id": name} for name in "ab"])
    with pytest.warns(stoker.StokerWarning, match="runs in its place"):
        run_job(source, output, Config(threads=1), 0, in_this_process, print)
    output.write_bytes(output.read_bytes().splitlines(keepends=True)[0])
    pull(DEFAULT_MODEL, LARGE)
    assert run_job(source, output, Config(threads=1), 0, in_this_process, print).resumed == 1
    assert [record["response"]["body"]["model"] for record in records(output)] == [
        "SmolLM2-360M-Instruct"
    ] * 2
