"""Small generated models, the same bytes on every machine, that use every weight format and mechanism."""

import hashlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.kernels.formats import FORMATS, WIDENED
from stoker.devices.cpu.kernels.matmul.inputs import FLOATS
from stoker.families import DECODERS
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.files.tensors import TYPES_BY_NAME, TensorInfo
from stoker.models.parts import Linear, Vector
from stoker.models.reading.description import Description

_TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
_SHARED_KEYS = {
    "context_length": 512,
    "embedding_length": 256,
    "feed_forward_length": 512,
    "block_count": 2,
    "attention.head_count": 8,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-5,
}
_EXPERT_KEYS = {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 256}
# For each family, its own keys and the optional tensors that it gets.
GENERATED_FAMILIES: dict[str, tuple[dict[str, Any], list[str]]] = {
    "llama": ({}, ["output", "rope_freqs"]),
    "gemma4": (
        _EXPERT_KEYS
        | {
            "block_count": 3,
            "attention.sliding_window": 40,
            "attention.sliding_window_pattern": [True, False, True],
            "attention.shared_kv_layers": 1,
            "embedding_length_per_layer_input": 256,
            "final_logit_softcapping": 30.0,
        },
        ["output", "blk.1.ffn_gate_inp"],
    ),
    "qwen35moe": (
        _EXPERT_KEYS
        | {
            "expert_shared_feed_forward_length": 256,
            "full_attention_interval": 2,
            "rope.dimension_count": 16,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 4.0,
            "ssm.conv_kernel": 4,
            "ssm.group_count": 2,
            "ssm.inner_size": 256,
            "ssm.state_size": 64,
            "ssm.time_step_rank": 4,
        },
        ["blk.0.ffn_gate_inp", "blk.1.ffn_gate_inp"],
    ),
}
# Values of `d` and `dmin` that give random codes weights of about 0.05, centred on zero.
_FACTORS = {
    "Q4_0": (1e-2, 0),
    "Q4_1": (1e-2, -7.5e-2),
    "Q5_0": (5e-3, 0),
    "Q5_1": (5e-3, -7.75e-2),
    "Q8_0": (6e-4, 0),
    "Q4_K": (2e-4, 1.5e-3),
    "Q5_K": (1e-4, 1.55e-3),
    "Q6_K": (4e-5, 0),
    "Q2_K": (4e-3, 6e-3),
    "Q3_K": (1e-3, 0),
    "IQ4_NL": (7e-4, 0),
    "IQ4_XS": (4e-5, 0),
    "IQ1_S": (7e-3, 0),
    "IQ2_XXS": (1e-3, 0),
    "IQ2_XS": (1e-3, 0),
    "IQ2_S": (1e-3, 0),
    "IQ3_XXS": (3e-4, 0),
    "IQ3_S": (4e-4, 0),
    "TQ1_0": (6e-2, 0),
    "TQ2_0": (4e-2, 0),
}
_NATIVE = tuple(name for name in FORMATS if name not in WIDENED)


def write_model(path: Path, types: Sequence[str] = _NATIVE, family: str = "llama") -> None:
    """A model whose matrices take `types` in turn, with a token for each byte."""
    own_keys, optional = GENERATED_FAMILIES[family]
    cycle = itertools.cycle(types)
    write_shape(path, family, _SHARED_KEYS | own_keys, optional, lambda linear: next(cycle))


def write_shape(
    path: Path,
    family: str,
    shape: Mapping[str, Any],
    optional: list[str],
    type_of: Callable[[Linear], str],
    vocabulary: int = len(_TOKENS),
) -> None:
    """A model with these keys of its family, and these optional tensors. It has no more than bytes to say."""
    keys = {f"{family}.{key}": value for key, value in shape.items()}
    writer, kinds = gguf.GGUFWriter(path, family), gguf.TokenType
    fillers = [f"t{number}" for number in range(vocabulary - len(_TOKENS))]
    writer.add_name("Generated")
    adders = {
        bool: writer.add_bool,
        int: writer.add_uint32,
        float: writer.add_float32,
        str: writer.add_string,
        list: writer.add_array,
    }
    for key, value in keys.items():
        adders[type(value)](key, value)  # type: ignore[operator]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(_TOKENS + fillers)
    writer.add_token_scores([0.0] * vocabulary)
    marks = [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL]
    writer.add_token_types(marks + [kinds.BYTE] * 256 + [kinds.NORMAL] * len(fillers))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    for part in _parts(path, family, keys, optional, vocabulary):
        if isinstance(part, Vector):
            values = 1 + _floats(part.name, math.prod(part.shape)).reshape(part.shape) * 4
            writer.add_tensor(
                part.name, -values if part.name.endswith("ssm_a") else values
            )  # a rate of decay
        elif not part.first:  # a fused tensor is written once
            kind = type_of(part)
            stored = random_matrix(part.name, kind, math.prod(part.shape[:-1]), part.columns)
            writer.add_tensor(
                part.tensor, stored.reshape(*part.shape[:-1], -1), raw_dtype=gguf.GGMLQuantizationType[kind]
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _parts(
    path: Path, family: str, keys: dict[str, Any], optional: list[str], vocabulary: int
) -> Sequence[Linear | Vector]:
    """What the family asks of a file with these keys, and with a token table and these optional tensors."""
    values = {key: np.array(value) if isinstance(value, list) else value for key, value in keys.items()}
    names = [name if name.endswith(".bias") else f"{name}.weight" for name in ("token_embd", *optional)]
    tensors = {name: TensorInfo(name, TYPES_BY_NAME["F32"], (vocabulary,), path, 0, 0) for name in names}
    outline = GGUFFile((path,), 3, 32, Metadata(values | {"general.architecture": family}), tensors, 0)
    parts = DECODERS[family].spec(Description(outline, None, "F16")).parts
    head = DECODERS[family].predictor(Description(outline, None, "F16"))
    return tuple(dict.fromkeys(parts + head.parts)) if head else parts


def random_matrix(seed: str, kind: str, rows: int, columns: int) -> NDArray[np.uint8]:
    """As GGUF stores it: [row, byte]."""
    if FORMATS[kind].encoding is FLOATS:
        values = _floats(seed, rows * columns).reshape(rows, columns)
        stored: NDArray[np.uint8] = gguf.quantize(values, gguf.GGMLQuantizationType[kind]).view(np.uint8)
        return stored
    layout, count = FORMATS[kind].layout, rows * columns // FORMATS[kind].encoding.values
    blocks = random_bytes(seed, count * layout.size).reshape(count, layout.size)
    if kind == "MXFP4":
        blocks[:, 0] = 120 + blocks[:, 0] % 3  # an exponent
    elif kind == "IQ1_M":
        blocks[:, -1] = blocks[:, -1] & 0x0F | 0x10  # the top nibble of `d`, which is then below 1/128
    else:
        for field, factor in zip(("d", "dmin"), _FACTORS[kind], strict=True):
            if field in layout.offsets:
                halves = ((1 + _floats(seed + field, count) * 4) * factor).astype(np.float16)
                blocks[:, layout.offsets[field] :][:, :2] = halves.view(np.uint8).reshape(count, 2)
    return blocks.reshape(rows, -1)


def random_bytes(seed: str, count: int) -> NDArray[np.uint8]:
    """NumPy's generators may change between its releases; a hash cannot."""
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(count), np.uint8).copy()


def _floats(seed: str, count: int) -> NDArray[np.float32]:
    """From -1/16 to 1/16."""
    return random_bytes(seed, 2 * count).view("<i2").astype(np.float32) / np.float32(1 << 19)
