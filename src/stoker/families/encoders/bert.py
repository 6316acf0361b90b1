"""BERT, RoBERTa and XLM-RoBERTa. In GGUF they are one, and ours has the pooler that llama.cpp drops."""

import base64
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from stoker.errors import ModelFileError
from stoker.families.base import sizes
from stoker.families.checkpoints.placement import Placement, Source
from stoker.families.encoders.base import TASKS, EncoderFamily, weights
from stoker.families.encoders.description import ACTIVATIONS, EncoderDescription
from stoker.families.headers.ollama import OllamaHeader
from stoker.files.gguf import GGUFFile
from stoker.models.encoder_spec import (
    Dense,
    DistanceBias,
    Embeddings,
    EncoderSpec,
    Network,
    Norms,
    SelfAttention,
    Sight,
)
from stoker.models.parts import Vector, tanh

_NEVER_RUN = re.compile(r"(cls|lm_head)\.|embeddings\.(position|token_type)_ids$")
_READS = "ForQuestionAnswering"
_TASKS = (*TASKS, _READS)
_HEADS = ("pooler.", "classifier.")
_CHARSMAP = "tokenizer.ggml.precompiled_charsmap"


class Bert(EncoderFamily):
    architecture = "bert"
    classes: ClassVar[tuple[str, ...]] = ("BertForPreTraining", *(f"Bert{task}" for task in _TASKS))
    defaults = sizes(30522, 12, 768, 3072, 12, 512) | {"type_vocab_size": 2}
    pooler, classifier = "pooler.dense", "classifier"
    has_types = True
    # A layer's queries, keys, values, output and norm.
    attention_names = ("self.query", "self.key", "self.value", "output.dense", "output.LayerNorm")

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        if isinstance(letters := header.get(_CHARSMAP), list):  # of the table in Base64, one a string
            with suppress(TypeError, ValueError):  # the tokenizer refuses what is left
                header[_CHARSMAP] = np.frombuffer(base64.b64decode("".join(letters), validate=True), np.uint8)

    @classmethod
    def spec(cls, model: EncoderDescription) -> EncoderSpec:
        width, hidden = model.width, model.hidden
        activation = model.activation("hidden_activation", "gelu")
        sight = Sight(model.head_size, model.scale, bias=cls.distance_bias(model))

        def layer(number: int) -> tuple[SelfAttention, Network]:
            first, second = (
                Norms(after=model.layer_norm(f"blk.{number}.{half}_output_norm"))
                for half in ("attn", "layer")
            )
            up = model.linear(f"blk.{number}.ffn_up", hidden, width, bias=True)
            down = model.linear(f"blk.{number}.ffn_down", width, hidden, bias=True)
            return model.attention(number, sight, first, bias=True), Network(
                None, up, down, activation, second
            )

        if model.purpose.kind == "rerank":
            _check_pooler(model.file)
        embeddings = Embeddings(
            model.words(),
            model.table("token_types") if cls.has_types else None,
            Vector("position_embd.weight", (model.size("context_length"), width)),
            model.layer_norm("token_embd_norm"),
        )
        pooler = Dense(model.linear("cls", width, width, bias=True), tanh)
        return model.encoder(embeddings, map(layer, model.layers), pooler=pooler)

    @classmethod
    def distance_bias(cls, model: EncoderDescription) -> DistanceBias | None:
        return None

    def keys(self) -> dict[str, Any]:
        self.setting("position_embedding_type", ("absolute",))
        self.refuse("is_decoder")
        return {
            "context_length": len(self.positions()),
            "attention.layer_norm_epsilon": self.config.number("layer_norm_eps", 1e-12, low=0, high=1),
            "hidden_activation": self.setting("hidden_act", ACTIVATIONS),
        }

    def positions(self) -> range:
        """The rows of their table that are used."""
        first = self.first_position()
        return range(first, self.config.integer("max_position_embeddings", low=first + 1))

    def first_position(self) -> int:
        return 0

    def plain_name(self, name: str) -> str:
        name = re.sub(r"^(bert|roberta|mpnet)\.", "", name)
        return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))

    def ignores(self, name: str) -> bool:
        used = self.labels and name.startswith((self.pooler, self.classifier))
        return bool(_NEVER_RUN.match(name)) or (name.startswith(_HEADS) and not used)

    def placements(self, stored: Collection[str]) -> Iterator[Placement]:
        width, positions = self.width, self.positions()
        yield from weights("embeddings.word_embeddings", "token_embd", self.vocabulary, width)
        if self.has_types:
            types = self.config.integer("type_vocab_size", low=1)
            yield from weights("embeddings.token_type_embeddings", "token_types", types, width, exact=True)
        table = Source("embeddings.position_embeddings.weight", (positions.stop, width), (positions,))
        yield Placement("position_embd.weight", (len(positions), width), (table,), exact=True)
        yield from weights("embeddings.LayerNorm", "token_embd_norm", width, bias=True)
        query, key, value, output, norm = (f"attention.{name}" for name in self.attention_names)
        parts = {
            query: ("attn_q", (width, width)),
            key: ("attn_k", (width, width)),
            value: ("attn_v", (width, width)),
            output: ("attn_output", (width, width)),
            norm: ("attn_output_norm", (width,)),
            "intermediate.dense": ("ffn_up", (self.hidden, width)),
            "output.dense": ("ffn_down", (width, self.hidden)),
            "output.LayerNorm": ("layer_output_norm", (width,)),
        }
        for layer in self.layers:
            for theirs, (ours, shape) in parts.items():
                yield from weights(
                    f"encoder.layer.{layer}.{theirs}", f"blk.{layer}.{ours}", *shape, bias=True
                )
        if self.config.texts("architectures")[0].endswith(_READS):
            yield from weights("qa_outputs", "span", 2, width, bias=True, exact=True)
        if self.labels:
            yield from weights(self.pooler, "cls", width, width, bias=True, exact=True)
            yield from weights(self.classifier, "cls.output", len(self.labels), width, bias=True, exact=True)


class Roberta(Bert):
    classes = tuple(name + task for name in ("Roberta", "XLMRoberta") for task in _TASKS)
    defaults = Bert.defaults | {"vocab_size": 50265}
    pooler, classifier = "classifier.dense", "classifier.out_proj"

    def first_position(self) -> int:
        return self.config.integer("pad_token_id", 1) + 1


def _check_pooler(file: GGUFFile) -> None:
    # llama.cpp's converter writes the classifier under either name.
    if len({"cls.weight", "cls.output.weight"} & file.tensors.keys()) == 1:
        raise ModelFileError(
            f"{file.path.name} is a reranker without its pooler, which llama.cpp's converter drops, so its "
            "scores would be wrong. Name the original model's folder or hub name instead."
        )
