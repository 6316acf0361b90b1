"""Checkpoints that torch saved: their values, and that a bad one only ever gives an error."""

import os
import random
import zipfile

import numpy as np
import pytest
from files.pickled import Storage, Tensor, saved, zipped
from support.paths import TESTS

from stoker.errors import StokerError
from stoker.files.pytorch import pickles
from stoker.files.reader import TensorReader, widened
from stoker.files.weights import open_weights

GOLDEN = TESTS / "golden" / "pytorch"
FOUR = Storage("0", "F32", bytes(16))


def values(tensor, start=0, stop=None):
    with TensorReader() as reader, reader.bytes(tensor, start, stop) as data:
        return widened(data, tensor.type)


def opened(folder, data):
    (folder / "pytorch_model.bin").write_bytes(data)
    return open_weights([folder / "pytorch_model.bin"])


@pytest.mark.parametrize("name", ["zip", "protocol4", "legacy"])
def test_values_are_those_that_torch_reads(name):
    tensors = open_weights([GOLDEN / f"{name}.bin"])
    with np.load(GOLDEN / "values.npz") as expected:
        assert list(tensors) == list(expected)
        for key, tensor in tensors.items():
            np.testing.assert_array_equal(values(tensor).reshape(tensor.shape), expected[key], strict=True)
        np.testing.assert_array_equal(values(tensors["permuted"], 14, 50), expected["permuted"].ravel()[7:25])


def test_what_a_pickle_calls_is_named_and_never_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(StokerError, match=r"'weight' is a call of '\w+\.mkdir'"):
        opened(tmp_path, saved({"weight": Maker()}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (saved({"a": Tensor(FOUR, (5,))}), "more values than its storage"),
        (saved({"a": Tensor(FOUR, (2,), first=3)}), "more values than its storage"),
        (saved({"a": Tensor(FOUR, (2, 2), (3, 1))}), "more values than its storage"),
        (saved({"a": Tensor(FOUR, (10**9, 10**9), (0, 0))}), "more values than its storage"),
        (saved({"a": Tensor(FOUR, (2,), (-1,))}), "impossible shape"),
        (saved({"a": Tensor(FOUR._replace(kind="I64"), (2,))}), "'a' is stored as I64"),
        (saved({"model": {"a": Tensor(FOUR, (4,))}}), "'model' is a dict"),
        (saved([1]), "its content is a list"),
        (saved({(1, 2): 3}), "a key that is no name"),
        (saved({"a": Tensor(FOUR, (4,))}, zipfile.ZIP_DEFLATED), "was compressed"),
        (zipped({"notes.txt": b""}), "lacks 'data.pkl'"),
        (zipped({"byteorder": b"big"}), "big-endian"),
        ((GOLDEN / "zip.bin").read_bytes()[:-300], "cut short"),
        ((GOLDEN / "legacy.bin").read_bytes()[:-3], "cut short"),
        (b"\x80\x02K\x01.", "not one that torch saved"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, data, message):
    with pytest.raises(StokerError, match=message):
        opened(tmp_path, data)


def test_a_pickle_that_is_too_long_or_nested_without_end(tmp_path, monkeypatch):
    doubling = b"\x80\x02)" + b"q\x00h\x00\x86" * 5000  # a tuple of 2**5000 leaves
    with pytest.raises(StokerError, match="its content is a tuple"):
        opened(tmp_path, zipped({"data.pkl": doubling + b"."}))
    monkeypatch.setattr(pickles, "MAX_INSTRUCTIONS", 1000)
    with pytest.raises(StokerError, match="more than 1,000 instructions"):
        opened(tmp_path, zipped({"data.pkl": doubling + b"."}))


@pytest.mark.parametrize("name", ["zip", "legacy"])
def test_any_damage_gives_an_error_or_tensors_within_the_file(tmp_path, name):
    chance, whole, refused = random.Random(0), (GOLDEN / f"{name}.bin").read_bytes(), 0
    for _ in range(400):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            tensors = opened(tmp_path, data)
        except StokerError:
            refused += 1
            continue
        for tensor in tensors.values():
            assert values(tensor).size == np.prod(tensor.shape)
    assert 50 < refused < 400


def test_a_dense_module_may_be_a_pickle(tmp_path):
    from stoker.convert.dense import read_dense
    from stoker.convert.purpose import purpose_files

    (folder := tmp_path / "2_Dense").mkdir()
    (folder / "config.json").write_text('{"in_features": 2, "out_features": 2, "bias": false}')
    storage = FOUR._replace(data=np.arange(4, dtype="<f4").tobytes())
    opened(folder, saved({"linear.weight": Tensor(storage, (2, 2))}))
    assert values(read_dense(tmp_path, "2_Dense").tensors()["2_Dense/linear.weight"]).tolist() == [0, 1, 2, 3]
    names = ["2_Dense/pytorch_model.bin", "3_Dense/model.safetensors", "3_Dense/pytorch_model.bin"]
    configs = ["2_Dense/config.json", "3_Dense/config.json"]
    assert purpose_files(names + configs) == sorted(names[:2] + configs)
