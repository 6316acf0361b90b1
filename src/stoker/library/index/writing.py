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
from stoker.library.passage import with_heading
from stoker.library.readers import read_document
from stoker.library.stages import MULTILINGUAL_EMBEDDER, Stages, Unavailable
from stoker.library.store import Entry, Record, shown
from stoker.library.terms import TERMS_VERSION, terms_of
from stoker.library.vectorizer import Vectorizer

RECIPE = f"{READER_VERSION}.{TERMS_VERSION}"
_SAMPLED_BLOCKS = 200


class Writer:
    """It holds no lock while it embeds, so other writers go on beside it."""

    def __init__(self, database: Database, stages: Stages, tally: Tally) -> None:
        self._database, self._stages, self._tally = database, stages, tally
        self._unread = 0
        self._has_switched = False  # to another embedder
        self._awaited: str | None = None  # why the multilingual one is not there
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

        `over` is a document that lacks vectors, and must still be in the library.
        """
        blocks = document.blocks[:: len(document.blocks) // _SAMPLED_BLOCKS + 1]
        sample = "\n".join(block.text[:2000] for block in blocks)
        while True:
            vectorizer, generation = self._embedder_for(record, sample)
            awaited = vectorizer and self._stages.awaits_multilingual(sample, self._tally.progress)
            self._awaited = awaited or self._awaited
            record = record._replace(
                generation=store.AWAITING if awaited else generation, warnings=document.warnings
            )
            if over and (vectorizer is None or over.generation == record.generation):
                return 0
            pieces = split(document, vectorizer.count, vectorizer.limit) if vectorizer else split(document)
            texts = [with_heading(piece.text, piece.heading) for piece in pieces]
            vectors = self._vectors(vectorizer, texts, donors, record.size) if vectorizer else {}
            entries = [
                Entry(piece, " ".join(terms_of(text)), vectors.get(text))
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

    def _embedder_for(self, record: Record, sample: str) -> tuple[Vectorizer | None, int]:
        if not self._stages.embeds or self.unavailable:
            return None, 0
        with self._database.reading() as db:
            before = store.state(db).generation
        try:
            vectorizer, generation = self._stages.for_document(sample, self._tally.progress)
        except Unavailable as error:
            self.unavailable = error
            return None, 0
        if 0 < before != generation:
            self._unread, self._has_switched = 0, True
            self._tally.warn(
                f"{shown(record.path)} is not in English, so the library changes to {vectorizer.name} and "
                "embeds its documents again."
            )
        return vectorizer, generation

    def _vectors(
        self, vectorizer: Vectorizer, texts: list[str], donors: list[Path], size: int
    ) -> dict[str, bytes]:
        with self._database.reading() as db:
            known = {
                with_heading(piece.text, piece.heading): vector
                for donor in donors
                for piece, vector in store.pieces(db, donor)
                if vector
            }
        missing = [text for text in dict.fromkeys(texts) if text not in known and vectorizer.reads(text)]
        for count, (text, vector) in enumerate(zip(missing, vectorizer.passages(missing), strict=True)):
            known[text] = vector
            self._tally.show(size * count // len(missing))
        self._tally.report.embedded += len(missing)
        return known

    def catch_up(self) -> None:
        """Gives vectors to the documents that have none of the library's embedder, wherever they are."""
        if not self._stages.embeds:
            return
        if not self.unavailable:
            self._embed_the_rest()
        self._warn_of_languages()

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

    def _embed_the_rest(self) -> None:
        with self._database.reading() as db:
            (size,) = db.execute(
                f"SELECT total(size) FROM documents WHERE {store.LACKS_VECTORS} AND generation >= 0"
            ).fetchone()
        self._tally.start("Embedding", int(size))
        while not self.unavailable:
            behind = f"{store.LACKS_VECTORS} AND generation >= {0 if self._awaited else store.AWAITING}"
            with self._database.reading() as db:
                if not (records := store.records(db, f"{behind} LIMIT 1")):
                    return
                record, pieces = records[0], [piece for piece, _ in store.pieces(db, records[0].path)]
            self.write(*_read_again(record, pieces), [], over=record)
            self._tally.advance(record.size)

    def _warn_of_languages(self) -> None:
        if self.unavailable:
            self._tally.warn(f"{self.unavailable} Only keywords find new documents until it can be.")
        elif self._awaited:
            self._tally.warn(f"The library keeps its English embedder for now. {self._awaited}")
        if self._unread:
            self._tally.warn(
                f"The embedder cannot read the language of {self._unread:,} passages, so only keywords find "
                f"them. Try: stoker index --rebuild --embedder {MULTILINGUAL_EMBEDDER}"
            )


def _read_again(record: Record, pieces: list[Piece]) -> tuple[Record, Document]:
    """From its file, or from its passages if the file is not as it was."""
    try:
        if record.path.is_file() and digest_of(record.path) == record.digest:
            return record._replace(recipe=RECIPE), read_document(record.path)
    except Exception:  # also a parser's own fault
        pass
    blocks = [
        Block(piece.text, piece.page, piece.lines, piece.heading, "record", part=piece.part)
        for piece in pieces
    ]
    return record, Document(blocks, record.warnings)
