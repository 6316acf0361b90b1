"""Text to tokens and back, as a GGUF file's metadata describes."""

import operator
import re
import reprlib
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from stoker.cancel import with_checkpoints
from stoker.errors import InputError, UnsupportedError
from stoker.files.metadata import Metadata
from stoker.text.tokenizers.bytelevel import ByteLevelBpe
from stoker.text.tokenizers.markers import MarkerFinder
from stoker.text.tokenizers.sentencepiece import RankedSentencePiece, SentencePiece
from stoker.text.tokenizers.unigram import Unigram
from stoker.text.tokenizers.vocabulary import Kind, Vocabulary
from stoker.text.tokenizers.wordpiece import WordPiece


class _Algorithm(Protocol):
    """Turns plain text into tokens. Markers are cut out before it sees the text."""

    adds_bos: bool
    adds_space: bool

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None: ...
    def encode(self, text: str) -> list[int]: ...
    def piece(self, token: int) -> bytes: ...


_ALGORITHMS: dict[str, type[_Algorithm]] = {
    "gpt2": ByteLevelBpe,
    "llama": SentencePiece,
    "gemma4": RankedSentencePiece,
    "bert": WordPiece,
    "t5": Unigram,
}
# These find the added tokens themselves, in the normalized text.
_ENCODERS = ("bert", "t5")
_WHITE_SPACE = re.compile(r"\s*", re.ASCII)


class Pairing(NamedTuple):
    separators: int  # how many EOS tokens stand between two texts
    second_type: int


class Tokenizer:
    """Byte-level BPE, SentencePiece, WordPiece or Unigram. Threads may share one."""

    def __init__(self, metadata: Metadata) -> None:
        name = metadata.text("tokenizer.ggml.model")
        if name not in _ALGORITHMS:
            raise UnsupportedError(
                f"{metadata.origin}: the tokenizer {reprlib.repr(name)} is not supported. "
                "Stoker has 'gpt2' (byte-level BPE), 'llama' (SentencePiece), 'gemma4', "
                "'bert' (WordPiece) and 't5' (Unigram)."
            )
        self._vocabulary = vocabulary = Vocabulary(metadata)
        self._algorithm = _ALGORITHMS[name](metadata, vocabulary)
        added = () if name in _ENCODERS else (Kind.USER_DEFINED,)
        self._added = MarkerFinder(vocabulary.of_kind(*added))
        self._markers = MarkerFinder(vocabulary.of_kind(*added, Kind.CONTROL, Kind.UNKNOWN))
        self._marker_kinds = frozenset({*added, Kind.CONTROL, Kind.UNKNOWN, Kind.UNUSED})
        self._is_encoder = name in _ENCODERS
        self._stripping = _stripping_markers(metadata, vocabulary) if name == "llama" else frozenset()

        self.size = len(vocabulary.tokens)
        self.bos = vocabulary.bos
        self.eos = vocabulary.eos
        self.unknown = vocabulary.unknown
        self.padding = vocabulary.padding
        self.end_tokens = vocabulary.end_tokens
        self.adds_space = self._algorithm.adds_space
        self.adds_bos = self._read_adds(metadata, "bos", self.bos, self._algorithm.adds_bos)
        if name == "gemma4" and self.bos is not None:  # Early files say no, but the model needs it.
            self.adds_bos = True
        self.adds_eos = self._read_adds(metadata, "eos", self.eos, name == "t5")
        if name == "bert":  # Whatever the flags say, as in llama.cpp.
            self.adds_bos = self.adds_eos = True
        self.pairing = _read_pairing(metadata, name)

    def encode(self, text: str, add_special: bool = False, parse_special: bool = False) -> list[int]:
        """`add_special` adds the BOS and EOS that the model wants; `parse_special` reads control tokens."""
        check_text(text, "The text")
        markers = (self._markers if parse_special else self._added).find(text)
        tokens = self._encode_around(text, markers, self._algorithm.encode)
        if add_special:
            tokens = self.with_bos(tokens)
            if self.adds_eos and self.eos is not None and tokens[self.adds_bos :][-1:] != [self.eos]:
                tokens.append(self.eos)
        return tokens

    def encode_mixed(self, text: str, trusted: str) -> list[int]:
        """Read a control token only where `trusted`, a copy of the text with parts blanked, spells it too."""
        check_text(text, "The text")
        controls = (
            (start, end, token)
            for start, end, token in self._markers.find(trusted)
            if self._vocabulary.is_control(token) and text[start:end] == trusted[start:end]
        )
        return self._encode_around(text, controls, self.encode)

    def with_bos(self, tokens: list[int]) -> list[int]:
        """The tokens behind exactly one BOS, if the model wants one."""
        if not self.adds_bos or self.bos is None:
            return tokens
        start = next((index for index, token in enumerate(tokens) if token != self.bos), len(tokens))
        return [self.bos, *tokens[start:]]

    def decode(self, ids: Iterable[int], *, special: bool = False) -> str:
        """Control tokens are written only if `special`. Bytes that are not UTF-8 become U+FFFD."""
        if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
            raise InputError(f"Token ids should be a list of whole numbers, not {type(ids).__name__}.")
        if self._is_encoder:
            return self._decode_words(map(self._checked, ids), special)
        pieces = []
        starts_text = True
        for token in map(self._checked, ids):
            piece = self.piece(token)
            is_marker = self._is_marker(token)
            if starts_text and self.adds_space and not is_marker:
                piece = piece.removeprefix(b" ")
            starts_text = is_marker
            if special or not self._vocabulary.is_control(token):
                pieces.append(piece)
        return b"".join(pieces).decode(errors="replace")

    def piece(self, id: int) -> bytes:
        """The token's bytes, which may be part of a character. A control token gives its name."""
        token = self._checked(id)
        if self._is_marker(token):
            return self._vocabulary.tokens[token].encode()
        return self._algorithm.piece(token)

    def is_control(self, id: int) -> bool:
        return self._vocabulary.is_control(self._checked(id))

    def _encode_around(
        self, text: str, markers: Iterable[tuple[int, int, int]], encode: Callable[[str], list[int]]
    ) -> list[int]:
        tokens = []
        position = 0
        for start, end, token in with_checkpoints(markers):
            if position < start:
                tokens += encode(text[position:start])
            tokens.append(token)
            gap = _WHITE_SPACE.match(text, end) if token in self._stripping else None
            position = gap.end() if gap else end
        if position < len(text):
            tokens += encode(text[position:])
        return tokens

    def _decode_words(self, tokens: Iterable[int], special: bool) -> str:
        """A marker stands as a word. The unknown token is always written, since it stands for text."""
        pieces = [
            b" " * self._is_marker(token) + self.piece(token)
            for token in tokens
            if special or token == self.unknown or not self._is_marker(token)
        ]
        return b"".join(pieces).decode().removeprefix(" ")

    def _is_marker(self, token: int) -> bool:
        return self._vocabulary.kinds[token] in self._marker_kinds

    def _checked(self, id: int) -> int:
        try:
            token = operator.index(id)
        except TypeError:
            token = -1
        if isinstance(id, bool) or not 0 <= token < self.size:
            raise InputError(
                f"{reprlib.repr(id)} is not a token id: they are whole numbers from 0 to {self.size - 1}."
            )
        return token

    def _read_adds(self, metadata: Metadata, name: str, token: int | None, usual: bool) -> bool:
        key = f"tokenizer.ggml.add_{name}_token"
        adds = metadata.flag(key, usual and token is not None)
        if adds and token is None:
            raise self._vocabulary.damaged(f"{key} is set, but tokenizer.ggml.{name}_token_id is missing")
        return adds


