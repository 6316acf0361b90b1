"""A document into the library: split, embedded, and committed whole."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stoker.cancel import cancelled_by
from stoker.errors import StokerError
from stoker.library import store
from stoker.library.database import Database
from stoker.library.document import READER_VERSION, Block, Document, Piece
from stoker.library.index.splitting import split
from stoker.library.index.tally import Tally
from stoker.library.index.walking import digest_of
from stoker.library.naming import label, name_of, title_of, under
from stoker.library.numerals import clauses_opened
from stoker.library.readers import read_document
from stoker.library.stages import Stages, Unavailable
from stoker.library.store import Entry, Record, shown
from stoker.library.terms import TERMS_VERSION, terms_of
from stoker.library.vectorizer import Vectorizer
from stoker.sources.defaults import LIBRARY_EMBEDDER

RECIPE = f"{READER_VERSION}.{TERMS_VERSION}"
_CURRENT_TERMS = f".{TERMS_VERSION}"


class Writer:
    """It holds no lock while it embeds, so other writers go on beside it."""

    def __init__(self, database: Database, stages: Stages, tally: Tally) -> None:
        self._database, self._stages, self._tally = database, stages, tally
        self._unread = 0
        self._has_switched = False  # to another embedder
        self.unavailable: Unavailable | None = None  # why there is no embedder in this run

    def write(
        self,
        record: Record,
        document: Document,
        donors: list[Path],
        over: Record | None = None,
        before_commit: Callable[[], None] = lambda: None,
    ) -> int:
        """Counts the passages. One that a donor has too takes its vector from there.

        `over` is a document that is behind, and must still be in the library.
        """
        while True:
            vectorizer, generation = self._embedder()
            record = record._replace(generation=generation, warnings=document.warnings)
            if over and vectorizer is None and over.generation > 0:  # it would lose its vectors
                return 0
            pieces = split(document, vectorizer.count, vectorizer.limit) if vectorizer else split(document)
            texts = _embedded(pieces, vectorizer)
            vectors = self._vectors(vectorizer, texts, donors, record.size) if vectorizer else {}
            names = (name_of(shown(record.path)), title_of(pieces[0].text) if pieces else None)
            entries = [
                Entry(piece, _terms(piece, *names), vectors.get(text))
                for piece, text in zip(pieces, texts, strict=True)
            ]
            with self._database.writing() as db:
                if over and store.record_at(db, over.path) != over:
                    return 0
                if vectorizer is None or store.state(db).generation == generation:
                    store.put(db, record, entries)
                    before_commit()
                    break
        self._tally.report.passages += len(entries)
        self._unread += sum(entry.vector is None for entry in entries) if vectorizer else 0
        for warning in document.warnings:
            self._tally.warn(warning)
        return len(entries)

    def rename(self, path: Path) -> None:
        """For a document that was moved here: its name is among its keywords."""
        with self._database.reading() as db:
            record, pieces = store.record_at(db, path), [piece for piece, _ in store.pieces(db, path)]
        if record:
            self.write(record, _as_document(record, pieces), [path], over=record)

    def update_embedder(self) -> None:
        if earlier := self._stages.update_default(self._tally.progress):
            self._has_switched = True
            self._tally.warn(
                f"The library changes from {earlier} to {LIBRARY_EMBEDDER}, which finds more, "
                "and embeds its documents again."
            )

    def _embedder(self) -> tuple[Vectorizer | None, int]:
        if self._stages.embeds and not self.unavailable:
            try:
                return self._stages.for_writing(self._tally.progress)
            except Unavailable as error:
                self.unavailable = error
        return None, 0

    def _vectors(
        self, vectorizer: Vectorizer, texts: list[str], donors: list[Path], size: int
    ) -> dict[str, bytes]:
        with self._database.reading() as db:
            known: dict[str, bytes] = {}
            for donor in donors:
                if (record := store.record_at(db, donor)) and record.recipe.endswith(_CURRENT_TERMS):
                    stored = store.pieces(db, donor)
                    made_of = _embedded([piece for piece, _ in stored], vectorizer)
                    known |= {
                        text: vector for text, (_, vector) in zip(made_of, stored, strict=True) if vector
                    }
        missing = [text for text in dict.fromkeys(texts) if text not in known and vectorizer.reads(text)]
        for count, (text, vector) in enumerate(zip(missing, vectorizer.passages(missing), strict=True)):
            known[text] = vector
            self._tally.show(size * count // len(missing))
        self._tally.report.embedded += len(missing)
        return known

    def catch_up(self, *, renews_terms: bool = False) -> None:
        """Writes again the documents that lack the embedder's vectors, wherever their files are.

        `renews_terms` adds those that an earlier release indexed, which takes a look at every document.
        """
        behind = store.LACKS_VECTORS if self._stages.embeds and not self.unavailable else "0"
        self._write_again(f"({behind} OR recipe NOT LIKE '%{_CURRENT_TERMS}')" if renews_terms else behind)
        self._warn_of_vectors()

    @contextmanager
    def catching_up(self) -> Iterator[None]:
        """For a block that writes one document. The others get their vectors, though its caller has left."""
        try:
            yield
        except Exception:
            if self._has_switched:
                with suppress(StokerError), cancelled_by(threading.Event()):
                    self.catch_up()
            raise
        try:
            with cancelled_by(threading.Event()):
                self.catch_up()
        except StokerError as error:  # the document is in the library all the same
            self._tally.warn(f"Other documents still lack their vectors. {error}")

    def _write_again(self, condition: str) -> None:
        with self._database.reading() as db:
            behind = db.execute(f"SELECT id, size FROM documents WHERE {condition}").fetchall()
        if behind:
            self._tally.start("Embedding", sum(size for _, size in behind))
        for id, size in behind:
            with self._database.reading() as db:
                records = store.records(db, f"id = ? AND {condition}", id)
                pieces = [piece for record in records for piece, _ in store.pieces(db, record.path)]
            if records and not self.unavailable:
                self.write(*_read_again(records[0], pieces), [], over=records[0])
            self._tally.advance(size)

    def _warn_of_vectors(self) -> None:
        if self.unavailable:
            self._tally.warn(f"{self.unavailable} Only keywords find new documents until it can be.")
        if self._unread:
            self._tally.warn(
                f"The embedder cannot read the language of {self._unread:,} passages, so only keywords find "
                f"them. Try: stoker index --rebuild --embedder {LIBRARY_EMBEDDER}"
            )


def _named(piece: Piece, *names: str | None) -> str:
    return under(label(*names, piece.part.attachment, piece.part.sheet, piece.heading), piece.text)


def _embedded(pieces: list[Piece], vectorizer: Vectorizer | None) -> list[str]:
    """Without the file's name, so that a renamed file keeps its vectors. Only a heading is sure to fit."""
    title = title_of(pieces[0].text) if pieces else None
    texts = [_named(piece, title) for piece in pieces]
    return [
        text if vectorizer is None or vectorizer.fits(text) else under(piece.heading or "", piece.text)
        for piece, text in zip(pieces, texts, strict=True)
    ]


def _terms(piece: Piece, *names: str | None) -> str:
    return " ".join(terms_of(_named(piece, *names)) + clauses_opened(piece.heading, piece.text))


def _as_document(record: Record, pieces: list[Piece]) -> Document:
    blocks = [
        Block(piece.text, piece.page, piece.lines, piece.heading, "record", part=piece.part)
        for piece in pieces
    ]
    return Document(blocks, record.warnings)


def _read_again(record: Record, pieces: list[Piece]) -> tuple[Record, Document]:
    """From its file, or from its passages if the file is not as it was."""
    try:
        if record.path.is_file() and digest_of(record.path) == record.digest:
            return record._replace(recipe=RECIPE), read_document(record.path)
    except Exception:  # also a parser's own fault
        pass
    reader_version = record.recipe.partition(".")[0]  # so that it is read again when its file is back
    return record._replace(recipe=reader_version + _CURRENT_TERMS), _as_document(record, pieces)
