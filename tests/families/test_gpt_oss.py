"""gpt-oss as it is published: with MXFP4 experts, and in Ollama's layout."""

import gguf
import numpy as np
import pytest
from families import tiny
from families.cases import CONFIGS
from families.test_logits import logits
from support.rewriting import rewrite

import stoker
from stoker.convert.vocabulary.pretokenizers import pre_tokenizer_name
from stoker.devices.cpu.targets import available_targets
from stoker.files.metadata import Metadata
from stoker.text.tokenizers.pretokenizers import PRETOKENIZERS

CONFIG = CONFIGS["gpt-oss"] | {"quantization_config": {"quant_method": "mxfp4"}}
DOWN = "model.layers.1.mlp.experts.down_proj"


def weights():
    return tiny.with_mxfp4_experts(tiny.recorded("gpt-oss")["shapes"])


def experts_of(path):
    return {name: entry for name, entry in tiny.digests(path).items() if name.endswith("_exps.weight")}


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return tiny.convert(tiny.write_weights(tmp_path_factory.mktemp("packed"), CONFIG, weights()))


def test_the_tensors_are_llama_cpps_byte_for_byte(packed):
    assert tiny.digests(tiny.convert(packed.parent, "Q8_0")) == tiny.recorded("gpt-oss-mxfp4")["tensors"]


def test_the_experts_hold_what_transformers_unpacks_and_reach_the_limit(packed, tmp_path):
    stored = [x for x in gguf.GGUFReader(packed).tensors if x.tensor_type.name == "MXFP4"]
    floats = {x.name: gguf.dequantize(x.data, x.tensor_type) for x in stored}
    unpacked, expected = rewrite(packed, tmp_path / "a.gguf", tensors=floats), tiny.recorded("gpt-oss-mxfp4")
    assert len(floats) == 6
    assert tiny.error(logits(unpacked), expected["logits"]) < tiny.TOLERANCE
    wider = rewrite(unpacked, tmp_path / "b.gguf", metadata={"gpt-oss.swiglu_limit": 8.0})
    assert tiny.error(logits(wider), expected["logits"]) > 3 * tiny.TOLERANCE


def test_packed_experts_give_nearly_those_logits_with_the_same_bits_every_way(packed):
    found, exact = logits(packed), tiny.recorded("gpt-oss-mxfp4")["logits"]
    assert np.abs(found[tiny.SAMPLED] - exact).mean() < 0.02 * exact.std()  # their inputs have 8 bits
    ways = [{"threads": 3}, {"batch": 1}, {"batch": 23}]
    for way in ways + [{"target": target.name} for target in available_targets()[1:]]:
        assert logits(packed, **way).tobytes() == found.tobytes(), way


def test_quantizing_leaves_the_experts_as_they_are(packed, tmp_path):
    with pytest.warns(stoker.StokerWarning):  # of its narrow rows, and of llama.cpp's YaRN
        path = stoker.quantize(packed.parent, tmp_path / "small.gguf", "Q4_K_M", threads=1, progress=False)
    assert experts_of(path) == experts_of(packed)
    assert tiny.digests(path)["blk.0.attn_q.weight"][0] == "Q5_0"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda scales: np.full_like(scales, 255), "down_proj_scales holds NaN"),
        (lambda scales: scales.astype(np.float32), "MXFP4 needs U8"),
        (lambda scales: scales[:, 1:].copy(), "down_proj_scales has the shape"),
    ],
)
def test_damaged_scales_are_named(tmp_path, change, message):
    changed = weights() | {f"{DOWN}_scales": change(weights()[f"{DOWN}_scales"])}
    with pytest.raises(stoker.StokerError, match=message):
        tiny.convert(tiny.write_weights(tmp_path, CONFIG, changed))


def test_any_other_quantization_is_refused(tmp_path):
    config = CONFIG | {"quantization_config": {"quant_method": "bitsandbytes"}}
    with pytest.raises(stoker.StokerError, match="already quantized"):
        tiny.convert(tiny.write_weights(tmp_path, config, {}))


def test_ollama_s_layout_gives_the_same_bits(converted, tmp_path):
    """It has other names, and states neither YaRN nor the experts' width."""
    reader, tensors = gguf.GGUFReader(converted("gpt-oss")), {}
    names = {"attn_output": "attn_out", "attn_sinks.weight": "attn_sinks", "post_attention_norm": "ffn_norm"}
    for tensor in reader.tensors:
        for ours, theirs in names.items():
            if ours in tensor.name:
                tensors |= {tensor.name: None, tensor.name.replace(ours, theirs): np.array(tensor.data)}
    keys = {key: field.contents() for key, field in reader.fields.items() if key.startswith("gpt-oss.")}
    unstated = ("scaling.type", "truncate", "feed_forward_length", "pattern")
    metadata = dict.fromkeys(keys) | {"general.architecture": "gptoss"}
    metadata |= {key.replace("-", ""): value for key, value in keys.items() if not key.endswith(unstated)}
    path = rewrite(converted("gpt-oss"), tmp_path / "ollama.gguf", metadata=metadata, tensors=tensors)
    assert logits(path).tobytes() == logits(converted("gpt-oss")).tobytes()


def test_interleaved_experts_are_not_taken_for_halves(converted, tmp_path):
    tensors = {
        f"blk.0.ffn_{part}_exps.{kind}": None for part in ("gate", "up") for kind in ("weight", "bias")
    }
    tensors["blk.0.ffn_gate_up_exps.weight"] = np.ones((6, 192, 64), np.float32)
    with pytest.raises(stoker.StokerError, match="interleaved experts"):
        logits(rewrite(converted("gpt-oss"), tmp_path / "first.gguf", tensors=tensors))


def test_its_tokenizer_takes_words_whole_and_is_gpt_4o_s():
    (pattern,) = PRETOKENIZERS["gpt-4o"].patterns
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    steps = [split, {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}]
    stated = {"model": {"ignore_merges": True}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    assert pre_tokenizer_name(Metadata(stated, "tokenizer.json")) == "gpt-4o"
