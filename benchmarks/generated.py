"""Writes models with random weights and the layer sizes of real ones, typed roughly as Q4_K_M.

    python benchmarks/generated.py OUTPUT_FOLDER [NAME...]

They say nothing, but take a real model's time for each layer. llama.cpp loads them too.
"""

import sys
from functools import partial
from pathlib import Path

from stoker.measure.synthetic import write_shape

VOCABULARY = 32000
COMMON = {"context_length": 8192, "attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e6}


def layers(count, width, inner, heads, kv_heads, head_size):
    return COMMON | {
        "block_count": count,
        "embedding_length": width,
        "feed_forward_length": inner,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_size,
        "attention.value_length": head_size,
    }


EXPERTS = {"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 768}
MANY_EXPERTS = {
    "expert_count": 256,
    "expert_used_count": 8,
    "expert_feed_forward_length": 512,
    "expert_shared_feed_forward_length": 512,
}
DELTA_NET = {
    "full_attention_interval": 4,
    "rope.dimension_count": 64,
    "rope.dimension_sections": [11, 11, 10, 0],
    "ssm.conv_kernel": 4,
    "ssm.group_count": 16,
    "ssm.inner_size": 4096,
    "ssm.state_size": 128,
    "ssm.time_step_rank": 32,
}
GPT_OSS = {
    "expert_count": 32,
    "expert_used_count": 4,
    "expert_feed_forward_length": 2880,
    "attention.sliding_window": 128,
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 32.0,
    "rope.scaling.original_context_length": 4096,
}
GPT_OSS_BIASES = (
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_output",
    "ffn_gate_inp",
    "ffn_gate_exps",
    "ffn_up_exps",
    "ffn_down_exps",
)
GLM = {"rope.dimension_count": 64}
GLM_EXPERTS = GLM | {
    "expert_count": 128,
    "expert_used_count": 8,
    "expert_feed_forward_length": 1408,
    "expert_shared_count": 1,
    "expert_weights_norm": True,
}


def mamba(width):
    """Granite 4's multipliers, and ten layers of which the sixth attends."""
    return {
        "attention.head_count_kv": [0] * 5 + [4] + [0] * 4,
        "embedding_scale": 12.0,
        "residual_scale": 0.22,
        "logit_scale": 8.0,
        "ssm.conv_kernel": 4,
        "ssm.group_count": 1,
        "ssm.inner_size": 2 * width,
        "ssm.state_size": 128,
        "ssm.time_step_rank": 2 * width // 64,
    }


GRANITE_EXPERTS = {"expert_count": 64, "expert_used_count": 6, "expert_shared_feed_forward_length": 1024}
LFM2_EXPERTS = {
    "expert_count": 32,
    "expert_used_count": 4,
    "expert_feed_forward_length": 1792,
    "expert_gating_func": 2,
}


def convolutions(count):
    """Every third layer attends."""
    return {"attention.head_count_kv": [0, 0, 8] * (count // 3), "shortconv.l_cache": 3}


SHAPES = {
    # Ten of the 40 layers of granite-4.0-h-1b and -h-tiny; 15 of LFM2-1.2B's 16, and six of LFM2-8B-A1B's 24.
    "granite-hybrid": ("granitehybrid", layers(10, 1536, 4096, 12, 4, 128) | mamba(1536)),
    "granite-hybrid-moe": (
        "granitehybrid",
        layers(10, 1536, 512, 12, 4, 128) | mamba(1536) | GRANITE_EXPERTS,
    ),
    "lfm2": ("lfm2", layers(15, 2048, 8192, 32, 8, 64) | convolutions(15)),
    "lfm2-moe": ("lfm2moe", layers(6, 2048, 7168, 32, 8, 64) | convolutions(6) | LFM2_EXPERTS),
    # Six of GLM-4-9B-0414's 40 layers, and two of GLM-4.5-Air's 46.
    "glm4": ("glm4", layers(6, 4096, 13696, 32, 2, 128) | GLM),
    "glm4-moe": ("glm4moe", layers(2, 4096, 10944, 96, 8, 128) | GLM_EXPERTS),
    # Four of gpt-oss-20b's 24 layers, in its own types, and six of Gemma 2 9B's 42.
    "gpt-oss": ("gpt-oss", layers(4, 2880, 2880, 64, 8, 64) | GPT_OSS),
    "gemma2": ("gemma2", layers(6, 3584, 14336, 16, 8, 256) | {"attention.sliding_window": 4096}),
    # Six of Qwen3-30B-A3B's 48 layers, eight of Qwen3.5-4B's 32, sixteen of Qwen3.6-35B-A3B's 40, and all
    # of SmolLM2's and Mistral 7B's.
    "qwen3-moe": ("qwen3moe", layers(6, 2048, 6144, 32, 4, 128) | EXPERTS),
    "qwen3.5": ("qwen35", layers(8, 2560, 9216, 16, 4, 256) | DELTA_NET),
    "qwen3.6-moe": ("qwen35moe", layers(16, 2048, 512, 16, 2, 256) | DELTA_NET | MANY_EXPERTS),
    "llama-1.7B": ("llama", layers(24, 2048, 8192, 32, 32, 64)),
    "llama-135M": ("llama", layers(30, 576, 1536, 9, 3, 64)),
    "llama-7B": ("llama", layers(32, 4096, 14336, 32, 8, 128)),
}


def type_of(family, linear):
    parts = linear.tensor.split(".")
    role, even = parts[-2], parts[0] == "blk" and int(parts[1]) % 2 == 0
    if role.startswith("ffn_gate_inp"):
        return "F32"
    if family == "gpt-oss":
        return "MXFP4" if linear.experts else "Q8_0"
    if linear.columns % 256:  # too narrow for the blocks of K-quants
        return "Q8_0" if even else "Q5_0"
    head = "token_embd" if family == "gemma2" else "output"
    return "Q6_K" if role == head or (even and role.startswith(("attn_v", "ffn_down"))) else "Q4_K"


def write(path, family, shape, vocabulary=VOCABULARY):
    marker = "ffn_gate_inp" if "expert_count" in shape else "attn_norm"
    optional = ["output", *(f"blk.{layer}.{marker}" for layer in range(shape["block_count"]))]
    if family == "gpt-oss":
        optional += [f"blk.{n}.{role}.bias" for n in range(shape["block_count"]) for role in GPT_OSS_BIASES]
    if family == "glm4":  # which holds the gate too
        optional += [f"blk.{layer}.ffn_up" for layer in range(shape["block_count"])]
    if family == "granitehybrid":
        optional += [f"blk.{layer}.ssm_conv1d.bias" for layer in range(shape["block_count"])]
    if family == "gemma2":  # llama.cpp knows it only with tied embeddings
        optional.remove("output")
    if "nextn_predict_layers" in shape:
        optional.append(f"blk.{shape['block_count'] - 1}.nextn.eh_proj")
    write_shape(path, family, shape, optional, partial(type_of, family), vocabulary)


def main():
    if len(sys.argv) < 2 or set(sys.argv[2:]) - SHAPES.keys():
        sys.exit(f"{__doc__}\nThe names are {', '.join(SHAPES)}.")
    for name in sys.argv[2:] or SHAPES:
        write(Path(sys.argv[1]) / f"{name}.gguf", *SHAPES[name])


if __name__ == "__main__":
    main()
