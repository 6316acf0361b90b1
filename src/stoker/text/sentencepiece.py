"""SentencePiece's BPE: the neighbours that make the best-scored token merge first, leftmost on a tie.

The `tokenizers` library ranks pairs, not their results, so it cannot keep that rule for ties.
"""

import heapq
import re
import reprlib
import warnings

import numpy as np

from stoker.errors import InputError, StokerWarning
from stoker.files.metadata import Metadata
from stoker.text.vocabulary import Kind, Vocabulary

_SPACE = "\u2581"
_WORD = re.compile(f"{_SPACE}*[^{_SPACE}]+|{_SPACE}+")
_INNER_SPACE = re.compile(f"[^{_SPACE}]{_SPACE}")
_BYTE_NAME = re.compile("<0x([0-9A-Fa-f]{2})>")


class SentencePiece:
    adds_bos = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        self.adds_space = metadata.flag("tokenizer.ggml.add_space_prefix", True)
        self._vocabulary = vocabulary
        self._costs = _read_costs(metadata, vocabulary)
        self._byte_of: dict[int, int] = {}
        for name, token in vocabulary.of_kind(Kind.BYTE).items():
            if not (digits := _BYTE_NAME.fullmatch(name)):
                raise vocabulary.damaged(f"the byte token {reprlib.repr(name)} is not of the form <0x0A>")
            self._byte_of[token] = int(digits[1], 16)
        self._token_of = {byte: token for token, byte in self._byte_of.items()}
        unknowns = [vocabulary.unknown, *vocabulary.of_kind(Kind.UNKNOWN).values()]
        self._unknown = next((token for token in unknowns if token is not None), None)
        # Where no token spans two words, each distinct word is merged once, on its own.
        self._merges_by_word = not any(map(_INNER_SPACE.search, vocabulary.text_ids))

    def encode(self, text: str) -> list[int]:
        text = (_SPACE if self.adds_space else "") + text.replace(" ", _SPACE)
        seen: dict[str, list[int]] = {}
        tokens = []
        for word in _WORD.findall(text) if self._merges_by_word else [text]:
            if word not in seen:
                seen[word] = [token for symbol in self._merge(word) for token in self._spell(symbol)]
            tokens += seen[word]
        return tokens

    def piece(self, token: int) -> bytes:
        if token in self._byte_of:
            return bytes([self._byte_of[token]])
        return self._vocabulary.tokens[token].replace(_SPACE, " ").encode()

    def _merge(self, word: str) -> list[str]:
        ids, costs, length = self._vocabulary.text_ids, self._costs, len(word)
        # The symbol that starts at i is word[i:ends[i]], or was merged away if ends[i] is 0.
        ends = list(range(1, length + 1))
        previous = list(range(-1, length))
        queue: list[tuple[float, int, int, int]] = []

        def offer(left: int, right: int) -> None:
            if left >= 0 and right < length and (token := ids.get(word[left : ends[right]])) is not None:
                heapq.heappush(queue, (costs[token], left, right, ends[right]))

        for start in range(length - 1):
            offer(start, start + 1)
        while queue:
            _, left, right, end = heapq.heappop(queue)
            if ends[left] == right and ends[right] == end:
                ends[left], ends[right], previous[end] = end, 0, left
                offer(previous[left], left)
                offer(left, end)
        return [word[start:end] for start, end in enumerate(ends) if end]

    def _spell(self, symbol: str) -> list[int]:
        if (token := self._vocabulary.text_ids.get(symbol)) is not None:
            return [token]
        symbol = symbol.replace(_SPACE, " ")
        if all(byte in self._token_of for byte in symbol.encode()):
            return [self._token_of[byte] for byte in symbol.encode()]
        if self._unknown is None:
            raise InputError(f"The vocabulary has no token for the character {symbol!r}.")
        warnings.warn(
            f"The vocabulary has no token for the character {symbol!r}, so it became the unknown token.",
            StokerWarning,
            stacklevel=2,
        )
        return [self._unknown]


def _read_costs(metadata: Metadata, vocabulary: Vocabulary) -> list[float]:
    """Scores, negated for a heap that gives its least entry first."""
    key, size = "tokenizer.ggml.scores", len(vocabulary.tokens)
    scores = metadata.numbers(key)
    if scores.shape != (size,):
        raise vocabulary.damaged(f"it has {size} tokens, but {key} has {scores.size} entries")
    if np.isnan(scores).any():
        raise vocabulary.damaged(f"{key} holds a NaN")
    return [-score for score in scores.tolist()]
