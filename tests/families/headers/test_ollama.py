"""Files in the layout of Ollama's library, against their twins and against transformers.

The changes are those that Ollama's converter makes, or that its layer over llama.cpp undoes.
"""

import base64

import gguf
import numpy as np
import pytest
from families import tiny
from families.encoders import cases as encoders
from support.paths import TESTS
from support.rewriting import rewrite

import stoker
from stoker.errors import ModelFileError, StokerWarning, UnsupportedError
from stoker.families import restated
from stoker.files.gguf import GGUFFile, open_gguf
from stoker.files.metadata import Metadata
from stoker.measure.fitting import fitting
from stoker.options import Loading

TWINS = TESTS / "golden" / "ollama"
TOWERS = {
    name: np.full((4, 32), np.nan, np.float32)
    for name in ("v.blk.0.attn_q.weight", "mm.input_projection.weight", "a.blk.0.ln1.weight", "mtp.fc.weight")
}
VISION = {"vision.block_count": 1, "vision.attention.layer_norm_epsilon": 1e-6, "mm.tokens_per_image": 4}
QWEN35 = VISION | {
    "attention.head_count_kv": [0, 2, 0],
    "attention.recurrent_layers": None,
    "full_attention_interval": None,
    "rope.dimension_sections": [2, 1, 1],
    "mrope_sections": [2, 1, 1],
    "rope.mrope_section": [2, 1, 1],
    "rope.mrope_interleaved": True,
    "ssm.v_head_reordered": True,
    "image_token_id": 5,
    "vision_start_token_id": 6,
}
# For a case of `families.cases`: its keys in Ollama's file, and parts of its tensors' names.
LAYOUTS = {
    "gemma3": (
        VISION
        | dict.fromkeys(["attention.layer_norm_rms_epsilon", "attention.sliding_window_pattern"])
        | dict.fromkeys(["rope.freq_base", "rope.freq_base_swa", "rope.scaling.type", "rope.scaling.factor"])
        | {"context_length": 131072},
        {},
    ),
    "gemma3-text": (
        dict.fromkeys(["rope.freq_base", "rope.freq_base_swa"])
        | {"rope.global.freq_base": 1e6, "rope.local.freq_base": 100.0},
        {},
    ),
    "gemma4": (VISION | {"audio.block_count": 1}, {}),
    "gemma4-experts": (VISION, {"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"}),
    "lfm2": ({"feed_forward_length": 12288}, {"token_embd_norm": "output_norm"}),
    "lfm2moe": ({}, {"token_embd_norm": "output_norm"}),
    "mistral": ({"attention.head_dim": 32, "rope.dimension_count": 16}, {}),
    "mistral3": (
        VISION
        | {"rope.scaling.type": "", "rope.scaling.factor": 0.0, "rope.scaling.yarn_beta_fast": 0.0}
        | {"image_token_index": 10, "spatial_merge_size": 2, "mm.projector_hidden_act": "gelu"},
        {},
    ),
    "ministral3": (
        dict.fromkeys(["attention.temperature_scale", "rope.scaling.attn_factor"])
        | dict.fromkeys(f"rope.scaling.yarn_{key}" for key in ("log_multiplier", "beta_fast", "beta_slow"))
        | {"rope.scaling.mscale": 1.0, "rope.scaling.mscale_all_dim": 1.0, "rope.scaling_beta": 0.3}
        | {"rope.scaling.beta_fast": 32.0, "rope.scaling.beta_slow": 1.0},
        {},
    ),
    "qwen3moe-unnormed": (
        {"expert_weights_norm": None, "norm_top_k_prob": False, "expert_feed_forward_length": None},
        {},
    ),
    "qwen3vlmoe": (
        VISION
        | dict.fromkeys(["expert_feed_forward_length", "rope.dimension_sections", "n_deepstack_layers"])
        | {"norm_top_k_prob": True, "vision.deepstack_visual_indexes": [0]},
        {},
    ),
    "qwen35": (QWEN35, {"ssm_dt.bias": "ssm_dt"}),
    "qwen35moe": (QWEN35 | {"feed_forward_length": 0, "norm_top_k_prob": True}, {"ssm_dt.bias": "ssm_dt"}),
}


def logits(path):
    return stoker.load(path, 1, 128, progress=False).logits(tiny.TOKENS)


