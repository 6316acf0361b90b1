"""`pull`, `list`, `show`, `create` and `rm`, with a mock of the hub and one of Ollama's registry."""

import json
import shutil

import pytest
from convert.checkpoints import GOLDEN
from support.mock_registry import running_registry
from support.ollama_store import pulled
from support.processes import python, stoker
from support.proxies import forget_proxies

import stoker as library
from stoker.sources.ollama.modelfile import read_modelfile
from stoker.sources.resolving import preset_of
from stoker.sources.store import creating

TEMPLATE = "{{ .System }}|{{ .Prompt }}>"


@pytest.fixture
def registry(tmp_path, home, hub, monkeypatch):
    """With it, every command has a cache, a hub and an Ollama of its own."""
    forget_proxies(monkeypatch)
    monkeypatch.chdir(tmp_path)
    for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    with running_registry(tmp_path / "published") as server:
        monkeypatch.setenv("STOKER_OLLAMA_REGISTRY", server.url)
        monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        yield server


def done(*arguments):
    finished = stoker(*arguments)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout + finished.stderr


def listed():
    return {each["name"]: each for each in json.loads(stoker("list", "--json").stdout)["models"]}


def files_in(*folders):
    """With their sizes, but for locks and what huggingface_hub marks its cache with."""
    paths = (
        path for folder in folders for path in folder.rglob("*") if path.is_file() and not path.is_symlink()
    )
    return {
        path: path.stat().st_size for path in paths if path.stat().st_size and path.name != "CACHEDIR.TAG"
    }


def checkpoint():
    return {path.name: path.read_bytes() for path in (GOLDEN / "smollm").iterdir() if path.suffix != ".gguf"}


def test_a_hub_model_runs_by_its_short_name_and_rm_frees_all_of_it(registry, hub, home, tmp_path):
    hub.files = checkpoint()
    path = stoker("pull", "org/model:F16").stdout.strip()
    hub.down = True
    assert stoker("pull", "MODEL").stdout.strip() == path
    by_name, by_flag = (
        stoker("run", *model, "Hi", "--raw", "-n", 3, "-s", 1, "--json", "--weight-cache").stdout
        for model in (["model"], ["-m", "org/model:F16"])
    )
    assert json.loads(by_name)["tokens"] == json.loads(by_flag)["tokens"]
    shutil.rmtree(home / "kernels-v1")
    assert any(path.suffix == ".panels" for path in files_in(home))
    assert listed()["model"]["bytes"] == sum(files_in(home, tmp_path / "hf").values())
    assert "Removed model" in done("rm", "model")
    assert (files_in(home, tmp_path / "hf"), listed()) == ({}, {})


def test_one_type_goes_and_the_other_stays(registry, hub):
    hub.files = checkpoint()
    for name in ("org/model", "model:F16", "model:BF16"):
        done("pull", name)
    assert list(listed()) == ["model:BF16", "model:F16", "model:Q8_0"]
    done("rm", "model:Q8_0")
    assert json.loads(stoker("show", "model", "--json").stdout)["type"] == "BF16"
    assert "model:BF16, model:F16" in done("rm", "org/model")


def test_what_another_program_fetched_stays(registry, hub, tmp_path, generated):
    hub.files = {"m-Q8_0.gguf": generated.read_bytes()}
    snapshot = tmp_path / "hf" / "hub" / "models--org--model" / "snapshots" / hub.commit
    snapshot.mkdir(parents=True)
    shutil.copy(generated, snapshot / "m-Q8_0.gguf")
    done("pull", "org/model")
    assert "another program fetched" in done("rm", "model")
    assert (snapshot / "m-Q8_0.gguf").read_bytes() == generated.read_bytes()
    assert listed() == {}


@pytest.mark.parametrize("has_branch", [False, True])
def test_what_an_earlier_release_fetched_goes_unless_others_use_it(registry, hub, home, tmp_path, has_branch):
    hub.files = checkpoint()
    done("pull", "org/model")
    next(home.glob("models/*/fetched-v1.json")).unlink()
    if has_branch:
        (tmp_path / "hf" / "hub" / "models--org--model" / "refs").mkdir()
    before = files_in(tmp_path / "hf")
    done("rm", "model")
    assert files_in(tmp_path / "hf") == (before if has_branch else {})


def test_an_update_replaces_the_files_or_changes_nothing(registry, hub, tmp_path, generated):
    hub.files = {"m-Q8_0.gguf": generated.read_bytes()}
    old = stoker("pull", "org/model").stdout
    hub.files = {"m-Q8_0.gguf": generated.read_bytes() + bytes(32), "README.md": b"new"}
    assert stoker("pull", "model").stdout == old
    hub.faults = ["garbled", "garbled"]
    assert stoker("pull", "-u", "model").returncode == 1
    assert stoker("pull", "model").stdout == old
    new = stoker("pull", "-u", "model").stdout
    assert old != new == stoker("pull", "model").stdout
    assert list(files_in(tmp_path / "hf").values()) == [generated.stat().st_size + 32]


