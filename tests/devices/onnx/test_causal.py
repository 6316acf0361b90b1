import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import onnx_cases as cases
from support.onnx_cases import EXPECTED, GOLDEN, edited
from support.processes import stoker as command

import stoker
from stoker.errors import ContextError, InputError, ModelFileError, StokerWarning, UnsupportedError

LLAMA = GOLDEN / "llama"
TOKENS, CONTINUATION = EXPECTED["tokens"], EXPECTED["continuation"]


@pytest.fixture(scope="module")
def model():
    return stoker.load(LLAMA, 1)


def check(model, tolerance=1e-4):
    np.testing.assert_allclose(model.logits(TOKENS)[:, ::10], EXPECTED["logits"], atol=tolerance)
    assert model.generate(EXPECTED["text"], 24, temperature=0).tokens == CONTINUATION
    warm = model.generate(TOKENS + CONTINUATION[:5], 19, temperature=0)
    assert warm.tokens == CONTINUATION[5:]
    assert warm.usage.cached_tokens == len(TOKENS) + 4


@pytest.mark.parametrize("batch", [None, 5, 20])
@pytest.mark.parametrize(
    "edit",
    [cases.unchanged, cases.last_logits_only, cases.merged, cases.unnamed_head_sizes, cases.one_token_a_run],
)
def test_each_form_of_graph_gives_what_transformers_gives(tmp_path, edit, batch):
    check(stoker.load(edited("llama", tmp_path, edit), 1, batch=batch, optimization="basic"))


def test_a_folder_from_the_genai_builder_needs_no_config_json(tmp_path):
    folder = edited("llama", tmp_path, cases.unnamed_head_sizes)
    (folder / "config.json").unlink()
    decoder = {"head_size": 4, "num_attention_heads": 4, "num_key_value_heads": 2}
    settings = {"model": {"context_length": 99, "decoder": decoder}}
    (folder / "genai_config.json").write_text(json.dumps(settings))
    check(model := stoker.load(folder, 1))
    assert model.context == 99


def test_float16_pasts(tmp_path):
    check(stoker.load(edited("llama", tmp_path, cases.narrow_types), 1, batch=7), 0.03)


def test_a_graph_without_pasts_works_and_says_that_it_is_slow():
    with pytest.warns(StokerWarning, match="whole text again"):
        check(stoker.load(f"{LLAMA}:plain.onnx", 1, batch=7))


def test_requests_at_once_and_drafts_give_the_same_tokens(model):
    drafted = stoker.load(LLAMA / "model.onnx", 1, draft=model)
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(
            lambda n: drafted.generate(TOKENS + CONTINUATION[:n], 24 - n, temperature=0).tokens, range(8)
        )
    assert list(replies) == [CONTINUATION[n:] for n in range(8)]


def test_chat_works_and_is_saved_without_state(model, tmp_path):
    chat = model.chat(temperature=0, max_tokens=24)
    assert chat.send(EXPECTED["query"]).tokens == EXPECTED["answer"]
    with pytest.warns(StokerWarning, match="only the messages"):
        chat.save(tmp_path / "chat")
    again = model.chat()
    again.load(tmp_path / "chat")
    assert again.messages == chat.messages


def test_a_constraint_holds(model):
    assert model.generate("the", regex="(fire|ship) [0-9]{3}", seed=1).text[:5] in ("fire ", "ship ")


def test_memory_and_context_are_bounded(model):
    with pytest.raises(ContextError, match=r"129 tokens.*128"):
        model.logits([5] * 129)
    small = stoker.load(LLAMA, 1, kv_memory=64 * 256)  # 2 layers, 2 kinds, 8 floats, old and new
    with pytest.raises(ContextError, match=r"more than the 64 tokens.*allow more memory\."):
        small.logits([5] * 65)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kv_type": "q8_0"}, "kv_type cannot apply"),
        ({"weight_cache": True, "mlock": True}, "mlock and weight_cache cannot apply"),
        ({"optimization": "most"}, "none, basic, extended, all"),
        ({"provider": "abacus"}, "no provider 'abacus', only: .*CPU"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, message):
    with pytest.raises(stoker.StokerError, match=message):
        stoker.load(LLAMA, **settings)


def test_a_provider_is_refused_for_gguf(generated):
    with pytest.raises(InputError, match="provider can apply only to an ONNX"):
        stoker.load(generated, provider="CPU")


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("llama", cases.with_pixels, r"'pixel_values' \(float \[batch, 3\]\), which Stoker cannot fill"),
        ("llama", cases.fixed(1, 3), "dynamic axes"),
        ("llama", cases.fixed(0, 2), "dynamic axes"),
        ("bert", cases.unchanged, "Use stoker.Reranker"),
    ],
)
def test_graphs_that_cannot_generate_are_refused(tmp_path, name, edit, message):
    with pytest.raises(UnsupportedError, match=message):
        stoker.load(edited(name, tmp_path, edit))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ((LLAMA / "model.onnx").read_bytes()[:40000], "cannot open"),
    ],
    ids=["empty", "pointer", "cut"],
)
def test_bad_files_are_named(tmp_path, data, message):
    (tmp_path / "bad.onnx").write_bytes(data)
    for use in (stoker.load, lambda path: stoker.quantize(path, tmp_path / "out.onnx", "int8")):
        with pytest.raises(ModelFileError, match=f"{message}|damaged"):
            use(tmp_path / "bad.onnx")


def test_without_the_extra_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UnsupportedError, match="pip install onnxruntime"):
        stoker.load(LLAMA)


def test_the_run_command():
    flags = ["--temp", 0, "-n", 24, "-t", 1, "--provider", "cpu", "--optimization", "none", "--json"]
    done = command("run", "-m", LLAMA, *flags, EXPECTED["query"])
    assert json.loads(done.stdout)["tokens"] == EXPECTED["answer"]
    assert done.stderr.strip().endswith("ONNX Runtime CPU, 1 thread")
