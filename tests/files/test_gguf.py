import math
import random
import subprocess
import sys

import gguf
import numpy as np
import pytest
from files.handmade import packed, sample_arrays, tensor, write_sample

from stoker.errors import ModelFileError
from stoker.files.gguf import open_gguf
from stoker.files.tensors import TYPES_BY_ID


def contents(info):
    return info.path.read_bytes()[info.offset : info.offset + info.nbytes]


def write_shards(folder, name="model", arrays=None):
    write_sample(folder / f"{name}.gguf", arrays, split_max_tensors=2)
    return sorted(folder.glob(f"{name}-*.gguf"))


def test_types_are_ggmls():
    # The package still has Q8_1's two scales as floats; in ggml they are halves.
    sizes = gguf.GGML_QUANT_SIZES | {gguf.GGMLQuantizationType.Q8_1: (32, 2 * 2 + 32)}
    for kind, (values, nbytes) in sizes.items():
        ours = TYPES_BY_ID[kind.value]
        assert (ours.name, ours.block_values, ours.block_bytes) == (kind.name, values, nbytes)


def test_every_kind_of_value(tmp_path):
    scalars = {
        "uint8": 255,
        "int8": -128,
        "uint16": 65535,
        "int16": -32768,
        "uint32": 2**32 - 1,
        "int32": -(2**31),
        "uint64": 2**64 - 1,
        "int64": -(2**63),
        "float32": 0.25,
        "float64": math.pi,
        "bool": True,
        "string": "naïve\0text",
    }

    def add(writer):
        for kind, value in scalars.items():
            getattr(writer, f"add_{kind}")(kind, value)
        writer.add_array("flags", [True, False])

    metadata = open_gguf(write_sample(tmp_path / "model.gguf", add=add)).metadata
    assert metadata.origin == "model.gguf"
    for kind, value in scalars.items():
        assert (metadata[kind], type(metadata[kind])) == (value, type(value))
    assert metadata.texts("words") == ["a", "", "熊猫🐼"]
    assert metadata.numbers("numbers").tolist() == [1, -2, 3]
    assert metadata.numbers("flags").dtype == bool
    assert [part.tolist() for part in metadata["nested"]] == [[1.5], [2.5, 3.5]]


@pytest.mark.parametrize("alignment", [1, 8, 32, 4096])
def test_tensors_lie_where_the_gguf_package_finds_them(tmp_path, alignment):
    path = write_sample(tmp_path / "model.gguf", add=lambda writer: writer.add_custom_alignment(alignment))
    file = open_gguf(path)
    assert (file.alignment, file.size, file.paths) == (alignment, path.stat().st_size, (path,))
    assert [(t.name, t.type.name, t.shape, t.offset, t.nbytes) for t in file.tensors.values()] == [
        (t.name, t.tensor_type.name, tuple(t.shape[::-1]), t.data_offset, t.n_bytes)
        for t in gguf.GGUFReader(path).tensors
    ]


def test_an_alignment_that_is_no_power_of_two(tmp_path):
    def add(writer):
        writer.data_alignment = 24
        writer.add_uint32("general.alignment", 24)

    file = open_gguf(write_sample(tmp_path / "model.gguf", add=add))
    for name, array in sample_arrays().items():
        assert contents(file.tensors[name]) == array.tobytes()


def test_version_2(tmp_path):
    (tmp_path / "old.gguf").write_bytes(packed(tensors=[tensor(b"t", [4, 2])], version=2))
    file = open_gguf(tmp_path / "old.gguf")
    assert (file.version, file.tensors["t"].shape, file.tensors["t"].offset) == (2, (2, 4), 96)


def test_a_vocabulary_of_several_megabytes_and_no_tensors(tmp_path):
    tokens = [f"{number}é" * (number % 97) for number in range(12_000)] + ["x" * 1_500_000, "last"]
    path = write_sample(tmp_path / "vocab.gguf", {}, lambda writer: writer.add_token_list(tokens))
    file = open_gguf(path)
    assert file.metadata["tokenizer.ggml.tokens"] == tokens
    assert not file.tensors


