"""A library follows its folders. Nothing here needs a model."""

import os
import shutil
import sys

import pytest

from stoker import InputError, Library, StokerWarning
from stoker.library import store
from stoker.library.index import indexing, walking

COAL, VALVE = "The coal arrives on Wednesday.", "Grease the valve every month."


@pytest.fixture
def library(tmp_path):
    with Library(tmp_path / "library.db", None, None) as opened:
        yield opened


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "notes" / "deep").mkdir(parents=True)
    (tmp_path / "notes" / "coal.txt").write_text(COAL)
    (tmp_path / "notes" / "deep" / "valve.md").write_text(VALVE)
    return tmp_path / "notes"


def counts(report):
    names = ("added", "changed", "moved", "removed", "unchanged")
    return {name: getattr(report, name) for name in names if getattr(report, name)}


def sources(library, question):
    return [passage.source for passage in library.search(question)]


def test_files_are_added_changed_moved_and_removed(library, folder):
    assert counts(library.add(folder)) == {"added": 2}
    assert counts(library.add(folder)) == {"unchanged": 2}
    (valve,) = library.search("valves")
    assert (valve.text, valve.lines, valve.page) == (VALVE, (1, 1), None)

    (folder / "coal.txt").write_text("The coke arrives on Friday.")
    (folder / "deep" / "valve.md").rename(folder / "grease.md")
    assert counts(library.add(folder)) == {"changed": 1, "moved": 1}
    assert sources(library, "Wednesday") == []
    assert sources(library, "Friday") == [str(folder / "coal.txt")]
    assert sources(library, "valve") == [str(folder / "grease.md")]

    (folder / "coal.txt").unlink()
    (folder / "grease.md").unlink()
    assert counts(library.add(folder)) == {"removed": 2}
    assert library.search("valve Friday") == library.documents() == []


