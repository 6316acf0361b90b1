"""SentencePiece's BPE: characters are merged, a space is written U+2581, and bytes spell what is left."""

import re
import reprlib
from abc import ABC, abstractmethod
from itertools import chain, pairwise

from stoker.cancel import with_checkpoints
from stoker.errors import InputError, warn
from stoker.files.metadata import Metadata
from stoker.text.tokenizers.merging import Memo, MergeRanks, merge
from stoker.text.tokenizers.vocabulary import Kind, Vocabulary

_SPACE = "\u2581"
_SEPARATOR = "\ud800"  # UTF-8 cannot hold it, so no token does.
_INNER_SPACE = re.compile(f"{_SPACE}(?<=([^{_SPACE}{_SEPARATOR}]){_SPACE})")
_BYTE_NAME = re.compile("<0x([0-9A-Fa-f]{2})>")


class _CharacterBpe(ABC):
    adds_bos = True

    def __init__(self, vocabulary: Vocabulary, adds_space: bool) -> None:
        self.adds_space = adds_space
        self._vocabulary = vocabulary
        self._byte_of: dict[int, int] = {}
        for name, token in vocabulary.of_kind(Kind.BYTE).items():
            if not (digits := _BYTE_NAME.fullmatch(name)):
                raise vocabulary.damaged(f"the byte token {reprlib.repr(name)} is not of the form <0x0A>")
            self._byte_of[token] = int(digits[1], 16)
        self._token_of = {byte: token for token, byte in self._byte_of.items()}
        unknowns = [vocabulary.unknown, *vocabulary.of_kind(Kind.UNKNOWN).values()]
        self._unknown = next((token for token in unknowns if token is not None), None)
        # Each distinct word is merged once. A space starts a word, unless some token spans that place.
        spanned = {_SPACE, *_INNER_SPACE.findall(_SEPARATOR.join(vocabulary.tokens))}
        self._word_start = re.compile(f"(?={_SPACE})(?<![{re.escape(''.join(spanned))}])")

    def encode(self, text: str) -> list[int]:
        text = (_SPACE if self.adds_space else "") + text.replace(" ", _SPACE)
        word_tokens = Memo(self._encode_word)
        starts = (found.start() for found in self._word_start.finditer(text))
        tokens: list[int] = []
        for start, end in with_checkpoints(pairwise(chain([0], starts, [len(text)]))):
            tokens += word_tokens[text[start:end]]
        return tokens

    def piece(self, token: int) -> bytes:
        if token in self._byte_of:
            return bytes([self._byte_of[token]])
        return self._vocabulary.tokens[token].replace(_SPACE, " ").encode()

    @abstractmethod
    def _cost(self, left: str, right: str) -> float | None: ...

    def _encode_word(self, word: str) -> list[int]:
        return [
            token for symbol in with_checkpoints(merge(word, self._cost)) for token in self._spell(symbol)
        ]

    def _spell(self, symbol: str) -> list[int]:
        if (token := self._vocabulary.text_ids.get(symbol)) is not None:
            return [token]
        symbol = symbol.replace(_SPACE, " ")
        if all(byte in self._token_of for byte in symbol.encode()):
            return [self._token_of[byte] for byte in symbol.encode()]
        if self._unknown is None:
            raise InputError(f"The vocabulary has no token for the character {symbol!r}.")
        warn(f"The vocabulary has no token for the character {symbol!r}, so it became the unknown token.")
        return [self._unknown]


class SentencePiece(_CharacterBpe):
    """The neighbours that make the best-scored token merge first."""

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary, metadata.flag("tokenizer.ggml.add_space_prefix", True))
        self._costs = _read_costs(metadata, vocabulary)

    def _cost(self, left: str, right: str) -> float | None:
        token = self._vocabulary.text_ids.get(left + right)
        return None if token is None else self._costs[token]


class RankedSentencePiece(_CharacterBpe):
    """Gemma 4's form, whose scores say nothing: a list of merges gives the order."""

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary, adds_space=False)
        self._merges = MergeRanks(metadata.texts("tokenizer.ggml.merges"), vocabulary)

    def _cost(self, left: str, right: str) -> float | None:
        return self._merges.rank(left, right)


def _read_costs(metadata: Metadata, vocabulary: Vocabulary) -> list[float]:
    """Scores, negated for a heap that gives its least entry first."""
    costs: list[float] = (-vocabulary.read_scores(metadata)).tolist()
    return costs
