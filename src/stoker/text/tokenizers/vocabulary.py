"""The tokens of a model, read from its metadata and checked against each other."""

import itertools
import re
import reprlib
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ModelFileError
from stoker.files.metadata import Metadata

# Many files name one end token, although their model ends its turn with another of these.
END_MARKERS = (
    "</s>",
    "<end_of_turn>",
    "<eos>",
    "<EOT>",
    "<turn|>",
    "<|end_of_text|>",
    "<|end_of_turn|>",
    "<|endoftext|>",
    "<|end|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|eot|>",
    "<|file_sep|>",
    "<|fim_pad|>",
    "<|im_end|>",
    "<|repo_name|>",
    "<|tool_response>",
    "<|EOT|>",
    "<｜end▁of▁sentence｜>",
)
# Converted without a list of its added tokens, Gemma has these typed as text.
_GEMMA_TURNS = ("<start_of_turn>", "<end_of_turn>")
# GLM has no end of turn: it stops by beginning the next one.
_GLM_SIGN, _GLM_ENDS = "[gMASK]", ("<|user|>", "<|observation|>")
# In Harmony, <|end|> ends one of a turn's several messages.
_HARMONY_ENDS = ("<|return|>", "<|call|>")
_HARMONY_MARKS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>")
_SLICE = 8192
_BRACKETED = re.compile(r"<.+>|\[.+\]")


