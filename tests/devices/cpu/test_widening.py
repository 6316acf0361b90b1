"""Whole models whose types are widened at load."""

import dataclasses
import math

import gguf
import numpy as np
import pytest
from support import engine_cases as cases
from support.processes import python
from support.rewriting import rewrite

import stoker
from stoker.devices.cpu import arena, weights
from stoker.devices.cpu.kernels.formats import WIDENED
from stoker.devices.cpu.targets import choose_target
from stoker.families import describe
from stoker.files.gguf import open_gguf
from stoker.measure.synthetic import write_model
from stoker.options import (
    Loading,
)
from stoker.progress import silent

pytestmark = pytest.mark.filterwarnings("ignore:.*widened at load")


def logits(path, **options):
    return stoker.load(path, **options).logits(cases.TINY_TOKENS[:40])


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    path = tmp_path_factory.mktemp("widened") / "mixed.gguf"
    write_model(path, WIDENED)
    return path


def test_logits_are_those_of_the_decoded_weights_but_for_the_rounding_of_inputs(mixed, tmp_path):
    decoded = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(mixed).tensors}
    exact = logits(rewrite(mixed, tmp_path / "decoded.gguf", tensors=decoded))
    assert np.linalg.norm(logits(mixed) - exact) < 0.05 * np.linalg.norm(exact)


def test_one_warning_gives_the_types_and_the_memory(mixed):
    with pytest.warns(stoker.StokerWarning) as caught:
        stoker.load(mixed)
    (warning,) = caught
    # The bytes of a block, from docs/reference/weight-formats.md. A matrix has whole panels of sixteen rows.
    sizes = dict.fromkeys(["IQ1_M", "IQ2_XS", "IQ2_S"], 114) | dict.fromkeys(["IQ3_XXS", "IQ3_S"], 138)
    size = sum(
        math.ceil(t.shape[1] / 16) * 16 * int(t.shape[0]) // 256 * sizes.get(t.tensor_type.name, 106)
        for t in gguf.GGUFReader(mixed).tensors
        if len(t.shape) == 2
    )
    file = open_gguf(mixed)
    assert arena.Arena(file.tensors, describe(file).linears).size == pytest.approx(size, abs=1000)
    assert all(part in str(warning.message) for part in (*WIDENED, f"take {size / 1e6:.1f} MB"))
    assert warning.filename == __file__


def test_pieces_threads_and_the_weight_cache_change_nothing(mixed, tmp_path, monkeypatch):
    expected = logits(mixed).tobytes()
    monkeypatch.setattr(arena, "_PIECE_BYTES", 10_000)
    assert logits(mixed, threads=3, mmap=False).tobytes() == expected
    monkeypatch.setenv("STOKER_HOME", str(tmp_path))
    for _ in range(2):
        assert logits(mixed, weight_cache=True).tobytes() == expected


def test_stacked_and_fused_experts_run_like_the_same_weights_in_a_native_type(tmp_path):
    write_model(tmp_path / "ternary.gguf", ["TQ2_0"], "qwen35moe")
    ternary, native = {}, {}
    for tensor in gguf.GGUFReader(tmp_path / "ternary.gguf").tensors:
        if tensor.name.endswith("_exps.weight"):
            # The same codes in Q2_K, with scales and mins of one, and `dmin` as `d`.
            blocks = tensor.data.reshape(-1, 66)
            wider = np.hstack([np.full((len(blocks), 16), 0x11, np.uint8), blocks, blocks[:, 64:]])
            native[tensor.name] = (wider.reshape(*tensor.data.shape[:2], -1), gguf.GGMLQuantizationType.Q2_K)
            ternary[tensor.name] = tensor.data
    fused = {}
    for layer in range(2):
        gate, up, both = (f"blk.{layer}.ffn_{part}_exps.weight" for part in ("gate", "up", "gate_up"))
        joined = np.concatenate([ternary[gate], ternary[up]], 1)
        fused |= {gate: None, up: None, both: (joined, gguf.GGMLQuantizationType.TQ2_0)}
    stacked = logits(tmp_path / "ternary.gguf")
    in_one = logits(rewrite(tmp_path / "ternary.gguf", tmp_path / "fused.gguf", tensors=fused))
    assert in_one.tobytes() == stacked.tobytes()
    expected = logits(rewrite(tmp_path / "ternary.gguf", tmp_path / "native.gguf", tensors=native))
    assert np.median(abs(stacked - expected)) < 0.02 * expected.std()


def test_the_guard_on_memory_allows_for_widening_but_not_for_padding(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "_SLACK_BYTES", 0)  # as nothing beside a file of gigabytes
    write_model(tmp_path / "small.gguf", ["IQ1_S"])
    file, target = open_gguf(tmp_path / "small.gguf"), choose_target()
    linears = describe(file).linears
    assert arena.Arena(file.tensors, linears).size > 2 * file.size
    stoker.load(file.path)
    thin = [dataclasses.replace(linears[0], rows=1, first=row, fused_rows=256) for row in range(256)]
    with pytest.raises(stoker.ModelFileError, match="so narrow"):
        weights.loading_weights(file, thin * 4, target, 1, Loading(), silent).__enter__()


def test_a_model_without_codebooks_does_not_import_them(generated):
    program = "import sys, stoker; stoker.load(sys.argv[1]); print('gguf' in sys.modules)"
    assert python(program, generated).strip() == "False"
