"""SentencePiece vocabularies: from tokenizer.model, or from the tokenizer.json made of one."""

import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker.convert.vocabulary.pretokenizers import merge_pairs, steps
from stoker.convert.vocabulary.tokens import Token
from stoker.errors import ModelFileError, UnsupportedError, warn
from stoker.files.diagnosis import SNIFF_BYTES, wrong_format
from stoker.files.metadata import Metadata
from stoker.files.settings import read_bytes
from stoker.text.tokenizers.vocabulary import Kind

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"

# Field numbers in sentencepiece_model.proto.
_PIECES, _TRAINER, _NORMALIZER = 1, 2, 3
_TEXT, _SCORE, _KIND = 1, 2, 3
_MODEL_TYPE, _UNIGRAM, _BPE = 3, 1, 2
_CHARACTER_MAP, _ADD_DUMMY_PREFIX, _REMOVE_EXTRA_WHITESPACES = 2, 3, 4
# Protocol buffers' wire types.
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


@dataclass(frozen=True)
class Pieces:
    tokens: dict[int, Token]
    add_space_prefix: bool
    charsmap: bytes = b""
    squeezes_spaces: bool = False


def read_model(path: Path) -> Pieces:
    pieces = _read(path, _BPE, "BPE")
    if pieces.charsmap or pieces.squeezes_spaces:
        warn(f"{path} normalizes Unicode or spaces, which GGUF does not record. Some tokens may differ.")
    return pieces


def read_unigram_model(path: Path) -> Pieces:
    return _read(path, _UNIGRAM, "Unigram")


def _read(path: Path, model_type: int, name: str) -> Pieces:
    data = read_bytes(path)
    try:
        fields = list(_fields(data))
        tokens = [_piece(dict(_fields(value))) for number, value in fields if number == _PIECES]
        sections = dict(fields)
        trainer, normalizer = dict(_fields(sections[_TRAINER])), dict(_fields(sections[_NORMALIZER]))
    except (LookupError, TypeError, ValueError, AttributeError, struct.error):
        raise wrong_format(path, data[:SNIFF_BYTES], "complete SentencePiece") from None
    if not tokens:
        raise ModelFileError(f"{path} has no tokens.")
    if trainer.get(_MODEL_TYPE, _UNIGRAM) != model_type:
        raise UnsupportedError(
            f"{path} is not of SentencePiece's {name} kind, as a file of that name must be."
        )
    return Pieces(
        dict(enumerate(tokens)),
        bool(normalizer.get(_ADD_DUMMY_PREFIX, True)),
        normalizer.get(_CHARACTER_MAP, b""),
        bool(normalizer.get(_REMOVE_EXTRA_WHITESPACES, True)),
    )


def from_tokenizer_json(tokenizer: Metadata) -> Pieces:
    """The scores are lost there, but only their order matters, and that is the order of the merges."""
    model = tokenizer["model"]
    merges = merge_pairs(tokenizer)
    ranks: dict[str, int] = {}
    for rank, (left, right) in enumerate(merges):
        ranks.setdefault(left + right, rank)
    tokens = {
        number: Token(text, _kind(text, model.get("unk_token")), -float(ranks.get(text, len(merges))))
        for text, number in model["vocab"].items()
    }
    prefixes = [
        _adds_prefix(step, tokenizer.origin)
        for step in (*steps(tokenizer.get("normalizer")), *steps(tokenizer.get("pre_tokenizer")))
    ]
    return Pieces(tokens, any(prefixes))


def _kind(text: str, unknown: object) -> Kind:
    if text == unknown:
        return Kind.UNKNOWN
    return Kind.BYTE if _BYTE_TOKEN.fullmatch(text) else Kind.NORMAL


def _adds_prefix(step: Mapping[str, Any], origin: str) -> bool:
    match step:
        case {"type": "Prepend", "prepend": prefix} if prefix == SPACE:
            return True
        case {"type": "Replace", "pattern": {"String": " "}, "content": content} if content == SPACE:
            return False
        case {"type": "Split", "pattern": {"String": " "}}:  # Gemma's, after the last space was replaced
            return False
        case {"type": "Metaspace", "replacement": replacement} if replacement == SPACE:
            return step.get("prepend_scheme") != "never" and step.get("add_prefix_space") is not False
    raise UnsupportedError(f"{origin} has a {step['type']!r} step, which SentencePiece in GGUF lacks.")


def _piece(fields: dict[int, Any]) -> Token:
    (score,) = struct.unpack("<f", fields.get(_SCORE, bytes(4)))
    text, kind = fields[_TEXT].decode(), Kind(fields.get(_KIND, Kind.NORMAL))
    # In GGUF, a user-defined token is matched against the text as it is typed.
    return Token(text.replace(SPACE, " ") if kind == Kind.USER_DEFINED else text, kind, score)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """A protocol buffer's fields: each a number, with an integer or with bytes."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            value, at = _varint(message, at)
            yield number, value
            continue
        length, at = _varint(message, at) if wire_type == _DELIMITED else (_FIXED_BYTES[wire_type], at)
        if at + length > len(message):
            raise ValueError("a field runs past the end")
        yield number, message[at : at + length]
        at += length


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("a number has no end")
