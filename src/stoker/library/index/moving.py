"""Documents that have moved together with their library.

Paths are stored absolute, with the place where the library then lay. So a library may also move alone.
"""

import functools
import ntpath
import os
import posixpath
import re
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection

from stoker.library import store
from stoker.library.index.walking import digest_of, is_gone
from stoker.library.store import Record

_UPLOADS = ".documents"


def uploads_of(library: Path) -> Path:
    return Path(os.path.realpath(f"{library}{_UPLOADS}"))


def located(record: Record, home: bytes | None, library: Path) -> Path:
    """Where a document is, if its library lay at `home` when it was last written."""
    return record.path if home == os.fsencode(library) else _followed(record, home, library)


def settle(db: Connection, library: Path, *, always: bool = False) -> None:
    """Stores the places that the documents have now. `always` finds uploads that came after their library."""
    if (home := store.home(db)) == os.fsencode(library) and not always:
        return
    ids = [id for (id,) in db.execute("SELECT id FROM documents")]
    for id in ids:
        (record,) = store.records(db, "id = ?", id)
        if (path := _followed(record, home, library)) == record.path:
            continue
        if store.record_at(db, path) is None:
            store.relocate(db, id, record, path)
        elif is_gone(record):
            store.delete_by_id(db, id)
    store.set_home(db, library)


def _followed(record: Record, home: bytes | None, library: Path) -> Path:
    *_, folder, name = "", *re.split(r"[\\/]", str(record.path))  # it may come from another system
    is_upload = folder.endswith(_UPLOADS) and name not in ("", "..")
    path = uploads_of(library) / name if is_upload else _beside(record.path, home, library)
    if path != record.path:
        with suppress(OSError):
            if not record.path.is_file():
                if path.is_file() or folder == f"{library.name}{_UPLOADS}":
                    return path
            elif path.is_file() and (digest_of(path) == record.digest or _is_copy(record.path, path, home)):
                return path  # both were copied
    return record.path


def _is_copy(original: Path, path: Path, home: bytes | None) -> bool:
    """Whether a file came with a copy of the library, though it may have been edited since.

    A namesake in an unrelated folder has not most of the original's neighbours.
    """
    if home is None or not os.path.lexists(home):
        return False
    return _has_most_names(original.parent, path.parent, path.parent.stat().st_mtime_ns)


@functools.lru_cache(64)  # or each of a folder's files would list it
def _has_most_names(original: Path, folder: Path, _changed: int) -> bool:
    names = {each.name for each in original.iterdir()}
    return 2 * len(names & {each.name for each in folder.iterdir()}) > len(names)


def _beside(path: Path, home: bytes | None, library: Path) -> Path:
    """The place that is to `library` as `path` is to `home`."""
    if home is None or home == os.fsencode(library):
        return path
    system = posixpath if home.startswith(b"/") else ntpath
    try:
        steps = system.relpath(path.as_posix(), system.dirname(os.fsdecode(home))).split(system.sep)
    except ValueError:  # on another drive
        return path
    return Path(os.path.normpath(library.parent.joinpath(*steps)))
