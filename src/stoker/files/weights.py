"""The weights that transformers saved: safetensors or else PyTorch's pickles, in one file or in shards."""

from collections.abc import Collection
from pathlib import Path

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files import safetensors
from stoker.files.settings import expected_structure, read_settings
from stoker.files.tensors import TensorInfo

_SINGLE, _PICKLE = "model.safetensors", "pytorch_model.bin"
_INDEX, _PICKLE_INDEX = f"{_SINGLE}.index.json", f"{_PICKLE}.index.json"


def has_safetensors(names: Collection[str]) -> bool:
    return _INDEX in names or bool(_unindexed(names))


def has_weights(names: Collection[str]) -> bool:
    return has_safetensors(names) or _PICKLE in names or _PICKLE_INDEX in names


def index_files(names: Collection[str]) -> list[str]:
    """The list of shards, if there is one."""
    index = _INDEX if has_safetensors(names) else _PICKLE_INDEX
    return [index] if index in names else []


def weight_files(folder: Path, names: Collection[str]) -> list[str]:
    """Which of a folder's `names` hold the model. Of the files, only the index need be there."""
    if (single := _SINGLE if has_safetensors(names) else _PICKLE) in names:
        return [single]
    for index in index_files(names):
        shards = sorted(set(weight_map(folder / index).values()))
        if missing := [shard for shard in shards if shard not in names]:
            raise ModelFileError(f"{folder / index} lists shards that are missing: {', '.join(missing)}.")
        return shards
    return _unindexed(names)


def weight_map(index: Path) -> dict[str, str]:
    """The shard of each tensor."""
    with expected_structure(index):
        return {name: str(shard) for name, shard in read_settings(index)["weight_map"].items()}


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


def _unindexed(names: Collection[str]) -> list[str]:
    return sorted(
        name for name in names if name.endswith(".safetensors") and "/" not in name and name[0] != "."
    )
