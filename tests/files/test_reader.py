import mmap
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from files.handmade import write_sample

from stoker.errors import ModelFileError
from stoker.files.gguf import open_gguf
from stoker.files.reader import TensorReader

VALUES = np.arange(50_000, dtype=np.float32)
either_way = pytest.mark.parametrize("mapped", [True, False])


@pytest.fixture
def info(tmp_path):
    return open_gguf(write_sample(tmp_path / "model.gguf", {"values": VALUES})).tensors["values"]


@either_way
def test_ranges(info, mapped):
    with TensorReader(mapped) as reader:
        for start, stop in [(0, 10), (0, 200_000), (70_001, 140_003), (199_999, 200_000), (5, 5)]:
            with reader.bytes(info, start, stop) as data:
                assert (data.dtype, data.flags.writeable) == (np.uint8, False)
                assert data.tobytes() == VALUES.tobytes()[start:stop]


@either_way
def test_ranges_that_are_open_together(info, mapped):
    with TensorReader(mapped) as reader:
        for _ in range(2):
            with reader.bytes(info, 4, 8) as first, reader.bytes(info, 8, 12) as second:
                assert (first.view("<f4")[0], second.view("<f4")[0]) == (1, 2)


@pytest.mark.parametrize(("start", "stop"), [(-1, 4), (8, 4), (0, 200_001)])
def test_a_range_outside_the_tensor(info, start, stop):
    with pytest.raises(ValueError, match="outside"), TensorReader().bytes(info, start, stop):
        pass


def test_a_file_system_that_cannot_map(info, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError

    monkeypatch.setattr(mmap, "mmap", refuse)
    with TensorReader().bytes(info) as data:
        assert data.tobytes() == VALUES.tobytes()


@either_way
def test_a_file_that_shrank(info, mapped):
    os.truncate(info.path, 1000)
    with pytest.raises(ModelFileError, match="shrank"), TensorReader(mapped).bytes(info, 0, 4):
        pass


@either_way
def test_a_file_replaced_by_one_of_the_same_size(info, mapped, tmp_path):
    write_sample(tmp_path / "other.gguf", {"values": -VALUES}).replace(info.path)
    with pytest.raises(ModelFileError, match="replaced"), TensorReader(mapped).bytes(info, 0, 4):
        pass


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mapped_pages_are_released_though_the_array_lives_on(tmp_path):
    def resident_kilobytes():
        mappings = Path("/proc/self/smaps").read_text()
        return int(re.search(rf"{re.escape(str(path))}\n.*?Rss: +(\d+)", mappings, re.DOTALL)[1])

    path = write_sample(tmp_path / "model.gguf", {"ones": np.ones(1 << 20, np.float32)})
    with TensorReader().bytes(open_gguf(path).tensors["ones"]) as data:
        data.max()
        assert resident_kilobytes() >= 4096
    assert resident_kilobytes() == 0
