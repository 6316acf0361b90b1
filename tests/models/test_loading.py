import shutil
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from support.processes import python
from support.rewriting import rewrite

import stoker
from stoker.devices.cpu import arena

TOKENS = list(range(40))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def logits(path, **options):
    return stoker.load(path, **options).logits(TOKENS).tobytes()


@pytest.fixture(scope="module")
def expected(generated):
    return logits(generated)


@pytest.mark.parametrize("alignment", [1, 8, 4096])
@pytest.mark.parametrize("mmap", [True, False])
def test_alignment_and_mapping_change_nothing(generated, expected, tmp_path, alignment, mmap):
    assert logits(rewrite(generated, tmp_path / "a.gguf", alignment=alignment), mmap=mmap) == expected


def test_a_matrix_may_be_repacked_in_pieces(generated, expected, monkeypatch):
    monkeypatch.setattr(arena, "_PIECE_BYTES", 10_000)
    assert logits(generated) == expected


def test_shards_give_the_output_of_one_file_and_a_missing_one_is_named(generated, expected, tmp_path):
    rewrite(generated, tmp_path / "split.gguf", split_max_tensors=12)
    first, second = sorted(tmp_path.glob("*.gguf"))
    assert logits(first) == logits(tmp_path) == expected
    second.unlink()
    with pytest.raises(stoker.ModelFileError, match=second.name):
        stoker.load(first)


def test_the_weight_cache_is_made_once_and_again_when_stale_or_cut(
    generated, expected, tmp_path, monkeypatch
):
    monkeypatch.setenv("STOKER_HOME", str(tmp_path))
    path = shutil.copy(generated, tmp_path / "model.gguf")
    assert logits(path, weight_cache=True) == expected
    (cache,) = tmp_path.glob("weights/*.panels")
    made = cache.stat()
    assert logits(path, weight_cache=True) == logits(path, weight_cache=True, mmap=False) == expected
    assert (cache.stat().st_ino, cache.stat().st_mtime_ns) == (made.st_ino, made.st_mtime_ns)
    cache.write_bytes(cache.read_bytes()[:-100])
    assert logits(path, weight_cache=True) == expected
    weights = {tensor.name: tensor.data for tensor in gguf.GGUFReader(generated).tensors}
    rewrite(generated, path, tensors={"token_embd.weight": -weights["token_embd.weight"]})
    assert logits(path, weight_cache=True) == logits(path) != expected
    (cache,) = tmp_path.glob("weights/*.panels")
    assert {file.name for file in cache.parent.iterdir()} - {"lock"} == {cache.name, f"{cache.name}.seal"}


