"""BERT, RoBERTa and XLM-RoBERTa, under llama.cpp's names, with the pooler that it drops."""

import re
from collections.abc import Collection, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stoker.convert.config import section
from stoker.convert.families.base import MAX_LAYERS, sizes
from stoker.convert.placement import Placement, Source, copied
from stoker.errors import UnsupportedError
from stoker.files.metadata import Metadata

_ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh")
_NEVER_RUN = re.compile(r"(cls|lm_head)\.|embeddings\.(position|token_type)_ids$")
_HEADS = ("pooler.", "classifier.")


class Bert:
    architecture = "bert"
    defaults: ClassVar[dict[str, Any]] = sizes(30522, 12, 768, 3072, 12, 512) | {"type_vocab_size": 2}
    pooler, classifier = "pooler.dense", "classifier"

    def __init__(self, config: Metadata) -> None:
        self.config = config
        self.computed: dict[str, NDArray[np.float32]] = {}
        self.layers = range(config.integer("num_hidden_layers", low=1, high=MAX_LAYERS))
        self.width = config.integer("hidden_size", low=1)
        self.hidden = config.integer("intermediate_size", low=1)
        self.types = config.integer("type_vocab_size", low=1)
        first = self.first_position()
        self.positions = range(first, config.integer("max_position_embeddings", low=first + 1))
        self.labels = self._labels()
        keys = {
            "block_count": len(self.layers),
            "context_length": len(self.positions),
            "embedding_length": self.width,
            "feed_forward_length": self.hidden,
            "attention.head_count": config.integer("num_attention_heads", low=1),
            "attention.layer_norm_epsilon": config.number("layer_norm_eps", 1e-12, low=0, high=1),
            "attention.causal": False,
            "hidden_activation": self._setting("hidden_act", _ACTIVATIONS),
            **({"classifier.output_labels": self.labels} if self.labels else {}),
        }
        self._setting("position_embedding_type", ("absolute",))
        if config.flag("is_decoder", False):
            raise UnsupportedError(f"{config.origin} asks for is_decoder. Stoker runs BERT as an encoder.")
        self.metadata: dict[str, Any] = {
            "general.architecture": self.architecture,
            "tokenizer.ggml.token_type_count": self.types,
            **{f"{self.architecture}.{key}": value for key, value in keys.items()},
        }

    def first_position(self) -> int:
        return 0

    def plain_name(self, name: str) -> str:
        name = re.sub(r"^(bert|roberta)\.", "", name)
        return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))

    def ignores(self, name: str) -> bool:
        used = self.labels and name.startswith((self.pooler, self.classifier))
        return bool(_NEVER_RUN.match(name)) or (name.startswith(_HEADS) and not used)

    def placements(self, stored: Collection[str]) -> Iterator[Placement]:
        width, vocabulary = self.width, self.config.integer("vocab_size", low=1)
        yield copied("embeddings.word_embeddings.weight", "token_embd.weight", vocabulary, width)
        types = "embeddings.token_type_embeddings.weight"
        yield copied(types, "token_types.weight", self.types, width, exact=True)
        table = Source(
            "embeddings.position_embeddings.weight", (self.positions.stop, width), (self.positions,)
        )
        yield Placement("position_embd.weight", (len(self.positions), width), (table,), exact=True)
        yield from _with_bias("embeddings.LayerNorm", "token_embd_norm", width)
        parts = {
            "attention.self.query": ("attn_q", (width, width)),
            "attention.self.key": ("attn_k", (width, width)),
            "attention.self.value": ("attn_v", (width, width)),
            "attention.output.dense": ("attn_output", (width, width)),
            "attention.output.LayerNorm": ("attn_output_norm", (width,)),
            "intermediate.dense": ("ffn_up", (self.hidden, width)),
            "output.dense": ("ffn_down", (width, self.hidden)),
            "output.LayerNorm": ("layer_output_norm", (width,)),
        }
        for layer in self.layers:
            for theirs, (ours, shape) in parts.items():
                yield from _with_bias(f"encoder.layer.{layer}.{theirs}", f"blk.{layer}.{ours}", *shape)
        if self.labels:
            yield from _with_bias(self.pooler, "cls", width, width, exact=True)
            yield from _with_bias(self.classifier, "cls.output", len(self.labels), width, exact=True)

    def _labels(self) -> list[str]:
        """Only a classifier has any."""
        if not self.config.texts("architectures")[0].endswith("ForSequenceClassification"):
            return []
        named = section(self.config, "id2label")
        count = len(named) or self.config.integer("num_labels", 2, low=1, high=1 << 20)
        return [str(named.get(str(number), f"LABEL_{number}")) for number in range(count)]

    def _setting(self, key: str, known: tuple[str, ...]) -> str:
        if (value := self.config.text(key, known[0])) not in known:
            raise UnsupportedError(
                f"{self.config.origin} has the {key} {value[:40]!r}. Stoker runs {', '.join(known)}."
            )
        return value


class Roberta(Bert):
    defaults = Bert.defaults | {"vocab_size": 50265}
    pooler, classifier = "classifier.dense", "classifier.out_proj"

    def first_position(self) -> int:
        return self.config.integer("pad_token_id", 1) + 1


def _with_bias(theirs: str, ours: str, *shape: int, exact: bool = False) -> Iterator[Placement]:
    yield copied(f"{theirs}.weight", f"{ours}.weight", *shape, exact=exact)
    yield copied(f"{theirs}.bias", f"{ours}.bias", shape[0])
