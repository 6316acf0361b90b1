"""What is refused, and that no failure costs a file or leaves one."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from convert.quantizing.cases import TEXT, bell, decoded
from support.processes import python
from support.rewriting import rewrite

import stoker

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's limits")


def refused(message, source, out, type_name="Q4_0", **options):
    before = {path: path.read_bytes() for path in out.parent.iterdir()}
    with pytest.raises(stoker.StokerError, match=message):
        stoker.quantize(source, out, type_name, **options)
    assert {path: path.read_bytes() for path in out.parent.iterdir()} == before


def test_an_existing_destination_needs_force(source, out):
    out.write_bytes(b"mine")
    refused("exists.*--force", source(), out)
    stoker.quantize(source(), out, "Q4_0", force=True)
    assert out.read_bytes().startswith(b"GGUF")
    assert list(out.parent.iterdir()) == [out]


def test_a_destination_that_appears_meanwhile_is_kept(source, out):
    with pytest.raises(stoker.InputError, match="exists"):
        stoker.quantize(source(), out, "Q4_0", progress=lambda *_: out.write_bytes(b"mine"))
    assert [path.read_bytes() for path in out.parent.iterdir()] == [b"mine"]


def test_ctrl_c_keeps_the_old_file_and_leaves_no_other(source, out):
    out.write_bytes(b"mine")
    with pytest.raises(KeyboardInterrupt):
        stoker.quantize(
            source(), out, "Q4_0", force=True, progress=lambda *_: signal.raise_signal(signal.SIGINT)
        )
    assert [path.read_bytes() for path in out.parent.iterdir()] == [b"mine"]


def test_what_a_kill_leaves_is_removed_by_the_next_run(source, out):
    kill = "lambda task, done, total: done > total / 2 and os.kill(os.getpid(), 9)"
    program = f"import os, sys, stoker; stoker.quantize(*sys.argv[1:], 'Q4_0', progress={kill})"
    assert subprocess.run([sys.executable, "-c", program, source(), out]).returncode
    assert list(out.parent.glob(".*.partial"))
    stoker.quantize(source(), out, "Q4_0")
    assert list(out.parent.iterdir()) == [out]


@posix
def test_a_write_that_fails_halfway_leaves_nothing(source, out):
    program = """
        import resource, sys, stoker
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        try:
            stoker.quantize(*sys.argv[1:], "Q4_0")
        except stoker.StokerError as error:
            print(error)
    """
    assert python(program, source(), out) == f"Cannot write {out}: File too large.\n"
    assert not list(out.parent.iterdir())


def test_a_disk_without_room_is_refused_before_the_work(source, out, monkeypatch):
    usage = shutil.disk_usage(out.parent)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    refused("needs 0.5 MB, but its disk has 0.0 MB", source(), out, progress=pytest.fail)


def test_the_source_is_never_the_destination(source, out):
    shutil.copy(source(), out)
    os.link(out, twin := out.with_name("twin.gguf"))
    for force in (False, True):
        refused("is the source", out, out, force=force)
    refused("is the source", out, twin, force=True)


@pytest.mark.parametrize("type_name", ["Q4_K_M", "F16", "BF16"])
@pytest.mark.parametrize("name", ["blk.1.ffn_up.weight", "blk.1.attn_q.weight", "output_norm.weight"])
@pytest.mark.parametrize("damage", [np.nan, -np.inf])
def test_nan_weights_are_named(source, out, tmp_path, type_name, name, damage):
    weights = decoded(source())[name][1].astype(np.float32 if "norm" in name else np.float16)
    weights.ravel()[-700 % weights.size] = damage
    damaged = rewrite(source(), tmp_path / "damaged.gguf", tensors={name: weights})
    refused(f"{name} holds NaN or infinity", damaged, out, type_name)
    if type_name == "Q4_K_M":
        refused(f"{name} holds NaN or infinity", damaged, out, type_name, calibrate=TEXT)


def test_weights_past_a_half_need_bf16(source, out, tmp_path):
    weights = bell("large", 256, 256).astype(np.float32) * 1e8
    large = rewrite(source(), tmp_path / "large.gguf", tensors={"blk.0.attn_q.weight": weights})
    refused("attn_q.weight holds the value .*too large for Q4_0. Ask for BF16", large, out)
    stoker.quantize(large, out, "BF16")
    assert np.allclose(decoded(out)["blk.0.attn_q.weight"][1], weights, rtol=1 / 256)


def test_requantizing_must_be_asked_for(source, out, tmp_path):
    once = stoker.quantize(source(), tmp_path / "once.gguf", "Q8_0")
    refused(r"already quantized \(Q8_0\).*--allow-requantize", once, out)
    stoker.quantize(once, out, "F16", allow_requantize=True)
    expected = decoded(once)
    for name, (kind, values) in decoded(out).items():
        assert np.array_equal(values, expected[name][1].astype(np.float16 if kind == "F16" else np.float32))


def test_unknown_families_and_types_are_named(source, out, tmp_path):
    other = rewrite(source(), tmp_path / "other.gguf", metadata={"general.architecture": "mamba"})
    refused("architecture 'mamba'", other, out)
    refused("type 'IQ2_M'. Ask for one of F16, ", source(), out, "IQ2_M")
    refused("type None", source(), out, None)


def test_a_dash_does_not_become_a_file(source, out, monkeypatch):
    monkeypatch.chdir(out.parent)
    with pytest.raises(stoker.InputError, match="- is not a file's name"):
        stoker.quantize(source(), "-", "Q4_0")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "not a file's name"),
        ("new/", "not a file's name"),
        ("a/b", "no folder"),
        ("model.safetensors", "writes GGUF"),
    ],
)
def test_the_destination_is_a_file_in_a_folder(source, out, name, message):
    with pytest.raises(stoker.InputError, match=message):
        stoker.quantize(source(), f"{out.parent}/{name}", "Q4_0", force=True)
