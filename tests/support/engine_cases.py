"""The inputs whose right answers tools/make_engine_goldens.py takes from transformers and llama.cpp."""

import json
import shutil

import numpy as np
import safetensors.numpy
from support.paths import TESTS

from stoker.measure.synthetic import random_bytes

GOLDEN = TESTS / "golden" / "engine"
_TOKENIZER = TESTS / "golden" / "convert" / "llama3"

QUESTION = [{"role": "user", "content": "Why is the sky blue?"}]
PASSAGE = """\
A steam locomotive burns coal to boil water, and the stoker keeps its fire even. Too little air leaves \
black smoke; too much cools the tubes. On the long climb out of the valley he would shovel two tons in \
an hour, watching the gauge, the colour of the flame and the signals ahead.

def boiling_point(pressure_kpa: float) -> float:
    return 100 + 28.0 * math.log(pressure_kpa / 101.325)

Question: What is 17 times 23? Answer: 17 * 23 = 391.
锅炉里的水烧开以后，蒸汽推动活塞，火车就开动了。
Le chauffeur entretient le feu pendant que le mécanicien surveille la voie.
In 1905 the railway ordered mechanical stokers, which fed the coal through a screw under the cab floor.
"""

TINY_TOKENS = random_bytes("tiny", 140).tolist()
TINY_ROWS = [0, 1, 15, 16, 63, 64, 65, 139]
TINY_CONFIGS = {
    "llama3 scaling, groups of three, biases, awkward sizes": {
        "hidden_size": 72,
        "intermediate_size": 100,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 24,
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": False,
        "rope_theta": 5000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
    "linear scaling, no groups, tied": {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "tie_word_embeddings": True,
        "rope_theta": 10000.0,
        "rope_scaling": {"rope_type": "linear", "factor": 4.0},
    },
}

_NEUTRAL = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
SAMPLER_HISTORY = random_bytes("history", 60).tolist()
SAMPLER_LOGITS = random_bytes("logits", 600).view("<i2").astype(np.float32) / 6000
SAMPLER_SETTINGS = [
    _NEUTRAL | settings
    for settings in (
        {},
        {"temperature": 0.4, "top_k": 12},
        {"temperature": 1.7, "top_p": 0.6},
        {"top_p": 0.01},
        {"temperature": 0.9, "min_p": 0.2},
        {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "min_p": 0.05, "repetition_penalty": 1.3},
        {"top_p": 0.97, "min_p": 0.3},
        {"repetition_penalty": 0.7},
    )
]


def write_tiny_checkpoint(folder, settings):
    shutil.copytree(_TOKENIZER, folder, ignore=shutil.ignore_patterns("model*", "*config.json"))
    shutil.copy(_TOKENIZER / "tokenizer_config.json", folder)
    vocabulary = json.loads((_TOKENIZER / "config.json").read_bytes())["vocab_size"]
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": 2,
        "vocab_size": vocabulary,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        **settings,
    }
    (folder / "config.json").write_text(json.dumps(config))
    width, hidden = config["hidden_size"], config["intermediate_size"]
    queries, keys = (config[f"num_{kind}_heads"] * config["head_dim"] for kind in ("attention", "key_value"))
    shapes = {"model.embed_tokens.weight": (vocabulary, width), "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (vocabulary, width)
    linears = {
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    for layer in ("model.layers.0", "model.layers.1"):
        shapes |= {f"{layer}.{norm}_layernorm.weight": (width,) for norm in ("input", "post_attention")}
        for name, shape in linears.items():
            shapes[f"{layer}.{name}.weight"] = shape
            if config.get("mlp_bias"):
                shapes[f"{layer}.{name}.bias"] = shape[:1]
    weights = {
        name: random_bytes(name, int(np.prod(shape))).view(np.int8).reshape(shape) / np.float32(512)
        + np.float32("norm" in name)
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors")


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def mean_divergence(reference_logits, logits):
    expected = log_softmax(reference_logits)
    return float((np.exp(expected) * (expected - log_softmax(logits))).sum(-1).mean())


def mean_divergence_over_top(ids, expected_logprobs, logits):
    """KL with all but the reference's likeliest tokens merged into one, which keeps the golden file small."""
    expected = np.exp(expected_logprobs.astype(np.float64))
    actual = np.exp(np.take_along_axis(log_softmax(logits), ids.astype(np.intp), -1))
    expected, actual = (np.column_stack([p, (1 - p.sum(-1)).clip(1e-7)]) for p in (expected, actual))
    return float((expected * np.log(expected / actual)).sum(-1).mean())
