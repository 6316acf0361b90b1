"""The rows of a library. Every function runs inside its caller's transaction."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from sqlite3 import Connection, DatabaseError
from typing import NamedTuple

from stoker.library.document import WHOLE, Part, Piece
from stoker.library.naming import title_of
from stoker.library.passage import Passage


class State(NamedTuple):
    revision: int
    removals: int
    generation: int
    embedder: str | None
    is_default: bool
    probe: bytes | None


class Record(NamedTuple):
    """A row of `documents`."""

    path: Path
    size: int
    stamp: str
    device: str
    digest: bytes
    recipe: str = ""
    generation: int = 0
    warnings: tuple[str, ...] = ()

    def at(self, path: Path) -> "Record":
        notes = tuple(note.replace(shown(self.path), shown(path)) for note in self.warnings)
        return self._replace(path=path, warnings=notes)


class Entry(NamedTuple):
    piece: Piece
    terms: str  # with a space between them
    vector: bytes | None


LACKS_VECTORS = "generation < (SELECT max(generation, 1) FROM state)"
_NOT_TEXT = re.compile(r"[\ud800-\udfff]")
_RECORD = "path, size, stamp, device, digest, recipe, generation, warnings"
_DOCUMENT = "(SELECT id FROM documents WHERE path = ?)"


def shown(path: str | bytes | Path) -> str:
    """Bytes of a name that are not UTF-8 are spelled out, so that it can be printed and sent."""
    return _NOT_TEXT.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", os.fsdecode(path))


def state(db: Connection) -> State:
    if (row := db.execute("SELECT * FROM state").fetchone()) is None:
        raise DatabaseError("its state is missing")
    revision, removals, generation, name, is_default, probe = row
    return State(revision, removals, generation, name and os.fsdecode(name), bool(is_default), probe)


def home(db: Connection) -> bytes | None:
    """The library's own path when it was last written. One from an earlier release has none."""
    if not _has_table(db, "home"):
        return None
    path: bytes | None = db.execute("SELECT max(path) FROM home").fetchone()[0]
    return path


def set_home(db: Connection, library: Path) -> None:
    if home(db) is None:
        db.execute("CREATE TABLE IF NOT EXISTS home (path BLOB NOT NULL, identity BLOB NOT NULL)")
        db.execute("INSERT INTO home VALUES ('', randomblob(16))")
    db.execute("UPDATE home SET path = ?", (os.fsencode(library),))


def identity(db: Connection) -> bytes | None:
    """Only copies of a library share it."""
    return home(db) and db.execute("SELECT identity FROM home").fetchone()[0]


def set_embedder(db: Connection, name: str, is_default: bool, probe: bytes) -> None:
    """Drops every vector of the one before."""
    db.execute("UPDATE measures SET vector = NULL WHERE vector IS NOT NULL")
    db.execute("UPDATE state SET generation = generation + 1, probe = ?", (probe,))
    name_embedder(db, name, is_default)


def name_embedder(db: Connection, name: str, is_default: bool) -> None:
    db.execute("UPDATE state SET embedder = ?, is_default = ?", (os.fsencode(name), is_default))


def records(db: Connection, condition: str, *values: object) -> list[Record]:
    return [
        Record(
            Path(os.fsdecode(path)), size, stamp, device, digest, recipe, generation, tuple(json.loads(notes))
        )
        for path, size, stamp, device, digest, recipe, generation, notes in db.execute(
            f"SELECT {_RECORD} FROM documents WHERE {condition}", values
        )
    ]


def record_at(db: Connection, path: Path) -> Record | None:
    return next(iter(records(db, "path = ?", os.fsencode(path))), None)


def records_under(db: Connection, folder: Path, after: Path | None, count: int) -> list[Record]:
    start = os.fsencode(folder).rstrip(os.sep.encode()) + os.sep.encode()
    end = start[:-1] + bytes([start[-1] + 1])
    low = os.fsencode(after) if after else start
    return records(db, "path > ? AND path < ? ORDER BY path LIMIT ?", low, end, count)


def paths_at(db: Connection, root: Path) -> list[Path]:
    """The document or those under the folder, by its name or as that is shown."""
    found = [
        record.path for record in filter(None, [record_at(db, root), *records_under(db, root, None, -1)])
    ]
    if found or "\\x" not in str(root):
        return found
    paths = (Path(os.fsdecode(path)) for (path,) in db.execute("SELECT path FROM documents"))
    return [path for path in paths if Path(shown(path)).is_relative_to(root)]


def record_of(db: Connection, passage: int) -> Record:
    return records(db, "id = (SELECT document FROM passages WHERE id = ?)", passage)[0]


def has_all(db: Connection, passages: Iterable[int]) -> bool:
    return all(db.execute("SELECT 1 FROM passages WHERE id = ?", (id,)).fetchone() for id in passages)


def documents(db: Connection) -> list[tuple[Record, int]]:
    """Each with its count of passages."""
    counts = db.execute(
        "SELECT (SELECT count(*) FROM passages WHERE document = d.id) FROM documents d ORDER BY id"
    )
    return list(zip(records(db, "1 ORDER BY id"), (count for (count,) in counts), strict=True))