def test_an_edit_that_keeps_size_and_time_is_seen(library, folder):
    path = folder / "coal.txt"
    before = path.stat()
    library.add(folder)
    path.write_text(COAL.replace("coal", "peat"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert counts(library.add(folder)) == {"changed": 1, "unchanged": 1}


def test_untouched_files_are_not_opened(library, folder, monkeypatch):
    monkeypatch.setattr(walking, "_CLOCK_TICK", 0)
    library.add(folder)
    monkeypatch.setattr(indexing, "digest_of", None)
    assert counts(library.add(folder)) == {"unchanged": 2}


def test_new_readers_read_documents_again(library, folder, monkeypatch):
    library.add(folder)
    monkeypatch.setattr(indexing, "RECIPE", f"9{indexing.RECIPE}")
    assert [library.add(folder).passages for _ in range(2)] == [2, 0]


def test_only_the_named_folder_is_pruned(library, folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "notes 2")
    assert counts(library.add(folder, other, folder / "deep", folder / ".." / "notes")) == {"added": 4}
    shutil.rmtree(other)
    assert counts(library.add(folder)) == {"unchanged": 2}
    assert library.remove(other) == 2
    assert library.remove(other, folder / "coal.txt") == 1
    assert [document.source for document in library.documents()] == [str(folder / "deep" / "valve.md")]


def test_a_renamed_folder_is_moved(library, folder, tmp_path):
    library.add(folder)
    report = library.add(folder.rename(tmp_path / "archive"))
    assert (counts(report), report.passages) == ({"moved": 2}, 0)


def test_a_missing_root_wipes_nothing(library, folder):
    library.add(folder)
    shutil.rmtree(folder)
    with pytest.raises(InputError, match="notes cannot be indexed"):
        library.add(folder)
    assert len(library.documents()) == 2


def test_an_empty_mount_point_wipes_nothing(library, folder):
    library.add(folder)
    with library._database.writing() as db:
        db.execute("UPDATE documents SET device = 'another'")
    shutil.rmtree(folder)
    folder.mkdir()
    with pytest.warns(StokerWarning, match="2 documents under .* unplugged"):
        assert counts(library.add(folder)) == {}
    assert len(library.documents()) == 2


def test_failures_are_named_and_the_rest_go_on(library, folder):
    (folder / "broken.pdf").write_bytes(b"%PDF-1.7 and no more")
    (folder / "photo.RAW").write_bytes(b"")
    (folder / "~$draft.docx").write_bytes(b"")
    (folder / ".git").mkdir()
    (folder / ".git" / "note.txt").write_text("private")
    with pytest.warns(StokerWarning, match="broken.pdf"):
        report = library.add(folder)
    assert counts(report) == {"added": 2}
    assert list(report.failed) == [str(folder / "broken.pdf")]
    skipped = {".git": "hidden", "photo.RAW": ".raw", "~$draft.docx": "hidden"}
    assert report.skipped == {str(folder / name): kind for name, kind in skipped.items()}
    assert library.add(folder / ".git").added == 1


def test_a_file_that_turns_unreadable_is_no_longer_cited(library, folder):
    library.add(folder)
    (folder / "coal.txt").write_bytes(bytes(range(256)))
    with pytest.warns(StokerWarning, match="coal.txt"):
        library.add(folder)
    assert sources(library, "coal") == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid these")
def test_odd_names_links_and_pipes(library, folder, tmp_path):
    for name in ("50% 'a'\n\"b\"?*.txt", "仓库.TXT", os.fsdecode(b"caf\xe9.txt")):
        (folder / name).write_text("A lantern.")
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "far.txt").write_text("A whistle.")
    links = {
        "up": tmp_path,
        "again": folder / "deep",
        "twin.txt": folder / "coal.txt",
        "out": tmp_path / "outside",
    }
    for name, target in {**links, "out2": tmp_path / "outside", "loop.txt": "loop.txt"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.txt")
    with pytest.warns(StokerWarning, match="loop.txt"):
        report = library.add(folder)
    assert counts(report) == {"added": 6}
    assert sorted(report.skipped.values()) == ["link"] * 4 + ["not a file"]
    assert sources(library, "whistle") == [str(folder / "out" / "far.txt")]
    assert library.remove(f"{folder}/caf\\xe9.txt") == 1
    assert len(sources(library, "lantern")) == 2

    (folder / "loop.txt").unlink()
    shutil.rmtree(tmp_path / "outside")
    with pytest.warns(StokerWarning):
        assert library.add(folder).removed == 0  # the link may lead to a drive that is unplugged


def test_an_interrupted_document_leaves_its_old_version(library, folder, monkeypatch):
    library.add(folder)
    (folder / "coal.txt").write_text("Now it is peat.")
    put = store.put

    def interrupted(*arguments):
        put(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(store, "put", interrupted)
        with pytest.raises(KeyboardInterrupt):
            library.add(folder)
    (folder / "coal.txt").write_text(COAL)
    assert [passage.text for passage in library.search("coal peat")] == [COAL]
    (folder / "coal.txt").write_text("Now it is peat.")
    assert library.add(folder).changed == 1


def test_progress_counts_bytes(folder, tmp_path):
    seen = []
    with Library(tmp_path / "library.db", None, None, progress=lambda *step: seen.append(step)) as library:
        library.add(folder)
    total = len(COAL) + len(VALVE)
    assert seen == [("Indexing", len(COAL), total), ("Indexing", total, total)]


def test_a_file_with_no_extension_is_taken_if_named(library, folder):
    (folder / "LICENSE").write_text("Use it freely.")
    assert list(library.add(folder).skipped.values()) == ["no extension"]
    assert library.add(folder / "LICENSE").added == 1


def test_a_fault_of_a_reader_ends_only_its_file(library, folder, monkeypatch):
    read = indexing.read_document
    monkeypatch.setattr(indexing, "read_document", lambda path: read(path) if path.stem == "valve" else 1 / 0)
    with pytest.warns(StokerWarning, match=r"coal\.txt cannot be read.*ZeroDivisionError"):
        assert library.add(folder).added == 1


def test_a_search_notices_what_became_of_a_file(library, folder):
    library.add(folder)
    (folder / "coal.txt").write_text(
        f"# Fuel\n\nNothing is delivered on a Sunday or on any holiday.\n\n{COAL}"
    )
    with pytest.warns(StokerWarning, match=r"coal\.txt has changed since it was indexed\. Index"):
        assert [passage.lines[1] for passage in library.search("coal")] == [5]
    (folder / "coal.txt").write_text(COAL.replace("Wednesday", "Thursday"))
    with pytest.warns(StokerWarning, match=r"coal\.txt has changed.*left out"):
        assert library.search("coal") == []
    (folder / "coal.txt").unlink()
    with pytest.warns(StokerWarning, match=r"coal\.txt has gone.*left out"):
        assert library.search("coal") == []
    shutil.rmtree(folder)  # as on a machine that has only the library
    with pytest.warns(StokerWarning, match=r"valve\.md cannot be reached"):
        assert [passage.text for passage in library.search("valve")] == [VALVE]


def test_searches_hash_a_file_once(library, folder, monkeypatch):
    library.add(folder)
    hashed = []
    monkeypatch.setattr(walking, "_CLOCK_TICK", 0)
    monkeypatch.setattr(
        "stoker.library.search.freshness.digest_of",
        lambda path: hashed.append(path) or walking.digest_of(path),
    )
    (folder / "coal.txt").touch()
    assert [len(library.search("coal")) for _ in range(3)] == [1, 1, 1]
    assert hashed == [folder / "coal.txt"]
