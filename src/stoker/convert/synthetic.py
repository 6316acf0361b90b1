"""A small generated model, the same bytes on every machine, that uses every weight format."""

import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from stoker.kernels.formats import FORMATS

_WIDTH, _HIDDEN, _LAYERS = 256, 512, 2
_HEADS, _KV_HEADS, _HEAD_SIZE = 8, 2, 32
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
}


def write_model(path: Path, types: Sequence[str] = tuple(FORMATS)) -> None:
    """A llama model whose matrices take `types` in turn, with a token for each byte."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("Generated")
    writer.add_context_length(512)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_HIDDEN)
    writer.add_block_count(_LAYERS)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL, *[kinds.BYTE] * 256])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)

    matrices = {"token_embd": (len(tokens), _WIDTH), "output": (len(tokens), _WIDTH)}
    vectors = {"output_norm": _WIDTH, "rope_freqs": _HEAD_SIZE // 2}
    for layer in range(_LAYERS):
        vectors |= {f"blk.{layer}.attn_norm": _WIDTH, f"blk.{layer}.ffn_norm": _WIDTH}
        shapes = dict.fromkeys(["attn_q", "attn_output"], (_WIDTH, _WIDTH))
        shapes |= dict.fromkeys(["attn_k", "attn_v"], (_KV_HEADS * _HEAD_SIZE, _WIDTH))
        shapes |= {"ffn_gate": (_HIDDEN, _WIDTH), "ffn_up": (_HIDDEN, _WIDTH), "ffn_down": (_WIDTH, _HIDDEN)}
        matrices |= {f"blk.{layer}.{name}": shape for name, shape in shapes.items()}
    for name, length in vectors.items():
        writer.add_tensor(f"{name}.weight", 1 + _floats(name, length) * 4)
    for (name, shape), kind in zip(matrices.items(), itertools.cycle(types)):
        stored = random_matrix(name, kind, *shape)
        writer.add_tensor(f"{name}.weight", stored, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_matrix(seed: str, kind: str, rows: int, columns: int) -> NDArray[np.uint8]:
    """As GGUF stores it: [row, byte]."""
    if kind not in _FACTORS:
        values = _floats(seed, rows * columns).reshape(rows, columns)
        stored: NDArray[np.uint8] = gguf.quantize(values, gguf.GGMLQuantizationType[kind]).view(np.uint8)
        return stored
    layout, count = FORMATS[kind].layout, rows * columns // FORMATS[kind].encoding.values
    blocks = random_bytes(seed, count * layout.size).reshape(count, layout.size)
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
