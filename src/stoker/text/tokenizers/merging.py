"""Byte-pair encoding: the loop that all vocabularies share, and the ranks of a list of merges."""

import heapq
import reprlib
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from stoker.cancel import stop_if_cancelled
from stoker.text.tokenizers.vocabulary import Vocabulary

_Value = TypeVar("_Value")
_MEMO_ENTRIES, _MEMO_KEY_LENGTH = 1 << 17, 64
# Checking every merge would double the time to open a vocabulary. The rest are checked when they apply.
_CHECKED_AT_EACH_END = 1000
_WINDOW = 1 << 12  # merging takes some 200 bytes for each character


def merge(word: str, cost: Callable[[str, str], float | None]) -> list[str]:
    """Join neighbours, the cheapest pair first and the leftmost on a tie, until no pair has a cost.

    A long word is merged a window at a time. That is exact, for a row of symbols is the whole word's result
    if and only if each two neighbours, merged alone, give themselves. Where the two at a seam do not,
    more is merged again.
    """
    if len(word) <= _WINDOW:
        return _merge_at_once(word, cost)
    shared: dict[str, str] = {}

    @lru_cache(16)  # the windows of a run repeat
    def merged(window: str) -> list[str]:
        return [shared.setdefault(symbol, symbol) for symbol in _merge_at_once(window, cost)]

    symbols: list[str] = []
    for start in range(0, len(word), _WINDOW):
        stop_if_cancelled()
        again = 4
        while True:
            kept = max(len(symbols) - again, 0)
            tail = merged("".join(symbols[kept:]) + word[start : start + _WINDOW])
            if not kept or _merge_at_once(symbols[kept - 1] + tail[0], cost) == [symbols[kept - 1], tail[0]]:
                break
            again *= 2
        symbols[kept:] = tail
    return symbols


def _merge_at_once(word: str, cost: Callable[[str, str], float | None]) -> list[str]:
    length = len(word)
    # Indexed by where a symbol starts. One that was merged away is empty, and so is the one at both ends.
    symbols = [*word, ""]
    previous = list(range(-1, length))
    queue = [
        (price, left, left + 1, left + 2)
        for left, price in enumerate(map(cost, word, word[1:]))
        if price is not None
    ]
    heapq.heapify(queue)
    while queue:
        _, left, right, end = heapq.heappop(queue)
        if len(symbols[left]) != right - left or len(symbols[right]) != end - right:
            continue
        joined = symbols[left] = word[left:end]
        symbols[right], previous[end] = "", left
        if (before := symbols[previous[left]]) and (price := cost(before, joined)) is not None:
            heapq.heappush(queue, (price, previous[left], left, end))
        if (after := symbols[end]) and (price := cost(joined, after)) is not None:
            heapq.heappush(queue, (price, left, end, end + len(after)))
    return list(filter(None, symbols))


class Memo(dict[str, _Value]):
    """A function's results for short strings, forgotten all at once when there are too many."""

    def __init__(self, compute: Callable[[str], _Value], most: int | None = None) -> None:
        self._compute, self._most = compute, most or _MEMO_ENTRIES

    def __missing__(self, key: str) -> _Value:
        value = self._compute(key)
        if len(key) <= _MEMO_KEY_LENGTH:
            if len(self) >= self._most:
                self.clear()
            self[key] = value
        return value


class MergeRanks:
    """Where each pair stands in a list of merges, written "left right".

    A dict of half a million strings is slow to build. Sorting their hashes takes a fifth of the time.
    """

    def __init__(self, merges: list[str], vocabulary: Vocabulary) -> None:
        self._merges, self._vocabulary = merges, vocabulary
        for entry in merges[:_CHECKED_AT_EACH_END] + merges[-_CHECKED_AT_EACH_END:]:
            self._is_for_text(entry)
        # An index entry is a merge's hash, with its rank in place of the low bits.
        self._rank_mask = (1 << len(merges).bit_length()) - 1
        index = np.fromiter((hash(merge) for merge in merges), np.int64, len(merges))  # lets go of the GIL
        index &= ~self._rank_mask
        index |= np.arange(len(merges))
        index.sort()
        self._index = index.data
        self._ranks = Memo(self._search)

    def __reduce__(self) -> tuple[Any, ...]:
        return MergeRanks, (self._merges, self._vocabulary)  # Another process hashes strings differently.

    def rank(self, left: str, right: str) -> int | None:
        return self._ranks[f"{left} {right}"]

    def _search(self, entry: str) -> int | None:
        index, high_bits = self._index, hash(entry) & ~self._rank_mask
        at = bisect_left(index, high_bits)
        while at < len(index) and (rank := index[at] - high_bits) <= self._rank_mask:
            if self._merges[rank] == entry:
                return rank if self._is_for_text(entry) else None
            at += 1
        return None

    def _is_for_text(self, entry: str) -> bool:
        """A merge that takes or makes a control token is sound, but text must not use it."""
        left, _, right = entry.partition(" ")
        if not left or not right:
            raise self._vocabulary.damaged(f"the merge {reprlib.repr(entry)} is not two tokens and a space")
        others = [token for token in (left, right, left + right) if token not in self._vocabulary.text_ids]
        for token in others:
            if token not in self._vocabulary.reserved_ids:
                raise self._vocabulary.damaged(
                    f"the merge {reprlib.repr(entry)} needs the missing token {reprlib.repr(token)}"
                )
        return not others
