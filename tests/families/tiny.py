"""Writes the tiny checkpoints, whose weights follow from their names, and reads what is recorded of them."""

import functools
import hashlib
import json
import math
import shutil

import gguf
import numpy as np
import safetensors.numpy
from support.paths import TESTS
from support.rewriting import rewrite

from stoker.convert import checkpoint
from stoker.measure.synthetic import random_bytes
from stoker.progress import silent

GOLDEN = TESTS / "golden" / "families"
_TOKENIZER = GOLDEN.parent / "convert" / "smollm"

TOKENS = random_bytes("families", 100).tolist()
SHORT = 64  # LongRoPE's original context
SAMPLED = np.s_[::3, ::18]
# Logits have a deviation of 1 to 2. The error comes from keys and values that round to the neighbouring F16.
TOLERANCE = 0.01


@functools.cache
def recorded(name):
    with np.load(GOLDEN / f"{name}.npz") as arrays:
        return dict(arrays) | json.loads(arrays["records"].tobytes())


def error(logits, expected):
    return float(np.abs(logits[SAMPLED] - expected).max())


def weight(name, shape):
    """Exact in BF16. Norms and scales are far enough from 0 and from 1 to show in the logits."""
    uniform = random_bytes(name, math.prod(shape)).view(np.int8).reshape(shape) / np.float32(128)
    if len(shape) > 1:
        return uniform / np.float32(1 << shape[-1].bit_length() // 2 - 1)
    coarse = np.round(uniform * 16) / np.float32(32)
    return np.asarray(coarse - 2 if "A_log" in name else coarse if "bias" in name else coarse + 0.75)


def with_mxfp4_experts(shapes):
    """gpt-oss's weights as they are published, and so large that its SwiGLU often reaches the limit."""
    weights = {name: weight(name, shape) for name, shape in shapes.items()}
    for name in [name for name in shapes if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, columns, rows = weights.pop(name).shape
        blocks = random_bytes(name, experts * rows * columns // 32 * 17).reshape(experts, rows, -1, 17)
        weights[f"{name}_blocks"] = blocks[..., 1:].copy()
        weights[f"{name}_scales"] = blocks[..., 0] % 3 + np.uint8(123 if "gate_up" in name else 117)
    return weights


def write_checkpoint(folder, config, shapes):
    return write_weights(folder, config, {name: weight(name, shape) for name, shape in shapes.items()})


def write_weights(folder, config, weights):
    folder.mkdir(exist_ok=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(_TOKENIZER / name, folder)
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def convert(folder, type_name="F32"):
    path = folder / f"{type_name}.gguf"
    checkpoint.convert(checkpoint.describe(folder, "tiny"), ["model.safetensors"], type_name, path, silent)
    return path


def fused_like_llama_cpp(path, name):
    """Its converter joins DeltaNet's inputs in pairs, in the dense Qwen3.5 alone."""
    if name != "qwen35":
        return path
    held, changes = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}, {}
    for fused, parts in (
        ("attn_qkv_gate", ["attn_qkv", "attn_gate"]),
        ("ssm_beta_alpha", ["ssm_beta", "ssm_alpha"]),
    ):
        for first in [tensor for tensor in held if f".{parts[0]}." in tensor]:
            names = [first.replace(parts[0], part) for part in parts]
            joined = np.concatenate([held[part].data for part in names]), held[first].tensor_type
            changes |= dict.fromkeys(names) | {first.replace(parts[0], fused): joined}
    return rewrite(path, path.with_suffix(".fused"), tensors=changes)


def digests(path):
    return {
        tensor.name: [
            tensor.tensor_type.name,
            tensor.shape[::-1].tolist(),
            hashlib.sha256(tensor.data).hexdigest()[:8],
        ]
        for tensor in gguf.GGUFReader(path).tensors
    }
