"""Byte-level BPE, as GPT-2 brought it in, run by the `tokenizers` library."""

import re
import reprlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import tokenizers
from tokenizers import pre_tokenizers

from stoker.errors import InputError, StokerError, StokerWarning
from stoker.files.metadata import Metadata
from stoker.text.pretokenizers import read_pretokenizer
from stoker.text.vocabulary import Vocabulary

# A token is spelt with one printable character a byte. Bytes that do not print are moved to U+0100 on.
_HIDDEN_BYTES = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_CHARACTERS = [chr(0x100 + _HIDDEN_BYTES.index(b) if b in _HIDDEN_BYTES else b) for b in range(256)]
_BYTES = {character: byte for byte, character in enumerate(_CHARACTERS)}

# The library takes over 100 bytes for each character, so long texts go in by parts, cut at a
# place where every pre-tokenizer cuts too.
_PART_LENGTH = 1 << 15
_WORD_GAP = re.compile(r"(?<=[a-z]) (?=[a-z])")


class ByteLevelBpe:
    adds_space = False

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        words = read_pretokenizer(metadata)
        self.adds_bos = words.adds_bos
        self._vocabulary = vocabulary
        ids = vocabulary.text_ids
        self._known_bytes = bytes(byte for character, byte in _BYTES.items() if character in ids)
        merges = metadata.texts("tokenizer.ggml.merges")
        self._backend = tokenizers.Tokenizer(_build_model(vocabulary, merges, words.ignore_merges))
        splits = [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated") for pattern in words.patterns]
        spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        self._backend.pre_tokenizer = pre_tokenizers.Sequence([*splits, spelling])

    def encode(self, text: str) -> list[int]:
        if lost := text.encode().translate(None, self._known_bytes):
            warnings.warn(
                f"The vocabulary has no token for the byte 0x{lost[0]:02X}, "
                f"so {len(lost)} byte(s) of the text were left out.",
                StokerWarning,
                stacklevel=2,
            )
        tokens: list[int] = []
        start = 0
        with _rust_failures(lambda cause: InputError(f"The text cannot be tokenized: {cause}.")):
            while start < len(text):
                gap = _WORD_GAP.search(text, start + _PART_LENGTH)
                end = gap.start() if gap else len(text)
                tokens += self._backend.encode(text[start:end], add_special_tokens=False).ids
                start = end
        return tokens

    def piece(self, token: int) -> bytes:
        spelling = self._vocabulary.tokens[token]
        try:
            return bytes([_BYTES[character] for character in spelling])
        except KeyError:  # An added token that was typed as normal: it is spelt as plain text.
            return spelling.encode()


def _build_model(vocabulary: Vocabulary, merges: list[str], ignore_merges: bool) -> tokenizers.models.BPE:
    ids = vocabulary.text_ids
    # Checking every merge in Python would double the start-up time, so the library tries first. But
    # a merge that is longer than every token makes it panic, and write to stderr.
    if _longest(merges) - len(" ") <= _longest(ids):
        with suppress(Exception):
            pairs: list[Any] = [tuple(merge.split(" ")) for merge in merges]
            return tokenizers.models.BPE(ids, pairs, ignore_merges=ignore_merges)
    pairs = _checked_merges(vocabulary, merges)
    with _rust_failures(vocabulary.damaged):
        return tokenizers.models.BPE(ids, pairs, ignore_merges=ignore_merges)


def _longest(texts: Iterable[str]) -> int:
    return max(map(len, map(str.encode, texts)), default=0)


def _checked_merges(vocabulary: Vocabulary, merges: list[str]) -> list[tuple[str, str]]:
    ids = vocabulary.text_ids
    every_token: set[str] = set()
    pairs = []
    for merge in merges:
        left, _, right = merge.partition(" ")
        if left and right and left in ids and right in ids and left + right in ids:
            pairs.append((left, right))
            continue
        if not left or not right:
            raise vocabulary.damaged(f"the merge {reprlib.repr(merge)} is not two tokens and a space")
        # A merge that takes or makes a control token is sound, but text must not use it.
        every_token = every_token or set(vocabulary.tokens)
        for needed in (left, right, left + right):
            if needed not in every_token:
                raise vocabulary.damaged(
                    f"the merge {reprlib.repr(merge)} needs the missing token {reprlib.repr(needed)}"
                )
    return pairs


@contextmanager
def _rust_failures(error: Callable[[str], StokerError]) -> Iterator[None]:
    try:
        yield
    except BaseException as failure:
        # A panic is no Exception, and its class cannot be imported.
        if isinstance(failure, Exception) or type(failure).__name__ == "PanicException":
            raise error(str(failure)) from failure
        raise
