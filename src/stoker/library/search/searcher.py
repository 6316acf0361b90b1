"""From a question to passages: keywords and vectors fused by their scores, then the reranker."""

import functools
import math
from dataclasses import replace
from sqlite3 import Connection

import numpy as np
from numpy.typing import NDArray

from stoker.errors import warn
from stoker.library import store
from stoker.library.database import Database
from stoker.library.index import moving
from stoker.library.language import can_read
from stoker.library.naming import labelled
from stoker.library.numerals import clauses_named, clauses_opened
from stoker.library.passage import Passage
from stoker.library.search.catalog import Catalog, Rows, Scores
from stoker.library.search.keywords import Keywords
from stoker.library.stages import Stages, Unavailable
from stoker.library.store import Record
from stoker.library.terms import question_terms

_CANDIDATES = 64  # whose common terms are counted
_RERANKED = 16
# Where no passage has the question's rare words, it is in other words or another language.
_VECTOR_WEIGHTS = (3.0, 1.0)  # for a best keyword score of 0, and of 1 or more
_CLAUSE_TERMS = 3  # the number of a clause counts as so many words
_CLAUSE_WEIGHT = 0.5
_LOGITS_A_MATCH = 7.0  # about the span from a reranker's "perhaps" to its "surely"


class Searcher:
    def __init__(self, database: Database, stages: Stages) -> None:
        self._database, self._stages, self._catalog = database, stages, Catalog(stages.embeds)

    def search(self, question: str, k: int) -> list[tuple[Passage, Record]]:
        """Each with its document, at the place where that now is."""
        clauses = clauses_named(question)
        terms = question_terms(question) + clauses * _CLAUSE_TERMS
        count = max(k, _RERANKED) if self._stages.reranks or clauses else k
        found = None
        while found is None:
            vector, generation = self._embed(question)
            found = self._database.read(functools.partial(self._retrieve, terms, vector, generation, count))
        passages, records = found
        if self._stages.reranks:
            passages = self._rerank(question, passages)
        if clauses:
            passages = _clauses_first(clauses, passages)
        return [(passage, records[passage.id]) for passage in passages[:k]]

    def _retrieve(
        self, terms: list[str], vector: NDArray[np.int8] | None, generation: int, count: int, db: Connection
    ) -> tuple[list[Passage], dict[int, Record]] | None:
        """None if the embedder has changed meanwhile. The database's lock guards the catalog too."""
        try:
            if (
                self._catalog.refresh(db, self._database.epoch).generation != generation
                and vector is not None
            ):
                return None
            passages = self._fuse(db, terms, vector, count)
            records = {passage.id: store.record_of(db, passage.id) for passage in passages}
        except (IndexError, TypeError, ValueError) as error:  # SQLite has no checksums
            raise self._database.damaged("its tables disagree") from error
        home = store.home(db)
        now = {
            each: each.at(moving.located(each, home, self._database.path)) for each in set(records.values())
        }
        return passages, {id: now[record] for id, record in records.items()}

    def _embed(self, question: str) -> tuple[NDArray[np.int8] | None, int]:
        """With the generation of the vectors that it can be compared with."""
        if not self._stages.embeds:
            return None, 0
        state, is_behind = self._database.read(
            lambda db: (store.state(db), store.records(db, f"{store.LACKS_VECTORS} LIMIT 1"))
        )
        if is_behind and not (state.probe is None and self._stages.is_automatic):
            warn("Some documents have no vectors yet, so only keywords find them. stoker index adds those.")
        if state.probe is None:
            return None, 0
        try:
            vectorizer = self._stages.recorded(state)
        except Unavailable as error:
            warn(f"{error} Only keywords are searched.")
            return None, 0
        if not vectorizer.reads(question):
            warn("The library's embedder cannot read the question's language, so its vectors are left out.")
            return None, 0
        vector, cut = vectorizer.question(question)
        if cut:
            warn("The question is too long for the embedder, which read its start. Keywords use all of it.")
        return vector, state.generation

    def _fuse(
        self, db: Connection, terms: list[str], vector: NDArray[np.int8] | None, count: int
    ) -> list[Passage]:
        """Each stage gives a share of a perfect match, so one that is unsure moves little."""
        catalog = self._catalog
        if not len(catalog.ids):
            return []
        keywords = Keywords(db, catalog, terms)
        scores = keywords.rough()
        nearness = np.full(len(scores), np.nan) if vector is None else _nearness(catalog.cosines(vector))
        lacking, weight = np.isnan(nearness), float(np.interp(scores.max(), (0, 1), _VECTOR_WEIGHTS))
        # A passage with no vector is taken to be as near as its keywords say.
        weights = np.where(lacking, 1 if lacking.all() else 1 + weight, 1)
        bonus = np.where(lacking, 0, weight * nearness)
        scores = np.where(lacking & (scores == 0), -np.inf, weights * scores + bonus)
        rows = _best(scores, max(_CANDIDATES, 2 * count))
        scores = weights[rows] * keywords.exact(rows) + bonus[rows]
        order = np.lexsort((rows, -scores))[:count]
        return store.passages(db, catalog.ids[rows[order]].tolist(), scores[order].tolist())

    def _rerank(self, question: str, passages: list[Passage]) -> list[Passage]:
        """The reranker adds its evidence to that of the first stages, and does not replace it."""
        if not passages:
            return []
        try:
            reranker = self._stages.reranker()
        except Unavailable as error:
            warn(f"{error} The search goes without it.")
            return passages
        texts = {
            passage.id: labelled(passage)
            for passage in passages
            if can_read(reranker.tokenizer, passage.text)
        }
        if not texts or not can_read(reranker.tokenizer, question):
            warn("The reranker cannot read this language, so it is left out.")
            return passages
        if len(texts) < len(passages):
            warn("The reranker cannot read the language of some passages, so it leaves those as they are.")
        results = list(reranker.stream(question, list(texts.values()), too_long="cut"))
        if any(result.cut for result in results):
            warn("The question and a passage are too long for the reranker, which read their starts.")
        logits = {id: result.score for id, result in zip(texts, results, strict=True)}
        best = max(logits.values())  # which is what a passage that it cannot read is taken to have
        rescored = [
            replace(
                passage,
                score=passage.score + (logits.get(passage.id, best) - best) / _LOGITS_A_MATCH,
                relevance=logits.get(passage.id),
            )
            for passage in passages
        ]
        return sorted(rescored, key=lambda passage: -passage.score)


def _clauses_first(clauses: list[str], passages: list[Passage]) -> list[Passage]:
    """Models hardly tell one number from another, and prefer a text that only mentions the clause."""

    def rescored(passage: Passage) -> Passage:
        opened = set(clauses_opened(passage.heading, passage.text)).intersection(clauses)
        return replace(passage, score=passage.score + _CLAUSE_WEIGHT * len(opened) / len(set(clauses)))

    return sorted(map(rescored, passages), key=lambda passage: -passage.score)


def _nearness(cosines: Scores) -> Scores:
    """0 for the library's usual passage and 1 for the question itself. Some models' cosines are all high."""
    known = cosines[~np.isnan(cosines)]
    usual = float(known.mean()) if len(known) else 0.0
    return (cosines - usual) / max(1 - usual, 0.05)


def _best(scores: Scores, count: int) -> Rows:
    """In no order. Of equals, the first."""
    least = np.partition(scores, -count)[-count] if count < len(scores) else -math.inf
    above = np.flatnonzero(scores > least)
    if least == -math.inf:
        return above
    return np.concatenate([above, np.flatnonzero(scores == least)[: count - len(above)]])
