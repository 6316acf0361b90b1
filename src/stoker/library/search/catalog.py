"""What a search scans, held in memory: a row for each passage, in the order of their ids."""

from collections import Counter
from sqlite3 import Connection

import numpy as np
from numpy.typing import NDArray

from stoker.library import store

Rows = NDArray[np.int64]
Scores = NDArray[np.float64]

_PADDED_TO = 32  # for the scan
_LOADED_TOGETHER = 4096
_SAMPLED_PASSAGES = 256


class Catalog:
    """It is built from the file, and follows it. Use it inside the transaction that refreshed it."""

    ids: Rows
    relative_lengths: Scores  # to the mean
    follows: NDArray[np.bool_]  # whether the row before is of the same document; one more than the rows
    vectors: NDArray[np.int8]
    _table: Rows  # id, document and length
    _norms: Scores

    def __init__(self, with_vectors: bool) -> None:
        self._with_vectors = with_vectors
        self._seen: store.State | None = None
        self._epoch = 0
        self._clear(0)

    def refresh(self, db: Connection, epoch: int) -> store.State:
        state, seen = store.state(db), self._seen if epoch == self._epoch else None
        if state == seen:
            return state
        self._seen, self._epoch = None, epoch  # so that an interrupted refresh starts again
        if seen is None or seen.generation != state.generation or seen.revision > state.revision:
            self._clear(len(state.probe or b"") // 4 if self._with_vectors else 0)
        elif seen.removals != state.removals:
            kept = np.isin(self.ids, numbers(db, "SELECT group_concat(id) FROM passages"))
            self._table, self.vectors, self._norms = self._table[kept], self.vectors[kept], self._norms[kept]
        self._load(db)
        self._sample(db)
        self._seen = state
        return state

    def rows_of(self, ids: Rows) -> Rows:
        if self.ids[-1] - self.ids[0] + 1 == len(self.ids):  # none is missing between them
            return ids - int(self.ids[0])
        return np.searchsorted(self.ids, ids)

    def cosines(self, question: NDArray[np.int8]) -> Scores:
        """NaN for a passage that has no vector."""
        from stoker.library.search.scanning import dot_products  # keywords alone need no LLVM

        norm = np.sqrt(max(np.square(question, dtype=np.int64).sum(), 1))
        cosines: Scores = dot_products(self.vectors, question) / (self._norms * norm)
        return cosines

    def _clear(self, width: int) -> None:
        self._table = np.empty((0, 3), np.int64)
        self.vectors = np.empty((0, width + -width % _PADDED_TO), np.int8)
        self._norms = np.empty(0)

    def _load(self, db: Connection) -> None:
        width = self.vectors.shape[1]
        tables, vectors, norms = [self._table], [self.vectors], [self._norms]
        vector = "vector" if width else "NULL"
        rows = db.execute(
            f"SELECT passage, document, length, {vector} FROM measures WHERE passage > ?",
            (int(self._table[-1, 0]) if len(self._table) else 0,),
        )
        while some := rows.fetchmany(_LOADED_TOGETHER):
            tables.append(np.array([row[:3] for row in some], np.int64))
            block = np.frombuffer(
                b"".join((row[3] or b"").ljust(width, b"\0") for row in some), np.int8
            ).reshape(len(some), width)
            squares = np.einsum("ij,ij->i", block, block, dtype=np.int32)
            vectors.append(block)
            norms.append(np.where(squares > 0, np.sqrt(squares), np.nan))
        if len(tables) > 1:
            self._table, self._norms = np.concatenate(tables), np.concatenate(norms)
            self.vectors = np.concatenate(vectors)
        self.ids, documents, lengths = self._table.T.copy()
        self.relative_lengths = lengths * (len(lengths) / max(lengths.sum(), 1))
        self.follows = np.concatenate([[False], documents[1:] == documents[:-1], [False]])

    def _sample(self, db: Connection) -> None:
        """Counting a common term in FTS5 takes as long as reading it, so counts are estimated from these."""
        # The golden ratio spreads them evenly, and in step with no pattern of the documents.
        places = np.arange(_SAMPLED_PASSAGES) * 0.6180339887 % 1 * len(self.ids)
        ids = self.ids if len(self.ids) <= _SAMPLED_PASSAGES else self.ids[np.unique(places.astype(np.int64))]
        self.sampled = len(ids)
        self.sampled_occurrences: Counter[str] = Counter()
        self.sampled_holders: Counter[str] = Counter()
        for id in ids.tolist():
            terms = store.terms(db, id)
            self.sampled_occurrences.update(terms)
            self.sampled_holders.update(set(terms))


def numbers(db: Connection, query: str, *values: object) -> Rows:
    """Of a query that gives them as one string, which is several times faster than rows."""
    return np.fromstring(db.execute(query, values).fetchone()[0] or "", np.int64, sep=",")
