"""All that a sequence's state follows from, and so the key under which that state may be shared."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from stoker.models.device import Feed, Floats, Foresight
from stoker.models.rope import AXES

Tokens = Sequence[int] | NDArray[np.int32]


class View(Protocol):
    """What gives a span its embeddings, which takes long. It is asked only if they are needed."""

    rows: Floats | None

    def advance(self) -> None:
        """Does a short piece of the work. After the last, it has its `rows`."""


@dataclass(frozen=True, order=True)
class Span:
    """Places whose embeddings are given, as an image's are, so that their ids say nothing of them."""

    start: int
    stop: int
    digest: str  # of what the embeddings follow from
    view: View | None = field(default=None, compare=False, repr=False)
    columns: int = 0  # with some, its tokens' positions are their rows and columns
    foresight: Foresight = "none"  # with any, it must be computed in one step


class Prompt:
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

    def bare(self) -> "Prompt":
        """As a key alone, which keeps no image alive."""
        return Prompt(self.ids, [replace(span, view=None) for span in self.spans], self.adapter)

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


def with_spans(feed: Feed, spans: Sequence[Span]) -> Feed:
    """With their rows for its tokens, and with the positions that they cause."""
    first, stop = feed.position, feed.position + len(feed.tokens)
    given, foresight, shifts = [], feed.foresight, np.zeros((len(feed.tokens), AXES), np.int64)
    for span in spans:
        low, high = max(span.start, first), min(span.stop, stop)
        if low < high:
            if span.view is None or span.view.rows is None:
                raise ValueError("a span needs its rows")
            if span.foresight != "none" and (span.start, span.stop) != (first, stop):
                raise ValueError("a span that looks ahead needs a feed of its own")
            given.append((low - first, span.view.rows[low - span.start : high - span.start]))
            foresight = span.foresight
        if span.columns:  # the text after it goes on from its longer side
            places, count = np.arange(low, high) - span.start, span.stop - span.start
            own = np.stack([0 * places, *np.divmod(places, span.columns)], axis=1)
            shifts[low - first : max(low, high) - first] += own - places[:, None]
            shifts[max(span.stop - first, 0) :] += max(span.columns, count // span.columns) - count
    return replace(feed, given=given, shifts=shifts if shifts.any() else None, foresight=foresight)


def common_length(first: Tokens, second: Tokens) -> int:
    length = min(len(first), len(second))
    different = np.flatnonzero(np.not_equal(first[:length], second[:length]))
    return int(different[0]) if len(different) else length
