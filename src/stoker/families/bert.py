"""BERT, RoBERTa and XLM-RoBERTa. In GGUF they are one, and ours has the pooler that llama.cpp drops."""

import base64
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ModelFileError, UnsupportedError
from stoker.families.base import MAX_LAYERS, sizes
from stoker.families.checkpoints.config import Config, labels_of
from stoker.families.checkpoints.placement import Placement, Source, copied
from stoker.families.headers.ollama import OllamaHeader
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.models.encoder import EncoderLayer, EncoderSpec
from stoker.models.keys import Keys
from stoker.models.parts import Activation, LayerNorm, Linear, Vector, exact_gelu, gelu
from stoker.models.sequences import purpose_of

_ACTIVATIONS: dict[str, Activation] = {"gelu": exact_gelu, "gelu_new": gelu, "gelu_pytorch_tanh": gelu}
_MAX_HEAD_SIZE = 512
_CHARSMAP = "tokenizer.ggml.precompiled_charsmap"
_TASKS = ("ForMaskedLM", "ForSequenceClassification", "Model")
_NEVER_RUN = re.compile(r"(cls|lm_head)\.|embeddings\.(position|token_type)_ids$")
_HEADS = ("pooler.", "classifier.")


class Bert:
    architecture = "bert"
    classes: ClassVar[tuple[str, ...]] = ("BertForPreTraining", *(f"Bert{task}" for task in _TASKS))
    defaults: ClassVar[dict[str, Any]] = sizes(30522, 12, 768, 3072, 12, 512) | {"type_vocab_size": 2}
    pooler, classifier = "pooler.dense", "classifier"
    ollama_architecture = ""
    harmless_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        if isinstance(letters := header.get(_CHARSMAP), list):  # of the table in Base64, one a string
            with suppress(TypeError, ValueError):  # the tokenizer refuses what is left
                header[_CHARSMAP] = np.frombuffer(base64.b64decode("".join(letters), validate=True), np.uint8)

    @classmethod
    def spec(cls, file: GGUFFile) -> EncoderSpec:
        return _spec(file)

    @classmethod
    def of(cls, config: Config) -> "Bert":
        return cls(config.text_model(cls.defaults))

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
            "hidden_activation": self._setting("hidden_act", tuple(_ACTIVATIONS)),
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
        return labels_of(self.config)

    def _setting(self, key: str, known: tuple[str, ...]) -> str:
        if (value := self.config.text(key, known[0])) not in known:
            raise UnsupportedError(
                f"{self.config.origin} has the {key} {value[:40]!r}. Stoker runs {', '.join(known)}."
            )
        return value


class Roberta(Bert):
    classes = tuple(name + task for name in ("Roberta", "XLMRoberta") for task in _TASKS)
    defaults = Bert.defaults | {"vocab_size": 50265}
    pooler, classifier = "classifier.dense", "classifier.out_proj"

    def first_position(self) -> int:
        return self.config.integer("pad_token_id", 1) + 1


def _with_bias(theirs: str, ours: str, *shape: int, exact: bool = False) -> Iterator[Placement]:
    yield copied(f"{theirs}.weight", f"{ours}.weight", *shape, exact=exact)
    yield copied(f"{theirs}.bias", f"{ours}.bias", shape[0])


def _spec(file: GGUFFile) -> EncoderSpec:
    keys, purpose = Keys(file), purpose_of(file.metadata, file.tensors)
    width, heads = keys.size("embedding_length"), keys.size("attention.head_count")
    hidden, epsilon = (
        keys.size("feed_forward_length"),
        keys.number("attention.layer_norm_epsilon", None, 0, 1),
    )
    if width % heads or width // heads > _MAX_HEAD_SIZE:
        raise keys.wrong("attention.head_count", f"a divisor of {width}, for heads of up to {_MAX_HEAD_SIZE}")
    if keys.flag("attention.causal", False) or purpose.kind == "generation":
        raise keys.unsupported("the causal attention of a BERT that generates")
    if (activation := keys.text("hidden_activation", "gelu")) not in _ACTIVATIONS:
        raise keys.unsupported(f"the activation {activation[:40]!r}")

    def rows_of(name: str) -> int:
        tensor = file.tensors.get(f"{name}.weight")
        return max(tensor.shape[0], 1) if tensor and len(tensor.shape) > 1 else 1

    def linear(name: str, rows: int = width, columns: int = width) -> Linear:
        return Linear(name, rows, columns, Vector(f"{name}.bias", (rows,)))

    def norm(name: str) -> LayerNorm:
        return LayerNorm(Vector(f"{name}.weight", (width,)), Vector(f"{name}.bias", (width,)), epsilon)

    def layer(prefix: str) -> EncoderLayer:
        fused = linear(f"{prefix}.attn_qkv", 3 * width)
        query, key, value = (
            Linear(fused.name, width, width, fused.bias, first=place * width, fused_rows=fused.rows)
            if fused.tensor in file.tensors
            else linear(f"{prefix}.attn_{part}")
            for place, part in enumerate("qkv")
        )
        return EncoderLayer(
            query,
            key,
            value,
            linear(f"{prefix}.attn_output"),
            norm(f"{prefix}.attn_output_norm"),
            linear(f"{prefix}.ffn_up", hidden),
            linear(f"{prefix}.ffn_down", width, hidden),
            norm(f"{prefix}.layer_output_norm"),
        )

    reranks = purpose.kind == "rerank"
    if reranks:
        _check_pooler(file)
    return EncoderSpec(
        purpose,
        Linear("token_embd", rows_of("token_embd"), width),
        Vector("token_types.weight", (rows_of("token_types"), width)),
        Vector("position_embd.weight", (keys.size("context_length"), width)),
        norm("token_embd_norm"),
        tuple(layer(f"blk.{number}") for number in keys.layers),
        heads,
        _ACTIVATIONS[activation],
        (linear("cls"), linear("cls.output", rows_of("cls.output"))) if reranks else (),
    )


def _check_pooler(file: GGUFFile) -> None:
    # llama.cpp's converter writes the classifier under either name.
    if len({"cls.weight", "cls.output.weight"} & file.tensors.keys()) == 1:
        raise ModelFileError(
            f"{file.path.name} is a reranker without its pooler, which llama.cpp's converter drops, so its "
            "scores would be wrong. Name the original model's folder or hub name instead."
        )
