import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from convert.checkpoints import GOLDEN, edit_weights, expected, tensor_digests
from support.damage import zero_the_middle

from stoker.errors import ModelFileError, StokerError
from stoker.sources.converted import conversions
from stoker.sources.location import Local, Remote, locate
from stoker.sources.picking.choice import Convertible, Ready, choose
from stoker.sources.resolving import resolve
from stoker.system import seals

QUANTS = [
    "README.md",
    "m-Q4_K.gguf",
    "m-Q4_K_M.gguf",
    "m-bf16.gguf",
    "m.fp16.gguf",
    "mmproj-m-Q8_0.gguf",
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "models" / "tiny").mkdir(parents=True)
    (tmp_path / "file.gguf").touch()
    return tmp_path


def test_names_that_are_found(here):
    assert locate("models/tiny:f16") == Local(Path("models/tiny"), "f16")
    assert locate("~/file.gguf") == Local(here / "file.gguf")
    assert locate("org/Repo-1.7B:Q4_K_M") == Remote("org/Repo-1.7B", "Q4_K_M")
    assert locate("org/repo:m.gguf") == Remote("org/repo", "m.gguf")
    assert locate("hf.co/models/other") == Remote("models/other")
    assert locate("https://huggingface.co/org/repo:F16") == Remote("org/repo", "F16")


@pytest.mark.parametrize(
    "source",
    [
        *("absent/foo.gguf", "absent/foo.GGUF:Q8_0", "models/typo", "./org/repo", "../repo", "/org/repo"),
        *("a/b/c", "word", "~/absent", "~nobody-at-all/model", r"C:\models\x", "C:/models", "C:model"),
        *("org/repo\0", "x" * 5000, Path("org/repo")),
    ],
    ids=lambda source: ascii(source)[:30],
)
def test_mistyped_paths_are_not_hub_names(here, source):
    with pytest.raises(ModelFileError, match="does not exist"):
        locate(source)


def test_a_file_takes_no_type(here):
    with pytest.raises(ModelFileError, match="Leave :F16 off"):
        locate("file.gguf:F16")


@pytest.mark.parametrize(
    ("names", "choice", "chosen"),
    [
        (QUANTS, None, Ready(QUANTS[-2:])),
        (QUANTS, "q4_k", Ready(["m-Q4_K.gguf"])),
        (QUANTS, "Q4_K_M", Ready(["m-Q4_K_M.gguf"])),
        (QUANTS, "F16", Ready(["m.fp16.gguf"])),
        (QUANTS, "m-bf16.gguf", Ready(["m-bf16.gguf"])),
        (["model.gguf", "._model.gguf"], None, Ready(["model.gguf"])),
        (["m-Q4_0.gguf", "model.safetensors"], None, Convertible("Q8_0")),
        (["m-Q4_0.gguf", "model.safetensors"], "q4_0", Ready(["m-Q4_0.gguf"])),
        (["model.safetensors"], "bf16", Convertible("BF16")),
        (["model.safetensors"], "q4_k", Convertible("Q4_K_M")),
        (["m-Q5_K_S.gguf", "m-Q5_K_M.gguf"], "Q5_K", Ready(["m-Q5_K_M.gguf"])),
    ],
)
def test_choices(names, choice, chosen):
    assert choose(names, choice, "there") == chosen


@pytest.mark.parametrize(
    ("names", "choice", "message"),
    [
        (QUANTS[:4], None, "several models.*: Q4_K, Q4_K_M, BF16"),
        (["a-Q4_0.gguf", "b-Q4_0.gguf", "c-F16.gguf"], "Q4_0", r"several.*: a-Q4_0.gguf, b-Q4_0.gguf\."),
        (QUANTS[:2], "Q5_0", "no Q5_0 model. It has: Q4_K"),
        (["model.safetensors"], "IQ2_M", "cannot be converted to IQ2_M. Ask for one of F32, F16"),
        (["consolidated.pth"], None, "holds no model"),
        ([], None, "holds no model"),
    ],
)
def test_choices_that_are_refused(names, choice, message):
    with pytest.raises(StokerError, match=message):
        choose(names, choice, "there")


def test_a_folder_of_gguf_is_used_where_it_lies(here, home):
    (here / "models" / "tiny" / "model.gguf").touch()
    assert resolve("models/tiny") == Path("models/tiny/model.gguf")
    assert not home.exists()


def test_a_folder_is_converted_once_and_left_alone(copy_of, home):
    folder, reports = copy_of("smollm"), []
    before = sorted(folder.iterdir())
    path = resolve(folder, lambda *report: reports.append(report))
    assert path.is_relative_to(home)
    assert sorted(folder.iterdir()) == before
    assert reports[-1][0] == "Converting smollm to Q8_0"
    assert 0 < reports[0][1] < reports[-1][1] == reports[-1][2]
    assert resolve(f"{folder}:q8_0", lambda *report: pytest.fail("converted again")) == path


