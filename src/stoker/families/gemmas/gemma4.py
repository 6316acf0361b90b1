"""Gemma 4, for text: layers may share keys and values, have experts, and take an embedding of their own."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from stoker.families.base import sizes
from stoker.families.checkpoints.config import section
from stoker.families.checkpoints.experts import Experts
from stoker.families.checkpoints.layers import FULL, all_but_last
from stoker.families.checkpoints.placement import Placement, Source, copied
from stoker.families.checkpoints.rope import Rope, read_rope, rope_settings
from stoker.families.gemmas.gemma3 import DEFAULTS, Gemma, attending, feeding_forward, gemma_attention
from stoker.families.headers.ollama import OllamaHeader
from stoker.files.metadata import Metadata
from stoker.models.blocks.base import Block
from stoker.models.blocks.layer_inputs import GatedLayerInput, LayerInputs
from stoker.models.decoder import DecoderSpec
from stoker.models.parts import Linear, Norm, Vector
from stoker.models.reading.description import Description

_KEYS_OR_VALUES = re.compile(r"model\.layers\.(\d{1,4})\.self_attn\.[kv]_(proj|norm)\.weight")
_BATCH = 288  # an image's 280 tokens may have to share a step


class Gemma4(Gemma):
    architecture = "gemma4"
    classes = ("Gemma4ForCausalLM", "Gemma4ForConditionalGeneration")
    defaults = (
        sizes(262144, 30, 2304, 9216, 8, 131072)
        | DEFAULTS
        | {
            "sliding_window": 512,
            "hidden_size_per_layer_input": 256,
            "rope_parameters": {FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25}},
        }
    )
    scalings = ("proportional",)
    tying_wrapper = "gemma4"
    adapted = Gemma.adapted | {
        "embed_tokens_per_layer": "per_layer_token_embd",
        "per_layer_model_projection": "per_layer_model_proj",
        "per_layer_input_gate": "inp_gate",
        "per_layer_projection": "proj",
        "router.proj": "ffn_gate_inp",
    }

    @classmethod
    def from_ollama(cls, header: OllamaHeader) -> None:
        if header.holds("tokenizer.ggml.model", "llama") and "tokenizer.ggml.merges" in header:
            header["tokenizer.ggml.model"] = "gemma4"
        header.rename_tensors({"ffn_gate_inp.per_expert_scale": "ffn_down_exps.scale"})

    @classmethod
    def spec(cls, model: Description) -> DecoderSpec:
        sharing = len(model.layers) - model.count("attention.shared_kv_layers", len(model.layers) - 1)
        inputs, blocks, spare, written = _layer_inputs(model), [], [], set()
        for layer in model.layers:
            prefix = f"blk.{layer}"
            attention = replace(gemma_attention(model, layer), scale=1.0, normed_values=True)
            if layer >= sharing:
                if attention.memory not in written:
                    raise model.wrong(
                        "attention.shared_kv_layers", "few enough to leave layers to share with"
                    )
                attention = replace(attention, key=None, value=None, key_norm=None)
                spare += [f"{prefix}.{name}.weight" for name in ("attn_k", "attn_v", "attn_k_norm")]
            elif model.holds(f"{prefix}.attn_k") and not model.holds(f"{prefix}.attn_v"):
                attention = replace(attention, value=None)
            written.add(attention.memory)
            blocks += [attending(model, layer, attention), feeding_forward(model, layer)]
            if inputs:
                size = inputs.norm.weights.shape[0]
                gate = model.linear(f"{prefix}.inp_gate", size, model.width)
                gated = GatedLayerInput(
                    inputs, layer, gate, model.linear(f"{prefix}.proj", model.width, size)
                )
                blocks.append(Block(None, gated, model.norm(f"{prefix}.post_norm")))
            blocks[-1] = replace(blocks[-1], scale=model.optional(f"{prefix}.layer_output_scale.weight", 1))
        return replace(
            model.decoder(blocks, spare),
            embedding_scale=math.sqrt(model.width),
            layer_inputs=inputs,
            usual_batch=_BATCH,
        )

    def read_rope(self) -> Rope:
        return read_rope(rope_settings(self.config, FULL), self._full_heads[1], self.scalings, partial=True)

    def windowed(self) -> list[bool]:
        return self._windowed

    def layer_heads(self, layer: int) -> tuple[int, int]:
        return super().layer_heads(layer) if self._windowed[layer] else self._full_heads

    def keys(self) -> dict[str, Any]:
        if self._input_size and self._input_rows < self.vocabulary:
            raise self.unsupported("a vocab_size_per_layer_input below vocab_size")
        if set(self._windowed[: self._first_sharing]) != {True, False}:
            raise self.config.wrong(
                "num_kv_shared_layers", "few enough to leave a layer of each type to share"
            )
        return super().keys() | {
            "feed_forward_length": _one_or_each([self._hidden(layer) for layer in self.layers]),
            "attention.head_count_kv": _one_or_each([self.layer_heads(layer)[0] for layer in self.layers]),
            "attention.key_length": self._full_heads[1],
            "attention.value_length": self._full_heads[1],
            "attention.key_length_swa": self.head_size,
            "attention.value_length_swa": self.head_size,
            "rope.dimension_count_swa": self.head_size,
            "attention.shared_kv_layers": len(self.layers) - self._first_sharing,
            "embedding_length_per_layer_input": self._input_size,
            **(self._experts.keys() if self._experts else {}),
        }

    def ignores(self, name: str) -> bool:
        """The published checkpoints hold keys and values for layers that use those of another."""
        found = _KEYS_OR_VALUES.fullmatch(name)
        return int(found[1]) >= self._first_sharing if found else super().ignores(name)

    def placements(self, stored: Collection[str]) -> Iterator[Placement]:
        yield from super().placements(stored)
        if size := self._input_size:
            total = size * len(self.layers)
            reached = (range(self.vocabulary),)  # no token looks up the other rows
            table = Source("model.embed_tokens_per_layer.weight", (self._input_rows, total), reached)
            yield Placement("per_layer_token_embd.weight", (self.vocabulary, total), (table,))
            yield copied(
                "model.per_layer_model_projection.weight", "per_layer_model_proj.weight", total, self.width
            )
            yield self.norm("model.per_layer_projection_norm", "per_layer_proj_norm", size)

    def attention_shapes(self, layer: int) -> dict[str, tuple[int, int]]:
        keys_are_values = self.config.flag("attention_k_eq_v", False) and not self._windowed[layer]
        absent = "kv" if layer >= self._first_sharing else "v" if keys_are_values else ""
        return {part: shape for part, shape in super().attention_shapes(layer).items() if part not in absent}

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        theirs, ours = f"model.layers.{layer}", f"blk.{layer}"
        yield from self.network(layer, self._hidden(layer))
        if experts := self._experts:
            yield from experts.placements(layer, stored, "router.proj", "experts", fused=True)
            yield copied(f"{theirs}.router.scale", f"{ours}.ffn_gate_inp.scale", self.width)
            yield copied(f"{theirs}.router.per_expert_scale", f"{ours}.ffn_down_exps.scale", experts.count)
            for side, branch in (("post", 1), ("pre", 2), ("post", 2)):
                yield self.norm(
                    f"{theirs}.{side}_feedforward_layernorm_{branch}", f"{ours}.{side}_ffw_norm_{branch}"
                )
        if size := self._input_size:
            yield from self.linear(layer, "per_layer_input_gate", "inp_gate", size, self.width)
            yield from self.linear(layer, "per_layer_projection", "proj", self.width, size)
            yield self.norm(f"{theirs}.post_per_layer_input_norm", f"{ours}.post_norm")
        yield copied(f"{theirs}.layer_scalar", f"{ours}.layer_output_scale.weight", 1)

    def _hidden(self, layer: int) -> int:
        double = self.config.flag("use_double_wide_mlp", False) and layer >= self._first_sharing
        return self.hidden * (1 + double)

    @cached_property
    def _windowed(self) -> list[bool]:
        """transformers gives the last layer full attention, whatever the file says."""
        windowed = [*self.windowed_by_type(all_but_last(self.layers, 6))[:-1], False]
        if not any(windowed):
            raise self.unsupported("a model with no windows")
        return windowed

    @cached_property
    def _full_heads(self) -> tuple[int, int]:
        """Older files have two keys for the layers with no window; newer ones list each layer's changes."""
        config = self.config
        if "per_layer_config" in config:
            listed = section(config, "per_layer_config")
            by_layer = {key.lstrip("0") or "0": dict(section(listed, key)) for key in listed}
            changes = by_layer.get(str(self.layers[-1]), {})
            expected = [{} if windowed else changes for windowed in self._windowed]
            known = changes.keys() <= {"head_dim", "num_key_value_heads"}
            if not known or [by_layer.get(str(layer), {}) for layer in self.layers] != expected:
                raise self.unsupported("a per_layer_config beyond the heads of all layers with no window")
        else:
            changes = {"head_dim": config.get("global_head_dim", 512)}
            if config.flag("attention_k_eq_v", False) and "num_global_key_value_heads" in config:
                changes["num_key_value_heads"] = config["num_global_key_value_heads"]
        return self.read_heads(Metadata({**config, **changes}, f"{config.origin}, for layers with no window"))

    @property
    def _first_sharing(self) -> int:
        return len(self.layers) - self.config.integer("num_kv_shared_layers", 0, high=len(self.layers) - 1)

    @property
    def _input_size(self) -> int:
        return self.config.integer("hidden_size_per_layer_input", 0)

    @property
    def _input_rows(self) -> int:
        return self.config.integer("vocab_size_per_layer_input", 262144)

    @property
    def _experts(self) -> Experts | None:
        return Experts.of(self, used="top_k_experts") if self.config.flag("enable_moe_block", False) else None


class Gemma4Unified(Gemma4):
    classes = ("Gemma4UnifiedForCausalLM", "Gemma4UnifiedForConditionalGeneration")
    defaults = Gemma4.defaults | {
        "max_position_embeddings": 262144,
        "sliding_window": 1024,
        "hidden_size_per_layer_input": 0,
    }


def _one_or_each(values: list[int]) -> int | list[int]:
    return values if len(set(values)) > 1 else values[0]


def _layer_inputs(model: Description) -> LayerInputs | None:
    size = model.count("embedding_length_per_layer_input")
    if not size:
        return None
    columns, vocabulary = size * len(model.layers), model.embedding().rows
    # The sum is divided by the root of 2, and the projection by that of the width, which only epsilon feels.
    weights = Vector("per_layer_proj_norm.weight", (size,))
    return LayerInputs(
        Linear("per_layer_token_embd", vocabulary, columns),
        scale=math.sqrt(size / 2),
        projection=model.linear("per_layer_model_proj", columns, model.width),
        norm=Norm(weights, model.epsilon * model.width, factor=math.sqrt(0.5)),
    )
