"""The library's file: its schema, its transactions, and SQLite's errors as sentences."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from stoker.errors import InputError, StokerError, UnsupportedError
from stoker.library import forking, store
from stoker.library.index import moving

_Result = TypeVar("_Result")

APPLICATION_ID = int.from_bytes(b"Stkr")
SCHEMA_VERSION = 1
_WAIT_SECONDS = 120
_TRIES = 40  # of a read-only library that fails while nothing changes, each after a pause
_PAUSE_SECONDS = 0.025
_FORMAT = "SELECT * FROM pragma_application_id, pragma_user_version"

# A passage never changes and its id is never used again, so an index in memory catches up by id. What a
# search scans is kept apart from the text, in `measures`. The table `home` comes with the first write.
_SCHEMA = (
    """CREATE TABLE state (
        revision INTEGER NOT NULL,  -- counts the writes
        removals INTEGER NOT NULL,  -- counts the documents whose passages were deleted
        generation INTEGER NOT NULL,  -- counts the embedders
        embedder BLOB, is_default INTEGER, probe BLOB  -- its name, and its float32 vector of a fixed text
    )""",
    "INSERT INTO state VALUES (0, 0, 0, NULL, NULL, NULL)",
    """CREATE TABLE documents (
        id INTEGER PRIMARY KEY, path BLOB NOT NULL UNIQUE, size INTEGER NOT NULL,
        stamp TEXT NOT NULL, device TEXT NOT NULL, digest BLOB NOT NULL,
        recipe TEXT NOT NULL,  -- the versions of the readers and the terms
        generation INTEGER NOT NULL,  -- of the embedder that it was split for, or below 1 for none
        warnings TEXT NOT NULL  -- JSON
    )""",
    "CREATE INDEX documents_by_digest ON documents (digest)",
    "CREATE INDEX documents_by_generation ON documents (generation)",
    """CREATE TABLE passages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, document INTEGER NOT NULL, text TEXT NOT NULL,
        page INTEGER, first_line INTEGER, last_line INTEGER, heading TEXT
    )""",
    "CREATE INDEX passages_by_document ON passages (document)",
    """CREATE TABLE measures (
        passage INTEGER PRIMARY KEY, document INTEGER NOT NULL, length INTEGER NOT NULL,  -- in terms
        vector BLOB  -- int8, of any norm
    )""",
    "CREATE VIRTUAL TABLE keywords USING fts5 (terms, tokenize = ascii, columnsize = 0)",
    "CREATE VIRTUAL TABLE occurrences USING fts5vocab (keywords, instance)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)


class LibraryLost(StokerError):
    """The file that was opened is no longer there."""


class _Mark(NamedTuple):
    """What the file itself says, without its log."""

    revision: int
    identity: bytes | None


class Database:
    """One connection reads and one writes, each for a thread at a time. Neither waits for the other."""

    def __init__(self, path: Path) -> None:
        self.path = path = Path(os.path.realpath(path))
        self._locks = {False: threading.RLock(), True: threading.RLock()}
        self._connections: dict[bool, sqlite3.Connection] = {}
        self._closed = self._is_lost = False
        self._status: os.stat_result | None = None  # of the file, when it was last looked at
        self._mark = _Mark(-1, None)
        self.epoch = 0  # when it changes, whatever was kept from earlier reads is void
        forking.databases.add(self)
        try:
            if path.is_dir():
                raise InputError(f"{path} is a folder. A library is one file, such as {path.name}.db.")
            path.parent.mkdir(parents=True, exist_ok=True)
            self.is_read_only = path.exists() and not all(
                os.access(at, os.W_OK) for at in (path, path.parent)
            )
            self._prepare()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise InputError(f"The library {path} cannot be opened: {error.strerror}.") from None
            raise

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """All that is read in the block is of one moment. For a library that may be read-only, use `read`."""
        with self._transaction(writes=False) as connection:
            yield connection

    def read(self, work: Callable[[sqlite3.Connection], _Result]) -> _Result:
        """`work` sees one moment, and may be run again to that end."""
        if not self.is_read_only:
            with self.reading() as connection:
                return work(connection)
        # With no log beside the file, one who cannot write can take no lock that the owner would heed.
        deadline, tries = time.monotonic() + _WAIT_SECONDS, 0
        with self._locks[False]:
            while True:
                before = self._moment()
                try:
                    with self._transaction(writes=False, unlocked=before is not None) as connection:
                        result = work(connection)
                    if before is None or self._moment() == before:
                        return result
                    if time.monotonic() > deadline:
                        raise StokerError(f"The library {self.path} changes too often to be read. Try again.")
                except Exception:
                    self.epoch += 1
                    tries += self._moment() == before
                    if self._closed or tries > _TRIES or time.monotonic() > deadline:
                        raise
                    time.sleep(_PAUSE_SECONDS)
                self.epoch += 1

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        self.check_writable()
        with self._transaction(writes=True) as connection:
            moving.settle(connection, self.path)
            yield connection
            connection.execute("UPDATE state SET revision = revision + 1")

    def settle(self) -> None:
        """After this, documents can be looked up by the paths that they have now."""
        if self.read(store.home) != os.fsencode(self.path):
            with self.writing():
                pass

    def flush(self) -> None:
        """Moves the log into the file, and both onto the disk, as far as other readers let it at once."""
        with self._locks[True], self._explaining():
            self._check_file()
            with closing(self._connect(seconds=0.1)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            self._check_file()

    def purge(self) -> None:
        """Leaves no word of deleted documents in the keyword index or the log.

        FTS5's own secure-delete would make the file unreadable for SQLite before 3.42.
        """
        with self._transaction(writes=True) as connection:
            connection.execute("INSERT INTO keywords (keywords) VALUES ('optimize')")
        self.flush()

    def check_writable(self) -> None:
        if self.is_read_only:
            raise InputError(f"The library {self.path} or its folder is read-only. It can only be searched.")
        with self._explaining():
            self._check_file()

    def disconnect(self) -> None:
        for writes, lock in self._locks.items():
            with lock:
                if connection := self._connections.pop(writes, None):
                    connection.close()

    def close(self) -> None:
        self._closed = True
        self.disconnect()

    def damaged(self, cause: object) -> StokerError:
        return InputError(
            f"The library {self.path} is damaged ({cause}). Restore a copy, or delete it and index again."
        )

    def _prepare(self) -> None:
        if not self.read(self._is_blank):
            return
        self.check_writable()
        with self._explaining(), closing(self._connect()) as connection:
            _use_log(connection)
        with self._transaction(writes=True) as connection:
            if self._is_blank(connection):  # another process may have come first
                for statement in _SCHEMA:
                    connection.execute(statement)
                store.set_home(connection, self.path)
        self.flush()

    def _is_blank(self, connection: sqlite3.Connection) -> bool:
        """Refuses a file that is neither blank nor a library that this release reads."""
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        # SQLite takes a file of one byte for an empty one.
        if (application, version, tables) == (0, 0, 0) and self.path.stat().st_size != 1:
            return True
        if application != APPLICATION_ID:
            raise self._foreign()
        if version > SCHEMA_VERSION:
            raise UnsupportedError(
                f"The library {self.path} has version {version}, and this release reads up to version "
                f"{SCHEMA_VERSION}. Upgrade Stoker."
            )
        return False

    def _foreign(self) -> StokerError:
        return InputError(f"{self.path} is not a Stoker library. Name a library, or a new file for one.")

    def _moment(self) -> tuple[int, int, int, _Mark | None] | None:
        """It differs after any write. None while there is a log, by which SQLite keeps readers safe."""
        with suppress(OSError):
            status, mark = self.path.stat(), self._read_mark()
            if not Path(f"{self.path}-wal").exists():
                return status.st_ino, status.st_size, status.st_mtime_ns, mark
        return None

    def _read_mark(self) -> _Mark | None:
        """None if that cannot be told, as while another process writes the file."""
        try:
            with closing(self._connect(unlocked=True)) as connection:
                if connection.execute(_FORMAT).fetchone() != (APPLICATION_ID, SCHEMA_VERSION):
                    return _Mark(-1, None)
                return _Mark(store.state(connection).revision, store.identity(connection))
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", None)
            return _Mark(-1, None) if code == sqlite3.SQLITE_NOTADB else None

    def _check_file(self) -> None:
        """SQLite goes on with a file that was deleted or replaced, and what it then writes is lost."""
        if self._closed:
            raise InputError(f"The library {self.path} is closed.")
        seen, earlier = self._status, self._mark  # taken first, for another thread may look meanwhile
        try:
            status = self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            if seen is None:
                return
            raise self._lost() from None
        is_other = seen is not None and not os.path.samestat(seen, status)
        if not seen or is_other or (seen.st_size, seen.st_mtime_ns) != (status.st_size, status.st_mtime_ns):
            mark = self._read_mark() or earlier
            # One that is overwritten in place keeps its inode.
            is_other |= mark.revision < earlier.revision or earlier.identity not in (None, mark.identity)
            self._is_lost |= is_other and not self.is_read_only  # a reader opens the file anew each time
            self._mark, self._status = mark, status
            self.epoch += is_other
        if self._is_lost:
            raise self._lost()

    def _lost(self) -> LibraryLost:
        return LibraryLost(
            f"The library {self.path} was deleted, moved or replaced while it was open. "
            "Open it again, or restart the server."
        )

    def _connect(self, *, unlocked: bool = False, seconds: float = _WAIT_SECONDS) -> sqlite3.Connection:
        address = self.path.as_uri().replace(
            "file://", "file:////" if self.path.drive[:2] == "\\\\" else "file://"
        )
        if unlocked or self.is_read_only:
            address += "?mode=ro&immutable=1" if unlocked else "?mode=ro"
        connection = sqlite3.connect(
            address, timeout=seconds, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            connection.execute("PRAGMA synchronous = NORMAL")  # with a log, safe from a kill and never torn
            connection.execute("PRAGMA secure_delete = ON")  # or deleted text stays in the free pages
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def _transaction(self, *, writes: bool, unlocked: bool = False) -> Iterator[sqlite3.Connection]:
        with self._locks[writes], self._explaining():
            self._check_file()
            if writes not in self._connections:
                self._connections[writes] = self._connect(unlocked=unlocked)
            connection, revision = self._connections[writes], self._mark.revision
            try:
                with connection:
                    connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                    if (
                        revision >= 0
                        and not self.is_read_only
                        and store.state(connection).revision < revision
                    ):
                        self._is_lost = True  # a later copy has been written over it
                        raise self._lost()
                    yield connection
                    if writes:
                        self._check_file()
            finally:
                if self.is_read_only:  # its owner may write to it later
                    self._connections.pop(writes).close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if isinstance(error, sqlite3.ProgrammingError):
                raise
            if code == sqlite3.SQLITE_NOTADB:
                raise self._foreign() from None
            if "no such module" in str(error):
                raise UnsupportedError(
                    "This Python's SQLite lacks FTS5. Use another build of Python."
                ) from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
                raise self.damaged(error) from None
            if code == sqlite3.SQLITE_CANTOPEN:
                raise InputError(
                    f"The library {self.path} cannot be opened. Check its permissions and its folder's."
                ) from None
            advice = (
                "Try again" if code == sqlite3.SQLITE_BUSY else "Check that its disk is there and has room"
            )
            raise StokerError(
                f"The library {self.path} cannot be used: {error}. {advice}: finished documents are kept."
            ) from None


def _use_log(connection: sqlite3.Connection) -> None:
    """With a write-ahead log, searches go on during indexing. SQLite does not wait for this one lock."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
