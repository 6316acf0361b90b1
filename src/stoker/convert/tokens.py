"""A vocabulary while it is being gathered from a tokenizer's files."""

from dataclasses import dataclass
from enum import IntEnum


class TokenKind(IntEnum):
    """GGUF's numbers, which are SentencePiece's too."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@dataclass(frozen=True)
class Token:
    text: str
    kind: TokenKind = TokenKind.NORMAL
    score: float = 0.0
