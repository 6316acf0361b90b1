"""An upload and its index entry change together, and a library follows its files wherever they are moved."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from support.paths import TESTS

from stoker import InputError, Library, StokerError
from stoker.cancel import Cancelled, cancelled_by
from stoker.library import store
from stoker.library.database import Database, LibraryLost
from stoker.library.index import uploads
from stoker.server.errors import ApiError
from stoker.server.shelf import Shelf

pytestmark = pytest.mark.filterwarnings("error::stoker.StokerWarning")
OLD, NEW, RENT = (
    b"The ferry takes 40 cars.",
    b"The ferry takes 90 cars.",
    b"# Rent\n\nThe rent is due on Friday.",
)
# Made by the first release, with OLD and RENT uploaded to /tmp/served/notes.db.
VERSION_1 = TESTS / "golden" / "library" / "version-1-uploads.db"
# Ends without any clean-up, just before its nth change to a file.
DYING = """
import os, sys, stoker
library, left = stoker.Library(sys.argv[1], None, None), int(sys.argv[2])
def count(event, _):
    global left
    if event in ("os.rename", "os.remove", "shutil.rmtree") and (left := left - 1) < 0:
        os._exit(9)
commit = stoker.library.index.uploads._move
def move(*paths):
    commit(*paths)
    count("os.rename", None)
