"""A library that is read without locks, or across a fork, while it is in use."""

import os
import subprocess
import sys

import pytest

from stoker import Library
from stoker.library.search import catalog

# Forks while a thread is in a search, which ends during the fork's wait or only after it.
FORKING = """
import os, signal, sys, threading, stoker
from stoker.library import forking
from stoker.library import store
library, inside, go = stoker.Library(sys.argv[1], None, None), threading.Event(), threading.Event()
passages, found = store.passages, []
def held(*arguments):
    inside.set(), go.wait()
    return passages(*arguments)
store.passages = held
thread = threading.Thread(target=lambda: found.extend(library.search("boiler")))
thread.start(), inside.wait()
forking._PATIENCE = float(sys.argv[2])
if forking._PATIENCE:
    os.register_at_fork(before=go.set)
if os.fork() == 0:
    signal.alarm(100)
    store.passages = passages
    try:
        with library:
            print(len(library.search("boiler")), library.uploads.put("b.txt", b"A boiler.").passages)
    except stoker.StokerError as error:
        print("forked" in str(error) and "refused")
    sys.exit()
status = os.wait()[1]
go.set(), thread.join()
print(status, len(found), len(library.search("boiler")))
"""


@pytest.fixture
def path(tmp_path):
    with Library(tmp_path / "library.db", None, None) as library:
        library.uploads.put("a.txt", b"The boiler is hot.")
    return library.path


@pytest.mark.skipif(sys.platform == "win32", reason="it has no fork")
@pytest.mark.parametrize(("patience", "expected"), [("100", "1 1\n0 1 2\n"), ("0", "refused\n0 1 1\n")])
def test_a_child_that_is_forked_during_a_search_works_or_raises(path, patience, expected):
    done = subprocess.run([sys.executable, "-c", FORKING, path, patience], capture_output=True, text=True)
    assert done.stdout == expected, done.stderr


@pytest.mark.filterwarnings("error::stoker.StokerWarning")
@pytest.mark.parametrize("step", ["_load", "_sample"])
def test_an_owner_who_writes_in_the_middle_of_a_read_only_search(path, monkeypatch, step):
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
        reader = Library(path, None, None)
    original = getattr(catalog.Catalog, step)

    def interrupted(*arguments):
        monkeypatch.undo()
        with Library(path, None, None) as owner:
            owner.uploads.delete("a.txt")
            owner.uploads.put(
                "b.txt", b"The boiler is cold.\n\n" + b"Other words fill the file's pages.\n\n" * 999
            )
        original(*arguments)

    monkeypatch.setattr(catalog.Catalog, step, interrupted)
    with reader:
        assert [passage.text.split("\n")[0] for passage in reader.search("boiler")] == ["The boiler is cold."]
