import gzip
import io
import os
import pickle
import random
import re
import struct
import tracemalloc
import zipfile
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy
from files.handmade import key, packed, string, tensor, write_sample

from stoker.errors import ModelFileError, StokerError
from stoker.files.gguf import open_gguf
from stoker.files.weights import open_weights


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", "")
    return buffer.getvalue()


SAFETENSORS = safetensors.numpy.save({"a": np.ones((2, 3), np.float32), "b": np.ones(40, np.float16)})
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
BAD_FILES = {
    "web page": b"\xef\xbb\xbf\n <!DOCTYPE html><html>",
    "Git LFS pointer": LFS_POINTER,
    "is empty": b"",
    "safetensors file": SAFETENSORS,
    "zip archive": zipped(),
    "pickle": pickle.dumps({}, 2),
    "old GGML": struct.pack("<II", 0x67676A74, 3),
    "compressed": gzip.compress(b"GGUF"),
    "nothing but zeros": bytes(4096),
    "not a GGUF file": b"Entry not found",
    "version 1, which is obsolete": packed(version=1),
    "version 4": packed(version=4),
    "asks for .* bytes more": b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0),
    "key 'k' twice": packed([key(b"k", 0, b"\1")] * 2),
    "unknown type 13": packed([key(b"k", 13, b"")]),
    "nested more than": packed([key(b"k", 9, struct.pack("<IQ", 9, 1) * 5000)]),
    "not UTF-8": packed([key(b"k", 9, struct.pack("<IQ", 8, 2) + string(b"a") + string(b"\xff"))]),
    "general.alignment should be": packed([key(b"general.alignment", 4, bytes(4))]),
    "tensor 't' twice": packed(tensors=[tensor(b"t", [4]), tensor(b"t", [4], offset=32)]),
    "5 dimensions": packed(tensors=[tensor(b"t", [1] * 5)]),
    r"impossible shape \(0, 4\)": packed(tensors=[tensor(b"t", [4, 0])]),
    r"impossible shape \(4294967296": packed(tensors=[tensor(b"t", [2**32, 2**32])]),
    "unknown type 31": packed(tensors=[tensor(b"t", [32], kind=31)]),
    "rows of 16 values, but Q8_0": packed(tensors=[tensor(b"t", [16, 2], kind=8)]),
    "impossible offset 4": packed(tensors=[tensor(b"t", [4], offset=4)]),
    "'a' and 'b' overlap": packed(tensors=[tensor(b"b", [4], offset=32), tensor(b"a", [9])]),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_the_message_says_what_the_file_is(tmp_path_factory, message):
    path = tmp_path_factory.mktemp("bad") / "model.gguf"
    path.write_bytes(BAD_FILES[message])
    with pytest.raises(StokerError, match=f"model.gguf.*{message}"):
        open_gguf(path)


def test_big_endian(tmp_path):
    with pytest.raises(StokerError, match="is a big-endian"):
        open_gguf(write_sample(tmp_path / "model.gguf", endianess=gguf.GGUFEndian.BIG))


def test_what_is_not_a_file(tmp_path):
    with pytest.raises(ModelFileError, match="is a folder"):
        open_gguf(tmp_path)
    with pytest.raises(ModelFileError, match="does not exist"):
        open_gguf(tmp_path / "absent.gguf")
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "model.gguf")
        with pytest.raises(ModelFileError, match="is a pipe"):
            open_gguf(tmp_path / "model.gguf")


def test_no_permission(tmp_path, monkeypatch):
    def refuse(*arguments):  # chmod would not stop root
        raise PermissionError

    path = write_sample(tmp_path / "model.gguf")
    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(ModelFileError, match="no permission to read"):
        open_gguf(path)


def test_every_cut_says_how_much_is_missing(tmp_path):
    whole = write_sample(tmp_path / "whole.gguf").read_bytes()
    path = tmp_path / "cut.gguf"
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ModelFileError, match="cut short") as caught:
            open_gguf(path)
        message, missing = str(caught.value), len(whole) - size
        if bound := re.search(r"inside its header.* at least (\d+) more", message):
            assert 0 < int(bound[1]) <= missing
        else:
            assert f": {missing} of its {len(whole)} bytes" in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LFS_POINTER, "Git LFS pointer"),
        (SAFETENSORS[:-10], f"10 of its {len(SAFETENSORS)} bytes"),
        (SAFETENSORS[:30], "inside its header"),
        (SAFETENSORS.replace(b"[2,3]", b"[3,3]"), "shape of 'a' does not fit"),
        (SAFETENSORS.replace(b"[0,24]", b"[4,28]"), "'a' does not start where"),
        (safetensors.numpy.save({"a": np.ones(4, np.int8)}), "stored as 'I8'"),
    ],
    ids=range(6),
)
def test_bad_safetensors(tmp_path, content, message):
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(StokerError, match=message):
        open_weights([tmp_path / "model.safetensors"])


def mutated(whole, chance):
    data = bytearray(whole)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data))
        extreme = chance.choice([0, 1, 9, 2**16, 2**24, 2**31, 2**32 - 1, 2**63, 2**64 - 1]).to_bytes(
            8, "little"
        )
        replaced, new = chance.choice([(1, chance.randbytes(1)), (8, extreme), (0, extreme), (3, b"")])
        data[at : at + replaced] = new
    return data


@pytest.mark.parametrize("kind", ["gguf", "safetensors"])
def test_mutations_are_refused_or_stay_within_the_file(tmp_path, kind):
    path = tmp_path / f"model.{kind}"
    whole = write_sample(path).read_bytes() if kind == "gguf" else SAFETENSORS
    chance, opened = random.Random(0), 0
    tracemalloc.start()
    try:
        for _ in range(2000):
            size = path.write_bytes(mutated(whole, chance))
            try:
                tensors = open_gguf(path).tensors if kind == "gguf" else open_weights([path])
            except StokerError:
                continue
            opened += 1
            assert all(0 < info.offset <= info.offset + info.nbytes <= size for info in tensors.values())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 100 < opened < 1900
    assert peak < 4_000_000
