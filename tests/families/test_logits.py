"""Each family against transformers, from our conversion and from llama.cpp's, and against itself."""

import gguf
import numpy as np
import pytest
from families import tiny
from families.cases import CONFIGS
from support.rewriting import rewrite

import stoker
from stoker.devices.cpu.targets import available_targets
from stoker.files.gguf import open_gguf

# Each of these is about a setting that llama.cpp's converter leaves out.
LOST_BY_LLAMA_CPP = {
    "llama-longrope",
    "mistral",
    "ministral",
    "smollm3-window",
    "qwen2-window",
    "qwen3moe-unnormed",
    "gemma3-text",
    "gpt-oss-clamped",
}
ONE_OF_EACH = [
    *("mistral", "mixtral", "ministral3", "smollm3", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe"),
    *("gemma2", "gpt-oss"),
    *("gemma3", "gemma4", "gemma4-experts", "phi4-mini"),
    *("glm", "glm4", "glm4moe", "qwen3vl", "qwen3vlmoe"),
    *("granite", "granitemoe-shared", "granite4-h", "granite4-h-experts", "lfm2", "lfm2moe"),
]


def logits(path, tokens=tiny.TOKENS, threads=1, **settings):
    return stoker.load(path, threads, progress=False, **settings).logits(tokens)


def error(path, name):
    return tiny.error(logits(path), tiny.recorded(name)["logits"])


def as_llama_cpp_converts(ours, name, destination):
    """Its keys and its tensors, byte for byte. Tensors that we leave out are NaN, so that any use shows."""
    ours = tiny.fused_like_llama_cpp(ours, name)
    recorded, reader = tiny.recorded(name), gguf.GGUFReader(ours)
    listing, held = recorded["tensors"]["F32"], {tensor.name: tensor.data for tensor in reader.tensors}
    tensors = {
        tensor: recorded.get(tensor, held.get(tensor, np.full(shape, np.nan, np.float32))).reshape(shape)
        for tensor, (_, shape, _) in listing.items()
    }
    own_keys = dict.fromkeys(key for key in reader.fields if not key.startswith(("tokenizer.", "GGUF.")))
    rewrite(ours, destination, metadata=own_keys | recorded["keys"], tensors=dict.fromkeys(held) | tensors)
    written = tiny.digests(destination)
    assert {tensor: written[tensor] for tensor in held} == {tensor: listing[tensor] for tensor in held}
    return destination


@pytest.mark.parametrize("name", CONFIGS)
def test_our_conversion_gives_the_logits_of_transformers(converted, name):
    assert error(converted(name), name) < tiny.TOLERANCE


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in LOST_BY_LLAMA_CPP])
def test_llama_cpps_conversion_gives_the_logits_of_transformers(converted, name, tmp_path):
    assert (
        error(as_llama_cpp_converts(converted(name), name, tmp_path / "theirs.gguf"), name) < tiny.TOLERANCE
    )


@pytest.mark.parametrize(
    ("name", "fused", "parts"),
    [
        ("qwen2", "attn_qkv", ["attn_q", "attn_k", "attn_v"]),
        ("qwen3moe", "ffn_gate_up_exps", ["ffn_gate_exps", "ffn_up_exps"]),
    ],
)
def test_tensors_that_llama_cpps_converter_fuses_on_request(converted, tmp_path, name, fused, parts):
    held, changes = {tensor.name: tensor.data for tensor in gguf.GGUFReader(converted(name)).tensors}, {}
    for first in [tensor for tensor in held if f".{parts[0]}." in tensor]:
        names = [first.replace(parts[0], part) for part in parts]
        joined = np.concatenate([held[part] for part in names], axis=1 if "exps" in fused else 0)
        changes |= dict.fromkeys(names) | {first.replace(parts[0], fused): joined}
    assert changes
    assert error(rewrite(converted(name), tmp_path / "fused.gguf", tensors=changes), name) < tiny.TOLERANCE