def test_changed_weights_replace_the_conversion_though_size_and_time_are_the_same(copy_of, home):
    folder = copy_of("smollm")
    edit_weights(folder, lambda weights: None)
    other_type, before = resolve(f"{folder}:F16"), tensor_digests(resolve(folder))
    status = (folder / "model.safetensors").stat()
    edit_weights(folder, lambda weights: weights["model.norm.weight"].fill(2))
    os.utime(folder / "model.safetensors", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert tensor_digests(resolve(folder)) != before
    assert set(home.rglob("*.gguf")) == {other_type, resolve(folder)}


@pytest.mark.skipif(sys.platform == "win32", reason="it keeps no time of change beside the one that is set")
def test_an_edit_anywhere_is_noticed_though_the_times_are_pinned(copy_of, home, monkeypatch):
    monkeypatch.setattr(conversions, "_SAMPLE_BYTES", 0)
    folder = copy_of("smollm")
    before = [tensor_digests(resolve(f"{folder}:{kind}")) for kind in ("F16", "Q8_0")]
    zero_the_middle(folder / "model.safetensors")
    assert tensor_digests(resolve(f"{folder}:F16")) != before[0]
    assert tensor_digests(resolve(folder)) != before[1]
    resolve(f"{folder}:F16", never)


def test_a_new_converter_converts_again(home, monkeypatch):
    old = resolve(GOLDEN / "smollm")
    monkeypatch.setattr(conversions, "CONVERTER_VERSION", conversions.CONVERTER_VERSION + 1)
    assert resolve(GOLDEN / "smollm").exists()
    assert not old.exists()


def start_conversion(on_progress):
    program = (
        "import os, sys; from stoker.sources.resolving import resolve;"
        f"print(resolve(sys.argv[1], lambda task, done, total: {on_progress}))"
    )
    command = [sys.executable, "-u", "-c", program, GOLDEN / "smollm"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_second_process_waits_for_the_first(home):
    with start_conversion("(print(task), sys.stdin.read())") as first:
        assert first.stdout.readline().startswith("Converting")
        with start_conversion("print(task)") as second:
            waiting = second.stdout.readline()
            first_lines = first.communicate("")[0].splitlines()
            second_lines = second.stdout.read().splitlines()
    assert waiting.startswith("Waiting for another process")
    assert not any(line.startswith("Converting") for line in second_lines)
    assert first_lines[-1] == second_lines[-1]
    assert tensor_digests(second_lines[-1]) == expected("smollm")["tensors"]["Q8_0"]


def test_a_killed_conversion_is_cleared_away(home):
    with start_conversion("os._exit(9)") as killed:
        assert killed.wait() == 9
    assert len(list(home.rglob(".*.partial"))) == 1
    assert tensor_digests(resolve(GOLDEN / "smollm")) == expected("smollm")["tensors"]["Q8_0"]
    assert not list(home.rglob(".*.partial"))


def test_a_cache_that_cannot_be_written(home):
    home.touch()
    with pytest.raises(ModelFileError, match=r"Cannot write to the cache.*STOKER_HOME"):
        resolve(GOLDEN / "smollm")


def test_a_disk_with_too_little_room(home, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(ModelFileError, match="MB needed, 0 MB free"):
        resolve(GOLDEN / "smollm")


def test_a_disk_that_fills_up_meanwhile(home, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ModelFileError, match="No space left"):
        resolve(GOLDEN / "smollm")
    assert not list(home.rglob("*.gguf*"))


@pytest.mark.parametrize("sealed", [True, False])
def test_zeros_in_a_conversion_are_noticed(home, sealed):
    path = resolve(GOLDEN / "smollm")
    whole = zero_the_middle(path)
    if sealed:
        with pytest.raises(ModelFileError, match="is damaged"):
            resolve(path)
    else:
        seals.Seal(path).path.unlink()
    assert resolve(GOLDEN / "smollm").read_bytes() == whole


@pytest.fixture
def readings(monkeypatch):
    """The files whose content was checked."""
    read, checksums = [], seals._checksums
    monkeypatch.setattr(seals, "_checksums", lambda file: read.append(file) or checksums(file))
    return read


def never(*report):
    pytest.fail("converted again")


def test_a_warm_start_reads_nothing_and_a_copied_cache_is_read_once(home, tmp_path, monkeypatch, readings):
    path = resolve(GOLDEN / "smollm")
    resolve(GOLDEN / "smollm", never)
    monkeypatch.setenv("STOKER_HOME", str(shutil.copytree(home, tmp_path / "copy")))
    copy = resolve(GOLDEN / "smollm", never)
    resolve(GOLDEN / "smollm", never)
    assert [file for file in readings if file.suffix == ".gguf"] == [path, copy]
    assert len(readings) == len(set(readings))


def test_a_read_only_cache_serves_unless_it_is_damaged(home, tmp_path, monkeypatch):
    def refuse(*place):
        raise OSError(errno.EROFS, "Read-only file system")

    resolve(GOLDEN / "smollm")
    monkeypatch.setenv("STOKER_HOME", str(shutil.copytree(home, tmp_path / "copy")))
    monkeypatch.setattr("stoker.system.storage.scratch_path", refuse)
    path = resolve(GOLDEN / "smollm", never)
    whole = zero_the_middle(path)
    with pytest.raises(ModelFileError, match="Read-only"):
        resolve(GOLDEN / "smollm")
    path.write_bytes(whole)
    seals.Seal(path).path.unlink()
    assert resolve(GOLDEN / "smollm", never) == path


def test_a_conversion_without_a_seal_is_kept_where_there_is_no_room_for_another(home, monkeypatch):
    path = resolve(GOLDEN / "smollm")
    seals.Seal(path).path.unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    assert resolve(GOLDEN / "smollm") == path
    assert seals.Seal(path).holds()


def test_a_seal_covers_every_piece(tmp_path, monkeypatch):
    monkeypatch.setattr(seals, "_PIECE_BYTES", 8)
    monkeypatch.setattr(seals, "_READ_BYTES", 4)
    (path := tmp_path / "file").write_bytes(b"x" * 21)
    seals.Seal(path).make()
    for place in range(22):
        path.write_bytes(b"x" * place + b"y" + b"x" * (20 - place))
        os.utime(path, (place, place))
        assert seals.Seal(path).holds() is False