stoker.library.index.uploads._move = move
sys.addaudithook(count)
library.uploads.put("ferry.txt", sys.argv[3].encode()) if sys.argv[3] else library.uploads.delete("ferry.txt")
"""


@pytest.fixture(autouse=True)
def without_models(monkeypatch):
    monkeypatch.setattr("stoker.Library", lambda path, **options: Library(path, None, None, **options))


@pytest.fixture
def shelf(tmp_path):
    shelf = Shelf(tmp_path / "here" / "notes.db", 1, 4)
    with shelf.library:
        shelf.put("ferry.txt", OLD)
        yield shelf


def state(library):
    """What the folder holds, hidden files included, and what the index says of the ferry."""
    folder = library.uploads.folder
    files = {path.name: path.is_file() and path.read_bytes() for path in folder.glob("*")}
    with closing(sqlite3.connect(library.path)) as db:
        return files, [
            text.encode() for (text,) in db.execute("SELECT text FROM passages WHERE text LIKE '%ferry%'")
        ]


def holding(content):
    return ({"ferry.txt": content}, [content]) if content else ({}, [])


@pytest.mark.parametrize("name", ["ferry.txt", "other.txt"])
def test_a_client_that_leaves_changes_nothing(shelf, name):
    (left := threading.Event()).set()
    with cancelled_by(left), pytest.raises(Cancelled):
        shelf.put(name, NEW)
    assert state(shelf.library) == holding(OLD)


@pytest.mark.parametrize(
    "change", [("put", "ferry.txt", NEW), ("put", "b.txt", NEW), ("delete", "ferry.txt")]
)
def test_a_transaction_that_fails_at_its_end_changes_nothing(shelf, change):
    with closing(sqlite3.connect(shelf.library.path)) as db:
        db.execute("CREATE TRIGGER t BEFORE UPDATE OF revision ON state BEGIN SELECT RAISE(ABORT, 'no'); END")
    with pytest.raises(StokerError):
        getattr(shelf, change[0])(*change[1:])
    assert state(shelf.library) == holding(OLD)


def test_a_file_that_another_program_holds_open_changes_nothing(shelf, monkeypatch):
    def replace(source, target):
        raise PermissionError(13, "in use")

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(uploads, "_IN_USE_SECONDS", 0)
    for change in (lambda: shelf.put("ferry.txt", NEW), lambda: shelf.delete("ferry.txt")):
        with pytest.raises(ApiError, match="another program has it open"):
            change()
        assert state(shelf.library) == holding(OLD)


@pytest.mark.parametrize(
    ("before", "after"), [(OLD, NEW), (b"", NEW), (OLD, b"")], ids=["over", "new", "delete"]
)
def test_a_kill_at_any_step_leaves_one_version_and_no_copies(tmp_path, before, after):
    outcomes = []
    for step in range(99):
        path = tmp_path / str(step) / "notes.db"
        with Library(path, None, None) as library:
            if before:
                library.uploads.put("ferry.txt", before)
        status = subprocess.run([sys.executable, "-c", DYING, path, str(step), after.decode()]).returncode
        with Library(path, None, None) as library:
            outcomes.append([holding(before), holding(after)].index(state(library)))
        if status != 9:
            break
    assert status == 0
    assert outcomes == sorted(outcomes)
    assert {0, 1} == set(outcomes[:-1])


def test_another_process_neither_ends_an_upload_nor_sees_half_of_it(shelf, monkeypatch):
    move, seen = uploads._move, []

    def watched(*paths):
        move(*paths)
        with Library(shelf.library.path, None, None) as other:
            seen.extend(passage.text.encode() for passage in other.search("ferry"))

    monkeypatch.setattr(uploads, "_move", watched)
    shelf.put("ferry.txt", NEW)
    assert (seen, state(shelf.library)) == ([OLD, OLD], holding(NEW))


def test_a_search_that_an_upload_overtakes_gives_the_new_text(shelf, monkeypatch):
    sources = shelf.library._sources

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        shelf.put("ferry.txt", NEW)
        return sources.current(*arguments, **options)

    monkeypatch.setattr(sources, "current", overtaken)
    assert [passage.text.encode() for passage in shelf.library.search("ferry")] == [NEW]


def test_the_copies_that_an_earlier_release_left_are_removed(shelf):
    beside = shelf.library.path.parent
    for folder in (".upload-k3_x9a0b", ".upload-mine"):
        (beside / folder).mkdir()
        (beside / folder / "a.txt").write_bytes(NEW)
    (shelf.library.uploads.folder / ".ferry.txt.0a1b2c3d.partial").write_bytes(NEW)
    Shelf(shelf.library.path, 1, 4).library.close()
    assert state(shelf.library) == holding(OLD)
    assert [path.parent.name for path in beside.glob(".upload-*/*")] == [".upload-mine"]


@pytest.mark.parametrize(
    "name",
    [
        "\u0958" * 70 + ".txt",
        "a.txt.",
        "a.txt ",
        "NUL .txt",
        "com².md",
        "CONOUT$.txt",
        "aux.a.txt",
        "a:b.txt",
    ],
    ids=lambda name: ascii(name[:12]),
)
def test_a_name_that_some_system_cannot_hold_is_refused(shelf, name):
    for change in (lambda: shelf.put(name, NEW), lambda: shelf.delete(name)):
        with pytest.raises(ApiError, match="no plain file name") as refusal:
            change()
        assert refusal.value.status == 400


def test_a_stored_name_that_is_now_refused_can_be_deleted(shelf):
    shelf.library.uploads.put("\u0915\u093c" * 40 + ".txt", RENT)
    shelf.delete("\u0958" * 40 + ".txt")
    assert state(shelf.library) == holding(OLD)


def test_a_name_that_the_disk_takes_for_another_loses_nothing(shelf, monkeypatch):
    folder = shelf.library.uploads.folder
    if not (folder / "Ferry.txt").exists():  # as a disk that ignores case would show it
        os.link(folder / "ferry.txt", folder / "Ferry.txt")
        monkeypatch.setattr(os, "listdir", lambda _: ["ferry.txt"])
    with pytest.raises(InputError, match="ignore case"):
        shelf.put("Ferry.txt", NEW)
    with pytest.raises(ApiError, match="No document"):
        shelf.delete("Ferry.txt")
    assert (folder / "Ferry.txt").read_bytes() == OLD


def test_an_upload_costs_the_same_in_a_larger_library(tmp_path, monkeypatch):
    work, connect = [], Database._connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: work.append("sql"), 1)
        return connection

    def cost(count):
        with Library(tmp_path / f"{count}.db", None, None) as library, library._database.writing() as db:
            library.uploads.folder.mkdir()
            for number in range(count):
                (path := library.uploads.folder / f"{number}.txt").touch()
                entry = store.Entry(store.Piece(f"Boiler {number}"), f"boiler {number}", None)
                store.put(db, store.Record(path, 1, "", "", str(number).encode()), [entry])
        shelf = Shelf(library.path, 1, 4)
        with shelf.library, monkeypatch.context() as patch:
            shelf.put("ferry.txt", OLD)
            shelf.library._database.disconnect()
            patch.setattr(Database, "_connect", counting)
            work.clear()
            sys.setprofile(lambda *_: work.append("python"))
            try:
                shelf.put("ferry.txt", NEW), shelf.put("rent.md", RENT), shelf.delete("rent.md")
            finally:
                sys.setprofile(None)
        return work.count("sql"), work.count("python")

    assert all(0 < large < 1.3 * small for small, large in zip(cost(100), cost(1000), strict=True))


def works_in_full(path):
    shelf = Shelf(path, 1, 4)
    with shelf.library:
        assert {"ferry.txt", "rent.md"} <= {document["name"] for document in shelf.documents()}
        count = len(shelf.documents())
        shelf.put("ferry.txt", NEW)
        shelf.delete("rent.md")
        assert (state(shelf.library), len(shelf.documents())) == (holding(NEW), count - 1)


def sources(library):
    found = sorted(passage.source for passage in library.search("ferry rent coal"))
    assert found == sorted(document.source for document in library.documents())
    return found


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_library_is_carried_with_its_uploads_and_the_folders_beside_it(shelf, tmp_path, carry):
    shelf.put("rent.md", RENT)
    for folder in (tmp_path / "here" / "notes", tmp_path / "far"):
        folder.mkdir()
        (folder / "coal.txt").write_text("The coal is late.")
        shelf.library.add(folder)
    shelf.library.close()
    there = Path(carry(tmp_path / "here", tmp_path / "there"))
    for end in ("", ".documents"):
        (there / f"notes.db{end}").rename(there / f"work.db{end}")
    places = ("far/coal.txt", "there/notes/coal.txt", "there/work.db.documents/ferry.txt")
    expected = [str(tmp_path / place) for place in (*places, "there/work.db.documents/rent.md")]
    with Library(there / "work.db", None, None) as library:
        assert sources(library) == expected
        assert library.add(there / "notes").unchanged == 1
        assert sources(library) == expected
    works_in_full(there / "work.db")
    if carry is shutil.copytree:
        assert state(shelf.library) == ({"ferry.txt": OLD, "rent.md": RENT}, [OLD])


def test_a_copy_follows_a_document_that_was_edited_before_it_was_first_opened(shelf, tmp_path):
    notes = tmp_path / "here" / "notes"
    notes.mkdir()
    (notes / "coal.txt").write_text("The coal costs 9 euros.")
    shelf.library.add(notes)
    shelf.library.close()
    there = Path(shutil.copytree(tmp_path / "here", tmp_path / "there"))
    (there / "notes" / "coal.txt").write_text("The coal costs 12 euros.")
    with Library(there / "notes.db", None, None) as library:
        with pytest.warns(UserWarning, match="has changed"):
            assert not library.search("coal")
        assert library.add(there / "notes").changed == 1
        assert [passage.text for passage in library.search("coal")] == ["The coal costs 12 euros."]


def test_a_namesake_beside_a_copy_is_not_taken_for_the_document(shelf, tmp_path):
    for folder, names in (("here", ["coal.txt", "oil.txt"]), ("there", ["coal.txt", "gas.txt"])):
        (tmp_path / folder / "notes").mkdir(parents=True)
        for name in names:
            (tmp_path / folder / "notes" / name).write_text(f"The ferry has {name} {folder}.")
    shelf.library.add(tmp_path / "here" / "notes")
    before = sources(shelf.library)
    shelf.library.close()
    with Library(shutil.copy(shelf.library.path, tmp_path / "there"), None, None) as library:
        assert sources(library) == before


def test_a_library_moved_alone_keeps_its_documents_until_they_follow(shelf, tmp_path):
    shelf.put("rent.md", RENT)
    before = sources(shelf.library)
    shelf.library.close()
    path = shelf.library.path.rename(tmp_path / "notes.db")
    with Library(path, None, None) as library:
        library.add()
        assert sources(library) == before
    shelf.library.uploads.folder.rename(tmp_path / "notes.db.documents")
    works_in_full(path)


@pytest.mark.parametrize("origin", ["/tmp/served/notes.db.documents/", "D:\\served\\old.db.documents\\"])
def test_uploads_of_the_first_release_open_whole_after_a_move(tmp_path, monkeypatch, origin):
    path, folder = Path(shutil.copy(VERSION_1, tmp_path / "notes.db")), tmp_path / "notes.db.documents"
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE documents SET path = CAST(? || substr(path, 32) AS BLOB)", (origin,))
    folder.mkdir()
    (folder / "ferry.txt").write_bytes(OLD), (folder / "rent.md").write_bytes(RENT)
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)
        with Library(path, None, None) as read_only:
            assert sources(read_only) == [str(folder / "ferry.txt"), str(folder / "rent.md")]
    works_in_full(path)


@pytest.mark.parametrize("fate", ["deleted", "replaced", "overwritten", "restored", "advanced", "emptied"])
def test_a_library_that_goes_while_it_is_open_takes_no_upload(shelf, tmp_path, fate):
    path, other = shelf.library.path, tmp_path / "other.db"
    if fate in ("deleted", "replaced") and sys.platform == "win32":
        pytest.skip("Windows keeps a file that is open")
    if fate in ("restored", "advanced"):
        shutil.copy(path, other)
    with Library(other, None, None) as library:
        for _ in range(0 if fate == "restored" else 9):
            library.uploads.put("rent.md", RENT)
    shelf.put("ferry.txt", OLD)
    assert len(shelf.documents()) == 1
    content = b"" if fate == "emptied" else other.read_bytes()
    path.unlink() if fate == "deleted" else other.replace(path) if fate == "replaced" else path.write_bytes(
        content
    )
    for use in (lambda: shelf.put("ferry.txt", NEW), lambda: shelf.delete("ferry.txt"), shelf.documents):
        with pytest.raises(LibraryLost, match="deleted, moved or replaced"):
            use()
    shelf.library.close()
    assert (shelf.library.uploads.folder / "ferry.txt").read_bytes() == OLD
    assert not path.exists() if fate == "deleted" else path.read_bytes() == content


@pytest.mark.parametrize("way", ["upload", "remove", "gone"])
def test_no_word_of_a_removed_document_stays_in_the_file(tmp_path, monkeypatch, way):
    connect = sqlite3.connect

    def as_on_windows(*arguments, **options):  # Debian's SQLite erases by default
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA secure_delete = OFF")
        return connection

    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.glob("notes.db*") if path.is_file())

    monkeypatch.setattr(sqlite3, "connect", as_on_windows)
    secret, file = b"The code is zq7xk42w. " * 400, tmp_path / "notes" / "secret.txt"
    file.parent.mkdir()
    with Library(tmp_path / "notes.db", None, None) as library:
        library.uploads.put("ferry.txt", OLD)
        file.write_bytes(secret)
        library.uploads.put(file.name, secret) if way == "upload" else library.add(file.parent)
        library.uploads.put("rent.md", RENT)
        assert b"7xk42w" in stored()
        file.unlink()
        if way == "upload":
            library.uploads.delete(file.name)
        else:
            library.remove(file) if way == "remove" else library.add(file.parent)
        assert b"7xk42w" not in stored()
        assert [found.text for found in library.search("ferry code")] == [OLD.decode()]
