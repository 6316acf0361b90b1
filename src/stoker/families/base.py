"""The decoder that every family is a variation of: how its checkpoint converts, and how it runs."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from stoker.errors import UnsupportedError
from stoker.families.checkpoints.config import Config
from stoker.families.checkpoints.layers import SLIDING, layers_of_type
from stoker.families.checkpoints.placement import (
    Placement,
    Reordered,
    copied,
    paired_with_neighbours,
    plus_one,
)
from stoker.families.checkpoints.rope import Rope, read_rope, rope_settings
from stoker.families.headers.ollama import OllamaHeader
from stoker.files.metadata import Metadata
from stoker.models.blocks.attention import Attention
from stoker.models.blocks.base import Block, Mechanism
from stoker.models.decoder import DecoderSpec
from stoker.models.predictor import PredictorSpec
from stoker.models.reading.description import Description
from stoker.models.reading.keys import Keys
from stoker.models.rope import NO_ROPE
from stoker.models.state import KeysAndValues

MAX_HEAD_SIZE = 4096
MAX_LAYERS = 4096
NOT_FOR_TEXT = re.compile(
    r"(model\.)?(vision_(tower|embedder|model)|visual|multi_modal_projector|connector|embed_vision"
    r"|audio_tower|embed_audio|mtp)\."
)
_YARN_BETAS = {"rope.scaling.yarn_beta_fast": 32, "rope.scaling.yarn_beta_slow": 1}
_WITHOUT_HEAD = re.compile(r"^(?=(embed_tokens|layers|norm)\.)")


def sizes(vocabulary: int, layers: int, width: int, hidden: int, heads: int, context: int) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary,
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_attention_heads": heads,
        "max_position_embeddings": context,
    }


class Family:
    """A subclass sets the attributes in which it differs, and overrides the parts that it has of its own.

    The class describes GGUF files. An instance converts one checkpoint.
    """

    architecture: ClassVar[str]
    """GGUF's name for it."""
    classes: ClassVar[tuple[str, ...]]
    """What config.json calls it under "architectures"."""
    defaults: ClassVar[dict[str, Any]]
    """Those of transformers' class for the configuration."""
    scalings: ClassVar[tuple[str, ...]] = ("default", "linear", "yarn")
    refused: ClassVar[tuple[str, ...]] = ("attention_bias", "mlp_bias")
    """Settings that must be off, since the GGUF architecture has no place for them."""
    activation: ClassVar[tuple[str, ...]] = ("hidden_act", "silu", "swish")
    """Its key, then its names."""
    norms: ClassVar[dict[str, str]] = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}
    quantization = ""  # the one `quant_method` of checkpoints that it converts
    norms_less_one = False
    head_norms = False
    own_head_size = True
    rotates_neighbours = False
    rope_period = 0  # the last layer of each has no rotary positions
    fused_network = "ffn_gate_up"  # the tensor that holds both, in a file that fuses them
    tying_wrapper = ""  # the model_type of a wrapper that ties the embeddings unless it says otherwise
    llama_cpp_has_windows = False
    llama_cpp_has_yarn_betas = False
    ollama_architecture = ""  # if Ollama's files name another
    harmless_keys: ClassVar[tuple[str, ...]] = ()
    """Patterns of keys that `spec` may leave unread, beside those in `headers/unread.py`."""
    adapted: ClassVar[dict[str, str]] = {
        **{f"self_attn.{part}_proj": f"attn_{part}" for part in ("q", "k", "v", "qkv")},
        **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "gate_up", "down")},
        **{f"mlp.shared_expert.{part}_proj": f"ffn_{part}_shexp" for part in ("gate", "up", "down")},
        **dict.fromkeys(("mlp.gate", "mlp.router", "block_sparse_moe.gate"), "ffn_gate_inp"),
        "self_attn.o_proj": "attn_output",
        "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    }
    """GGUF's name, or several to try, for each module that a LoRA adapter may change. Both lack the layer."""

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        """Restates what Ollama's converter writes otherwise than llama.cpp's."""

    @classmethod
    def spec(cls, model: Description) -> DecoderSpec:
        """The blocks that a GGUF file of this architecture is run as."""
        blocks = []
        for layer in model.layers:
            memory = KeysAndValues(model.heads(layer), model.window(layer))
            rotates = model.in_pattern("attention.rope_pattern", layer, cls.rope_period)
            rope = model.rope(memory.heads, neighbours=cls.rotates_neighbours) if rotates else NO_ROPE
            attention = model.attention(layer, memory, rope, head_norms=cls.head_norms)
            dense = not model.has_experts(layer)
            network = model.feed_forward(layer, fused=cls.fused_network) if dense else model.experts(layer)
            blocks += [
                Block(model.norm(f"blk.{layer}.attn_norm"), attention),
                Block(model.norm(f"blk.{layer}.ffn_norm"), network),
            ]
        return model.decoder(blocks)

    @classmethod
    def predictor(cls, model: Description) -> PredictorSpec | None:
        """The head for guessing ahead that the file holds, if any."""
        return None

    @classmethod
    def reordered(cls, mechanism: Mechanism) -> Iterator[Reordered]:
        """What a conversion has done to its matrices, and so must be done to an adapter's."""
        if cls.rotates_neighbours and isinstance(mechanism, Attention):
            for linear in filter(None, (mechanism.query, mechanism.key)):
                rows = np.arange(linear.rows, dtype=np.float32)[:, None]
                paired = paired_with_neighbours(mechanism.memory.heads.size, rows)
                yield Reordered(linear, rows=paired.ravel().astype(int).tolist())

    @classmethod
    def ignored_by_llama_cpp(cls, keys: Keys) -> Iterator[str]:
        """The settings of a file that llama.cpp (commit f5e6915) does not read, where it assumes others."""
        window = keys.count("attention.sliding_window")
        if not cls.llama_cpp_has_windows and 0 < window < keys.size("context_length"):
            yield f"attention.sliding_window (past {window:,} tokens)"
        if keys.text("rope.scaling.type", "linear") == "yarn":
            if not keys.flag("rope.scaling.yarn_truncate", True):
                yield "rope.scaling.yarn_truncate"
            if not cls.llama_cpp_has_yarn_betas:
                yield from (key for key, usual in _YARN_BETAS.items() if keys.number(key, usual) != usual)

    @classmethod
    def of(cls, config: Config) -> "Family":
        return cls(config.text_model(cls.defaults, cls.tying_wrapper))

    def __init__(self, config: Metadata) -> None:
        self.config = config
        self._check_settings()
        self.vocabulary = config.integer("vocab_size", low=1)
        self.layers = range(config.integer("num_hidden_layers", low=1, high=MAX_LAYERS))
        self.width = config.integer("hidden_size", low=1)
        self.hidden = config.integer("intermediate_size", low=1)
        self.heads = config.integer("num_attention_heads", low=1)
        self.kv_heads, self.head_size = self.read_heads(config)
        self.rope = self.read_rope()
        self.computed = self.rope.tensors
        self.metadata: dict[str, Any] = {"general.architecture": self.architecture}
        self.metadata |= {f"{self.architecture}.{key}": value for key, value in self.keys().items()}

    def read_heads(self, config: Metadata) -> tuple[int, int]:
        """How many heads have keys and values, and their size."""
        kv_heads = config.integer("num_key_value_heads", self.heads, low=1)
        size = config.integer("head_dim", self.width // self.heads, low=2, high=MAX_HEAD_SIZE)
        if self.heads % kv_heads:
            raise config.wrong("num_key_value_heads", f"a divisor of the {self.heads} heads")
        if size % 2:
            raise config.wrong("head_dim", "an even number")
        if not self.own_head_size and size * self.heads != self.width:
            raise self.unsupported("heads that do not add up to hidden_size")
        return kv_heads, size

    def read_rope(self) -> Rope:
        return read_rope(rope_settings(self.config), self.head_size, self.scalings)

    def windowed(self) -> list[bool]:
        """For each layer, whether it sees only the last `sliding_window` tokens."""
        return [False] * len(self.layers)

    def windowed_by_type(self, default: list[bool]) -> list[bool]:
        return layers_of_type(self.config, SLIDING, default)

    def keys(self) -> dict[str, Any]:
        """Metadata, without the architecture's prefix."""
        keys = {
            "vocab_size": self.vocabulary,
            "block_count": len(self.layers),
            "context_length": self.config.integer("max_position_embeddings", low=1),
            "embedding_length": self.width,
            "feed_forward_length": self.hidden,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": self.config.number("rms_norm_eps", 1e-6, low=0, high=1),
            **self.rope.keys,
        }
        if any(windowed := self.windowed()):
            keys["attention.sliding_window"] = self.config.integer("sliding_window", low=1)
            keys["attention.sliding_window_pattern"] = windowed
        return keys

    def plain_name(self, name: str) -> str:
        """What a tensor would be called in a checkpoint of the text model alone, with its head."""
        return _WITHOUT_HEAD.sub("model.", name).replace("language_model.", "", 1)

    def ignores(self, name: str) -> bool:
        return name.endswith(".rotary_emb.inv_freq") or bool(NOT_FOR_TEXT.match(name))

    def placements(self, stored: Collection[str]) -> Iterator[Placement]:
        """In the order of writing, for a checkpoint whose tensors have these plain names."""
        yield copied("model.embed_tokens.weight", "token_embd.weight", self.vocabulary, self.width)
        for layer in self.layers:
            for theirs, ours in self.norms.items():
                yield self.norm(f"model.layers.{layer}.{theirs}", f"blk.{layer}.{ours}")
            yield from self.attention(layer)
            yield from self.feed_forward(layer, stored)
        yield self.norm("model.norm", "output_norm")
        if "lm_head.weight" in stored or not self.config.flag("tie_word_embeddings", False):
            yield copied("lm_head.weight", "output.weight", self.vocabulary, self.width)

    def predictor_placements(self, stored: Collection[str]) -> tuple[dict[str, Any], list[Placement]]:
        """The keys and tensors that a checkpoint's head would add. It is left out unless it has them all."""
        return {}, []

    def attention(self, layer: int) -> Iterator[Placement]:
        for part, shape in self.attention_shapes(layer).items():
            ours = "attn_output" if part == "o" else f"attn_{part}"
            for place in self.linear(layer, f"self_attn.{part}_proj", ours, *shape):
                if self.rotates_neighbours and part in "qk":
                    paired = partial(paired_with_neighbours, self.head_size)
                    yield replace(place, change=paired, rows_together=self.head_size)
                else:
                    yield place
            if self.head_norms and part in "qk":
                theirs = f"model.layers.{layer}.self_attn.{part}_norm"
                yield self.norm(theirs, f"blk.{layer}.{ours}_norm", self.layer_heads(layer)[1])

    def layer_heads(self, layer: int) -> tuple[int, int]:
        return self.kv_heads, self.head_size

    def attention_shapes(self, layer: int) -> dict[str, tuple[int, int]]:
        kv_heads, size = self.layer_heads(layer)
        queries, keys = (self.heads * size, self.width), (kv_heads * size, self.width)
        return {"q": queries, "k": keys, "v": keys, "o": queries[::-1]}

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        return self.network(layer, self.hidden)

    def network(self, layer: int, hidden: int, theirs: str = "mlp", suffix: str = "") -> Iterator[Placement]:
        for part in ("gate", "up"):
            yield from self.linear(layer, f"{theirs}.{part}_proj", f"ffn_{part}{suffix}", hidden, self.width)
        yield from self.linear(layer, f"{theirs}.down_proj", f"ffn_down{suffix}", self.width, hidden)

    def linear(self, layer: int, theirs: str, ours: str, rows: int, columns: int) -> Iterator[Placement]:
        yield copied(f"model.layers.{layer}.{theirs}.weight", f"blk.{layer}.{ours}.weight", rows, columns)
        if self.has_bias(theirs):
            yield copied(f"model.layers.{layer}.{theirs}.bias", f"blk.{layer}.{ours}.bias", rows)

    def has_bias(self, linear: str) -> bool:
        return False

    def norm(self, theirs: str, ours: str, width: int | None = None) -> Placement:
        change = plus_one if self.norms_less_one else None
        return copied(f"{theirs}.weight", f"{ours}.weight", width or self.width, change=change)

    def unsupported(self, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.config.origin} asks for {what}, which GGUF's {self.architecture} lacks."
        )

    def _check_settings(self) -> None:
        key, *names = self.activation
        if (activation := self.config.text(key, names[0])) not in names:
            raise self.unsupported(f"the activation {activation!r}")
        for key in self.refused:
            if self.config.get(key):
                raise self.unsupported(key)
        if not self.config.flag("is_causal", True) or self.config.get("use_bidirectional_attention") in (
            True,
            "all",
        ):
            raise self.unsupported("attention that is not causal")
