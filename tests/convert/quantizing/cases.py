"""The models that tools/make_quantize_goldens.py gives to llama-quantize, and how results are judged."""

import json
from collections import Counter

import gguf
import numpy as np
from support.engine_cases import PASSAGE, mean_divergence
from support.paths import TESTS
from support.rewriting import rewrite

import stoker
from stoker.measure.synthetic import random_bytes, write_model

GOLDEN = TESTS / "golden" / "quantize" / "llama-quantize.json"
TEXT = "".join(f"In {1800 + 7 * n} the stoker shovelled {n * n} tons, 锅炉 and all.\n" for n in range(24))
_TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]


def golden():
    return json.loads(GOLDEN.read_bytes())


def bell(seed, *shape):
    """Like trained weights: bell-shaped, with heavy tails."""
    uniform = random_bytes(seed, 5 * int(np.prod(shape))).view(np.int8).reshape(5, *shape) + 0.5
    spread = np.where(np.abs(uniform[4]) > 125, 3, 1)
    return ((uniform[0] + uniform[1] + uniform[2] + uniform[3]) * spread / 4096).astype(np.float16)


def write_llama(path, width=256, layers=2, tied=False, experts=0):
    writer = gguf.GGUFWriter(path, "llama")
    sizes = {"context_length": 512, "embedding_length": width, "feed_forward_length": 256}
    sizes |= {"block_count": layers, "attention.head_count": width // 32, "attention.head_count_kv": 1}
    sizes |= {"expert_count": experts, "expert_used_count": 2} if experts else {}
    for key, size in sizes.items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(_TOKENS)
    writer.add_token_scores([0.0] * len(_TOKENS))
    writer.add_token_types([2, 3, 3] + [6] * 256)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_key_value("test.small", -3, gguf.GGUFValueType.INT8)
    writer.add_key_value("test.exact", 0.1, gguf.GGUFValueType.FLOAT64)
    writer.add_key_value("test.list", [1, 2], gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT16)
    shapes = {"token_embd": (len(_TOKENS), width), "output_norm": (width,)}
    shapes |= {} if tied else {"output": (len(_TOKENS), width)}
    layer_shapes = {"attn_norm": (width,), "ffn_norm": (width,), "attn_k": (32, width), "attn_v": (32, width)}
    layer_shapes |= {"attn_q": (width, width), "attn_output": (width, width)}
    network = {"ffn_gate": (256, width), "ffn_up": (256, width), "ffn_down": (width, 256)}
    stacks = {f"{role}_exps": (experts, *shape) for role, shape in network.items()}
    layer_shapes |= stacks | {"ffn_gate_inp": (experts, width)} if experts else network
    shapes |= {f"blk.{n}.{role}": shape for n in range(layers) for role, shape in layer_shapes.items()}
    for name, shape in shapes.items():
        weights = bell(name, *shape)
        writer.add_tensor(f"{name}.weight", weights if len(shape) > 1 else 1 + weights.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_family(path, family):
    write_model(bare := path.with_suffix(".bare"), ["F16"], family)
    sections = {"qwen35moe.rope.dimension_sections": [4, 2, 2, 0]}  # which llama.cpp insists on
    return rewrite(bare, path, metadata=sections if family == "qwen35moe" else {})


MODELS = {
    "plain": write_llama,
    "narrow": lambda path: write_llama(path, width=576, layers=1, tied=True),
    "deep": lambda path: write_llama(path, layers=17, tied=True),
    "mixtral": lambda path: write_llama(path, layers=1, experts=8),
    "gemma4": lambda path: write_family(path, "gemma4"),
    "qwen35moe": lambda path: write_family(path, "qwen35moe"),
}


def decoded(path):
    """By the `gguf` package."""
    tensors = gguf.GGUFReader(path).tensors
    return {t.name: (t.tensor_type.name, gguf.dequantize(t.data, t.tensor_type)) for t in tensors}


def type_listing(kinds):
    """Short enough for a golden file: each type's id as a letter, in the order of the tensors' names."""
    return "".join(chr(ord("A") + gguf.GGMLQuantizationType[kinds[name]]) for name in sorted(kinds))


def passage_divergence(original, quantized):
    tokens = stoker.Tokenizer.load(original).encode(PASSAGE)
    return mean_divergence(*(stoker.load(path).logits(tokens) for path in (original, quantized)))


def errors_by_type(original, quantized):
    """The summed squared error of each type's tensors."""
    errors = Counter()
    for name, (kind, values) in quantized.items():
        errors[kind] += float(np.square(values.ravel() - original[name][1].ravel(), dtype=float).sum())
    return dict(errors)
