"""The files that a library keeps itself. Each changes together with its index entry, or not at all.

A change moves the earlier file aside within the transaction. Whether that was committed then decides, at
once or after a kill, if the earlier file is put back or dropped.
"""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stoker.cancel import stop_if_cancelled
from stoker.errors import InputError, StokerError
from stoker.library import store
from stoker.library.database import Database
from stoker.library.document import Document
from stoker.library.forking import using_library
from stoker.library.index import moving
from stoker.library.index.tally import Tally
from stoker.library.index.walking import digest_of
from stoker.library.index.writing import RECIPE, Writer
from stoker.library.passage import IndexedDocument
from stoker.library.readers import read_document
from stoker.library.stages import Stages
from stoker.library.store import Record
from stoker.system.storage import remove

_IN_USE_SECONDS = 3.0  # Windows moves no file that is open, as by a search or a virus scanner
_OLD_TRIAL = re.compile(r"\.upload-[a-z0-9_]{8}")


class Uploads:
    """Threads and processes may share them. A name is that of a file, with no folder."""

    def __init__(self, database: Database, stages: Stages) -> None:
        self._database, self._stages = database, stages
        self.folder = moving.uploads_of(database.path)
        self._pending = self.folder / ".pending"
        # Under its own name each: the file to come, the one that it replaces (empty for none), or one to go.
        self._new, self._old, self._gone = (self._pending / part for part in ("new", "old", "gone"))

    @using_library()
    def has(self, name: str) -> bool:
        path = self.folder / name
        return path.name == name and self._database.read(lambda db: store.record_at(db, path)) is not None

    def set_aside(self, path: Path) -> tuple[Path, ...]:
        """Where the indexed file of a path may be during a change."""
        return (self._old / path.name, self._gone / path.name) if path.parent == self.folder else ()

    @using_library()
    def put(self, name: str, content: bytes) -> IndexedDocument:
        """Its warnings include those about the library."""
        path, new, old = self.folder / name, self._new / name, self._old / name
        tally = Tally(lambda *_: None, in_tenths=False)
        writer = Writer(self._database, self._stages, tally)

        def move_in() -> None:
            stop_if_cancelled()
            _move(path, old) if os.path.lexists(path) else old.touch()
            _move(new, path)

        self._stages.confirm()
        with writer.catching_up(), self._changing():
            if self._is_taken(name):
                raise InputError(
                    f"{name} and another upload are one file on this disk, which may ignore case. "
                    "Give it another name, or delete the other."
                )
            with new.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            record = Record(path, len(content), "", str(new.stat().st_dev), digest_of(new), RECIPE)
            document = _read(new, path)
            writer.update_embedder()
            passages = writer.write(record, document, [path], before_commit=move_in)
        return IndexedDocument(
            store.shown(path), record.size, passages, tuple(dict.fromkeys(tally.report.warnings))
        )

    @using_library()
    def delete(self, name: str) -> bool:
        """Whether there was one."""
        path = self.folder / name
        with self._changing():
            has_file = path.is_file() and not self._is_taken(name)
            with self._database.writing() as db:
                was_indexed = store.delete(db, path)
                if has_file:
                    _move(path, self._gone / name)
        if was_indexed:
            self._database.purge()
        return was_indexed or has_file

    def recover(self) -> None:
        """Ends a change whose process was killed. One that another process is making is left to it."""
        if not self._database.is_read_only and os.path.lexists(self._pending):
            with suppress(OSError), self._turn(waits=False):
                self._conclude()

    @using_library()
    def prepare(self) -> None:
        """For a server as it starts. It looks at every document, which no upload does."""
        if self._database.is_read_only:
            return
        with self._database.writing() as db:
            moving.settle(db, self._database.path, always=True)
        self._database.flush()
        # The copies of an upload that was killed under an earlier release.
        remove(self.folder.glob(".*.partial"))
        for trial in self._database.path.parent.glob(".upload-*"):
            with suppress(OSError):
                if _OLD_TRIAL.fullmatch(trial.name) and len(files := list(trial.iterdir())) <= 1:
                    remove(files)
                    trial.rmdir()

    def _is_taken(self, name: str) -> bool:
        """Whether the system takes it for another file's name, by its case or as a short form."""
        if not os.path.lexists(self.folder / name) or self.has(name):
            return False
        return name not in os.listdir(self.folder)  # noqa: PTH208 - names as the system spells them

    @contextmanager
    def _changing(self) -> Iterator[None]:
        self._database.check_writable()
        with self._turn(waits=True):
            self._database.settle()
            self._conclude()
            try:
                for folder in (self._new, self._old, self._gone):
                    folder.mkdir(parents=True)
                yield
            finally:
                self._undo_uncommitted()
                with suppress(OSError, StokerError):  # the outcome stands, and the next change clears up
                    self._clear()

    @contextmanager
    def _turn(self, *, waits: bool) -> Iterator[None]:
        import filelock

        lock = filelock.FileLock(f"{self._database.path}-lock")
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.5 if waits else 0)
            except filelock.Timeout:
                if not waits:
                    raise
                stop_if_cancelled()
        try:
            yield
        finally:
            lock.release()

    def _conclude(self) -> None:
        if os.path.lexists(self._pending):
            self._database.settle()
            self._undo_uncommitted()
            self._clear()

    def _clear(self) -> None:
        self._database.flush()  # a power cut must not undo a commit once the earlier file is dropped
        shutil.rmtree(self._pending)

    def _undo_uncommitted(self) -> None:
        """Makes the files agree with the index. It may be killed at any point, and run again."""
        for aside in [*self._old.glob("*"), *self._gone.glob("*")]:
            path = self.folder / aside.name
            with self._database.reading() as db:
                record = store.record_at(db, path)
            if aside.parent == self._gone:
                is_committed = record is None
            else:
                is_committed = record is not None and path.is_file() and digest_of(path) == record.digest
            if is_committed:
                continue
            if aside.stat().st_size:
                _move(aside, path)
            else:
                path.unlink(missing_ok=True)


def _read(new: Path, path: Path) -> Document:
    """As if the file were at `path` already."""
    try:
        document = read_document(new)
    except StokerError as error:
        raise InputError(str(error).replace(str(new), path.name)) from None
    except Exception as error:
        raise InputError(f"{path.name} cannot be read: its reader failed ({error!r:.200}).") from None
    return Document(document.blocks, tuple(note.replace(str(new), str(path)) for note in document.warnings))


def _move(source: Path, target: Path) -> None:
    deadline = time.monotonic() + _IN_USE_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)
