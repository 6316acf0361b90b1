"""The library's file: its versions, its faults, and those who share it."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support.paths import TESTS
from support.processes import STOKER, stoker

from stoker import InputError, Library, UnsupportedError

VERSION_1 = TESTS / "golden" / "library" / "version-1.db"
pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be reached")  # the files of VERSION_1
# Stops for good inside the transaction of its sixth document.
STUCK_INDEXER = """
import sys, stoker
from stoker.library import store
put = store.put
def stuck(db, record, entries):
    put(db, record, entries)
    if record.path.stem == "05":
        print(flush=True)
        sys.stdin.read()
store.put = stuck
stoker.Library(sys.argv[1], None, None).add(sys.argv[2])
"""


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(VERSION_1, tmp_path / "a #1?%20.db".replace("?", "?" * (os.name != "nt"))))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "notes").mkdir()
    for number in range(40):
        (tmp_path / "notes" / f"{number:02}.txt").write_text(f"Boiler b{number} is inspected every spring.")
    return tmp_path / "notes"


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def test_version_1_stays_readable(path):
    with Library(path, None, None) as library:
        (passage,) = library.search("greasing")
        assert (passage.source, passage.heading, passage.lines) == ("/notes/manual.md", "Valves", (1, 3))
    with Library(path, reranker=None) as library:  # it knows its embedder, and its vectors serve
        assert "coal" in library.search("fuel delivery")[0].text


def test_a_newer_library_is_refused(path):
    execute(path, "PRAGMA user_version = 2")
    with pytest.raises(UnsupportedError, match=r"version 2.*Upgrade"):
        Library(path)


@pytest.mark.parametrize("content", [b"x", b"My notes.\n" * 99, None], ids=["byte", "text", "database"])
def test_a_foreign_file_is_refused_and_left_alone(tmp_path, content):
    path = tmp_path / "other.db"
    path.write_bytes(content) if content else execute(path, "CREATE TABLE mine (value)")
    before = path.read_bytes()
    with pytest.raises(InputError, match="not a Stoker library"):
        Library(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize("damage", ["cut", "overwritten", "DELETE FROM passages", "DELETE FROM state"])
def test_a_damaged_library_is_named(path, damage):
    whole = path.read_bytes()
    if damage.startswith("DELETE"):
        execute(path, damage)
    else:
        path.write_bytes(whole[:8192] + b"\xff" * (len(whole) - 8192) * (damage != "cut"))
    with pytest.raises(InputError, match="is damaged"), Library(path, None, None) as library:
        library.search("valve")


def test_a_read_only_library_is_searched(path, folder, monkeypatch):
    before = sorted(path.parent.iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
        reader = Library(path, None, None)
    assert len(reader.search("valve")) == 1
    with pytest.raises(InputError, match="read-only"):
        reader.add(folder)
    assert sorted(path.parent.iterdir()) == before
    with Library(path, None, None) as owner:
        owner.add(folder / "07.txt")
        assert len(reader.search("b7")) == 1
    reader.close()
    with pytest.raises(InputError, match="closed"):
        reader.search("valve")


def test_a_killed_run_keeps_its_finished_documents(tmp_path, folder):
    with Library(tmp_path / "library.db", None, None) as library:
        assert library.search("boiler") == []
        command = [sys.executable, "-c", STUCK_INDEXER, library.path, folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as indexer:
            try:
                assert indexer.stdout.readline()
                assert len(library.search("boiler", 99)) == 5
            finally:
                indexer.kill()
        report = library.add(folder)
        assert (report.unchanged, report.added, len(library.search("boiler", 99))) == (5, 35, 40)
    assert execute(library.path, "PRAGMA integrity_check") == [("ok",)]


def test_two_indexers_make_one_library(tmp_path, folder):
    path = tmp_path / "library.db"
    indexers = [subprocess.Popen([*STOKER, "index", "-l", path, "--keyword-only", folder]) for _ in range(2)]
    assert [indexer.wait() for indexer in indexers] == [0, 0]
    with Library(path, None, None) as library:
        assert len(library.documents()) == len(library.search("boiler", 99)) == 40


def test_threads_index_and_search_together(tmp_path, folder):
    with Library(tmp_path / "library.db", None, None) as library, ThreadPoolExecutor(4) as pool:

        def visit(number):
            path = folder / f"{number:02}.txt"
            library.add(path)
            found = [passage.source for passage in library.search(f"b{number}")]
            return found == [str(path)] and library.remove(path) == 1 and not library.search(f"b{number}")

        assert all(pool.map(visit, range(40)))


def test_the_commands(tmp_path, folder):
    at = ["--library", str(tmp_path / "new" / "library.db")]
    assert "There is no library" in stoker("search", *at, "boiler").stderr
    (folder / "bad.pdf").write_text("no PDF")
    (folder / "a.raw").write_text("")
    (folder / "odd.md").write_text("# Gauges\n\nThe gauge reads high.")
    done = stoker("index", *at, "--keyword-only", str(folder))
    assert (done.returncode, done.stdout.split(".")[0]) == (1, "Files: 41 added, 1 failed, 1 skipped")
    assert "bad.pdf" in done.stderr
    assert "a.raw (.raw)" in done.stderr
    assert (
        f"1. {folder / 'odd.md'}, lines 1-3, Gauges"
        in stoker("search", *at, "--keyword-only", "gauge").stdout
    )
    found = stoker("search", *at, "--keyword-only", "--json", "-k", "2", "boiler", "b7").stdout.splitlines()
    assert [json.loads(line)["source"] for line in found] == [str(folder / "07.txt"), str(folder / "00.txt")]
    assert "odd.md" in stoker("search", *at, "--keyword-only", stdin=b"gauge\n").stdout
    (folder / "odd.md").write_text("# Gauges\n\nThe gauge reads low.")
    stale = stoker("search", *at, "--keyword-only", "gauge")
    assert (stale.stdout, "odd.md has changed" in stale.stderr) == ("", True)
    assert stoker("index", *at, "--remove", str(folder)).stdout == "Files: 41 removed.\n"


def test_keywords_alone_import_no_llvm(tmp_path, folder):
    program = (
        "import sys, stoker; library = stoker.Library(sys.argv[1], None, None); library.add(sys.argv[2]); "
        "assert library.search('boiler'); assert not {'llvmlite', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "library.db", folder], check=True)
