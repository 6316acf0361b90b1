"""All that a sequence's state follows from, and so the key under which that state may be shared."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Tokens = Sequence[int] | NDArray[np.int32]


@dataclass(frozen=True, order=True)
class Span:
    """Places whose embeddings are given, as an image's are, so that their ids say nothing of them."""

    start: int
    stop: int
    digest: str  # of the embeddings


class Prompt:
    """Spans only keep states apart: no model computes with them yet."""

    def __init__(self, ids: Tokens, spans: Sequence[Span] = (), adapter: str | None = None) -> None:
        """`adapter` is a digest of its weights and scale."""
        self.ids = np.array(ids, np.int32)
        self.spans = sorted(span for span in spans if span.start < len(self.ids))
        self.adapter = adapter

    def __len__(self) -> int:
        return len(self.ids)

    def with_ids(self, ids: Tokens) -> "Prompt":
        """The same prompt, cut short or with its reply."""
        return Prompt(ids, self.spans, self.adapter)

    def shared_with(self, other: "Prompt") -> int:
        """For how many of the first tokens the two have the same state."""
        if self.adapter != other.adapter:
            return 0
        unshared = set(self.spans).symmetric_difference(other.spans)
        return min([common_length(self.ids, other.ids), *(span.start for span in unshared)])

    def digest(self) -> str:
        """The key in a file. That of plain text is the digest of its ids alone."""
        rest = repr((self.spans, self.adapter)) if self.spans or self.adapter else ""
        return hashlib.sha256(self.ids.astype("<i4").tobytes() + rest.encode()).hexdigest()


def common_length(first: Tokens, second: Tokens) -> int:
    length = min(len(first), len(second))
    different = np.flatnonzero(np.not_equal(first[:length], second[:length]))
    return int(different[0]) if len(different) else length
