"""What an adapter's files may hold, and what they may not."""

import json
import re

import numpy as np
import pytest
from families.adapters.test_logits import gguf_of
from support import adapter_cases
from support.adapter_cases import recorded, write_adapter
from support.rewriting import rewrite

import stoker
from stoker.families.adapters.lineage import Kinship, kinship

LAYER = "base_model.model.model.layers.0"
QUERIES = f"{LAYER}.self_attn.q_proj"
TABLE = "base_model.model.model.embed_tokens"
TOKENS = [5, 90, 33, 201]


def ones(*shape):
    return np.ones(shape, np.float32)


def pair(module, rows=64, columns=64):
    return {f"{module}.lora_A.weight": ones(2, columns), f"{module}.lora_B.weight": ones(rows, 2)}


@pytest.fixture(scope="module")
def base(converted):
    return stoker.load(converted("llama-yarn"), 1, progress=False)


@pytest.fixture
def changed(tmp_path):
    """The recorded folder with other settings and tensors. None removes a tensor."""

    def write(config=(), tensors=(), name="changed"):
        golden = recorded("llama-yarn-plain")
        merged = adapter_cases.weights(golden["shapes"]) | dict(tensors)
        kept = {key: tensor for key, tensor in merged.items() if tensor is not None}
        return write_adapter(tmp_path / name, golden["config"] | dict(config), kept)

    return write


@pytest.mark.parametrize(
    ("config", "tensors", "named"),
    [
        ({"use_dora": True}, {}, "is a DoRA (use_dora)"),
        ({"use_qalora": True}, {}, "(use_qalora)"),
        ({"arrow_config": {"top_k": 3}}, {}, "(arrow_config)"),
        ({"alora_invocation_tokens": [3]}, {}, "activated LoRA"),
        ({"layer_replication": [[0, 2], [1, 2]]}, {}, "repeats layers"),
        ({"target_parameters": ["mlp.experts.down_proj"]}, {}, "experts"),
        ({"trainable_token_indices": [3]}, {}, "trainable_token_indices"),
        ({"init_lora_weights": "pissa_niter_4"}, {}, "pissa_niter_4"),
        ({"peft_type": "IA3"}, {}, "'IA3'"),
        ({"task_type": "SEQ_CLS"}, {}, "'SEQ_CLS'"),
        ({"alpha_pattern": {"(.*)*x": 1}}, {}, "too many repeats"),
        ({"alpha_pattern": {"(": 1}}, {}, "no regular expression"),
        ({"lora_alpha": "high"}, {}, "lora_alpha should be"),
        (
            {"modules_to_save": ["lm_head"]},
            {"base_model.model.lm_head.weight": ones(282, 64)},
            "modules_to_save",
        ),
        ({"bias": "all"}, {f"{QUERIES}.base_layer.bias": ones(64)}, "q_proj.base_layer.bias"),
        ({}, {f"{QUERIES}.lora_magnitude_vector": ones(64)}, "lora_magnitude_vector"),
        ({}, {f"{LAYER}.input_layernorm.weight": ones(64)}, "input_layernorm"),
        ({}, pair(f"{LAYER}.mlp.experts.0.up_proj"), "changes experts"),
        ({}, {f"{TABLE}.base_layer.weight": ones(282, 64)}, "row 0 is not this model's"),
        ({}, {f"{TABLE}.base_layer.weight": ones(290, 64)}, "(290, 64), not (282, 64)"),
        ({}, {f"{QUERIES}.lora_A.weight": None}, "only one factor"),
        ({}, {f"{QUERIES}.lora_A.weight": ones(3, 64)}, "shapes (3, 64) and (64, 2)"),
        ({}, {f"{QUERIES}.lora_A.weight": ones(2, 64) * np.nan}, "NaN"),
        ({}, {f"{QUERIES}.lora_A.other.weight": ones(2, 64)}, "several adapters"),
        ({}, pair(f"{LAYER}.self_attn.qkv_proj", 128), "changes a matrix twice"),
        ({"base_model_name_or_path": "org/wide"}, pair(QUERIES, 96, 96), "is for org/wide, not for tiny"),
        ({}, pair(QUERIES.replace(".0.", ".2.")), "layers.2.self_attn.q_proj, which this model lacks"),
        ({}, pair("base_model.model.transformer.h.0.attn.c_attn"), "c_attn, which Stoker does not know"),
    ],
)
def test_a_folder_is_refused_by_the_name_of_what_is_wrong(base, changed, config, tensors, named):
    with pytest.raises(stoker.StokerError, match=re.escape(named)):
        base.with_lora(changed(config, tensors))


@pytest.mark.parametrize(
    ("metadata", "tensors", "named"),
    [
        ({"general.type": "model"}, {}, "is not an adapter"),
        ({"adapter.type": "control"}, {}, "'control'"),
        ({"adapter.alora.invocation_tokens": 3}, {}, "activated LoRA"),
        ({}, {"blk.0.attn_norm.weight": ones(64)}, "replaces 'blk.0.attn_norm.weight'"),
        ({}, {"blk.0.ffn_up_exps.weight.lora_a": ones(4, 2, 64)}, "changes experts"),
        ({}, {"blk.0.attn_q.weight.lora_b": None}, "only one factor of blk.0.attn_q"),
    ],
)
def test_a_gguf_file_is_refused_by_the_name_of_what_is_wrong(base, tmp_path, metadata, tensors, named):
    path = rewrite(
        gguf_of("llama-yarn-plain", tmp_path), tmp_path / "x.gguf", metadata=metadata, tensors=tensors
    )
    with pytest.raises(stoker.StokerError, match=re.escape(named)):
        base.with_lora(path)


