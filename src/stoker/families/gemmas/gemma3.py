"""Gemma 3, for text, and what Gemma 4 keeps of it: most layers have a window, and blocks end in a norm."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.families.base import Family, sizes
from stoker.families.checkpoints.config import section
from stoker.families.checkpoints.layers import FULL, SLIDING, all_but_last
from stoker.families.checkpoints.rope import Rope, read_rope, rope_base, rope_settings
from stoker.families.headers.ollama import OllamaHeader
from stoker.files.metadata import Metadata
from stoker.models.blocks.attention import Attention
from stoker.models.blocks.base import Block, Mechanism, Sum
from stoker.models.decoder import DecoderSpec
from stoker.models.parts import Norm, Vector, gelu
from stoker.models.reading.description import Description
from stoker.models.reading.keys import Keys
from stoker.models.reading.scaling import plain_rope
from stoker.models.state import KeysAndValues

_WINDOW_PERIOD = 6
_LAYERS_OF_1B, _LAYERS_OF_27B = 26, 62
_SCALED_SIZES, _SCALED_CONTEXT = (34, 48, _LAYERS_OF_27B), 131072  # those whose positions are divided by 8
_EPSILON = "attention.layer_norm_rms_epsilon"
_OLLAMAS_OWN = (
    *("mm.tokens_per_image", "rope.global.freq_base", "rope.local.freq_base"),
    *("tokenizer.ggml.add_padding_token", "tokenizer.ggml.add_unknown_token"),
)
DEFAULTS = {"num_key_value_heads": 4, "head_dim": 256, "rope_theta": 1e6, "tie_word_embeddings": True}


class Gemma(Family):
    activation = ("hidden_activation", "gelu_pytorch_tanh", "gelu_new", "gelu_fast")
    refused = ("attention_bias", "attn_logit_softcapping")
    norms = Family.norms | {
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
    }
    head_norms = True
    llama_cpp_has_windows = True
    harmless_keys = ("*_swa",)  # read for each layer that has a window, though none may have one

    def keys(self) -> dict[str, Any]:
        older = {"rope_theta": self.config.get("rope_local_base_freq", 10000)}
        newer = section(section(self.config, "rope_parameters"), SLIDING)
        windowed = rope_settings(Metadata(older | {"rope_parameters": newer}, self.config.origin))
        if windowed["rope_type"] != "default" or windowed.get("partial_rotary_factor", 1) != 1:
            raise self.unsupported("scaled or partial RoPE in layers with a window")
        keys = super().keys() | {"rope.freq_base_swa": rope_base(windowed)}
        if cap := self.config.number("final_logit_softcapping", 0, low=0, high=1e30):
            keys["final_logit_softcapping"] = cap
        return keys


class Gemma3(Gemma):
    architecture = "gemma3"
    classes = ("Gemma3ForCausalLM", "Gemma3ForConditionalGeneration")
    defaults = sizes(262208, 26, 2304, 9216, 8, 131072) | DEFAULTS | {"sliding_window": 4096}
    norms_less_one = True
    tying_wrapper = "gemma3"

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        has_towers = any(name.startswith(("v.", "mm.")) for name in header.tensors)
        if not has_towers and _EPSILON in header and not any(key in header for key in _OLLAMAS_OWN):
            return
        header.rename_keys({"rope.global.freq_base": "rope.freq_base"})
        header.assume("rope.freq_base", 1e6)
        header.assume(_EPSILON, 1e-6)
        layers, context = header.count("block_count"), header.count("context_length")
        if header.count("attention.sliding_window") < context:  # not so in other makers' models
            if layers == _LAYERS_OF_1B:
                header.pop("final_logit_softcapping")  # Gemma 2's, which Gemma 3 was not trained with
            elif layers in _SCALED_SIZES or context >= _SCALED_CONTEXT:
                header.assume("rope.scaling.type", "linear")
                header.assume("rope.scaling.factor", 8.0)
        tokens_as_trained(header)

    @classmethod
    def spec(cls, model: Description) -> DecoderSpec:
        blocks = []
        for layer in model.layers:
            attention = gemma_attention(model, layer)
            # Files do not state it: this one size scales by its width for each head, not by its heads' size.
            if len(model.layers) == _LAYERS_OF_27B and not model.has("attention.scale"):
                heads = attention.memory.heads
                attention = replace(attention, scale=1 / math.sqrt(model.width // (heads.kv * heads.group)))
            blocks += [attending(model, layer, attention), feeding_forward(model, layer)]
        return replace(model.decoder(blocks), embedding_scale=math.sqrt(model.width))

    @classmethod
    def ignored_by_llama_cpp(cls, keys: Keys) -> Iterator[str]:
        yield from super().ignored_by_llama_cpp(keys)
        share = keys.size("embedding_length") // keys.layer_size("attention.head_count", 0)
        size = share if len(keys.layers) == _LAYERS_OF_27B else keys.size("attention.key_length", share)
        scale = keys.number("attention.scale", 0)
        if scale and not math.isclose(scale * math.sqrt(size), 1, rel_tol=1e-4):
            yield "attention.scale (query_pre_attn_scalar)"

    def read_rope(self) -> Rope:
        return read_rope(rope_settings(self.config, FULL), self.head_size, self.scalings)

    def windowed(self) -> list[bool]:
        period = self.config.integer("sliding_window_pattern", 6, low=1)
        return self.windowed_by_type(all_but_last(self.layers, period))

    def keys(self) -> dict[str, Any]:
        scale = 1 / math.sqrt(self.config.number("query_pre_attn_scalar", 256, low=1e-6, high=1e30))
        return super().keys() | {"attention.scale": scale}


def tokens_as_trained(header: OllamaHeader) -> None:
    """Ollama's files do not say that text gets no space before it, and may list tokens for images."""
    if header.has_token("<start_of_turn>"):
        header.assume("tokenizer.ggml.add_space_prefix", False)
    if table := header.tensors.get("token_embd.weight"):
        for key in ("tokenizer.ggml.tokens", "tokenizer.ggml.scores", "tokenizer.ggml.token_type"):
            if isinstance(values := header.get(key), list | np.ndarray):
                header[key] = values[: table.shape[0]]


