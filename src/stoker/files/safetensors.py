"""The tensors of a safetensors model, in one file or in shards.

u64 length, that many bytes of JSON {name: {dtype, shape, data_offsets}}, then the data
"""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files import diagnosis
from stoker.files.cursor import Seekable
from stoker.files.settings import expected_structure
from stoker.files.tensors import TYPES_BY_NAME, FileStamp, TensorInfo

FLOAT_TYPES = ("F32", "F16", "BF16")
POSITION_IDS = "embeddings.position_ids"  # integers that many encoders were saved with, and no weights
_MXFP4_PARTS = ("_proj_blocks", "_proj_scales")  # of experts, as U8
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit


def by_name(listed: Iterable[TensorInfo]) -> dict[str, TensorInfo]:
    tensors: dict[str, TensorInfo] = {}
    for tensor in listed:
        if (other := tensors.setdefault(tensor.name, tensor)) is not tensor:
            raise ModelFileError(
                f"Both {other.path} and {tensor.path.name} hold {tensor.name!r}. Keep one model in a folder."
            )
    return tensors


def read_tensors(path: Path) -> list[TensorInfo]:
    try:
        with diagnosis.open_binary(path) as file:
            return parse_tensors(file, path, FileStamp.of(os.fstat(file.fileno())))
    except OSError as error:
        raise diagnosis.unreadable(path, error) from error


def parse_tensors(file: Seekable, path: Path, stamp: FileStamp) -> list[TensorInfo]:
    """No more of the file than its header need be at hand."""
    start = file.read(diagnosis.SNIFF_BYTES)
    if not diagnosis.looks_like_safetensors(start):
        raise diagnosis.wrong_format(path, start, "safetensors")
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    if length > min(_MAX_HEADER_BYTES, stamp.size - _LENGTH_BYTES):
        raise ModelFileError(f"{path} is cut short or damaged inside its header. Download it again.")
    file.seek(_LENGTH_BYTES)
    header = file.read(length)
    with expected_structure(f"The header of {path}"):
        tensors = [
            _tensor(name, entry, path, _LENGTH_BYTES + length, stamp)
            for name, entry in json.loads(header).items()
            if name != "__metadata__"
        ]
    end = _LENGTH_BYTES + length
    for tensor in sorted(tensors, key=lambda tensor: (tensor.offset, tensor.nbytes)):
        if tensor.offset != end:
            raise ModelFileError(f"{path} is damaged: {tensor.name!r} does not start where it should.")
        end += tensor.nbytes
    if end > stamp.size:
        raise diagnosis.cut_short(path, stamp.size, end)
    return [tensor for tensor in tensors if not tensor.name.endswith(POSITION_IDS)]


def _tensor(name: str, entry: dict[str, Any], path: Path, data_start: int, stamp: FileStamp) -> TensorInfo:
    if packed := name.endswith(_MXFP4_PARTS):
        if entry["dtype"] != "U8":
            raise ModelFileError(f"{path}: {name!r} is stored as {entry['dtype']!r}, but MXFP4 needs U8.")
    elif entry["dtype"] not in FLOAT_TYPES and not name.endswith(POSITION_IDS):
        raise UnsupportedError(
            f"{path}: {name!r} is stored as {entry['dtype']!r}. Stoker converts BF16, F16 and F32 weights."
        )
    kind, shape = TYPES_BY_NAME["I8" if packed else entry["dtype"]], tuple(entry["shape"])
    start, stop = entry["data_offsets"]
    whole = all(type(number) is int and 0 <= number < 2**63 for number in (*shape, start, stop))
    if not whole or stop - start != kind.nbytes(math.prod(shape)):
        raise ModelFileError(f"{path} is damaged: the shape of {name!r} does not fit its bytes.")
    return TensorInfo(name, kind, shape, path, data_start + start, stop - start, stamp)
