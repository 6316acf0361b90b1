"""The tensors of a file that torch.save wrote, where they lie in it.

since torch 1.6:  a zip of NAME/data.pkl, and NAME/data/KEY for each storage, none of them compressed
before that:      pickles of a magic number, a version, the system, the tensors and the storages' keys,
                  then for each key a u64 count and the values
"""

import io
import math
import os
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files import diagnosis
from stoker.files.pytorch.pickles import Call, Name, Outside, read_pickle
from stoker.files.settings import expected_structure
from stoker.files.tensors import TYPES_BY_NAME, FileStamp, TensorInfo

_MAX_PICKLE_BYTES = 16 << 20
_MAX_RANK = 8
_MAGIC = 0x1950A86A20F9469CFC6C
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # of a zip's member: a signature, and two lengths that follow it
_ZIP = b"PK\x03\x04"
_FLOATS = {"Float": "F32", "Half": "F16", "BFloat16": "BF16"}
_OTHERS = {
    "Double": "F64",
    "Long": "I64",
    "Int": "I32",
    "Short": "I16",
    "Char": "I8",
    "Byte": "I8",
    "Bool": "I8",
}
_TYPES = {f"torch.{name}Storage": TYPES_BY_NAME[kind] for name, kind in (_FLOATS | _OTHERS).items()}
_REBUILD = "torch._utils._rebuild_tensor_v2"

_Places = dict[str, tuple[int, int]]  # each storage's offset and bytes, by its key


@dataclass(frozen=True)
class _View:
    """A tensor as some values of a storage, which others may share."""

    key: str
    storage_type: str
    first: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def read_tensors(path: Path) -> list[TensorInfo]:
    """Of any type that has a storage class of its own."""
    try:
        with diagnosis.open_binary(path) as file, expected_structure(path):
            stamp = FileStamp.of(os.fstat(file.fileno()))
            start = file.read(diagnosis.SNIFF_BYTES)
            if not start.startswith((_ZIP, b"\x80")):
                raise diagnosis.wrong_format(path, start, "PyTorch")
            views, places = (_read_zip if start.startswith(_ZIP) else _read_legacy)(file, path)
            if (end := max((offset + size for offset, size in places.values()), default=0)) > stamp.size:
                raise diagnosis.cut_short(path, stamp.size, end)
            return [_tensor(name, view, places[view.key], path, stamp) for name, view in views.items()]
    except (zipfile.BadZipFile, NotImplementedError, struct.error) as error:
        raise ModelFileError(f"{path} is cut short or damaged ({error}). Download it again.") from None
    except OSError as error:
        raise diagnosis.unreadable(path, error) from error


def _read_zip(file: BinaryIO, path: Path) -> tuple[dict[str, _View], _Places]:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}

    def place(name: str) -> tuple[int, int]:
        if (member := members.get(name)) is None:
            raise ModelFileError(f"{path} is damaged, or no PyTorch checkpoint: it lacks {name[:40]!r}.")
        if member.compress_type != zipfile.ZIP_STORED:
            raise UnsupportedError(f"{path} was compressed after torch saved it. Get the original file.")
        file.seek(member.header_offset)
        signature, *lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        if signature != _ZIP:
            raise zipfile.BadZipFile("a member is not where it should be")
        return file.tell() + sum(lengths), member.file_size

    def read(name: str) -> bytes:
        offset, size = place(name)
        if size > _MAX_PICKLE_BYTES:
            raise UnsupportedError(f"{path} describes its tensors in more than {_MAX_PICKLE_BYTES:,} bytes.")
        file.seek(offset)
        return file.read(size)

    if "byteorder" in members and read("byteorder") != b"little":
        raise _big_endian(path)
    views = dict(_views(read_pickle(io.BytesIO(read("data.pkl"))), path))
    return views, {key: place(f"data/{key}") for key in {view.key for view in views.values()}}


def _read_legacy(file: BinaryIO, path: Path) -> tuple[dict[str, _View], _Places]:
    file.seek(0)
    start = io.BytesIO(file.read(_MAX_PICKLE_BYTES))
    if type(magic := read_pickle(start)) is not int or magic != _MAGIC:
        raise ModelFileError(f"{path} is a Python pickle, but not one that torch saved.")
    _, system, content, keys = (read_pickle(start) for _ in range(4))
    if system["little_endian"] is not True:
        raise _big_endian(path)
    views = dict(_views(content, path))
    kinds = {view.key: _TYPES[view.storage_type] for view in views.values()}
    places: _Places = {}
    offset = start.tell()
    for key in keys:
        if not isinstance(key, str) or key in places:
            raise ValueError("its storages are not listed once each")
        file.seek(offset)
        (count,) = struct.unpack("<Q", file.read(8))
        places[key] = offset + 8, kinds[key].nbytes(count)
        offset = sum(places[key])
    return views, places


def _views(content: Any, path: Path) -> Iterator[tuple[str, _View]]:
    if not isinstance(content, dict):
        raise _no_tensor(path, "its content", content)
    for name, value in content.items():
        match value:
            case Call("torch._utils._rebuild_parameter", (tensor, *_)):
                value = tensor
        match value:
            case Call(function, (Outside(storage), first, tuple(shape), tuple(strides), _, _)) if (
                function == _REBUILD
            ):
                yield name, _view(storage, first, shape, strides)
            case _:
                raise _no_tensor(path, repr(name[:80]), value)


def _view(storage: Any, first: Any, shape: tuple[Any, ...], strides: tuple[Any, ...]) -> _View:
    if not len(shape) == len(strides) <= _MAX_RANK or not all(
        type(number) is int and 0 <= number < 2**63 for number in (first, *shape, *strides)
    ):
        raise ValueError("a tensor has an impossible shape")
    match storage:
        case ("storage", Name(kind), str(key), _, _) | ("storage", Name(kind), str(key), _, _, None):
            if (kind := kind.replace("torch.cuda.", "torch.")) in _TYPES:
                return _View(key, kind, first, shape, strides)
    raise ValueError("a tensor has an unknown kind of storage")


def _tensor(name: str, view: _View, place: tuple[int, int], path: Path, stamp: FileStamp) -> TensorInfo:
    kind, count = _TYPES[view.storage_type], math.prod(view.shape)
    axes = list(zip(view.shape, view.strides, strict=True))
    reach = 1 + sum((size - 1) * stride for size, stride in axes) if count else 0
    # With strides of 0, a few bytes could stand for a tensor of any size.
    if kind.nbytes(max(view.first + reach, count)) > place[1]:
        raise ModelFileError(f"{path} is damaged: {name[:80]!r} has more values than its storage.")
    in_order = all(size < 2 or step == math.prod(view.shape[at:]) for at, (size, step) in enumerate(axes, 1))
    offset, strides = place[0] + kind.nbytes(view.first), () if in_order or not count else view.strides
    return TensorInfo(name, kind, view.shape, path, offset, kind.nbytes(count), stamp, strides)


def _no_tensor(path: Path, what: str, value: Any) -> UnsupportedError:
    found = f"a call of {value.name!r}" if isinstance(value, Call) else f"a {type(value).__name__}"
    return UnsupportedError(
        f"{path} is not a plain set of tensors: {what} is {found}. Stoker runs no code from a checkpoint. "
        "Get the model as safetensors or GGUF."
    )


def _big_endian(path: Path) -> UnsupportedError:
    return UnsupportedError(
        f"{path} was saved on a big-endian machine. Get the model as safetensors or GGUF."
    )
