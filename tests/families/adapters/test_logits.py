"""Adapters against PEFT, and against a model that they were merged into."""

import gguf
import numpy as np
import pytest
from families import tiny
from families.cases import CONFIGS
from families.test_logits import ONE_OF_EACH, logits
from support import adapter_cases
from support.adapter_cases import CASES, recorded, write_adapter
from support.rewriting import rewrite

# Rounding an adapter to 16 bits sends more keys and values to the neighbouring F16 than a model alone does.
TOLERANCE = 2 * tiny.TOLERANCE
PLAIN = [case for case in CASES if case.endswith("-plain")]


def folder_of(case, folder):
    return write_adapter(folder, recorded(case)["config"], adapter_cases.weights(recorded(case)["shapes"]))


def gguf_of(case, folder):
    (path := folder / "adapter.gguf").write_bytes(recorded(case)["gguf"].tobytes())
    return path


@pytest.mark.parametrize("case", CASES)
def test_a_folder_gives_pefts_logits(converted, case, tmp_path):
    name, expected = CASES[case][0], recorded(case)["logits"]
    assert abs(tiny.recorded(name)["logits"] - expected).max() > 50 * tiny.TOLERANCE
    assert tiny.error(logits(converted(name), lora=folder_of(case, tmp_path)), expected) < TOLERANCE


@pytest.mark.parametrize("case", PLAIN)
def test_llama_cpps_file_gives_the_bits_of_its_folder(converted, case, tmp_path):
    base = converted(CASES[case][0])
    ours = logits(base, lora=folder_of(case, tmp_path))
    assert logits(base, lora=gguf_of(case, tmp_path)).tobytes() == ours.tobytes()


def test_a_pickle_gives_the_bits_of_the_safetensors(converted, tmp_path):
    folder = folder_of("qwen3-plain", tmp_path)
    expected = logits(converted("qwen3"), lora=folder)
    (folder / "adapter_model.safetensors").unlink()
    (folder / "adapter_model.bin").write_bytes(recorded("qwen3-plain")["pickle"].tobytes())
    assert logits(converted("qwen3"), lora=folder).tobytes() == expected.tobytes()


def test_a_base_may_fuse_what_the_adapter_has_apart(converted, tmp_path):
    base, adapter = converted("qwen35"), folder_of("qwen35", tmp_path)
    fused = tiny.fused_like_llama_cpp(base, "qwen35")
    assert logits(fused, lora=adapter).tobytes() == logits(base, lora=adapter).tobytes()


def test_a_base_may_have_apart_what_the_adapter_fuses(converted, tmp_path):
    base, changes = converted("phi3"), {}
    for tensor in gguf.GGUFReader(base).tensors:
        for fused, parts, starts in (
            ("attn_qkv", ["attn_q", "attn_k", "attn_v"], [64, 96]),
            ("ffn_up", ["ffn_gate", "ffn_up"], 2),
        ):
            if fused in tensor.name:
                changes[tensor.name] = None
                for part, rows in zip(parts, np.split(tensor.data, starts), strict=True):
                    changes[tensor.name.replace(fused, part)] = rows, tensor.tensor_type
    apart, adapter = rewrite(base, tmp_path / "apart.gguf", tensors=changes), gguf_of("phi3-plain", tmp_path)
    assert logits(apart, lora=adapter).tobytes() == logits(base, lora=adapter).tobytes()


def test_it_follows_the_rows_of_a_glm_whose_pairs_llama_cpps_converter_has_moved_apart(converted, tmp_path):
    head, base = [0, 2, 4, 6, 1, 3, 5, 7, *range(8, 16)], converted("glm4")  # half of its 16 rows turn
    tensors = {
        x.name: np.array(x.data.reshape(-1, 16, *x.data.shape[1:])[:, head]).reshape(x.data.shape)
        for x in gguf.GGUFReader(base).tensors
        if ".attn_q." in x.name or ".attn_k." in x.name
    }
    sections = {"glm4.rope.dimension_sections": [2, 1, 1, 0]}
    moved = rewrite(base, tmp_path / "moved.gguf", metadata=sections, tensors=tensors)
    factors = adapter_cases.factors(adapter_cases.linear_modules(tiny.recorded("glm4")["shapes"]), 3)
    adapter = write_adapter(tmp_path / "adapter", {"lora_alpha": 1}, factors)
    assert abs(logits(moved, lora=adapter) - logits(base, lora=adapter)).max() < TOLERANCE


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_every_family_agrees_with_the_conversion_of_its_merged_checkpoint(converted, name, tmp_path):
    shapes = tiny.recorded(name)["shapes"]
    modules = adapter_cases.linear_modules(shapes)
    factors, weights = adapter_cases.factors(modules, 3), {x: tiny.weight(x, shapes[x]) for x in shapes}
    for module in modules:
        down, up = (factors[f"base_model.model.{module}.lora_{half}.weight"] for half in "AB")
        weights[f"{module}.weight"] += np.float32(-0.25) * up @ down
    merged = tiny.convert(tiny.write_weights(tmp_path / "merged", CONFIGS[name], weights))
    adapter = write_adapter(tmp_path / "adapter", {"r": 3, "lora_alpha": 1.5}, factors)
    found, expected = logits(converted(name), lora=adapter, lora_scale=-0.5), logits(merged)
    assert abs(expected[tiny.SAMPLED] - tiny.recorded(name)["logits"]).max() > 20 * tiny.TOLERANCE
    # Where two experts nearly tie for a token, rounding may choose the other.
    has_experts = any("experts" in tensor or "_moe" in tensor for tensor in shapes)
    assert (abs(found - expected)[:, tiny.SAMPLED[1]].max(axis=1) > TOLERANCE).sum() <= has_experts
