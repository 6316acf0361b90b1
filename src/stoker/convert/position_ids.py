"""Many encoders were saved with a tensor of integers beside their weights, which only counts positions."""

import json
import math
import os
from collections.abc import Collection
from pathlib import Path

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files import diagnosis
from stoker.files.safetensors import open_safetensors
from stoker.files.settings import expected_structure
from stoker.files.tensors import TYPES_BY_NAME, FileStamp, TensorInfo


def open_weights(paths: Collection[Path]) -> dict[str, TensorInfo]:
    """Like `open_safetensors`, but a single file may hold position ids, which are left out."""
    try:
        return open_safetensors(paths)
    except UnsupportedError:  # so its header is whole, and is JSON
        if len(paths) > 1 or (weights := _beside_position_ids(*paths)) is None:
            raise
        return weights


def _beside_position_ids(path: Path) -> dict[str, TensorInfo] | None:
    weights = {}
    with diagnosis.open_binary(path) as file, expected_structure(f"The header of {path}"):
        stamp, length = FileStamp.of(os.fstat(file.fileno())), int.from_bytes(file.read(8), "little")
        for name, entry in json.loads(file.read(length)).items():
            if name == "__metadata__" or name.endswith("embeddings.position_ids"):
                continue
            if entry["dtype"] not in ("F32", "F16", "BF16"):
                return None
            kind, shape, (start, stop) = TYPES_BY_NAME[entry["dtype"]], entry["shape"], entry["data_offsets"]
            whole = all(type(number) is int and number >= 0 for number in (*shape, start, stop))
            if not whole or stop - start != kind.nbytes(math.prod(shape)):
                raise ModelFileError(f"{path} is damaged: the shape of {name!r} does not fit its bytes.")
            weights[name] = TensorInfo(
                name, kind, tuple(shape), path, 8 + length + start, stop - start, stamp
            )
    if (end := max((tensor.offset + tensor.nbytes for tensor in weights.values()), default=0)) > stamp.size:
        raise diagnosis.cut_short(path, stamp.size, end)
    return weights
