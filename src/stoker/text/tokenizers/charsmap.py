"""SentencePiece's compiled table of replacements, checked before the library follows its pointers.

Its layout: the trie's size in bytes, the trie as a double array of 32-bit units, then the replacements
in UTF-8, each ending in a zero byte.
"""

import numpy as np
from tokenizers import normalizers

from stoker.files.metadata import Metadata
from stoker.text.tokenizers.vocabulary import Vocabulary

KEY = "tokenizer.ggml.precompiled_charsmap"
_BLOCK_BYTES = 256 * 4  # A node's children lie in one block, a unit for each byte value.
_IS_VALUE, _HAS_LEAF, _WIDE_OFFSET = 1 << 31, 1 << 8, 1 << 9


def read_charsmap(metadata: Metadata, vocabulary: Vocabulary) -> normalizers.Precompiled | None:
    if KEY not in metadata or not (numbers := metadata.numbers(KEY)).size:
        return None
    if numbers.dtype.kind not in "iu" or numbers.min() < -128 or numbers.max() > 255:
        raise metadata.wrong(KEY, "a list of bytes")
    table = numbers.astype(np.uint8).tobytes()
    if not _is_sound(table):
        raise vocabulary.damaged(f"{KEY} is not a complete SentencePiece table")
    return normalizers.Precompiled(table)


def _is_sound(table: bytes) -> bool:
    size = int.from_bytes(table[:4], "little")
    if not 0 < size < len(table) - 4 or size % _BLOCK_BYTES:
        return False
    replacements = table[4 + size :]
    try:
        replacements.decode()
    except UnicodeDecodeError:
        return False
    units = np.frombuffer(table, "<u4", size // 4, 4).astype(np.int64)
    nodes = np.flatnonzero(units < _IS_VALUE)
    children = nodes ^ (units[nodes] >> 10 << np.where(units[nodes] & _WIDE_OFFSET, 8, 0))
    if units[0] >= _IS_VALUE or children.max() >= len(units):
        return False
    starts = units[children[units[nodes] & _HAS_LEAF > 0]] % _IS_VALUE
    if (starts >= len(replacements)).any():
        return False
    inside_character = np.frombuffer(replacements, np.uint8)[starts] >> 6 == 0b10
    return not inside_character.any()
