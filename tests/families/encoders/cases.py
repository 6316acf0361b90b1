"""Tiny encoders whose weights follow from their names, and texts for the two default models."""

import functools
import json

import numpy as np
import safetensors.numpy
from families.tiny import weight
from support.paths import TESTS

from stoker.measure.synthetic import random_bytes
from stoker.models.sequences import Item

GOLDEN = TESTS / "golden" / "encoders"
POOLINGS = {"mean": "mean_tokens", "cls": "cls_token", "max": "max_tokens", "last": "lasttoken"}
LENGTHS = (1, 2, 7, 16, 17, 160)  # the last takes every position, and two spans of queries
_WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{number}" for number in range(251))]

_BERT = {
    "model_type": "bert",
    "vocab_size": len(_WORDS),
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 2,
    "max_position_embeddings": 160,
    "type_vocab_size": 2,
    "layer_norm_eps": 1e-12,
    "pad_token_id": 0,
}
_XLMR = _BERT | {
    "model_type": "xlm-roberta",
    "num_attention_heads": 4,
    "max_position_embeddings": 162,
    "type_vocab_size": 1,
    "layer_norm_eps": 1e-5,
    "pad_token_id": 1,
}
_ONE_LABEL = {"id2label": {"0": "LABEL_0"}}
_UNTYPED = {key: value for key, value in _BERT.items() if key != "type_vocab_size"}
_MPNET = _UNTYPED | {"model_type": "mpnet", "max_position_embeddings": 162, "pad_token_id": 1}
_MODERN = _UNTYPED | {
    "model_type": "modernbert",
    "num_hidden_layers": 5,
    "local_attention": 20,
    "global_attn_every_n_layers": 3,
    "global_rope_theta": 8000.0,
    "local_rope_theta": 100.0,
    "norm_eps": 1e-5,
    "layer_norm_eps": 1e-5,
    **dict.fromkeys(["bos_token_id", "cls_token_id"], 2),
    **dict.fromkeys(["eos_token_id", "sep_token_id"], 3),
}
# As Nomic's own code names them. The published models state these beside those of transformers.
NOMICS_OWN = {
    "n_layer": 2,
    "n_embd": 64,
    "n_inner": 96,
    "n_head": 2,
    "layer_norm_epsilon": 1e-12,
    "n_positions": 8192,
    "max_trained_positions": 2048,
    "activation_function": "swiglu",
    "rotary_emb_base": 500,
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
    **dict.fromkeys(["causal", "prenorm", "rotary_emb_interleaved"], False),
    **dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False),
}
# Each module's inputs, outputs, whether it has a bias, and its activation.
DENSE = {
    "bert": [(42, 20, True, "activation.Tanh")],
    "gemma": [(64, 96, False, "linear.Identity"), (96, 64, False, "linear.Identity")],
}
CONFIGS = {
    # No width of this one is whole vectors.
    "bert": _BERT
    | {"architectures": ["BertModel"], "hidden_size": 42, "num_attention_heads": 3, "intermediate_size": 100},
    "bert-reranker": _BERT | {"architectures": ["BertForSequenceClassification"]} | _ONE_LABEL,
    "xlmr": _XLMR | {"architectures": ["XLMRobertaModel"]},
    "xlmr-masked": _XLMR | {"architectures": ["XLMRobertaForMaskedLM"], "hidden_act": "gelu_new"},
    "xlmr-reranker": _XLMR | {"architectures": ["XLMRobertaForSequenceClassification"]} | _ONE_LABEL,
    "roberta-classifier": _XLMR
    | {
        "model_type": "roberta",
        "architectures": ["RobertaForSequenceClassification"],
        "num_hidden_layers": 1,
        "id2label": {"0": "no", "1": "maybe", "2": "yes"},
    },
    "mpnet": _MPNET | {"architectures": ["MPNetForMaskedLM"]},
    "mpnet-reranker": _MPNET | {"architectures": ["MPNetForSequenceClassification"]} | _ONE_LABEL,
    "modern": _MODERN | {"architectures": ["ModernBertModel"], "classifier_pooling": "mean"},
    "modern-reranker": _MODERN
    | {"architectures": ["ModernBertForSequenceClassification"], "num_hidden_layers": 2}
    | {"classifier_pooling": "mean", "classifier_activation": "silu", "hidden_activation": "silu"}
    | _ONE_LABEL,
    "modern-classifier": _MODERN
    | {"architectures": ["ModernBertForSequenceClassification"], "num_hidden_layers": 2}
    | {"classifier_bias": True, "id2label": {"0": "no", "1": "yes"}},
    "nomic": _BERT
    | NOMICS_OWN
    | {"model_type": "nomic_bert", "architectures": ["NomicBertModel"], "max_position_embeddings": 2048}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
    "gemma": {key: value for key, value in _UNTYPED.items() if key != "layer_norm_eps"}
    | {"model_type": "gemma3_text", "architectures": ["Gemma3TextModel"], "use_bidirectional_attention": True}
    | {"num_hidden_layers": 6, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
    | {"query_pre_attn_scalar": 32, "sliding_window": 24, "rms_norm_eps": 1e-6}
    | {"rope_theta": 8000.0, "rope_local_base_freq": 100.0},
}

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "What does a stoker do on a steam ship?"
TEXTS = [
    "A stoker shovels coal into the furnace, and keeps the boiler's pressure steady.",
    "Basil grows best on a sunny windowsill.",
    "",
    "司炉把煤铲进锅炉。",
    "Кочегар поддерживает огонь в топке.",
    " ".join(f"On day {day} the ship burned {3 * day} tons of coal." for day in range(1, 13)),
]


def items(name):
    """With no id of padding, which RoBERTa gives no position."""
    kinds = CONFIGS[name].get("type_vocab_size", 1)
    return [
        Item(np.maximum(random_bytes(f"item {n}", n), 2).tolist(), [kinds * place // n for place in range(n)])
        for n in LENGTHS
    ]


@functools.cache
def recorded(name):
    with np.load(GOLDEN / f"{name}.npz") as arrays:
        return dict(arrays) | json.loads(arrays["records"].tobytes())


def write_checkpoint(folder, config, shapes):
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(_WORDS))
    (folder / "config.json").write_text(json.dumps(config))
    weights = {name: weight(name, shape) for name, shape in shapes.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_modules(folder, pooling, *later):
    """As sentence-transformers does. `pooling` is the name of one, or the content of its file."""
    if isinstance(pooling, str):
        pooling = {f"pooling_mode_{flag}": name == pooling for name, flag in POOLINGS.items()}
    modules = [
        {"path": f"{place}_{name}" if place else "", "type": f"sentence_transformers.models.{name}"}
        for place, name in enumerate(("Transformer", "Pooling", *later))
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    return folder


def write_dense(folder, modules):
    """Mean pooling, then these, then normalising."""
    write_modules(folder, "mean", *["Dense"] * len(modules), "Normalize")
    for number, (columns, rows, bias, activation) in enumerate(modules, 2):
        (place := folder / f"{number}_Dense").mkdir(exist_ok=True)
        config = {"in_features": columns, "out_features": rows, "bias": bias}
        config["activation_function"] = f"torch.nn.modules.{activation}"
        (place / "config.json").write_text(json.dumps(config))
        shapes = {"linear.weight": (rows, columns)} | ({"linear.bias": (rows,)} if bias else {})
        weights = {name: weight(f"{number} {name}", shape) for name, shape in shapes.items()}
        safetensors.numpy.save_file(weights, place / "model.safetensors", {"format": "pt"})
    return folder
