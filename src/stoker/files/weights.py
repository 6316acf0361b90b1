"""The weights that transformers saved: safetensors or else PyTorch's pickles, in one file or in shards."""

from collections.abc import Collection
from pathlib import Path

from stoker.errors import UnsupportedError
from stoker.files import safetensors
from stoker.files.safetensors import has_safetensors, has_weights, index_files, weight_files, weight_map
from stoker.files.tensors import TensorInfo

__all__ = ["has_safetensors", "has_weights", "index_files", "open_weights", "weight_files", "weight_map"]


def open_weights(paths: Collection[Path]) -> dict[str, TensorInfo]:
    return safetensors.by_name(
        tensor
        for path in paths
        for tensor in (_pickled(path) if path.suffix == ".bin" else safetensors.read_tensors(path))
    )


def _pickled(path: Path) -> list[TensorInfo]:
    from stoker.files.pytorch import archive  # imports zipfile and pickletools

    tensors = [
        each for each in archive.read_tensors(path) if not each.name.endswith(safetensors.POSITION_IDS)
    ]
    for tensor in tensors:
        if tensor.type.name not in safetensors.FLOAT_TYPES:
            raise UnsupportedError(
                f"{path}: {tensor.name[:80]!r} is stored as {tensor.type.name}. "
                "Stoker converts BF16, F16 and F32 weights."
            )
    return tensors
