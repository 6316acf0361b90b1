"""Byte-level BPE, as GPT-2 brought it in.

The `tokenizers` library cuts the words, but does not merge them: its model of a large vocabulary
takes most of a second to build.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator

import tokenizers
from tokenizers import normalizers, pre_tokenizers

from stoker.cancel import with_checkpoints
from stoker.errors import InputError, warn
from stoker.files.metadata import Metadata
from stoker.text.tokenizers.lean_splitting import words_of
from stoker.text.tokenizers.merging import Memo, MergeRanks, merge
from stoker.text.tokenizers.pretokenizers import read_pretokenizer
from stoker.text.tokenizers.vocabulary import Vocabulary

# A token is spelt with one printable character a byte. Bytes that do not print are moved to U+0100 on.
_HIDDEN_BYTES = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_CHARACTERS = [chr(0x100 + _HIDDEN_BYTES.index(b) if b in _HIDDEN_BYTES else b) for b in range(256)]
_BYTES = {character: byte for byte, character in enumerate(_CHARACTERS)}

# The library takes over 100 bytes for each character, so long texts go in by parts, cut at a
# place where every pre-tokenizer cuts too.
_PART_LENGTH = 1 << 12
_WORD_GAP = re.compile(r"(?<=[a-z]) (?=[a-z])")
_LONGEST_PART = 1 << 15  # a longer one is cut into words without the library
# Nothing composes with what stands before it but a mark, or a part of a Hangul syllable.
_COMPOSITION_GAP = re.compile(r"[\s!-~]|(?![\u1100-\u11ff])\w")


class ByteLevelBpe:
    adds_space = False

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        words = read_pretokenizer(metadata)
        self.adds_bos = words.adds_bos
        self._composes = metadata.flag(  # llama.cpp's files do not say
            "tokenizer.ggml.normalizer.nfc", metadata.get("tokenizer.ggml.pre") == "modern-bert"
        )
        self._takes_words_whole = words.ignore_merges
        self._vocabulary = vocabulary
        ids = vocabulary.text_ids
        self._known_bytes = bytes(byte for character, byte in _BYTES.items() if character in ids)
        self._spelling = [character if character in ids else None for character in _CHARACTERS]
        self._merges = MergeRanks(metadata.texts("tokenizer.ggml.merges"), vocabulary)
        self._patterns = words.patterns
        self._splitter = pre_tokenizers.Sequence(
            [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated") for pattern in words.patterns]
        )
        self._word_tokens = Memo(self._encode_word)

    def encode(self, text: str) -> list[int]:
        if self._composes and not unicodedata.is_normalized("NFC", text):
            # Python's is quadratic in a run of marks.
            text = "".join(map(normalizers.NFC().normalize_str, _parts(text, _COMPOSITION_GAP)))
        if lost := text.encode().translate(None, self._known_bytes):
            warn(
                f"The vocabulary has no token for the byte 0x{lost[0]:02X}, "
                f"so {len(lost)} byte(s) of the text were left out."
            )
        tokens: list[int] = []
        for part in with_checkpoints(_parts(text, _WORD_GAP), 1):
            for word in self._split(part):
                tokens += self._word_tokens[word]
        return tokens

    def piece(self, token: int) -> bytes:
        spelling = self._vocabulary.tokens[token]
        try:
            return bytes([_BYTES[character] for character in spelling])
        except KeyError:  # An added token that was typed as normal: it is spelt as plain text.
            return spelling.encode()

    def _split(self, text: str) -> Iterable[str]:
        if len(text) > _LONGEST_PART:
            return with_checkpoints(words_of(text, self._patterns))
        try:
            return [word for word, _ in self._splitter.pre_tokenize_str(text)]
        except BaseException as failure:
            # A panic is no Exception, and its class cannot be imported.
            if isinstance(failure, Exception) or type(failure).__name__ == "PanicException":
                raise InputError(f"The text cannot be tokenized: {failure}.") from failure
            raise

    def _encode_word(self, word: str) -> tuple[int, ...]:
        ids = self._vocabulary.text_ids
        spelt = word.encode().decode("latin-1").translate(self._spelling)
        if self._takes_words_whole and spelt in ids:
            return (ids[spelt],)
        return tuple(map(ids.__getitem__, merge(spelt, self._merges.rank)))


def _parts(text: str, gaps: re.Pattern[str]) -> Iterator[str]:
    start = 0
    while start < len(text):
        gap = gaps.search(text, start + _PART_LENGTH)
        end = gap.start() if gap else len(text)
        yield text[start:end]
        start = end
