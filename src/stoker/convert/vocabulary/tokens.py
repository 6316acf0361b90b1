"""A vocabulary while it is being gathered from a tokenizer's files."""

from dataclasses import dataclass

from stoker.text.tokenizers.vocabulary import Kind


@dataclass(frozen=True)
class Token:
    text: str
    kind: Kind = Kind.NORMAL
    score: float = 0.0
