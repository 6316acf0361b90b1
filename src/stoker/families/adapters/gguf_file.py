"""An adapter as llama.cpp's convert_lora_to_gguf.py writes it: with its model's names and order of rows."""

from pathlib import Path

from stoker.errors import InputError, ModelFileError
from stoker.families.adapters.stored import EMBEDDING, Factors, StoredAdapter, rank_of, unsupported
from stoker.files.gguf import open_gguf
from stoker.files.names import some_of

_SUFFIXES = (".weight.lora_a", ".weight.lora_b")


def read_gguf_adapter(path: Path, name: str) -> tuple[StoredAdapter, str]:
    """And its architecture."""
    file = open_gguf(path)
    metadata, tensors = file.metadata, file.tensors
    if metadata.text("general.type", "model") != "adapter":
        raise InputError(f"{name} is not an adapter. If it is a whole model, load it as the model.")
    if (kind := metadata.text("adapter.type")) != "lora":
        raise unsupported(name, f"has the type {kind!r:.40}")
    if "adapter.alora.invocation_tokens" in metadata:
        raise unsupported(name, "is an activated LoRA (adapter.alora.invocation_tokens)")
    if whole := [tensor for tensor in tensors if not tensor.endswith(_SUFFIXES)]:
        raise unsupported(name, f"replaces {some_of(whole)}")
    alpha, factors = metadata.number("adapter.lora.alpha", 0), []
    for matrix in dict.fromkeys(tensor[: -len(_SUFFIXES[0])] for tensor in tensors):
        if matrix.endswith("_exps"):
            raise unsupported(name, f"changes experts ({matrix})")
        down, up = (tensors.get(matrix + suffix) for suffix in _SUFFIXES)
        if not down or not up:
            raise ModelFileError(f"The adapter {name} is damaged: it has only one factor of {matrix}.")
        rank = rank_of(name, matrix, down, up, matrix == EMBEDDING)
        factors.append(Factors(matrix, [matrix], down, up, alpha / rank if alpha else 1, matrix == EMBEDDING))
    address = metadata.text("general.base_model.0.repo_url", "")
    base = "/".join(address.split("/")[-2:]) or metadata.text("general.base_model.0.name", "")
    return StoredAdapter(name, base, factors), metadata.text("general.architecture")
