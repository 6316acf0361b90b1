import sys
from pathlib import Path

import pytest
from support.processes import python

from stoker.devices.cpu.jit import cache
from stoker.errors import StokerWarning

PROGRAM = """
    import warnings, numpy as np
    from stoker.devices.cpu.jit import compiler
    from stoker.devices.cpu.targets import available_targets
    from stoker.devices.cpu.kernels.softmax import exponentials

    warnings.showwarning = lambda message, *more: print(message)
    original = compiler.compile_object
    compiler.compile_object = lambda *arguments: print("compiled") or original(*arguments)
    print(f"{exponentials(available_targets()[0], np.float32([1]))[0]:.5f}")
"""


def run(home):
    return python(PROGRAM, STOKER_HOME=str(home))


def test_a_kernel_is_compiled_once_and_again_if_its_file_is_damaged(tmp_path):
    assert run(tmp_path) == "compiled\n2.71828\n"
    assert run(tmp_path) == "2.71828\n"
    (saved,) = tmp_path.glob("kernels*/*")
    content = saved.read_bytes()
    for damaged in (content[:200] + bytes([content[200] ^ 1]) + content[201:], content[:-1], b""):
        saved.write_bytes(damaged)
        assert run(tmp_path) == "compiled\n2.71828\n"
        assert saved.read_bytes() == content


def test_without_a_writable_cache_it_compiles_in_memory(tmp_path):
    (tmp_path / "file").touch()
    compiled, warning, result = run(tmp_path / "file" / "home").splitlines()
    assert (compiled, result) == ("compiled", "2.71828")
    assert "cannot be cached" in warning


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_code_is_not_taken_from_a_folder_that_others_can_write(tmp_path):
    run(tmp_path)
    (folder,) = tmp_path.glob("kernels*")
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    output = run(tmp_path)
    assert output.startswith("compiled")
    assert "other users can write" in output


def test_losing_a_race_for_a_file_on_windows_is_no_cause_for_a_warning(tmp_path, monkeypatch, recwarn):
    def refuse(*paths):
        raise PermissionError(13, "Access is denied")

    monkeypatch.setenv("STOKER_HOME", str(tmp_path))
    cache.write("key", b"code")
    monkeypatch.setattr(Path, "replace", refuse)
    cache.write("key", b"code")
    assert not recwarn
    with pytest.warns(StokerWarning, match="Access is denied"):
        cache.write("another", b"code")
