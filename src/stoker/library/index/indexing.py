"""Bringing a library up to date with files, a document to a transaction."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from stoker.library import store
from stoker.library.database import Database
from stoker.library.index.tally import Tally
from stoker.library.index.walking import Found, digest_of, has_left, is_gone, stamp, walk
from stoker.library.index.writing import RECIPE, Writer
from stoker.library.passage import IndexReport
from stoker.library.readers import read_document
from stoker.library.readers.source import INSTALL_OCR, has_ocr
from stoker.library.stages import Stages
from stoker.library.store import Record, shown

_PAGE = 256  # documents that are looked at together


class Indexer:
    """One run."""

    def __init__(self, database: Database, stages: Stages, tally: Tally, rebuild: bool) -> None:
        self._database, self._stages, self._tally, self._rebuild = database, stages, tally, rebuild
        self._writer = Writer(database, stages, tally)

    def run(self, roots: Sequence[Path]) -> IndexReport:
        self._database.settle()
        if self._rebuild:
            self._stages.renew()
        self._stages.confirm()
        self._writer.update_embedder()
        self._tally.start("Indexing", sum(found.size for found in _walk_all(roots)))
        own = {Path(f"{self._database.path}{end}") for end in ("", "-wal", "-shm", "-lock")}
        for found in _walk_all(roots):
            if found.error:
                self._tally.fail(found.path, found.error)
            elif not found.skipped:
                self._update(found.path)
                self._tally.advance(found.size)
            elif found.path not in own:
                self._tally.report.skipped[shown(found.path)] = found.skipped
        for root in roots:  # last, so that a file may move from one root to another
            self._prune(root)
        if self._tally.report.removed:
            self._database.purge()
        self._writer.catch_up(renews_terms=True)
        return self._tally.report

    def _update(self, path: Path) -> None:
        with self._database.reading() as db:
            old, generation = store.record_at(db, path), store.state(db).generation
        try:
            status = path.stat()
            stamped = stamp(status)
            is_untouched = old and stamped and old.stamp == stamped and not self._rebuild
            digest = old.digest if old and is_untouched else digest_of(path)
        except OSError as error:
            self._tally.fail(path, error)
            return
        new = Record(path, status.st_size, stamped, str(status.st_dev), digest, RECIPE)
        twin = old if old and old.digest == digest else self._twin(new)
        outcome = "unchanged" if twin and twin is old else "changed" if old else "added"
        is_renamed = twin and twin.path.stem != path.stem
        if twin and twin is not old and has_left(twin, path) and self._restamp(twin, new):
            outcome, twin = "moved", twin._replace(path=path)
        elif twin and twin is old and (old.stamp, old.device) != (new.stamp, new.device):
            self._restamp(old, new)
        is_same = outcome in ("unchanged", "moved")
        if not (twin and is_same and self._is_current(twin, generation)):
            try:
                document = read_document(path)
            except Exception as error:  # a parser's own fault must not end every run at this file
                self._tally.fail(path, error)
                if not is_same and os.access(path, os.R_OK):
                    self._remove(path)  # its passages would cite what is no longer there
                return
            self._writer.write(new, document, [path, *([twin.path] if twin else [])])
        elif is_renamed:
            self._writer.rename(path)
        setattr(self._tally.report, outcome, getattr(self._tally.report, outcome) + 1)

    def _is_current(self, record: Record, generation: int) -> bool:
        embeds = self._stages.embeds and not self._writer.unavailable
        lacks_vectors = embeds and record.generation != (generation or None)
        awaited_ocr = any(INSTALL_OCR in warning for warning in record.warnings) and has_ocr()
        return record.recipe == RECIPE and not lacks_vectors and not awaited_ocr and not self._rebuild

    def _twin(self, new: Record) -> Record | None:
        """A document with the same bytes, best one whose file has gone."""
        with self._database.reading() as db:
            twins = store.records(db, "digest = ? LIMIT 32", new.digest)
        twins = [twin for twin in twins if twin.path.suffix.lower() == new.path.suffix.lower()]
        return next(filter(is_gone, twins), twins[0] if twins else None)

    def _restamp(self, old: Record, new: Record) -> bool:
        with self._database.writing() as db:
            return store.restamp(db, old, new)

    def _prune(self, root: Path) -> None:
        kept = 0
        for record in self._under(root):
            if gone := is_gone(record):
                self._remove(record.path)
            kept += gone is None
        if kept:
            self._tally.warn(
                f"{kept:,} documents under {shown(root)} cannot be reached, as on an unplugged drive, "
                "and were kept. If they are gone for good, use stoker index --remove."
            )

    def _under(self, root: Path) -> Iterator[Record]:
        page: list[Record] = []
        while True:
            with self._database.reading() as db:
                page = store.records_under(db, root, page[-1].path if page else None, _PAGE)
            if not page:
                return
            yield from page

    def _remove(self, path: Path) -> None:
        with self._database.writing() as db:
            self._tally.report.removed += store.delete(db, path)


def _walk_all(roots: Sequence[Path]) -> Iterator[Found]:
    """A root inside another is left to its own turn, so that each file comes once."""
    named = frozenset(roots)
    return (found for root in roots for found in walk(root, named))