def test_a_gguf_file_of_another_architecture_is_refused_and_so_is_one_given_as_the_model(base, tmp_path):
    path = gguf_of("qwen3-plain", tmp_path)
    with pytest.raises(stoker.InputError, match="its architecture is qwen3, not llama"):
        base.with_lora(path)
    with pytest.raises(stoker.StokerError, match=r"is an adapter, not a whole model.*--lora"):
        stoker.load(path)


def test_a_folder_given_as_the_model_is_named_as_an_adapter(changed):
    with pytest.raises(stoker.ModelFileError, match=r"is an adapter, not a whole model.*--lora"):
        stoker.load(changed())


def test_one_for_a_model_with_fewer_layers_is_refused_unless_it_chose_its_layers(base, changed):
    second = {name: None for name in recorded("llama-yarn-plain")["shapes"] if ".layers.1." in name}
    with pytest.raises(stoker.InputError, match="ends after 1 layers"):
        base.with_lora(changed({}, second))
    adapted = base.with_lora(changed({"layers_to_transform": [0]}, second))
    assert (adapted.logits(TOKENS) != base.logits(TOKENS)).any()


def test_the_ways_in_which_trainers_save_one_adapter_give_the_same_bits(base, changed):
    tensors = adapter_cases.weights(recorded("llama-yarn-plain")["shapes"])
    gone = dict.fromkeys(tensors)
    named = {re.sub(r"(lora_(embedding_)?[AB])", r"\1.default", key): x for key, x in tensors.items()}
    wrapped = {key.replace("model.model.", "model.model.language_model."): x for key, x in tensors.items()}
    folders = [
        changed(name="usual"),
        changed({}, gone | named, "named"),
        changed({}, {key: x.astype(np.float16) for key, x in tensors.items()}, "halves"),
        changed({}, gone | wrapped | pair("base_model.model.model.vision_tower.layers.0.q_proj"), "wrapped"),
        changed({"modules_to_save": ["classifier"], "eva_config": {"rho": 2}}, name="idle"),
    ]
    config = folders[-1] / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()), indent=1), "utf-16", newline="\r\n")
    sources = [*folders, folders[0] / "adapter_model.safetensors", f"{folders[0].parent}:usual"]
    assert len({base.with_lora(source).logits(TOKENS).tobytes() for source in sources}) == 1
    with pytest.raises(stoker.ModelFileError, match="after a colon: 'halves', 'idle'"):
        base.with_lora(folders[0].parent)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_copied_tables_pass_on_a_quantized_base(converted, changed):
    folder = converted("llama-yarn").parent
    assert np.isfinite(stoker.load(f"{folder}:Q4_0", 1, lora=changed(), progress=False).logits(TOKENS)).all()


def test_a_base_of_the_same_shape_is_told_by_its_name(converted, changed, tmp_path):
    path = rewrite(converted("llama-yarn"), tmp_path / "m.gguf", metadata={"general.name": "Llama 3.1 8B"})
    model = stoker.load(path, 1, progress=False)
    other = changed({"base_model_name_or_path": "mistralai/Mistral-7B-v0.3"})
    with pytest.raises(stoker.InputError, match=r"is for mistralai/Mistral-7B-v0\.3, not for Llama 3\.1 8B"):
        model.with_lora(other)
    assert (model.with_lora(other, lora_any_base=True).logits(TOKENS) != model.logits(TOKENS)).any()
    with pytest.warns(match="which may not be Llama 3.1 8B"):
        model.with_lora(changed({"base_model_name_or_path": r"C:\models\my-llama-3.1-8b"}))


@pytest.mark.parametrize(
    ("trained_on", "names", "expected"),
    [
        ("unsloth/llama-3-8b-Instruct-bnb-4bit", ["Meta-Llama-3-8B-Instruct"], "UNKNOWN"),
        ("unsloth/gemma-3-4b-it-unsloth-bnb-4bit", ["Gemma 3 4b It", "x"], "UNKNOWN"),
        ("Qwen/Qwen3-4B", ["Qwen3 4B Instruct Awq", "Qwen_Qwen3-4B-UD-Q4_K_XL"], "UNKNOWN"),
        ("Qwen/Qwen2.5-7B-Instruct", ["qwen2.5-7b-instruct-q8_0-00001-of-00002"], "UNKNOWN"),
        ("microsoft/Phi-3-mini-4k-instruct", ["Phi3", "sha256-633fc5be925f9a484b61d6f9b9a78021"], "UNKNOWN"),
        ("/content/model", ["Llama 3.2 1B"], "UNKNOWN"),
        ("meta-llama/Llama-3.2-1B-Instruct", ["Llama 3.2 1B"], "DOUBTFUL"),
        ("Qwen/Qwen3-4B", ["Qwen3 4B Thinking 2507"], "DOUBTFUL"),
        ("HuggingFaceTB/SmolLM2-135M", ["SmolLM2-135M-Instruct"], "OTHER"),
        ("HuggingFaceTB/SmolLM-135M-Instruct", ["Smollm2 135M Instruct"], "DOUBTFUL"),
        ("Qwen/Qwen2-7B-Instruct", ["Qwen2.5 7B Instruct", "model"], "OTHER"),
        ("meta-llama/Llama-3.1-8B-Instruct", ["DeepSeek R1 Distill Llama 8B"], "OTHER"),
        ("google/gemma-3-1b-pt", ["gemma-3-1b-it-BF16"], "OTHER"),
    ],
)
def test_names_are_compared_without_their_packaging(trained_on, names, expected):
    assert kinship(trained_on, names) is Kinship[expected]
