"""Several adapters over one base, in the server and in batch jobs."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from api.test_adapters import family, load
from families.adapters.test_logits import gguf_of
from support.batch_cases import records, request, write_lines
from support.ollama_store import pulled
from support.processes import STOKER
from support.servers import serving

from stoker.cli.flags.served import adapted_models
from stoker.errors import InputError
from stoker.server.config_file import configure
from stoker.server.registry.registry import Registry
from stoker.server.registry.sharing import load_sharing

ASKED = {"prompt": list(range(40, 80)), "max_tokens": 150, "min_tokens": 150, "temperature": 0}


@pytest.fixture
def files(tmp_path):
    return family("qwen3", tmp_path)


def alone(path, **options):
    return load(path, **options).generate(**ASKED).text


def test_requests_choose_an_adapter_by_name_and_share_the_bases_steps(files):
    path, (narrow, wide) = files
    named = ["--lora", f"narrow={narrow}", "--lora", f"wide={wide}", "--lora-scale", 2]
    with serving("-m", path, "-a", "base", "-t", 1, *named) as server:

        def complete(name):
            return server.http.post("/v1/completions", json=ASKED | {"model": name}).raise_for_status().json()

        names = ["base", "narrow", "wide"]
        assert [model["id"] for model in server.http.get("/v1/models").json()["data"]][:3] == names
        with ThreadPoolExecutor(3) as pool:
            answers = list(pool.map(complete, names))
        assert server.metric("stoker_batch_size_sum", model="base") >= 3 * 100
        assert server.metric("stoker_batch_size_sum", model="wide") == 0
        assert complete(path.name)["model"] == "base"
    expected = [alone(path), *(alone(path, lora=each, lora_scale=2) for each in (narrow, wide))]
    assert [answer["choices"][0]["text"] for answer in answers] == expected
    assert len(set(expected)) == 3
    assert [answer["model"] for answer in answers] == names
    assert not any(answer["usage"]["prompt_tokens_details"]["cached_tokens"] for answer in answers)


def test_a_files_models_share_their_base_in_any_order_until_its_file_changes(files, tmp_path):
    path, (narrow, wide) = files
    source = "source = 'base/Q8_0.gguf'"
    (file := tmp_path / "server.toml").write_text(
        f"threads = 1\ndefault_models = false\n[[models]]\n{source}\nname = 'tuned'\nlora = 'narrow'\n"
        f"[[models]]\n{source}\nname = 'plain'\n"
        f"[[models]]\n{source}\nname = 'short'\nlora = 'wide'\ncontext = 200"
    )
    registry = Registry(configure(file, {}))

    def model(name):
        return registry.find(name).current.model

    with registry.open():
        engine = model("plain").internals.engine
        assert model("tuned").internals.engine is engine is not model("short").internals.engine
        assert model("plain").generate(**ASKED).text == alone(path)
        shutil.copytree(wide, narrow, dirs_exist_ok=True)
        registry.load("tuned", None, None)
        assert model("tuned").internals.engine is engine
        assert model("tuned").generate(**ASKED).text == alone(path, lora=wide)
        shutil.copy(path, tmp_path / "newer").replace(path)
        registry.load("plain", None, None)
        assert model("plain").internals.engine is not engine


def test_a_model_of_ollamas_keeps_its_own_adapter_beside_another(files, tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    path, own = files[0], gguf_of("qwen3-plain", tmp_path)
    pulled(tmp_path, "library/tuned/latest", model=path, adapter=own)
    other = load_sharing("tuned", {"threads": 1, "lora": str(own), "lora_scale": -1}, False)
    found = load_sharing("tuned", {"threads": 1}, False).logits([5, 6])
    assert (found == load(path, lora=own).logits([5, 6])).all()
    assert (found != other.logits([5, 6])).any()


def test_flags_that_could_mean_two_things_are_refused(files):
    path, (narrow, wide) = files
    base = {"kind": "chat", "source": "m.gguf"}
    assert adapted_models(["x"], [base], {"lora_scale": 2}) == ([base], {"lora": "x", "lora_scale": 2})
    for adapters, models, message in (
        (["x", "y"], [base], "NAME=ADAPTER"),
        (["a=x"], [base, base], "one base"),
    ):
        with pytest.raises(InputError, match=message):
            adapted_models(adapters, models, {})
    done = run("run", "-m", path, "--lora", narrow, "--lora", wide, "Hi")
    assert (done.returncode > 0, done.stdout, "--lora" in done.stderr) == (True, "", True)


def run(*arguments):
    return subprocess.run([*STOKER, *map(str, arguments)], capture_output=True, encoding="utf-8")


def test_a_batch_job_goes_on_only_with_the_same_adapter_wherever_it_lies(files, tmp_path):
    path, (narrow, _) = files
    lines = [request(str(number), "/v1/completions", model="tuned", **ASKED) for number in range(2)]
    write_lines(requests := tmp_path / "in.jsonl", lines)
    results = tmp_path / "out.jsonl"

    def job(adapter, *flags):
        return run("batch", requests, results, "-m", path, "-t", 1, "--lora", f"tuned={adapter}", *flags)

    assert job(narrow).returncode == 0
    assert records(results)[0]["response"]["body"]["choices"][0]["text"] == alone(path, lora=narrow)
    assert job(shutil.copytree(narrow, tmp_path / "moved")).returncode == 0
    assert "other models" in job(narrow, "--lora-scale", 2).stderr
    (narrow / "adapter_config.json").write_text(json.dumps({"lora_alpha": 3}))
    assert "other models" in job(narrow).stderr
