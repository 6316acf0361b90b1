"""Keys that a family does not read: refused if they could change the result, and else passed over."""

from dataclasses import replace

import numpy as np
import pytest
from support.paths import TESTS

from stoker.errors import UnsupportedError
from stoker.families import describe, describe_encoder
from stoker.files.gguf import open_gguf
from stoker.files.metadata import Metadata
from stoker.sources.defaults import DEFAULT_EMBEDDER
from stoker.sources.resolving import resolve


def with_keys(path, keys):
    file = open_gguf(path)
    prefix = file.metadata["general.architecture"]
    added = {
        key if key.startswith(("tokenizer", "general", "quantize")) else f"{prefix}.{key}": keys[key]
        for key in keys
    }
    return replace(file, metadata=Metadata({**file.metadata, **added}))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen3", "logit_scale", 0.5),
        ("qwen3", "residual_scale", 0.22),
        ("qwen3", "embedding_scale", 12.0),
        ("qwen3", "use_parallel_residual", True),
        ("qwen3", "attention.max_alibi_bias", 8.0),
        ("qwen3", "attention.clamp_kqv", 8.0),
        ("qwen3", "rope.scaling.alpha", 1000.0),
        ("qwen3", "hidden_activation", "gelu"),
        ("qwen3", "a_setting.of_tomorrow", 3),
        ("qwen3", "a_list.of_tomorrow", ["a"]),
        ("qwen3", "tokenizer.ggml.metaspace.prepend_scheme", "first"),
        ("qwen3moe", "swiglu_clamp_exp", np.array([0.0, 7.0])),
        ("qwen3moe", "expert_group_scale", 0.5),
        ("mistral", "rope.freq_base_swa", 100.0),
        ("qwen35", "attention.sliding_window", 16),
        ("gemma3", "attention.rope_pattern", np.array([True, False] * 3)),
    ],
)
def test_a_key_that_would_change_the_result_is_refused_by_name(converted, name, key, value):
    with pytest.raises(UnsupportedError, match=f"It sets '.*{key}', which Stoker does not read"):
        describe(with_keys(converted(name), {key: value}))


@pytest.mark.parametrize(
    "keys",
    [
        {"tensor_data_layout": "Meta AI original pth", "rope.scaling.finetuned": True, "expert_count": 0},
        {"expert_used_count": 0, "expert_gating_func": 1, "expert_weights_norm": False},
        {"attention.head_dim": 32, "attention.layer_norm_epsilon": 1e-5, "rope.mrope_section": np.arange(3)},
        {"rope.scaling.type": "none", "rope.scaling.yarn_beta_fast": 32.0, "rope.freq_base_swa": 100.0},
        {"attention.sliding_window": 0, "attention.sliding_window_pattern": 4, "pooling_type": 0},
        {"logit_scale": 1.0, "attention.max_alibi_bias": 0.0, "use_parallel_residual": False},
        {"general.quantized_by": "Unsloth", "quantize.imatrix.chunks_count": 125, "general.tags": ["a"]},
        {"tokenizer.ggml.add_padding_token": False, "tokenizer.ggml.metaspace.prepend_scheme": "never"},
    ],
)
def test_harmless_keys_change_nothing(converted, keys):
    assert describe(with_keys(converted("qwen3"), keys)) == describe(open_gguf(converted("qwen3")))


def test_an_encoder_is_held_to_its_keys_too():
    path = resolve(DEFAULT_EMBEDDER)
    harmless = {"normalize_embeddings": True, "attention.head_count_kv": 12, "rope.scaling.type": "none"}
    assert describe_encoder(with_keys(path, harmless)) == describe_encoder(open_gguf(path))
    with pytest.raises(UnsupportedError, match=r"bert\.attention\.max_alibi_bias"):
        describe_encoder(with_keys(path, {"attention.max_alibi_bias": 8.0}))


@pytest.mark.parametrize("family", ["gemma3", "mistral3"])
def test_ollamas_keys_are_never_passed_over(family):
    with pytest.raises(UnsupportedError, match=rf"{family}\.rope\."):
        describe(open_gguf(TESTS / "golden" / "ollama" / f"{family}-ollama.gguf"))
