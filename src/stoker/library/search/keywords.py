"""BM25 on the postings that FTS5 keeps.

FTS5's own ranking visits every passage that has any word of the question, which takes a fifth of a second
for each common word at 100,000 passages. Here terms are read rarest first, up to a budget, and the common
ones that remain are counted only in the best passages. Terms are bound as values: there is no MATCH.
"""

import math
import re
from collections import Counter
from sqlite3 import Connection

import numpy as np

from stoker.library import store
from stoker.library.search.catalog import Catalog, Rows, Scores, numbers
from stoker.library.terms import UNSPACED

_K1, _B = 1.2, 0.5  # the usual B of 0.75 favours lone rows, which match by their headings
_NEIGHBOUR = 0.5  # what a term counts in the passage before or after, for a cut can part it from its subject
_BUDGET = 40_000  # occurrences; more in a library so large that its vectors take longer
_LOOKUP = 200  # what finding a term costs, in occurrences
_IS_PAIR = re.compile(f"[{UNSPACED}]{{2}}").match
_OCCURRENCES = "SELECT group_concat(doc) FROM (SELECT doc FROM occurrences WHERE term = ? LIMIT ?)"


class Keywords:
    """One question's scores, as shares of that of a usual passage that has each of its terms once."""

    def __init__(self, db: Connection, catalog: Catalog, terms: list[str]) -> None:
        self._db, self._catalog, self._size = db, catalog, len(catalog.ids)
        self._sums, self._scratch = np.zeros(self._size), np.zeros(self._size)
        self._matched = np.zeros(self._size, bool)
        self._perfect = 0.0
        self._unread: dict[str, float] = {}  # with their weights
        scale = self._size / catalog.sampled
        left = budget = max(_BUDGET, self._size * 2 // 5)
        for term in sorted(terms, key=lambda term: catalog.sampled_occurrences[term]):
            expected = catalog.sampled_occurrences[term] * scale
            if not self._matched.any() and (left > 0 or expected):  # there must be passages to count in
                found = numbers(db, _OCCURRENCES, term, budget * 5 // 2)
                self._add(term, found)
                left -= len(found) + _LOOKUP
                continue
            if expected < left:
                found = numbers(db, _OCCURRENCES, term, left)
                is_whole, left = len(found) < left, left - len(found) - _LOOKUP
                if is_whole:
                    self._add(term, found)
                    continue
            self._unread[term] = self._weight(max(catalog.sampled_holders[term], 0.5) * scale)
            self._perfect += self._unread[term]

    def rough(self) -> Scores:
        """For every passage, without the common terms."""
        return self._sums * self._matched / (self._perfect or 1)

    def exact(self, rows: Rows) -> Scores:
        sums = self._sums[rows] * self._matched[rows]
        if self._unread:
            ids, dampings = self._catalog.ids[rows].tolist(), self._damping(rows).tolist()
            sums += list(map(self._unread_score, ids, dampings))
        return sums / (self._perfect or 1)

    def _unread_score(self, passage: int, damping: float) -> float:
        counts = Counter(filter(self._unread.__contains__, store.terms(self._db, passage)))
        return (_K1 + 1) * math.fsum(self._unread[term] * n / (n + damping) for term, n in counts.items())

    def _add(self, term: str, occurrences: Rows) -> None:
        """`occurrences` has a passage's id each time that the term is in it, in order."""
        if not len(occurrences):  # most pairs that no passage has are the end of a word and the start of one
            self._perfect += 0 if _IS_PAIR(term) else self._weight(0)
            return
        ends = np.append(np.flatnonzero(occurrences[1:] != occurrences[:-1]), len(occurrences) - 1)
        rows, counts = self._catalog.rows_of(occurrences[ends]), np.diff(ends, prepend=-1)
        weight, best, reached = self._weight(len(rows)), self._scratch, [rows]
        scores = weight * (_K1 + 1) * counts / (counts + self._damping(rows))
        self._matched[rows], best[rows] = True, scores
        for step, is_near in ((-1, self._catalog.follows[rows]), (1, self._catalog.follows[rows + 1])):
            reached.append(beside := rows[is_near] + step)
            best[beside] = np.maximum(best[beside], _NEIGHBOUR * scores[is_near])
        touched = np.concatenate(reached)
        self._sums[touched] += best[touched]  # once for a row that is named twice
        best[touched] = 0
        self._perfect += weight

    def _weight(self, holders: float) -> float:
        """Above zero even for a term that every passage has, as in a library of one."""
        return math.log((self._size + 1) / (holders + 0.5))

    def _damping(self, rows: Rows) -> Scores:
        return _K1 * (1 - _B + _B * self._catalog.relative_lengths[rows])
