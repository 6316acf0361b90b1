import json

import gguf
import numpy as np
import pytest
from convert.checkpoints import GOLDEN, edit_json, edit_weights, expected, tensor_digests

from stoker.convert import writer
from stoker.errors import StokerError, StokerWarning
from stoker.files.gguf import open_gguf
from stoker.sources.resolving import read_metadata, resolve

pytestmark = [pytest.mark.usefixtures("home"), pytest.mark.filterwarnings("ignore:Q8_0 needs widths")]
NAMES = ["llama3", "llama2", "smollm"]
# Guesses from the folder's name, and settings that have no bearing on these vocabularies.
NOT_COMPARED = {"general.name", "general.size_label"} | {
    f"tokenizer.ggml.{key}" for key in ("add_sep_token", "clean_spaces", "metaspace.prepend_scheme")
}


def plain(metadata):
    return {
        key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in metadata.items()
    }


@pytest.mark.parametrize("type_name", ["Q8_0", "F16", "BF16", "F32"])
@pytest.mark.parametrize("name", NAMES)
def test_tensors_are_llama_cpps_byte_for_byte(name, type_name, monkeypatch):
    monkeypatch.setattr(writer, "_CHUNK_VALUES", 300)  # several chunks a tensor
    ours, theirs = (
        tensor_digests(resolve(f"{GOLDEN / name}:{type_name}")),
        expected(name)["tensors"][type_name],
    )
    for tensors in (ours, theirs):
        tensors.get("rope_freqs.weight", [None]).pop()
    assert ours == theirs


def test_llama3_frequencies_are_llama_cpps_to_float32_rounding():
    ours = next(
        t for t in gguf.GGUFReader(resolve(GOLDEN / "llama3")).tensors if t.name == "rope_freqs.weight"
    )
    theirs = expected("llama3")["tensors"]["F32"]["rope_freqs.weight"][2]
    np.testing.assert_allclose(ours.data, theirs, rtol=5e-7)


@pytest.mark.parametrize("name", NAMES)
def test_metadata_is_llama_cpps(name):
    fields = gguf.GGUFReader(resolve(GOLDEN / name)).fields
    theirs = {key: value for key, value in expected(name)["metadata"].items() if key not in NOT_COMPARED}
    assert {key: fields[key].contents() for key in theirs} == theirs


@pytest.mark.parametrize("name", NAMES)
def test_metadata_can_be_had_without_the_weights(name, copy_of):
    folder = copy_of(name)
    converted = plain(open_gguf(resolve(folder)).metadata)
    del converted["general.file_type"], converted["general.quantization_version"]
    for path in folder.glob("*.safetensors*"):
        path.unlink()
    assert plain(read_metadata(folder)) == converted


def test_a_width_that_does_not_fit_the_blocks_is_reported():
    with pytest.warns(StokerWarning, match=r"F16 instead: blk.0.ffn_down.weight \(width 48\)"):
        resolve(GOLDEN / "llama2")


def test_the_older_form_of_rope_settings(copy_of):
    folder = copy_of("llama3")
    newer = resolve(folder).read_bytes()
    rope = json.loads((folder / "config.json").read_bytes())["rope_parameters"]
    edit_json(
        folder / "config.json", rope_parameters=None, rope_theta=rope.pop("rope_theta"), rope_scaling=rope
    )
    assert resolve(folder).read_bytes() == newer


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_files_saved_on_windows(copy_of, encoding):
    folder = copy_of("llama3")
    before = resolve(folder).read_bytes()
    for path in (*folder.glob("*.json"), *folder.glob("*.jinja")):
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert resolve(folder).read_bytes() == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["MambaForCausalLM"]}, "architecture 'MambaForCausalLM'"),
        ({"hidden_act": "gelu"}, "activation 'gelu'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 4}}, "scaling 'dynamic'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "factor should be .* missing"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"bits": 4}}, "already quantized"),
        ({"hidden_size": "32"}, "hidden_size should be a whole number"),
        ({"num_key_value_heads": 3}, "a divisor of the 4 heads"),
        ({"num_hidden_layers": 1}, "does not account for: 'model.layers.1."),
        ({"num_hidden_layers": 3}, "lacks tensors .* 'model.layers.2."),
        ({"tie_word_embeddings": False}, "lacks tensors .* 'lm_head.weight'"),
        ({"intermediate_size": 64}, r"gate_proj.weight has the shape \(32, 32\).*\(64, 32\)"),
        ({"vocab_size": 100}, "282 tokens, but the model has only 100"),
    ],
)
def test_a_config_that_cannot_be_honoured(copy_of, home, changes, message):
    folder = copy_of("smollm")
    edit_json(folder / "config.json", **changes)
    with pytest.raises(StokerError, match=message):
        resolve(folder)
    assert not list(home.rglob("*.gguf*"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"a": 1,\n}', "not valid JSON.* line [23]"),
        (b"[]", "should be a JSON object"),
        (b"", "is empty"),
        (b"<html>", "web page"),
        ('{"a": "é"}'.encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_config_that_is_not_json(copy_of, content, message):
    folder = copy_of("smollm")
    (folder / "config.json").write_bytes(content)
    with pytest.raises(StokerError, match=f"config.json .*{message}"):
        resolve(folder)


def test_a_missing_safetensors_shard_is_named(copy_of):
    folder = copy_of("llama3")
    (folder / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(StokerError, match=r"missing: model-00002-of-00002\.safetensors"):
        resolve(folder)


def test_stored_rotary_frequencies_are_left_out(copy_of):
    folder, name = copy_of("smollm"), "model.layers.0.self_attn.rotary_emb.inv_freq"
    edit_weights(folder, lambda weights: weights.update({name: np.ones(4, np.float32)}))
    assert tensor_digests(resolve(folder)) == expected("smollm")["tensors"]["Q8_0"]


@pytest.mark.parametrize(
    ("value", "type_name", "message"),
    [
        (-65520, "F16", "too large for F16. Ask for :BF16"),
        (1e7, "Q8_0", "too large for Q8_0"),
        (np.nan, "F32", "NaN"),
    ],
)
def test_values_that_cannot_be_stored(copy_of, value, type_name, message):
    folder = copy_of("llama2")
    edit_weights(folder, lambda weights: weights["model.embed_tokens.weight"].put(777, value))
    with pytest.raises(StokerError, match=f"embed_tokens.*{message}"):
        resolve(f"{folder}:{type_name}")


def test_a_model_that_asks_for_no_sampling_is_greedy(copy_of):
    folder = copy_of("llama3")
    edit_json(
        folder / "generation_config.json", do_sample=False, repetition_penalty=1.25, suppress_tokens=[3, 9]
    )
    metadata = read_metadata(folder)
    assert (metadata["general.sampling.temp"], metadata["general.sampling.penalty_repeat"]) == (0, 1.25)
    assert metadata["tokenizer.ggml.suppress_tokens"].tolist() == [3, 9]