class Kind(IntEnum):
    """The values of `tokenizer.ggml.token_type`, which are SentencePiece's too."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def numbered(texts: Sequence[str]) -> dict[str, int]:
    """In slices: one call would hold the GIL for long enough to stall a server that loads a model."""
    numbers: dict[str, int] = {}
    for start in range(0, len(texts), _SLICE):
        numbers.update(zip(texts[start : start + _SLICE], itertools.count(start)))
    return numbers


class Vocabulary:
    def __init__(self, metadata: Metadata) -> None:
        self.origin = metadata.origin
        self.tokens = metadata.texts("tokenizer.ggml.tokens")
        if not self.tokens:
            raise metadata.wrong("tokenizer.ggml.tokens", "a list of at least one token")
        ids = numbered(self.tokens)
        if len(ids) < len(self.tokens):
            repeated, count = Counter(self.tokens).most_common(1)[0]
            raise self.damaged(f"the token {reprlib.repr(repeated)} is listed {count} times")
        self.kinds = self._read_kinds(metadata)

        self.bos, self.eos, self.unknown, self.padding, end_of_turn, end_of_message = (
            self._read_id(metadata, name) for name in ("bos", "eos", "unknown", "padding", "eot", "eom")
        )
        if metadata.get("tokenizer.ggml.model") == "bert":
            # Old files have no BOS or EOS, and some have ones that config.json gave and BERT never saw.
            self.bos = _first(self._read_id(metadata, "cls"), ids.get("[CLS]"), self.bos)
            self.eos = _first(self._read_id(metadata, "seperator"), ids.get("[SEP]"), self.eos)
            self.unknown = _first(self.unknown, ids.get("[UNK]"))
        elif metadata.get("tokenizer.ggml.model") == "t5":
            self.unknown = _first(self.unknown, *self.of_kind(Kind.UNKNOWN).values())
        named_ends = {token for token in (self.eos, end_of_turn, end_of_message) if token is not None}
        named_ends |= self._read_further_ends(metadata)
        known_ends = {ids[marker] for marker in END_MARKERS if marker in ids}
        if _GLM_SIGN in ids:
            known_ends |= {ids[marker] for marker in _GLM_ENDS if marker in ids}
        if "<eos>" in ids and "</s>" in ids:  # In Gemma it is one of the HTML tags, whatever its type.
            known_ends.remove(ids["</s>"])
        if all(marker in ids for marker in (*_HARMONY_ENDS, *_HARMONY_MARKS)):
            marks = {ids[marker] for marker in _HARMONY_MARKS}
            named_ends, known_ends = (
                named_ends - marks,
                known_ends - marks | set(map(ids.__getitem__, _HARMONY_ENDS)),
            )
            for mark in marks:
                self.kinds[mark] = Kind.CONTROL
        # Old converters left markers typed as text, where a user's words could spell them.
        for token in named_ends | {self.bos}:
            if token is not None and self.kinds[token] != Kind.BYTE:
                self._retype_as_control(token, _BRACKETED.fullmatch(self.tokens[token]) is not None)
        for marker in ids.keys() & _GEMMA_TURNS:
            self.kinds[ids[marker]] = Kind.CONTROL
        for token in known_ends:
            # A normal "</s>" is just HTML in some vocabularies.
            added = self.kinds[token] == Kind.USER_DEFINED
            self._retype_as_control(token, added or self.tokens[token].startswith("<|"))
        self.end_tokens = frozenset(named_ends | {token for token in known_ends if self.is_control(token)})

        self.reserved_ids = self.of_kind(Kind.UNKNOWN, Kind.CONTROL, Kind.UNUSED, Kind.BYTE)
        for text in self.reserved_ids:
            del ids[text]
        # Merging sees only these, so no plain text can ever become a control token.
        self.text_ids = ids

    def of_kind(self, *kinds: Kind) -> dict[str, int]:
        chosen = np.frombuffer(self.kinds.translate(bytes(kind in kinds for kind in range(256))), np.bool_)
        return {self.tokens[token]: token for token in np.flatnonzero(chosen).tolist()}

    def is_control(self, token: int) -> bool:
        return self.kinds[token] in (Kind.CONTROL, Kind.UNKNOWN, Kind.UNUSED)

    def read_scores(self, metadata: Metadata) -> NDArray[np.float64]:
        key, size = "tokenizer.ggml.scores", len(self.tokens)
        scores = metadata.numbers(key)
        if scores.shape != (size,):
            raise self.damaged(f"it has {size} tokens, but {key} has {scores.size} entries")
        if np.isnan(scores).any():
            raise self.damaged(f"{key} holds a NaN")
        return scores.astype(np.float64)

    def damaged(self, cause: str) -> ModelFileError:
        return ModelFileError(f"{self.origin}: the tokenizer is damaged: {cause}.")

    def _retype_as_control(self, token: int, is_marker: bool) -> None:
        if is_marker:
            self.kinds[token] = Kind.CONTROL

    def _read_kinds(self, metadata: Metadata) -> bytearray:
        key, size = "tokenizer.ggml.token_type", len(self.tokens)
        if key not in metadata:
            return bytearray([Kind.NORMAL]) * size
        kinds = metadata.numbers(key)
        if kinds.shape != (size,):
            raise self.damaged(f"it has {size} tokens, but {key} has {kinds.size} entries")
        if kinds.dtype.kind not in "iu" or kinds.min() < 0 or kinds.max() > Kind.BYTE:
            raise metadata.wrong(key, f"whole numbers from 0 to {Kind.BYTE}")
        # Zero stands for "undefined", and is text.
        return bytearray(np.maximum(kinds, 1).astype(np.uint8).tobytes())

    def _read_further_ends(self, metadata: Metadata) -> set[int]:
        """Ollama's files list every token that ends a reply."""
        key = "tokenizer.ggml.eos_token_ids"
        listed = metadata.numbers(key).tolist() if key in metadata else []
        if not all(type(token) is int and 0 <= token < len(self.tokens) for token in listed):
            raise metadata.wrong(key, f"whole numbers from 0 to {len(self.tokens) - 1}")
        return set(listed)

    def _read_id(self, metadata: Metadata, name: str) -> int | None:
        key = f"tokenizer.ggml.{name}_token_id"
        # Some converters write -1, signed or not, for a token that the model lacks.
        if key not in metadata or (type(metadata[key]) is int and metadata[key] in (-1, 2**32 - 1)):
            return None
        return metadata.integer(key, high=len(self.tokens) - 1)


def _first(*tokens: int | None) -> int | None:
    return next((token for token in tokens if token is not None), None)
