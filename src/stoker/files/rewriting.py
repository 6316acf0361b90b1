"""The header for a copy of a GGUF model whose tensors change type. Unchanged keys are copied as they are."""

import math
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from stoker.files.cursor import Cursor
from stoker.files.diagnosis import open_binary
from stoker.files.gguf import GGUFFile
from stoker.files.tensors import TensorType

_START = struct.Struct("<4sIQQ")  # magic, version, tensors, keys
_VERSION = 3
_NUMBERS = ("u1", "i1", "u2", "i2", "u4", "i4", "f4", "b1", "", "", "u8", "i8", "f8")  # by GGUF's type
_STRING, _ARRAY = 8, 9


def new_header(
    file: GGUFFile, kinds: Mapping[str, TensorType], drop: Callable[[str], bool], numbers: Mapping[str, int]
) -> bytes:
    """For one file with the tensors in the order of `kinds`, each padded to the alignment, as is the header.

    `numbers` are added as 32-bit keys, or replace those of their names.
    """
    unchanged = dict(_unchanged_keys(file))
    kept = {key: value for key, value in file.metadata.items() if key not in numbers and not drop(key)}
    keys = [unchanged.get(key) or _string(key) + _typed(value) for key, value in kept.items()]
    keys += [_string(key) + _typed(number) for key, number in numbers.items()]
    parts, offset = [_START.pack(b"GGUF", _VERSION, len(kinds), len(keys)), *keys], 0
    for name, kind in kinds.items():
        shape = file.tensors[name].shape
        parts += [_string(name), struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind.id, offset)]
        offset += padded_bytes(file, name, kind)
    header = b"".join(parts)
    return header + bytes(-len(header) % file.alignment)


def padded_bytes(file: GGUFFile, name: str, kind: TensorType) -> int:
    nbytes = kind.nbytes(math.prod(file.tensors[name].shape))
    return nbytes + -nbytes % file.alignment


def _unchanged_keys(file: GGUFFile) -> Iterator[tuple[str, bytes]]:
    """As they are stored. A header that was restated may have other values, and shorter lists."""
    with open_binary(file.path) as opened:
        cursor = Cursor(opened, file.path, file.path.stat().st_size)
        for _ in range(_START.unpack(cursor.take(_START.size))[-1]):
            start, key = cursor.position, cursor.string()
            stored, value = cursor.value(), file.metadata.get(key, ())
            opened.seek(start)
            entry = opened.read(cursor.position - start)
            is_list = isinstance(stored, list | np.ndarray)
            if type(value) is type(stored) and (len(value) == len(stored) if is_list else value == stored):
                yield key, entry


def _typed(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", _STRING) + _string(value)
    if isinstance(value, list):
        return struct.pack("<IIQ", _ARRAY, _STRING, len(value)) + b"".join(map(_string, value))
    if isinstance(value, np.ndarray):
        return struct.pack("<IIQ", _ARRAY, _NUMBERS.index(value.dtype.str[1:]), len(value)) + value.tobytes()
    number = np.array(value, {bool: "b1", int: "<u4", float: "<f4"}[type(value)])
    return struct.pack("<I", _NUMBERS.index(number.dtype.str[1:])) + number.tobytes()


def _string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<Q", len(encoded)) + encoded
