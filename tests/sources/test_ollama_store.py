"""Finding what Ollama has pulled, and reading its manifests."""

import json
import sys
from pathlib import Path

import pytest
from support.ollama_store import pulled

from stoker.batch.fingerprints import fingerprint
from stoker.errors import ModelFileError, StokerWarning, UnsupportedError
from stoker.sources.location import Local, Remote, locate
from stoker.sources.ollama import store
from stoker.sources.preset import Preset
from stoker.sources.resolving import preset_of, resolve

NAMES = {
    "library/llama3.2/latest": "llama3.2:latest",
    "library/llama3.2/1b-instruct-q4_K_M": "llama3.2:1b-instruct-q4_K_M",
    "someone/tuned/v2": "someone/tuned:v2",
    "hf.co/org/Repo-GGUF/Q4_K_M": "hf.co/org/Repo-GGUF:Q4_K_M",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "模型 [1]"))
    monkeypatch.chdir(tmp_path)
    for path, name in NAMES.items():
        pulled(tmp_path / "模型 [1]", path, model=name)
    return tmp_path / "模型 [1]"


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        *((name, name) for name in NAMES.values()),
        ("llama3.2", "llama3.2:latest"),
        ("library/llama3.2", "llama3.2:latest"),
        ("registry.ollama.ai/library/llama3.2:latest", "llama3.2:latest"),
        ("Llama3.2:1B-instruct-Q4_k_m", "llama3.2:1b-instruct-q4_K_M"),
        ("hf.co/org/repo-gguf:q4_k_m", "hf.co/org/Repo-GGUF:Q4_K_M"),
    ],
)
def test_a_name_leads_to_its_blob(folder, typed, name):
    assert resolve(typed).parent == folder / "blobs"
    assert (resolve(typed).read_text(), locate(typed).lasting_name) == (name, name)


@pytest.mark.parametrize(
    "typed",
    [
        "someone/tuned",
        "org/Repo-GGUF:Q4_K_M",
        "hf.co/org/Repo-GGUF:Q8_0",
        "https://hf.co/org/Repo-GGUF:Q4_K_M",
    ],
)
def test_what_ollama_lacks_is_the_hubs(folder, typed):
    assert isinstance(locate(typed), Remote)


def test_a_path_comes_first_but_not_a_folder_that_a_tag_follows(folder):
    Path("llama3.2").mkdir()
    assert locate("llama3.2") == Local(Path("llama3.2"))
    assert resolve("llama3.2:latest").parent == folder / "blobs"


@pytest.mark.parametrize("typed", ["../library/llama3.2", "library/../library/llama3.2", Path("llama3.2")])
def test_a_path_is_no_name(folder, typed):
    with pytest.raises(ModelFileError, match="does not exist"):
        locate(typed)


def test_the_listing_has_every_name_and_no_stray_file(folder):
    (folder / "manifests" / "registry.ollama.ai" / "library" / "llama3.2" / ".DS_Store").touch()
    (folder / "manifests" / "desktop.ini").touch()
    assert [str(each.name) for each in store.listed()] == sorted(NAMES.values())


def test_an_unknown_tag_is_answered_with_those_that_are_there(folder):
    with pytest.raises(ModelFileError, match=r"has llama3\.2:1b-instruct-q4_K_M, llama3\.2:latest\. Give"):
        locate("llama3.2:3b")


def test_the_users_folder_comes_before_the_services(tmp_path, monkeypatch):
    monkeypatch.delenv("OLLAMA_MODELS")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setattr(store, "SERVICE_FOLDER", tmp_path / "service")
    pulled(tmp_path / ".ollama" / "models", "library/both/latest", model="mine")
    for name in ("both", "shared"):
        pulled(tmp_path / "service", f"library/{name}/latest", model="the service's")
    found = [each.model().read_text() for each in store.listed()]
    assert found == ["mine", "the service's"][: 2 if sys.platform == "linux" else 1]
    assert resolve("both").read_text() == "mine"
    monkeypatch.setenv("OLLAMA_MODELS", f' "{tmp_path / "service"}" ')  # as `set` keeps it on Windows
    assert resolve("both").read_text() == "the service's"