def in_layout(source, destination, keys, names, towers=TOWERS):
    prefix, tensors = open_gguf(source).metadata["general.architecture"], dict(towers)
    for tensor in gguf.GGUFReader(source).tensors:
        for ours in [ours for ours in names if ours in tensor.name]:
            tensors |= {tensor.name: None, tensor.name.replace(ours, names[ours]): tensor.data}
    metadata = {key if key.startswith("tokenizer.") else f"{prefix}.{key}": keys[key] for key in keys}
    return rewrite(source, destination, metadata=metadata, tensors=tensors)


def header(architecture, keys):
    values = {key if key.startswith("tokenizer.") else f"{architecture}.{key}": keys[key] for key in keys}
    stored = GGUFFile((TWINS,), 3, 32, Metadata(values | {"general.architecture": architecture}), {}, 0)
    return restated(stored).metadata


@pytest.mark.parametrize("family", ["gemma3", "mistral3", "qwen35"])
def test_twins_give_equal_logits(family):
    assert np.array_equal(logits(TWINS / f"{family}-ollama.gguf"), logits(TWINS / f"{family}.gguf"))


@pytest.mark.parametrize("name", LAYOUTS)
def test_ollamas_layout_gives_the_logits_of_transformers(converted, name, tmp_path):
    path = in_layout(converted(name), tmp_path / "blob", *LAYOUTS[name])
    assert tiny.error(logits(path), tiny.recorded(name)["logits"]) < tiny.TOLERANCE


@pytest.mark.parametrize("name", LAYOUTS)
def test_llama_cpps_layout_stays_as_it_is(converted, name):
    file = open_gguf(converted(name))
    assert restated(file).tensors == file.tensors
    assert repr(dict(restated(file).metadata)) == repr(dict(file.metadata))


@pytest.mark.parametrize("name", ["gemma3", "lfm2", "qwen35"])
def test_a_quantized_copy_is_the_text_model_in_llama_cpps_layout(converted, name, tmp_path):
    blob = in_layout(converted(name), tmp_path / "blob", *LAYOUTS[name])
    with pytest.warns(StokerWarning, match="only the text model, without 4 tensors"):
        copy = stoker.quantize(blob, tmp_path / "copy.gguf", "F16", threads=1, progress=False)
    twin = stoker.quantize(converted(name), tmp_path / "twin.gguf", "F16", threads=1, progress=False)
    assert tiny.digests(copy) == tiny.digests(twin)
    assert np.array_equal(logits(copy), logits(twin))
    assert not [key for key in gguf.GGUFReader(copy).fields if ".vision." in key]


def test_embeddinggemma_is_found_in_a_file_of_gemma3(tmp_path):
    shapes = encoders.recorded("gemma")["shapes"]
    folder = encoders.write_checkpoint(tmp_path / "gemma", encoders.CONFIGS["gemma"], shapes)
    ours = tiny.convert(encoders.write_dense(folder, encoders.DENSE["gemma"]))
    reader, prefix = gguf.GGUFReader(ours), "gemma-embedding."
    stated = {key: field.contents() for key, field in reader.fields.items() if key.startswith(prefix)}
    keys = {key.replace(prefix, "gemma3."): value for key, value in stated.items() if "dense_" not in key}
    keys |= dict.fromkeys([*stated, *(key for key in reader.fields if key.startswith("stoker."))])
    keys |= {"general.architecture": "gemma3", "gemma3.pooling_type": 1, "gemma3.attention.causal": False}
    held = {tensor.name: tensor.data for tensor in reader.tensors}
    names = {
        "dense_2.weight": "dense.0.weight",
        "dense_3.weight": "dense.1.weight",
        "output_norm.weight": "norm.weight",
    }
    tensors = dict.fromkeys(names) | {theirs: held[name] for name, theirs in names.items()}
    blob = rewrite(ours, tmp_path / "blob", metadata=keys, tensors=tensors)
    got, expected = (
        stoker.Embedder(path, threads=1, progress=False).embed(encoders.TEXTS[:2]) for path in (blob, ours)
    )
    assert np.array_equal(got, expected)


def test_the_first_files_of_gpt_oss_are_refused(converted, tmp_path):
    tensors = {"blk.0.ffn_gate_up_exps.weight": np.zeros((2, 2, 32), np.float32)}
    path = rewrite(
        converted("gpt-oss"), tmp_path / "blob", metadata={"general.architecture": "gptoss"}, tensors=tensors
    )
    with pytest.raises(UnsupportedError, match="interleaved experts"):
        logits(path)


def test_what_fits_leaves_the_towers_out():
    twins = (open_gguf(TWINS / f"qwen35{suffix}.gguf") for suffix in ("", "-ollama"))
    ours, theirs = (fitting(file, 1 << 30, 64, Loading()).as_it_is.needs.weights for file in twins)
    assert ours == theirs