def put(db: Connection, record: Record, entries: Iterable[Entry]) -> None:
    delete(db, record.path)
    values = (os.fsencode(record.path), *record[1:-1], json.dumps(list(map(shown, record.warnings))))
    document = db.execute(f"INSERT INTO documents ({_RECORD}) VALUES (?,?,?,?,?,?,?,?)", values).lastrowid
    for piece, terms, vector in entries:
        row = (document, piece.text, piece.page, *(piece.lines or (None, None)), piece.heading)
        passage = db.execute("INSERT INTO passages VALUES (NULL,?,?,?,?,?,?)", row).lastrowid
        db.execute("INSERT INTO measures VALUES (?,?,?,?)", (passage, document, terms.count(" ") + 1, vector))
        db.execute("INSERT INTO keywords (rowid, terms) VALUES (?, ?)", (passage, terms))
        if piece.part != WHOLE:
            _put_part(db, passage, piece.part)


def _put_part(db: Connection, passage: int | None, part: Part) -> None:
    """The table comes with its first row, so a library without it needs no migration."""
    db.execute(
        "CREATE TABLE IF NOT EXISTS parts (passage INTEGER PRIMARY KEY, "
        "attachment TEXT, slide INTEGER, sheet TEXT, first_row INTEGER, last_row INTEGER)"
    )
    db.execute("INSERT INTO parts VALUES (?,?,?,?,?,?)", (passage, *part[:-1], *(part.rows or (None, None))))


def _part(db: Connection, passage: int) -> Part:
    row = (
        _has_table(db, "parts") and db.execute("SELECT * FROM parts WHERE passage = ?", (passage,)).fetchone()
    )
    return Part(row[1], row[2], row[3], row[4] and row[4:]) if row else WHOLE


def _has_table(db: Connection, name: str) -> bool:
    return db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone() is not None


def restamp(db: Connection, old: Record, new: Record) -> bool:
    """For the same bytes, touched or moved. False if another writer has changed the document."""
    if new.path != old.path and record_at(db, old.path) == old:
        delete(db, new.path)
    notes = json.dumps(old.at(new.path).warnings)
    values = (os.fsencode(new.path), new.stamp, new.device, notes, os.fsencode(old.path), old.digest)
    changed = db.execute(
        "UPDATE OR IGNORE documents SET path = ?, stamp = ?, device = ?, warnings = ? "
        "WHERE path = ? AND digest = ?",
        values,
    )
    return changed.rowcount > 0


def relocate(db: Connection, id: int, old: Record, path: Path) -> None:
    """For a file that came with its library. Its bytes are compared when it is next looked at."""
    device = str(path.stat().st_dev) if path.exists() else old.device
    db.execute(
        "UPDATE documents SET path = ?, stamp = '', device = ?, warnings = ? WHERE id = ?",
        (os.fsencode(path), device, json.dumps(old.at(path).warnings), id),
    )


def delete(db: Connection, path: Path) -> bool:
    found = db.execute("SELECT id FROM documents WHERE path = ?", (os.fsencode(path),)).fetchone()
    if found:
        delete_by_id(db, found[0])
    return found is not None


def delete_by_id(db: Connection, id: int) -> None:
    ids = db.execute("SELECT id FROM passages WHERE document = ?", (id,)).fetchall()
    for table in ("keywords", "measures", "passages", *["parts"] * _has_table(db, "parts")):
        db.executemany(f"DELETE FROM {table} WHERE rowid = ?", ids)
    db.execute("DELETE FROM documents WHERE id = ?", (id,))
    db.execute("UPDATE state SET removals = removals + 1")


def pieces(db: Connection, path: Path) -> list[tuple[Piece, bytes | None]]:
    """A document's passages in order, with their vectors."""
    rows = db.execute(
        "SELECT id, text, page, first_line, last_line, heading, vector FROM passages "
        f"JOIN measures ON passage = id WHERE passages.document = {_DOCUMENT} ORDER BY id",
        (os.fsencode(path),),
    )
    return [
        (Piece(text, page, first and (first, last), heading, _part(db, id)), vector)
        for id, text, page, first, last, heading, vector in rows
    ]


def passages(db: Connection, ids: Sequence[int], scores: Sequence[float]) -> list[Passage]:
    found = []
    for id, score in zip(ids, scores, strict=True):
        text, path, page, first, last, heading, opening = db.execute(
            "SELECT text, path, page, first_line, last_line, heading, "
            "(SELECT text FROM passages WHERE document = documents.id ORDER BY id LIMIT 1) FROM passages "
            "JOIN documents ON documents.id = document WHERE passages.id = ?",
            (id,),
        ).fetchone()
        place = (shown(path), page, first and (first, last), heading)
        found.append(Passage(id, text, *place, score, None, *_part(db, id), title=title_of(opening)))
    return found


def terms(db: Connection, passage: int) -> list[str]:
    (text,) = db.execute("SELECT terms FROM keywords WHERE rowid = ?", (passage,)).fetchone()
    return str(text).split()


def is_near(db: Connection, term: str, passage: int) -> bool:
    """Whether any passage of this one's document has the term."""
    query = (
        "SELECT 1 FROM occurrences CROSS JOIN passages ON passages.id = doc "
        "WHERE term = ? AND document = (SELECT document FROM passages WHERE id = ?) LIMIT 1"
    )
    return db.execute(query, (term, passage)).fetchone() is not None