def test_a_model_of_ollamas_library_is_pulled_updated_and_removed(registry, home, generated):
    registry.publish("library/tiny/1b", model=generated, template=TEMPLATE, system="Old.")
    registry.faults = [100_000]
    done("pull", "tiny:1b")
    assert registry.sent == generated.stat().st_size  # it went on where the line dropped
    registry.publish(
        "library/tiny/1b", model=generated, template=TEMPLATE, system="New.", params={"top_k": 3}
    )
    done("pull", "tiny:1b")
    assert preset_of("tiny:1b").system == "Old."
    done("pull", "--update", "tiny:1b")
    shown = json.loads(stoker("show", "tiny:1b", "--json").stdout)
    assert (shown["system"], shown["parameters"], shown["origin"]) == ("New.", {"top_k": 3}, "library")
    assert registry.sent == generated.stat().st_size
    assert shown["bytes"] == sum(files_in(home / "registry" / "blobs").values())
    done("rm", "tiny:1b")
    assert files_in(home) == {}


def test_a_wrong_digest_or_name_leaves_no_model(registry, home, generated):
    registry.publish("someone/tiny/latest", model=generated)
    registry.faults = ["garbled", "garbled"]
    assert "other content than its digest" in stoker("pull", "ollama.com/someone/tiny").stderr
    assert "tiny:2b was not found" in stoker("pull", "tiny:2b").stderr
    assert listed() == {}
    done("pull", f"{registry.url.removeprefix('http://')}/someone/tiny")
    assert [each["kind"] for each in listed().values()] == ["chat"]


def test_ollamas_files_and_the_users_are_never_touched(registry, tmp_path, generated):
    registry.publish("library/tiny/latest", model=generated)
    pulled(tmp_path / "ollama", "library/tiny/latest", model=generated)
    folder = shutil.copytree(GOLDEN / "smollm", tmp_path / "mine")
    done("pull", "-u", "tiny")
    done("pull", f"{folder}:F16")
    done("create", "own", "--from", shutil.copy(generated, tmp_path / "own.gguf"))
    before = files_in(tmp_path / "ollama", folder)
    assert registry.sent == 0
    assert "remove it with Ollama" in stoker("rm", "tiny").stderr
    assert "is your own" in stoker("rm", "own.gguf").stderr
    done("rm", folder, "own")
    assert files_in(tmp_path / "ollama", folder) == before
    assert (tmp_path / "own.gguf").exists()
    assert list(listed()) == ["tiny:latest"]


def test_a_base_stays_for_as_long_as_a_preset_needs_it(registry, home, generated):
    registry.publish("library/tiny/latest", model=generated, template=TEMPLATE, system="Base.")
    done("pull", "tiny")
    done("create", "renamed", "--from", "tiny")
    assert "presets do: renamed" in done("rm", "tiny")
    assert list(listed()) == ["renamed"]
    assert listed()["renamed"]["bytes"] > generated.stat().st_size
    model = library.load("renamed", threads=1, progress=False)
    assert "Base.|Hi>" in model.tokenizer.decode(model.chat_prompt([{"role": "user", "content": "Hi"}]))
    done("pull", "tiny")
    assert list(listed()) == ["renamed", "tiny:latest"]
    done("rm", "tiny", "renamed")
    assert files_in(home / "registry", home / "presets") == {}


MODELFILE = '''# Mario
from ./weights.gguf
PARAMETER temperature 0.25
parameter num_ctx 512
PARAMETER stop "<|end|>"
PARAMETER stop User:
PARAMETER num_gpu 99
TEMPLATE """{{ .System }}|{{ .Prompt }}>"""
SYSTEM """You are "Mario".
# 你好"""
MESSAGE user Who?
MESSAGE assistant "Me,
Mario."
'''
TOML = """from = "weights.gguf"
template = "{{ .System }}|{{ .Prompt }}>"
system = "You are \\"Mario\\".\\n# 你好"
messages = [{role = "user", content = "Who?"}, {role = "assistant", content = "Me,\\nMario."}]
context = 512
[parameters]
temperature = 0.25
stop = ["<|end|>", "User:"]
"""


@pytest.mark.parametrize(
    ("name", "text"), [("Modelfile", MODELFILE), ("mario.toml", TOML), ("mario.txt", TOML)]
)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_modelfile_and_toml_make_the_same_preset(home, tmp_path, generated, name, text, encoding, newline):
    shutil.copy(generated, tmp_path / "weights.gguf")
    (tmp_path / name).write_text(text, encoding=encoding, newline=newline)
    creating.create("Mario", creating.read_definition(tmp_path / name))
    preset = preset_of("mario:latest")
    assert (preset.name, preset.system, preset.context) == ("Mario", 'You are "Mario".\n# 你好', 512)
    assert preset.settings == {"temperature": 0.25, "stop": ["<|end|>", "User:"]}
    assert [each["content"] for each in preset.messages] == ["Who?", "Me,\nMario."]