@pytest.mark.parametrize(
    ("layers", "context", "window", "factor", "cap"),
    [
        (26, 32768, 512, None, None),
        (34, 8192, 1024, 8, 30),
        (62, 131072, 1024, 8, 30),
        (34, 512, 512, None, 30),
    ],
)
def test_gemma3_gets_what_ollama_knows_by_its_size(layers, context, window, factor, cap):
    keys = {"block_count": layers, "context_length": context, "attention.sliding_window": window}
    metadata = header("gemma3", keys | {"final_logit_softcapping": 30.0})
    assert metadata.get("gemma3.rope.scaling.factor") == factor
    assert metadata.get("gemma3.final_logit_softcapping") == cap


def test_gemma3_drops_the_tokens_for_images_and_adds_no_space(tmp_path):
    stored = open_gguf(TWINS / "gemma3-ollama.gguf").metadata
    tokens, scores, kinds = (stored[f"tokenizer.ggml.{key}"] for key in ("tokens", "scores", "token_type"))
    changes = {
        "tokenizer.ggml.tokens": [*tokens[:-1], "<start_of_turn>", "<image_soft_token>"],
        "tokenizer.ggml.scores": [*scores.tolist(), 0.0],
        "tokenizer.ggml.token_type": [*kinds.tolist(), 4],
    }
    path = rewrite(TWINS / "gemma3-ollama.gguf", tmp_path / "blob", metadata=changes)
    for tokenizer in (stoker.load(path, 1, progress=False).tokenizer, stoker.Tokenizer.load(path)):
        assert tokenizer.size == len(tokens)
        assert b"".join(map(tokenizer.piece, tokenizer.encode("Hi"))) == b"Hi"


@pytest.mark.parametrize(
    ("architecture", "keys", "key", "expected"),
    [
        ("mistral3", {"model": "gpt2", "pre": "default"}, "pre", "tekken"),
        ("mistral3", {"model": "gpt2", "pre": "qwen2"}, "pre", "qwen2"),
        ("llama", {"model": "gpt2", "tokens": [""] * 128009 + ["<|eot_id|>"]}, "pre", "llama-bpe"),
        ("llama", {"model": "gpt2", "tokens": ["<|eot_id|>"], "pre": "default"}, "pre", "default"),
        ("gemma2", {"model": "llama", "tokens": ["<start_of_turn>"]}, "add_space_prefix", False),
        ("gptoss", {"model": "gpt2", "pre": "default"}, "pre", "gpt-4o"),
        ("gemma4", {"model": "llama", "merges": ["a b"]}, "model", "gemma4"),
    ],
)
def test_the_tokenizer_is_the_one_of_training(architecture, keys, key, expected):
    metadata = header(architecture, {f"tokenizer.ggml.{name}": value for name, value in keys.items()})
    assert metadata[f"tokenizer.ggml.{key}"] == expected


def test_lfm2_gets_its_pretokenizer(converted, tmp_path):
    keys = {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "default"}
    path = in_layout(converted("lfm2"), tmp_path / "blob", keys, LAYOUTS["lfm2"][1])
    assert restated(open_gguf(path)).metadata["tokenizer.ggml.pre"] == "lfm2"


def test_a_table_of_characters_in_base64_is_read():
    key, table = "tokenizer.ggml.precompiled_charsmap", bytes(range(250, 256)) + b"\0"
    assert header("bert", {key: list(base64.b64encode(table).decode())})[key].tobytes() == table


def test_every_listed_end_token_ends_a_reply(tmp_path):
    path = rewrite(
        TWINS / "gemma3.gguf", tmp_path / "blob", metadata={"tokenizer.ggml.eos_token_ids": [2, 106]}
    )
    assert stoker.Tokenizer.load(path).end_tokens == {2, 106}


@pytest.mark.parametrize(
    ("family", "keys", "error", "named"),
    [
        ("gemma3", {"rope.freq_base": 5.0}, ModelFileError, "as rope.global.freq_base is"),
        ("mistral3", {"rope.scaling.mscale": 0.7}, UnsupportedError, "mistral3.rope.scaling.mscale"),
        ("qwen35", {"ssm.v_head_reordered": False}, UnsupportedError, "qwen35.ssm.v_head_reordered"),
    ],
)
def test_what_cannot_be_restated_is_refused(family, keys, error, named, tmp_path):
    with pytest.raises(error, match=named):
        logits(in_layout(TWINS / f"{family}-ollama.gguf", tmp_path / "blob", keys, {}))
