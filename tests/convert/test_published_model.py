import hashlib
import json

from convert.checkpoints import expected

from stoker.files.gguf import open_gguf
from stoker.files.reader import TensorReader
from stoker.sources.resolving import resolve


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def test_smollm2_from_the_hub_is_what_llama_cpp_makes_of_it():
    file = open_gguf(resolve("HuggingFaceTB/SmolLM2-135M-Instruct:F16"))
    tensors = {}
    with TensorReader() as reader:
        for name, tensor in file.tensors.items():
            with reader.bytes(tensor) as data:
                tensors[name] = [tensor.type.name, tensor.shape, hashlib.sha256(data).hexdigest()[:16]]
    tokens, kinds, merges = (
        file.metadata[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type", "merges")
    )
    assert {"tensors": digest(tensors), "vocabulary": digest([tokens, kinds.tolist(), merges])} == expected(
        "published"
    )