def gemma_attention(model: Description, layer: int) -> Attention:
    window = model.window(layer, _WINDOW_PERIOD)
    heads = model.heads(layer, "_swa" if window and model.has("attention.key_length_swa") else "")
    rope = plain_rope(model, heads.size, suffix="_swa") if window else model.rope(heads)
    return model.attention(layer, KeysAndValues(heads, window), rope, head_norms=True)


def attending(model: Description, layer: int, attention: Attention) -> Block:
    return Block(
        model.norm(f"blk.{layer}.attn_norm"), attention, model.norm(f"blk.{layer}.post_attention_norm")
    )


def feeding_forward(model: Description, layer: int) -> Block:
    def between(before: str | None, mechanism: Mechanism, after: str) -> Block:
        norm = model.norm(f"blk.{layer}.{before}") if before else None
        return Block(norm, mechanism, model.norm(f"blk.{layer}.{after}"))

    dense = model.feed_forward(layer, gelu)
    if not model.has_experts(layer):
        return between("ffn_norm", dense, "post_ffw_norm")
    weights = Vector(f"blk.{layer}.ffn_gate_inp.scale", (model.width,))
    router_norm = Norm(weights, model.epsilon, factor=1 / math.sqrt(model.width))
    experts = replace(model.experts(layer, gelu), router_norm=router_norm)
    both = (
        between("ffn_norm", dense, "post_ffw_norm_1"),
        between("pre_ffw_norm_2", experts, "post_ffw_norm_2"),
    )
    return between(None, Sum(both), "post_ffw_norm")