def test_gemma3_27b_has_its_own_scale_although_llama_cpps_files_do_not_say_so(tmp_path):
    shapes = {
        name.replace("layers.0.", f"layers.{layer}."): shape
        for name, shape in tiny.recorded("gemma3-text")["shapes"].items()
        for layer in range(62)
    }
    config = CONFIGS["gemma3-text"] | {"num_hidden_layers": 62}  # its scalar is its width for each head
    stated = tiny.convert(tiny.write_checkpoint(tmp_path, config, shapes))
    unstated = rewrite(stated, tmp_path / "unstated.gguf", metadata={"gemma3.attention.scale": None})
    assert logits(unstated, tiny.TOKENS[:5]).tobytes() == logits(stated, tiny.TOKENS[:5]).tobytes()


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("llama-yarn", "rope.scaling.yarn_truncate", None),
        ("llama-yarn", "rope.scaling.yarn_beta_fast", None),
        ("llama-yarn", "rope.scaling.yarn_beta_slow", None),
        ("mistral", "attention.sliding_window", 25),
        ("mistral", "rope.scaling.factor", None),
        ("ministral", "attention.sliding_window_pattern", None),
        ("ministral3", "attention.temperature_scale", None),
        ("ministral3", "rope.scaling.attn_factor", None),
        ("smollm3", "attention.rope_pattern", 0),
        ("qwen2", "rope.scaling.type", "linear"),
        ("qwen3", "attention.layer_norm_rms_epsilon", 1e-6),
        ("qwen3moe", "expert_used_count", 3),
        ("qwen3moe", "expert_weights_norm", False),
        ("qwen35", "rope.dimension_count", None),
        ("gemma2", "attn_logit_softcapping", None),
        ("gemma2", "final_logit_softcapping", None),
        ("gemma2", "attention.sliding_window", 25),
        ("gpt-oss", "attention.sliding_window", 25),
        ("gpt-oss", "rope.scaling.yarn_truncate", True),
        ("gpt-oss-clamped", "swiglu_limit", None),
        ("gpt-oss-clamped", "swiglu_alpha", None),
        ("gemma3", "rope.scaling.factor", None),
        ("gemma3", "attention.sliding_window", 23),
        ("gemma3-text", "attention.scale", None),
        ("gemma3-text", "rope.freq_base_swa", None),
        ("gemma4", "final_logit_softcapping", None),
        ("gemma4", "attention.sliding_window", 25),
        *(("granite", f"{part}scale", None) for part in ("attention.", "embedding_", "residual_", "logit_")),
        ("granite4", "rope.scaling.finetuned", False),
        ("granite4-h", "rope.scaling.finetuned", None),
        ("lfm2", "rope.freq_base", None),
        ("glm", "rope.dimension_count", None),
        ("glm4moe", "expert_weights_scale", None),
        ("glm4moe", "expert_weights_norm", False),
        ("phi3", "attention.sliding_window", 23),
        ("phi4-mini", "rope.scaling.attn_factor", None),
    ],
)
def test_the_tolerance_notices_a_setting(converted, tmp_path, name, key, value):
    family = tiny.recorded(name)["keys"]["general.architecture"]
    changed = rewrite(converted(name), tmp_path / "changed.gguf", metadata={f"{family}.{key}": value})
    assert error(changed, name) > 3 * tiny.TOLERANCE


@pytest.mark.parametrize(
    "name",
    ["glm4", "glm4moe", "granite4-h", "lfm2moe", "qwen2", "qwen35moe", "gemma4", "gemma4-experts", "gpt-oss"],
)
def test_the_tolerance_notices_each_kind_of_vector(converted, tmp_path, name):
    file = open_gguf(converted(name))
    tensors, head = file.tensors.values(), {x.split(".nextn.")[0] for x in file.tensors if ".nextn." in x}
    used = {x for x in file.tensors if ".".join(x.split(".")[:2]) not in head}  # which only guesses
    vectors = {
        x.name.split(".", 2)[-1] if x.name[:4] == "blk." else x.name: x
        for x in reversed(tensors)
        if max(x.shape) == x.nbytes // 4 and x.name in used
    }
    for vector in vectors.values():
        neutral = np.full(vector.shape, "bias" not in vector.name, np.float32)
        neutral *= -1 if vector.name.endswith("ssm_a") else 1
        changed = rewrite(converted(name), tmp_path / vector.name, tensors={vector.name: neutral})
        assert error(changed, name) > 3 * tiny.TOLERANCE, vector.name


@pytest.mark.parametrize(("kv_type", "weights"), [("F16", "F32"), ("Q8_0", "Q8_0")])
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_the_same_bits_on_any_threads_chunks_and_target(converted, name, kv_type, weights):
    path = converted(name) if weights == "F32" else tiny.convert(converted(name).parent, weights)
    expected = logits(path, kv_type=kv_type)
    exact = tiny.recorded(name)["logits"]
    assert np.abs(expected[tiny.SAMPLED] - exact).mean() < 0.12 * exact.std()
    ways = [{"threads": 3}, {"batch": 1}, {"batch": 23}]
    for way in ways + [{"target": target.name} for target in available_targets()[1:]]:
        assert logits(path, kv_type=kv_type, **way).tobytes() == expected.tobytes(), way