def test_an_unwritable_weight_cache_is_an_error(generated, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_HOME", str(tmp_path))
    (tmp_path / "weights").touch()
    with pytest.raises(stoker.StokerError, match=r"Cannot keep.*STOKER_HOME"):
        stoker.load(generated, weight_cache=True)


def status(field):
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024


@linux_only
def test_mlock_locks_the_weights(generated):
    before = status("VmLck")
    model = stoker.load(generated, mlock=True)
    assert status("VmLck") - before > 0.95 * model.path.stat().st_size


@linux_only
def test_mlock_past_the_limit_is_an_error(generated):
    program = """
        import os, resource, sys, stoker
        stoker.load(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, 4096))
        if os.geteuid() == 0:  # root has no limit
            from stoker.devices.cpu.jit.memory import allocate, lock_in_memory
            os.setuid(65534)
            attempt = lambda: lock_in_memory(allocate((1 << 20,), "u1"))
        else:
            attempt = lambda: stoker.load(sys.argv[1], mlock=True)
        try:
            attempt()
        except stoker.StokerError as error:
            print(error)
    """
    assert "ulimit -l" in python(program, generated)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metadata": {"general.architecture": "mamba"}}, "architecture 'mamba'"),
        ({"metadata": {"general.type": "adapter"}}, "adapter"),
        ({"tensors": {"blk.0.ffn_gate_inp.weight": np.ones((8, 256), "f4")}}, "expert_count.*missing"),
        ({"metadata": {"llama.attn_logit_softcapping": 50.0}}, "cap on attention"),
        ({"metadata": {"llama.attention.head_count_kv": [2]}}, "one for each of the 2 layers"),
        ({"tensors": {"rope_factors_long.weight": np.ones(16, "f4")}}, "RoPE factors"),
        ({"metadata": {"llama.rope.scaling.type": "dynamic"}}, "'dynamic'"),
        ({"metadata": {"llama.block_count": 2**31 - 1}}, "block_count"),
        ({"metadata": {"llama.block_count": 3}}, r"lacks.*blk\.2"),
        ({"metadata": {"llama.block_count": 1}}, r"do not use.*blk\.1"),
        ({"metadata": {"llama.feed_forward_length": 2**30}}, r"ffn_gate.*\(512, 256\)"),
        ({"metadata": {"llama.attention.head_count_kv": 3}}, "divisor"),
        ({"metadata": {"llama.attention.head_count": 512}}, "head_count.*at most"),
        ({"metadata": {"llama.attention.head_count": 256}}, "heads of size 1 "),
        ({"metadata": {"llama.attention.causal": False}}, "not causal"),
        ({"metadata": {"llama.rope.scaling.attn_factor": 0.0}}, "attn_factor"),
        ({"metadata": {"prism.hadamard.version": 1}}, "Hadamard"),
        ({"metadata": {"llama.embedding_length": None}}, "embedding_length.*missing"),
        ({"metadata": {"llama.rope.freq_base": 0.0}}, "freq_base"),
        ({"tensors": {"token_embd.weight": None}}, "token_embd"),
        (
            {"tensors": {"output.weight": None, "token_embd.weight": np.ones((9, 256), "f4")}},
            "259 tokens.* 9",
        ),
        ({"tensors": {"rope_freqs.weight": np.zeros(16, "f4")}}, "rope_freqs.*positive"),
        ({"tensors": {"output_norm.weight": np.full(256, np.nan, "f4")}}, "output_norm.*NaN"),
        (
            {"tensors": {"output.weight": (np.zeros((259, 292), "u1"), gguf.GGMLQuantizationType.Q8_K)}},
            "Q8_K",
        ),
    ],
)
def test_a_model_that_cannot_run_is_refused_by_name(generated, tmp_path, change, message):
    with pytest.raises(stoker.StokerError, match=message):
        stoker.load(rewrite(generated, tmp_path / "changed.gguf", **change))


def test_nan_in_a_matrix_is_an_error_every_time_it_is_read(generated, tmp_path):
    weights = np.zeros((256, 256), "f4")
    weights[3, 5] = np.nan
    model = stoker.load(rewrite(generated, tmp_path / "nan.gguf", tensors={"blk.0.attn_q.weight": weights}))
    reply = model.generate("a")
    for _ in range(2):
        with pytest.raises(stoker.ModelFileError, match="NaN"):
            str(reply)


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"threads": 10**6}, {"context": 0}, {"batch": 1.5}, {"kv_type": "Q4_0"}]
)
def test_a_bad_setting_is_refused_by_name(generated, options):
    with pytest.raises(stoker.InputError, match=next(iter(options))):
        stoker.load(generated, **options)


@pytest.mark.parametrize("source", [3, b"model.gguf"])
def test_a_source_of_the_wrong_type_is_refused(source):
    with pytest.raises(stoker.InputError, match="string or a path"):
        stoker.load(source)


def test_a_context_past_the_trained_one_is_warned_of(generated):
    with pytest.warns(stoker.StokerWarning, match="1000 tokens.* 512"):
        stoker.load(generated, context=1000)


def reshaped(generated, path, width, hidden):
    """The generated model with zeros for weights, at other widths."""
    sizes = {256: width, 512: hidden, 64: 2, 16: 1, 259: 259}
    tensors = {
        tensor.name: np.zeros([sizes[size] for size in tensor.shape[::-1]], "f2")
        for tensor in gguf.GGUFReader(generated).tensors
    }
    heads = {"llama.attention.head_count": width // 2, "llama.attention.head_count_kv": 1}
    metadata = {"llama.embedding_length": width, "llama.feed_forward_length": hidden, **heads}
    return rewrite(generated, path, metadata=metadata, tensors=tensors | {"rope_freqs.weight": None})


def test_a_freakish_shape_cannot_take_memory_that_its_file_does_not_justify(generated, tmp_path):
    with pytest.raises(stoker.ModelFileError, match="so narrow"):
        stoker.load(reshaped(generated, tmp_path / "narrow.gguf", 2, 200_000))
    model = stoker.load(reshaped(generated, tmp_path / "wide.gguf", 32, 100_000))
    assert model.internals.engine.decoder.batch * 100_000 * 12 < 64e6
