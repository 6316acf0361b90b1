"""The header for a copy of a GGUF model whose tensors change type. Its keys are copied byte for byte."""

import math
import struct
from collections.abc import Callable, Iterator, Mapping

from stoker.files.cursor import Cursor
from stoker.files.diagnosis import open_binary
from stoker.files.gguf import GGUFFile
from stoker.files.tensors import TensorType

_START = struct.Struct("<4sIQQ")  # magic, version, tensors, keys
_VERSION = 3
_UINT32 = 4


def new_header(
    file: GGUFFile, kinds: Mapping[str, TensorType], drop: Callable[[str], bool], numbers: Mapping[str, int]
) -> bytes:
    """For one file with the tensors in the order of `kinds`, each padded to the alignment, as is the header.

    `numbers` are added as 32-bit keys, or replace those of their names.
    """
    keys = [entry for key, entry in _stored_keys(file) if key not in numbers and not drop(key)]
    keys += [_string(key) + struct.pack("<II", _UINT32, number) for key, number in numbers.items()]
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


def _stored_keys(file: GGUFFile) -> Iterator[tuple[str, bytes]]:
    with open_binary(file.path) as opened:
        cursor = Cursor(opened, file.path, file.path.stat().st_size)
        for _ in range(_START.unpack(cursor.take(_START.size))[-1]):
            start, key = cursor.position, cursor.string()
            cursor.value()
            opened.seek(start)
            yield key, opened.read(cursor.position - start)


def _string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<Q", len(encoded)) + encoded