def test_show_prints_a_modelfile_that_makes_the_same_preset(registry, tmp_path, generated):
    shutil.copy(generated, tmp_path / "weights.gguf")
    (tmp_path / "Modelfile").write_text(MODELFILE, encoding="utf-8")
    done("create", "mario")
    (tmp_path / "Again").write_text(stoker("show", "mario", "--modelfile").stdout, encoding="utf-8")
    done("create", "luigi", "-f", "Again")
    assert vars(preset_of("luigi")) == vars(preset_of("mario")) | {"name": "luigi"}
    script = "import stoker; model = stoker.load('luigi'); print(model.context, model.defaults.temperature)"
    assert python(script).split() == ["512", "0.25"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SYSTEM Hi", "needs its base"),
        ('FROM x\nSYSTEM """Hi\n\n', "line 2: Its quotes are never closed"),
        ("FROM x\n\nSYSTEN Hi", "line 3: SYSTEN is no instruction"),
        ("FROM x\nMESSAGE robot Hi", "MESSAGE robot is no instruction"),
        ("FROM x\nPARAMETER temprature 1", "Did you mean temperature"),
        ("FROM x\nPARAMETER top_p high", "top_p must be"),
        ("FROM x\nADAPTER a\nADAPTER b", "one adapter"),
        ("FROM ./absent.gguf", "does not exist"),
    ],
)
def test_a_bad_definition_names_its_fault_and_keeps_the_old_preset(home, generated, text, cause):
    creating.create("mario", {"from": str(generated), "system": "Old."})
    with pytest.raises(library.StokerError, match=cause):
        creating.create("mario", read_modelfile(text, "Modelfile"))
    assert preset_of("mario").system == "Old."


@pytest.mark.parametrize("name", ["../up", "a b", "", "x" * 300, "C:\\x"])
def test_a_name_is_never_a_path(home, generated, name):
    with pytest.raises(library.InputError, match="no valid model name"):
        creating.create(name, {"from": str(generated)})


def test_a_preset_of_format_1_opens_and_a_damaged_one_can_be_removed(registry, home, generated):
    stored = {"format": 1, "name": "old:latest", "base": str(generated), "system": "Hi.", "messages": None}
    stored |= {"parameters": {"top_k": 5}, "adapter": None, "template": None, "renderer": None}
    (home / "presets").mkdir(parents=True)
    (home / "presets" / "old%3Alatest.json").write_text(
        json.dumps(stored | {"license": None, "keeps_base": False})
    )
    (home / "presets" / "bad%3Alatest.json").write_text("{")
    assert (preset_of("old").system, preset_of("old").settings) == ("Hi.", {"top_k": 5})
    assert "cannot be read" in stoker("run", "bad", "Hi").stderr
    done("rm", "bad")
    assert list(listed()) == ["old"]


def test_a_path_into_the_store_stands_for_its_model(registry, hub, generated):
    hub.files = {"m-Q8_0.gguf": generated.read_bytes()}
    registry.publish("library/tiny/latest", model=generated, template=TEMPLATE)
    for number, name in enumerate(("org/model", "tiny")):
        done("create", f"mine{number}", "--from", stoker("pull", name).stdout.strip())
        assert f"stay for as long as these presets do: mine{number}" in done("rm", name)
        done("run", f"mine{number}", "Hi", "--raw", "-n", 1)


def test_a_preset_under_its_bases_name_is_one_model(registry, home, generated):
    registry.publish("library/tiny/latest", model=generated, template=TEMPLATE)
    done("pull", "tiny")
    assert "Remove it first" in stoker("create", "tiny", "--from", generated).stderr
    done("create", "tiny", "--from", "tiny", "-sys", "Mine.")
    assert listed()["tiny"]["bytes"] > generated.stat().st_size
    done("rm", "tiny")
    assert listed() == {}
    assert not list(home.rglob("sha256-*"))


def test_a_preset_has_its_own_template_and_can_clear_its_bases_limits(home, smollm_q8):
    creating.create("short", {"from": str(smollm_q8), "num_predict": 2, "seed": 5, "top_k": 3})
    template = "In French: {{ .Prompt }}"
    creating.create("free", {"from": "short", "num_predict": -1, "seed": -1, "template": template})
    assert preset_of("free").settings == {"top_k": 3}
    with library.load("free") as model:
        assert (
            model.tokenizer.decode(model.chat_prompt([{"role": "user", "content": "Hi"}])) == "In French: Hi"
        )