def test_a_folder_that_may_not_be_read_is_named(folder, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "iterdir", refuse)
    assert isinstance(locate("someone/tuned:v2"), Remote)
    with pytest.raises(ModelFileError, match="You may not read Ollama's models in"):
        locate("llama3.2")


@pytest.mark.filterwarnings("error")
def test_the_preset_has_every_layer(folder):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]
    parameters = {"temperature": 1, "top_k": -1, "repeat_penalty": 1.1, "stop": ["a", ""], "num_ctx": 4096}
    parameters |= {"num_predict": -1, "seed": 0, "num_gpu": 99, "mirostat": 2, "typical_p": 0.5}
    layers = {"system": "你是助手。\r\n", "template": "{{ .Prompt }}!", "adapter": "lora", "license": "MIT"}
    pulled(
        folder,
        "library/m/latest",
        {"renderer": "r"},
        model="",
        params=parameters,
        messages=messages,
        **layers,
    )
    preset = preset_of("m")
    settings = {"temperature": 1, "top_k": 0, "repetition_penalty": 1.1, "stop": ("a",), "seed": 0}
    settings["typical_p"] = 0.5
    assert preset.adapter.read_text() == "lora"
    assert preset == Preset(
        "m:latest",
        layers["system"],
        messages,
        settings,
        4096,
        preset.adapter,
        go_template=layers["template"],
        renderer="r",
        license="MIT",
    )


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({"top_a": 0.5}, "top_a"),
        ({"top_p": 7}, "top_p"),
        ({"stop": [1]}, "stop"),
        ({"seed": "x"}, "seed"),
    ],
)
def test_a_parameter_that_is_not_followed_is_named(folder, parameters, named):
    pulled(folder, "library/m/latest", model="", params=parameters)
    with pytest.warns(StokerWarning, match=f"m:latest .*{named}"):
        assert preset_of("m").settings == {}


@pytest.mark.parametrize(
    "text",
    [
        *("", "{", "[1]", "[" * 100_000, '{"layers": 1}', '{"layers": [1]}'),
        '{"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:../../x"}]}',
    ],
    ids=range(7),
)
def test_a_damaged_manifest_is_named(folder, text):
    pulled(folder, "library/m/latest", model="").write_text(text)
    with pytest.raises(ModelFileError, match="Ollama's m:latest is damaged"):
        locate("m")


def test_a_missing_or_changed_layer_is_named(folder):
    layers = json.loads(pulled(folder, "library/m/latest", model="", system="Be brief.").read_text())[
        "layers"
    ]
    model, system = (folder / "blobs" / layer["digest"].replace(":", "-") for layer in layers)
    system.write_text("Be br")
    with pytest.raises(ModelFileError, match="its system layer is not what its manifest lists"):
        preset_of("m")
    model.unlink()
    with pytest.raises(ModelFileError, match=f"{model.name} is missing"):
        locate("m")


@pytest.mark.parametrize(
    ("config", "layers", "cause"),
    [
        ({"remote_host": "https://example.com"}, {}, "no weights here"),
        ({}, {"tensor": "t"}, "as a GGUF file"),
    ],
)
def test_a_model_without_a_gguf_file_says_so(folder, config, layers, cause):
    pulled(folder, "library/m/latest", config, **layers)
    with pytest.raises(UnsupportedError, match=cause):
        locate("m")


def test_another_system_prompt_is_another_model_to_a_batch_job(folder, generated):
    prints = []
    for system in ("a", "b", "a"):
        pulled(folder, "library/m/latest", model=generated, system=system)
        prints.append(fingerprint("m"))
    assert prints[0] == prints[2] != prints[1]
