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
    kinds = CONFIGS[name]["type_vocab_size"]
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
