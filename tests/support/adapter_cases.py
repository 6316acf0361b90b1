"""Writes tiny LoRA adapters, whose weights follow from their names, and reads what is recorded of them."""

import functools
import json

import numpy as np
import safetensors.numpy
from families import tiny
from support.paths import TESTS

from stoker.measure.synthetic import random_bytes

GOLDEN = TESTS / "golden" / "adapters"
# What llama.cpp's converter understands, and what it does not. Each is on every linear layer.
PLAIN = {"r": 2, "lora_alpha": 0.5}
PATTERNS = {
    "r": 4,
    "lora_alpha": 0.5,
    "use_rslora": True,
    "rank_pattern": {"o_proj": 20, r"layers\.1\..*down_proj": 1},
    "alpha_pattern": {"proj": 9, "0.self_attn.v_proj": 1, "v_proj": 0.25, r"^.*1\.mlp\..*": 0.75},
}
CASES = {
    **{name: (name, PATTERNS) for name in ("llama-yarn", "qwen3", "gemma3", "gemma4", "qwen35", "qwen35moe")},
    **{name: (name, PATTERNS) for name in ("mistral3", "phi3", "granite4")},
    **{f"{name}-plain": (name, PLAIN) for name in ("llama-yarn", "phi3", "qwen3")},
}


@functools.cache
def recorded(case):
    with np.load(GOLDEN / f"{case}.npz") as arrays:
        return dict(arrays) | json.loads(arrays["records"].tobytes())


def weights(shapes, seed=""):
    """Exact in F16. A copy of a base's table has that table's name after its shape, and gets its weights."""

    def weight(name, rows, columns, copied=None):
        if copied:
            return tiny.weight(copied, (rows, columns))
        return random_bytes(seed + name, rows * columns).view(np.int8).reshape(rows, -1) / np.float32(256)

    return {name: weight(name, *shape) for name, shape in shapes.items()}


def write_adapter(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"} | config))
    safetensors.numpy.save_file(tensors, folder / "adapter_model.safetensors")
    return folder


def factors(matrices, rank, seed=""):
    """For modules with these shapes."""
    shapes = {}
    for module, (rows, columns) in matrices.items():
        shapes[f"base_model.model.{module}.lora_A.weight"] = (rank, columns)
        shapes[f"base_model.model.{module}.lora_B.weight"] = (rows, rank)
    return weights(shapes, seed)


def linear_modules(shapes):
    """Those of a checkpoint's layers, but for experts and the layers that predict further tokens."""
    predictors = ("mtp.", *(name.partition("eh_proj")[0] for name in shapes if "eh_proj" in name))
    return {
        name.removesuffix(".weight"): shape
        for name, shape in shapes.items()
        if len(shape) == 2 and ".layers." in name and name.endswith(".weight") and ".experts." not in name
        if not name.startswith(predictors)
    }