@pytest.mark.parametrize(
    "odd", ["", "\0", "a\0", "\1" + "\0" * 7 + "b", "\0" * 8, "x" * 255, "x" * 256], ids=len
)
def test_long_lists_with_strings_that_look_like_lengths(tmp_path, odd):
    chance = random.Random(0)
    tokens = [odd if chance.random() < 0.001 else f"Ġ{number}" for number in range(10_000)]

    def add(writer):
        writer.add_token_list(tokens)
        writer.add_token_merges(tokens[:4096])

    metadata = open_gguf(write_sample(tmp_path / "vocab.gguf", {}, add)).metadata
    assert metadata["tokenizer.ggml.tokens"] == tokens
    assert metadata["tokenizer.ggml.merges"] == tokens[:4096]


def test_a_long_list_with_one_string_that_is_not_utf8(tmp_path):
    tokens = [b"token"] * 5000
    tokens[700] = b"\xe7\x86"
    with pytest.raises(ModelFileError, match="not UTF-8"):
        open_gguf(write_sample(tmp_path / "vocab.gguf", {}, lambda writer: writer.add_token_list(tokens)))


def test_opening_imports_no_heavy_package(tmp_path):
    program = (
        "import sys; from stoker.sources.resolving import read_metadata; read_metadata(sys.argv[1]);"
        "print({'gguf', 'huggingface_hub', 'safetensors'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, write_sample(tmp_path / "model.gguf")]
    assert subprocess.check_output(command, text=True).strip() == "set()"


@pytest.mark.parametrize("opened", [0, 1])
def test_any_shard_opens_the_whole_model(tmp_path, opened):
    shards = write_shards(tmp_path)
    file = open_gguf(shards[opened])
    assert (file.path, file.paths) == (shards[0], tuple(shards))
    assert file.size == sum(shard.stat().st_size for shard in shards)
    assert file.metadata["general.architecture"] == "llama"
    assert {name: contents(info) for name, info in file.tensors.items()} == {
        name: array.tobytes() for name, array in sample_arrays().items()
    }


@pytest.mark.parametrize("removed", [0, 1])
def test_a_missing_shard_is_named(tmp_path, removed):
    shards = write_shards(tmp_path)
    shards[removed].unlink()
    with pytest.raises(ModelFileError, match=f"Missing.*{shards[removed].name}"):
        open_gguf(shards[1 - removed])


def test_shards_that_disagree_on_a_fraction_are_of_different_models(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama", split_max_tensors=1)
    for name in "ab":
        writer.add_tensor(name, np.ones(4, np.float32))
    add_shard_keys = writer.add_shard_kv_data

    def with_other_bases():
        add_shard_keys()
        for values, base in zip(writer.kv_data, (1e4, 5e5), strict=True):
            values["llama.rope.freq_base"] = gguf.GGUFValue(base, gguf.GGUFValueType.FLOAT32)

    writer.add_shard_kv_data = with_other_bases
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    with pytest.raises(ModelFileError, match=r"not of one model.*freq_base"):
        open_gguf(tmp_path / "model-00001-of-00002.gguf")


def test_a_renamed_shard_is_not_taken_for_a_model(tmp_path):
    renamed = write_shards(tmp_path)[0].rename(tmp_path / "model.gguf")
    with pytest.raises(ModelFileError, match=r"shard 1 of 2.*-00001-of-00002\.gguf"):
        open_gguf(renamed)


@pytest.mark.parametrize(
    ("names", "taken", "evidence"),
    [
        (["a", "b", "c"], 1, "split.tensors.count"),
        (["a", "b", "c", "d", "e"], 1, "shard 2 of 3"),
        (["a", "b", "c", "d"], 0, "shard 1 of 2"),
        (["a", "b", "c", "norm"], 1, "repeats the tensor 'norm'"),
    ],
)
def test_shards_of_different_models(tmp_path, names, taken, evidence):
    ours = write_shards(tmp_path)
    write_shards(tmp_path, "other", dict.fromkeys(names, np.ones(4, np.float32)))[taken].replace(ours[1])
    with pytest.raises(ModelFileError, match=f"not of one model.*{evidence}"):
        open_gguf(ours[0])
