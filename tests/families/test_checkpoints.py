"""Checkpoints in each of the forms that are published, and those that cannot be converted."""

import json

import gguf
import numpy as np
import pytest
import safetensors.numpy
from families import tiny
from families.cases import CONFIGS, FULL, SLIDING

from stoker.convert import checkpoint, writer
from stoker.errors import StokerError
from stoker.families import family_of
from stoker.families.checkpoints.config import Config
from stoker.files.gguf import open_gguf

DEFAULTS = [json.loads(line) for line in (tiny.GOLDEN / "defaults.jsonl").read_text().splitlines()]


def weights_of(path):
    return safetensors.numpy.load((path.parent / "model.safetensors").read_bytes())


def family(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return family_of(Config(folder / "config.json"))


def changed(name, changes):
    config = CONFIGS[name]
    return config | ({"text_config": config["text_config"] | changes} if "text_config" in config else changes)


# llama.cpp runs llama with LongRoPE, but its converter leaves the factors out.
@pytest.mark.parametrize("name", [name for name in CONFIGS if name != "llama-longrope"])
def test_q8_tensors_are_llama_cpps_byte_for_byte(converted, name, monkeypatch):
    monkeypatch.setattr(writer, "_CHUNK_VALUES", 700)  # several chunks a tensor, and across heads
    ours, theirs = (
        tiny.digests(tiny.fused_like_llama_cpp(tiny.convert(converted(name).parent, "Q8_0"), name)),
        tiny.recorded(name)["tensors"]["Q8_0"],
    )
    for tensor in ours:
        if tensor.endswith("ssm_a"):  # its last bits depend on torch's exp
            ours[tensor][2] = theirs[tensor][2]
    assert ours == {tensor: theirs.get(tensor) for tensor in ours}


@pytest.mark.parametrize("name", CONFIGS)
def test_keys_are_llama_cpps(converted, name):
    ours, theirs = gguf.GGUFReader(converted(name)).fields, tiny.recorded(name)["keys"]
    # We state YaRN's magnitude as attn_factor, and leave out GLM's layer that predicts further tokens.
    others = ("yarn_attn_factor", "yarn_log_multiplier")
    if name.startswith("qwen3vl"):  # layers of the vision tower
        others += ("n_deepstack_layers",)
    if name == "glm4moe":
        others += ("block_count", "nextn_predict_layers", "expert_group_count", "expert_group_used_count")
    if name.startswith("qwen35"):
        others += ("full_attention_interval", "moe.feed_forward_length")
    if name == "granite4":  # it has no Mamba-2 layer for these to describe
        others += tuple(key for key in theirs if ".ssm." in key)
    compared = {key: value for key, value in theirs.items() if value and not key.endswith(others)}
    assert {key: ours[key].contents() for key in compared} == compared


@pytest.mark.parametrize("name", CONFIGS)
def test_a_checkpoint_as_transformers_saves_it_gives_the_same_file(converted, name, tmp_path):
    folder = tiny.write_weights(tmp_path, tiny.recorded(name)["saved_config"], weights_of(converted(name)))
    assert tiny.convert(folder).read_bytes() == converted(name).read_bytes()


@pytest.mark.parametrize("config", DEFAULTS, ids=lambda config: config["model_type"])
def test_what_a_config_leaves_out_is_what_transformers_assumes(config, tmp_path):
    # Its default heads have an odd number of values to rotate, so every checkpoint states their size.
    given = {"head_dim": 128} if config["model_type"] == "glm4_moe" else {}
    assumed = family(tmp_path, {"architectures": config["architectures"]} | given)
    stated = family(tmp_path, config | given)
    np.testing.assert_equal((assumed.metadata, assumed.rope.tensors), (stated.metadata, stated.rope.tensors))
    shapes = [[(x.name, x.shape) for x in model.placements(())] for model in (assumed, stated)]
    assert shapes[0] == shapes[1]


def stacked(weights):
    """As transformers holds experts in memory."""
    for older, newer in (
        ("block_sparse_moe", "mlp"),
        ("w1", "gate_proj"),
        ("w3", "up_proj"),
        ("w2", "down_proj"),
    ):
        weights = {name.replace(older, newer): array for name, array in weights.items()}
    for prefix in [name.removesuffix(".0.up_proj.weight") for name in weights if ".experts.0.up" in name]:
        gate, up, down = (
            np.stack([weights.pop(f"{prefix}.{at}.{part}_proj.weight") for at in range(6)])
            for part in ("gate", "up", "down")
        )
        weights |= {f"{prefix}.gate_up_proj": np.concatenate([gate, up], 1), f"{prefix}.down_proj": down}
    return weights


def one_by_one(weights):
    weights = dict(weights)
    for prefix in [name.removesuffix(".gate_up_proj") for name in weights if name.endswith(".gate_up_proj")]:
        stacks = (*np.split(weights.pop(f"{prefix}.gate_up_proj"), 2, 1), weights.pop(f"{prefix}.down_proj"))
        for part, stack in zip(("gate", "up", "down"), stacks, strict=True):
            weights |= {f"{prefix}.{at}.{part}_proj.weight": matrix for at, matrix in enumerate(stack)}
    return weights


@pytest.mark.parametrize("name", ["mixtral", "qwen3moe", "qwen35moe", "gemma4-experts"])
def test_experts_stacked_or_one_by_one(converted, name, tmp_path):
    for arrange in (stacked, one_by_one):
        folder = tiny.write_weights(tmp_path, CONFIGS[name], arrange(weights_of(converted(name))))
        assert tiny.convert(folder).read_bytes() == converted(name).read_bytes()


def test_qwen3_vl_experts_that_are_not_transposed(converted, tmp_path):
    weights = weights_of(converted("qwen3vlmoe"))
    weights |= {name: x.swapaxes(1, 2).copy() for name, x in weights.items() if ".experts." in name}
    folder = tiny.write_weights(tmp_path, CONFIGS["qwen3vlmoe"], weights)
    assert tiny.convert(folder).read_bytes() == converted("qwen3vlmoe").read_bytes()


def test_the_keys_that_qwen36_adds_to_the_config_change_nothing(tmp_path):
    added = {"output_gate_type": "swish", "attn_output_gate": True, "mamba_ssm_dtype": "float32"}
    added |= {"mtp_use_dedicated_embeddings": False, "pad_token_id": None, "partial_rotary_factor": 0.25}
    assert family(tmp_path, changed("qwen35", added)).metadata == family(tmp_path, CONFIGS["qwen35"]).metadata


def test_a_wrapper_with_the_names_that_transformers_5_uses_in_memory(converted, tmp_path):
    weights = {
        "model." + name.replace("language_model.model.", "language_model."): array
        for name, array in weights_of(converted("gemma3")).items()
    }
    assert "model.language_model.norm.weight" in weights
    assert (
        tiny.convert(tiny.write_weights(tmp_path, CONFIGS["gemma3"], weights)).read_bytes()
        == converted("gemma3").read_bytes()
    )
    weights["model.norm.weight"] = weights["model.language_model.norm.weight"]
    with pytest.raises(StokerError, match=r"holds both .*norm\.weight"):
        tiny.convert(tiny.write_weights(tmp_path, CONFIGS["gemma3"], weights))


def test_a_wrapper_adds_its_end_of_turn(tmp_path):
    folder = tiny.write_weights(tmp_path, CONFIGS["gemma3"] | {"eos_token_id": [281, 7]}, {})
    metadata = checkpoint.read_metadata(folder, "tiny")
    assert 7 in [value for key, value in metadata.items() if key.endswith("_token_id")]


def test_only_phi3s_vocabulary_keeps_the_name_by_which_llama_cpp_expects_it(converted):
    folders = (tiny.GOLDEN.parent / "vocabulary" / "phi3", converted("phi3").parent)
    names = [checkpoint.read_metadata(folder, "my-Phi-3")["general.name"] for folder in folders]
    assert names == ["my-Phi-3", "my-Phi 3"]


def test_a_null_switches_off_a_default_window(converted, tmp_path):
    assert "mistral3.attention.sliding_window" not in open_gguf(converted("mistral3")).metadata
    config = {key: value for key, value in CONFIGS["mistral"].items() if key != "sliding_window"}
    assert family(tmp_path, config).metadata["llama.attention.sliding_window"] == 4096


def test_inputs_for_layers_may_have_more_rows_than_there_are_tokens(converted, tmp_path):
    weights = {
        name: np.pad(x, ((0, 18), (0, 0)), constant_values=1) if "embed_tokens_per_layer" in name else x
        for name, x in weights_of(converted("gemma4")).items()
    }
    folder = tiny.write_weights(tmp_path, changed("gemma4", {"vocab_size_per_layer_input": 300}), weights)
    assert tiny.digests(tiny.convert(folder)) == tiny.digests(converted("gemma4"))


@pytest.mark.parametrize(("head", "sections"), [(16, [1, 1, 0, 0]), (256, [11, 11, 10, 0])])
def test_rope_sections_fit_in_a_head_as_llama_cpp_asserts(tmp_path, head, sections):
    config = changed("qwen35", {"head_dim": head, "rope_parameters": {}})
    assert family(tmp_path, config).metadata["qwen35.rope.dimension_sections"] == sections


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1000])
def test_a_rate_of_decay_that_cannot_be_stored(converted, tmp_path, value):
    weights = {
        name: np.full_like(x, value) if "A_log" in name else x
        for name, x in weights_of(converted("qwen35")).items()
    }
    with pytest.raises(StokerError, match="A_log holds NaN or infinity"):
        tiny.convert(tiny.write_weights(tmp_path, CONFIGS["qwen35"], weights))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("mistral3", {"model_type": "mistral4"}, "text model 'mistral4'"),
        ("mistral3", {"quantization_config": {"quant_method": "fp8"}}, "already quantized"),
        ("ministral", {"layer_types": [FULL]}, "a list of 2"),
        ("ministral", {"layer_types": [FULL, "chunked_attention"]}, "type 'chunked_attention'"),
        ("ministral", {"sliding_window": None}, "sliding_window should be"),
        ("mixtral", {"num_experts_per_tok": 7}, "num_experts_per_tok .* 1 to 6"),
        ("mixtral", {"num_local_experts": 10**9}, "num_local_experts"),
        ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers should be a list of 4"),
        ("qwen2", {"rope_scaling": {"type": "longrope"}}, "scaling 'longrope'"),
        ("qwen3", {"rope_parameters": {FULL: {"rope_theta": 5}}}, "RoPE settings for 'full_attention'"),
        ("qwen2", {"head_dim": 32}, "do not add up"),
        ("qwen3", {"attention_bias": True}, "attention_bias"),
        ("qwen3", {"is_causal": False}, "not causal"),
        ("qwen3moe", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("qwen3moe", {"decoder_sparse_step": 2}, "decoder_sparse_step"),
        ("qwen35", {"output_gate_type": "sigmoid"}, "the output gate 'sigmoid'"),
        ("glm4moe", {"n_group": 2}, "chosen by groups"),
        ("qwen35", {"linear_num_value_heads": 5}, "a multiple of the 2 key heads"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3", {"hidden_activation": "gelu"}, "activation 'gelu'"),
        ("gemma3", {"use_bidirectional_attention": True}, "not causal"),
        ("gemma3", {"rope_parameters": {SLIDING: {"rope_type": "linear"}}}, "layers with a window"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "not causal"),
        ("gemma4", {"vocab_size_per_layer_input": 100}, "vocab_size_per_layer_input"),
        ("gemma4", {"per_layer_config": {"5": {"head_dim": 32}}}, "per_layer_config"),
        ("gemma4", {"num_kv_shared_layers": 5}, "num_kv_shared_layers"),
        ("phi3", {"partial_rotary_factor": 0.5}, "long_factor should be a list of 4 positive"),
        ("phi3", {"partial_rotary_factor": 0.2}, "makes pairs"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(tmp_path, name, changes, message):
    with pytest.raises(StokerError, match=message):
        family(tmp_path, changed(name, changes))


@pytest.mark.parametrize(
    "name", ["llama-yarn", "ministral3", "smollm3", "qwen35moe", "gemma3", "gemma4", "phi3"]
)
def test_any_setting_of_the_wrong_kind_is_refused_or_harmless(tmp_path, name):
    saved = tiny.recorded(name)["saved_config"]
    config = saved.get("text_config", saved) | {"architectures": saved["architectures"]}
    rope, refused = config["rope_parameters"], 0
    for junk in (None, 0, -1, 10**40, 0.3, "x", [[]], {"x": 1}):
        for changes in [{key: junk} for key in config] + [
            {"rope_parameters": rope | {key: junk}} for key in rope
        ]:
            try:
                list(family(tmp_path, config | changes).placements(()))
            except StokerError:
                refused += 1
    assert refused > 50
