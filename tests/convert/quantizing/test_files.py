"""Whole files, against what llama-quantize makes of the same models."""

import json

import gguf
import numpy as np
import pytest
from convert.quantizing.cases import MODELS, decoded, errors_by_type, golden, passage_divergence, type_listing
from support.engine_cases import mean_divergence
from support.processes import stoker as run
from support.rewriting import rewrite

import stoker
from stoker.convert.recipes import TYPES, tensor_types
from stoker.files.gguf import open_gguf

pytestmark = pytest.mark.filterwarnings("ignore:Rows of")


def keys(path):
    fields = gguf.GGUFReader(path).fields
    return {key: (field.types, field.contents()) for key, field in fields.items() if key[:5] != "GGUF."}


@pytest.mark.parametrize("model", MODELS)
def test_each_tensor_gets_the_type_that_llama_quantize_gives_it(source, model):
    file = open_gguf(source(model))
    for type_name in TYPES:
        kinds = {name: kind.name for name, kind in tensor_types(file, type_name).items()}
        assert type_listing(kinds) == golden()[model][type_name]["types"], type_name


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("model", ["plain", "narrow"])
def test_size_is_llama_quantizes_and_error_no_higher(source, out, model, type_name):
    stoker.quantize(source(model), out, type_name)
    expected, errors = golden()[model][type_name], errors_by_type(decoded(source(model)), decoded(out))
    assert out.stat().st_size == expected["bytes"]
    assert errors.keys() == expected["errors"].keys()
    for kind, error in errors.items():
        assert error <= expected["errors"][kind] * 1.001, kind


@pytest.mark.parametrize("model", ["plain", "gemma4", "qwen35moe"])
def test_every_family_keeps_its_tensors_in_place_and_runs(source, out, model):
    stoker.quantize(source(model), out, "Q6_K")
    original = decoded(source(model))
    for name, (_, values) in decoded(out).items():
        assert np.abs(values - original[name][1]).max() <= np.abs(values).max() / 25, name
    before, after = (stoker.load(path).logits(range(3, 40)) for path in (source(model), out))
    assert 0 < mean_divergence(before, after) < mean_divergence(before, before[::-1]) / 10


def test_a_trained_model_diverges_less_than_by_llama_quantize(smollm_f16, out):
    stoker.quantize(smollm_f16, out, "Q4_0")
    assert passage_divergence(smollm_f16, out) < 0.85 * golden()["smollm Q4_0 divergence"]


def test_metadata_keeps_its_types(source, out):
    stoker.quantize(source(), out, "q4_k")
    number = [gguf.GGUFValueType.UINT32]
    added = {"general.file_type": (number, 15), "general.quantization_version": (number, 2)}
    assert keys(out) == keys(source()) | added


def test_shards_and_threads_change_no_byte(source, out, tmp_path):
    rewrite(source(), tmp_path / "split.gguf", split_max_tensors=8)
    whole = stoker.quantize(
        rewrite(source(), tmp_path / "one.gguf"), tmp_path / "a.gguf", "Q4_K_M", threads=1
    )
    stoker.quantize(tmp_path / "split-00002-of-00003.gguf", out, "Q4_K_M", threads=3)
    assert out.read_bytes() == whole.read_bytes()


def test_another_alignment_is_kept(source, out, tmp_path):
    stoker.quantize(rewrite(source(), tmp_path / "aligned.gguf", alignment=4096), out, "Q4_0")
    usual = decoded(stoker.quantize(source(), tmp_path / "usual.gguf", "Q4_0"))
    assert open_gguf(out).alignment == 4096
    assert all(np.array_equal(values, usual[name][1]) for name, (_, values) in decoded(out).items())


def test_a_width_of_576_falls_back_tensor_by_tensor_and_says_so(source, out):
    done = run("quantize", source("narrow"), out, "Q4_K_M", "--json")
    assert "Rows of 576 values" in done.stderr
    assert "2 from Q6_K to Q8_0, 5 from Q4_K to Q5_0" in done.stderr
    assert json.loads(done.stdout)["tensor_types"] == {"Q5_0": 5, "F32": 3, "Q8_0": 2, "Q6_K": 1}


def test_the_help_lists_the_types():
    shown = run("quantize", "-h").stdout
    assert all(type_name in shown for type_name in TYPES)
