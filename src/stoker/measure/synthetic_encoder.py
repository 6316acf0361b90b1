"""A small generated BERT, the same bytes on every machine. It has no tokenizer: an id is a byte."""

import itertools
import math
from pathlib import Path

import gguf
import numpy as np

from stoker.families.encoders.bert import Bert
from stoker.families.encoders.description import EncoderDescription
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.files.tensors import TYPES_BY_NAME, TensorInfo
from stoker.measure.synthetic import random_matrix
from stoker.models.parts import Vector

_SIZES = {
    "context_length": 80,
    "embedding_length": 256,
    "feed_forward_length": 256,
    "block_count": 2,
    "attention.head_count": 8,
}
_EPSILON = 1e-12
_TYPES = ("Q8_0", "F16", "Q8_0", "Q4_K", "Q8_0")  # an encoder has its own matmul for each of these kinds


def write_encoder(path: Path, *, reranks: bool) -> None:
    """An embedder that averages its tokens, or a reranker that classifies the first."""
    writer = gguf.GGUFWriter(path, Bert.architecture)
    sizes = {f"{Bert.architecture}.{key}": size for key, size in _SIZES.items()}
    for key, size in sizes.items():
        writer.add_uint32(key, size)
    writer.add_layer_norm_eps(_EPSILON)
    keys = sizes | {
        "general.architecture": Bert.architecture,
        f"{Bert.architecture}.attention.layer_norm_epsilon": _EPSILON,
    }
    rows = {"token_embd": 256, "token_types": 2} | ({"cls": 256, "cls.output": 1} if reranks else {})
    tensors = [
        TensorInfo(f"{name}.weight", TYPES_BY_NAME["F32"], (rows[name], 1), path, 0, 0) for name in rows
    ]
    outline = GGUFFile((path,), 3, 32, Metadata(keys), {tensor.name: tensor for tensor in tensors}, 0)
    cycle = itertools.cycle(_TYPES)
    for part in Bert.spec(EncoderDescription(outline)).parts:
        if isinstance(part, Vector):
            values = random_matrix(part.name, "F32", 1, math.prod(part.shape)).view(np.float32)
            writer.add_tensor(part.name, values.reshape(part.shape) + part.name.endswith("norm.weight"))
        else:
            kind = next(cycle)
            stored = random_matrix(part.name, kind, part.rows, part.columns)
            writer.add_tensor(part.tensor, stored, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