def _read_pairing(metadata: Metadata, name: str) -> Pairing:
    """BERT has one separator and a type for each text; the RoBERTas have two separators and one type."""
    like_bert = name == "bert" or metadata.get("general.architecture") == "modern-bert"
    like_roberta = name == "t5" or metadata.text("tokenizer.ggml.pre", "") == "roberta-bpe"
    doubles = not like_bert and metadata.flag("tokenizer.ggml.add_sep_token", like_roberta)
    has_types = metadata.integer("tokenizer.ggml.token_type_count", 2) > 1
    second_type = metadata.integer("tokenizer.ggml.pair.second_token_type", int(name == "bert"), high=1)
    return Pairing(
        metadata.integer("tokenizer.ggml.pair.separator_count", 1 + doubles, low=1, high=2),
        second_type if has_types else 0,
    )


def _stripping_markers(metadata: Metadata, vocabulary: Vocabulary) -> frozenset[int]:
    """Phi-3's markers swallow the white space after them, which GGUF does not record.

    llama.cpp goes by the model's name. Its placeholder tokens also tell a renamed fine-tune.
    """
    markers = vocabulary.of_kind(Kind.USER_DEFINED, Kind.CONTROL, Kind.UNKNOWN)
    if "<|placeholder1|>" not in markers and not re.search("(?i)phi-?3", str(metadata.get("general.name"))):
        return frozenset()
    return frozenset(
        token for text, token in markers.items() if text not in ("<unk>", "<s>", "<|endoftext|>")
    )


def check_text(text: object, what: str) -> None:
    """Refuse anything but a string that UTF-8 can hold."""
    if not isinstance(text, str):
        raise InputError(f"{what} should be a string, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{what} is not valid Unicode: it has the lone surrogate U+{ord(text[error.start]):04X} "
            f"at character {error.start}."
        ) from None
