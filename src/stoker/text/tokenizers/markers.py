"""Finds the tokens that are matched whole, before any merging."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping


class MarkerFinder:
    """One pattern of whole markers would be simpler, but takes long to compile when there are thousands."""

    def __init__(self, markers: Mapping[str, int]) -> None:
        self._markers = markers
        # By the first two characters: Gemma has markers of many spaces, and a lone space is none of them.
        lengths = defaultdict(set)
        for marker in filter(None, markers):
            lengths[marker[:2]].add(len(marker))
        self._lengths = {opening: [*sorted(found, reverse=True), 1] for opening, found in lengths.items()}
        pairs = [opening for opening in lengths if len(opening) == 2]
        self._opening = re.compile(
            _any_of(pair[0] for pair in pairs)
            + _any_of(pair[1] for pair in pairs)
            + f"|{_any_of(opening for opening in lengths if len(opening) == 1)}"
        )

    def find(self, text: str) -> Iterator[tuple[int, int, int]]:
        """Each marker's start, end and token: leftmost first, then longest, and never overlapping."""
        position = 0
        while candidate := self._opening.search(text, position):
            start = candidate.start()
            position = start + 1
            for length in self._lengths.get(candidate[0], (1,)):
                if start + length <= len(text) and (marker := text[start : start + length]) in self._markers:
                    position = start + length
                    yield start, position, self._markers[marker]
                    break


def _any_of(characters: Iterable[str]) -> str:
    listed = "".join(map(re.escape, set(characters)))
    return f"[{listed}]" if listed else "(?!)"
