import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support.chat_cases import Scripted

from stoker.api.chat.chat import Chat
from stoker.api.chat.saved_file import read_conversation
from stoker.system import storage

SAVING = """
import os, sys
from stoker.api.chat.saved_file import Saved, write_conversation
os.fsync = lambda file: (print("writing", flush=True), sys.stdin.read())
write_conversation(sys.argv[1], Saved("Theirs.", [], None), lambda: None)
"""


@contextmanager
def saving(path):
    """Another process, which has written a conversation and waits to give it its name."""
    command = [sys.executable, "-c", SAVING, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "writing\n"
        yield process


def system_of(path):
    with read_conversation(path) as (saved, _):
        return saved.system


@pytest.mark.parametrize("next_run", [system_of, lambda path: Chat(Scripted(), "Ours.").save(path)])
def test_the_next_run_removes_what_a_killed_save_left(tmp_path, next_run):
    Chat(Scripted(), "Ours.").save(path := tmp_path / "chat")
    with saving(path) as process:
        process.kill()
    assert list(tmp_path.glob(".*.partial"))
    next_run(path)
    assert list(tmp_path.iterdir()) == [path]
    assert system_of(path) == "Ours."


def test_a_live_writer_keeps_its_file_however_old(tmp_path):
    with saving(path := tmp_path / "chat") as process, storage.atomic_path(tmp_path / "ours") as partial:
        partial.write_text("Whole.")
        for hidden in tmp_path.iterdir():
            os.utime(hidden, (0, 0))
        storage.sweep(tmp_path)
        process.communicate("")
    assert (system_of(path), (tmp_path / "ours").read_text()) == ("Theirs.", "Whole.")
    assert len(list(tmp_path.iterdir())) == 2


def test_halves_of_a_pair_go_once_they_are_old_and_other_files_never(tmp_path):
    others = {".notes.partial", "a.0123abcd.partial", ".a.0123abcd.partial.txt"}
    halves = {".a.0123abcd.partial", ".b.0123abcd.partial.lock"}
    for name in others | halves:
        (tmp_path / name).touch()
    (tmp_path / ".c.0123abcd.partial" / "inner").mkdir(parents=True)
    (tmp_path / ".c.0123abcd.partial.lock").touch()
    storage.sweep(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == others | halves
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    storage.sweep(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == others


def test_a_missing_folder_is_not_made(tmp_path):
    with pytest.raises(FileNotFoundError), storage.atomic_path(tmp_path / "mistyped" / "file"):
        pass
    assert not list(tmp_path.iterdir())
