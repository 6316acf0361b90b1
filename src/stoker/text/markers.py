"""Finds the tokens that are matched whole, before any merging."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping


class MarkerFinder:
    """One pattern of whole markers would be simpler, but takes long to compile when there are thousands."""

    def __init__(self, markers: Mapping[str, int]) -> None:
        self._markers = markers
        lengths = defaultdict(set)
        for marker in filter(None, markers):
            lengths[marker[0]].add(len(marker))
        self._lengths = {first: sorted(found, reverse=True) for first, found in lengths.items()}
        self._first = re.compile(f"[{''.join(map(re.escape, lengths))}]" if lengths else "(?!)")

    def find(self, text: str) -> Iterator[tuple[int, int, int]]:
        """Each marker's start, end and token: leftmost first, then longest, and never overlapping."""
        position = 0
        while candidate := self._first.search(text, position):
            start = candidate.start()
            position = start + 1
            for length in self._lengths[text[start]]:
                if start + length <= len(text) and (marker := text[start : start + length]) in self._markers:
                    position = start + length
                    yield start, position, self._markers[marker]
                    break
