"""EmbeddingGemma: Gemma 3's layers, in which a token sees both ways."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from stoker.errors import UnsupportedError, warn
from stoker.families.checkpoints.placement import Placement
from stoker.families.encoders.base import EncoderFamily
from stoker.families.encoders.description import EncoderDescription
from stoker.families.gemmas.gemma3 import Gemma3, tokens_as_trained
from stoker.families.headers.ollama import OllamaHeader
from stoker.files.gguf import GGUFFile
from stoker.files.metadata import Metadata
from stoker.models.encoder_spec import Embeddings, EncoderSpec, Network, Norms, SelfAttention, Sight
from stoker.models.parts import Norm, Vector, gelu
from stoker.models.reading.scaling import plain_rope
from stoker.models.sequences import KEYS, Purpose

_PATTERN, _WINDOW_PERIOD = "attention.sliding_window_pattern", 6
_PROMPTS = {"query": "task: search result | query: ", "document": "title: none | text: "}
_BOTH_WAYS = "use_bidirectional_attention"


class EmbeddingGemma(EncoderFamily):
    architecture = "gemma-embedding"
    classes = ("Gemma3TextModel",)
    defaults = Gemma3.defaults
    ollama_architecture = "gemma3"

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        if header.architecture == cls.architecture or "dense.0.weight" not in header.tensors:
            return
        header.rename_architecture(cls.architecture)
        names = {"dense.0": "dense_2", "dense.1": "dense_3", "norm": "output_norm"}
        header.rename_tensors({f"{theirs}.weight": f"{ours}.weight" for theirs, ours in names.items()})
        for key in ("attention.causal", _PATTERN):  # Ollama drops them too
            header.pop(key)
        tokens_as_trained(header)

    @classmethod
    def as_published(cls, file: GGUFFile, purpose: Purpose) -> Purpose:
        if f"{KEYS}.kind" in file.metadata:
            return purpose
        if "dense_2.weight" not in file.tensors:
            warn(
                f"{file.path.name} has no Dense modules, which llama.cpp's converter drops by default, so "
                "its vectors are not EmbeddingGemma's own. For those, name the original model."
            )
        return replace(purpose, prompts=_PROMPTS)

    @classmethod
    def spec(cls, model: EncoderDescription) -> EncoderSpec:
        size, window = model.head_size, model.count("attention.sliding_window")
        epsilon = model.number("attention.layer_norm_rms_epsilon", None, high=1)

        def norm(name: str, width: int = model.width) -> Norm:
            return Norm(Vector(f"{name}.weight", (width,)), epsilon)

        def layer(number: int) -> tuple[SelfAttention, Network]:
            near = window and model.in_pattern(_PATTERN, number, _WINDOW_PERIOD)
            sight = Sight(
                size,
                model.scale,
                reach=window // 2 if near else None,
                rope=plain_rope(model, size, suffix="_swa") if near else model.rope(),
                query_norm=norm(f"blk.{number}.attn_q_norm", size),
                key_norm=norm(f"blk.{number}.attn_k_norm", size),
            )
            first = Norms(norm(f"blk.{number}.attn_norm"), norm(f"blk.{number}.post_attention_norm"))
            second = Norms(norm(f"blk.{number}.ffn_norm"), norm(f"blk.{number}.post_ffw_norm"))
            return model.attention(number, sight, first), model.gated_network(number, gelu, second)

        embeddings = Embeddings(model.words(), scale=math.sqrt(model.width))
        return model.encoder(embeddings, map(layer, model.layers), norm("output_norm"))

    def __init__(self, config: Metadata) -> None:
        if not config.flag(_BOTH_WAYS, False):
            raise UnsupportedError(
                f"{config.origin} is a Gemma 3 without a head and without {_BOTH_WAYS}. Stoker runs such a "
                "model only as EmbeddingGemma, which sets that."
            )
        self._decoder = _Layers(Metadata({**config, _BOTH_WAYS: False}, config.origin))
        super().__init__(config)

    def keys(self) -> dict[str, Any]:
        return self._decoder.keys()

    def plain_name(self, name: str) -> str:
        return self._decoder.plain_name(name)

    def ignores(self, name: str) -> bool:
        return self._decoder.ignores(name)

    def placements(self, stored: Collection[str]) -> Iterator[Placement]:
        return self._decoder.placements(stored)


class _Layers(Gemma3):
    scalings = ("default",)
