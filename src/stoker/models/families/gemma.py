"""Gemma 3 and Gemma 4, for text. Most layers have a window, and each block ends in a norm."""

import math
from dataclasses import replace

from stoker.models.blocks.attention import Attention
from stoker.models.blocks.base import Block, Mechanism, Sum
from stoker.models.blocks.layer_inputs import GatedLayerInput, LayerInputs
from stoker.models.decoder import DecoderSpec
from stoker.models.description import Description
from stoker.models.parts import Linear, Norm, Vector, gelu
from stoker.models.scaling import plain_rope
from stoker.models.state import KeysAndValues

_WINDOW_PERIOD = 6
_LAYERS_OF_27B = 62


def gemma3(model: Description) -> DecoderSpec:
    blocks = []
    for layer in model.layers:
        attention = _attention(model, layer)
        # Files do not state it: this one size scales by its width for each head, not by its heads' size.
        if len(model.layers) == _LAYERS_OF_27B and not model.has("attention.scale"):
            heads = attention.memory.heads
            attention = replace(attention, scale=1 / math.sqrt(model.width // (heads.kv * heads.group)))
        blocks += [_attending(model, layer, attention), _feeding_forward(model, layer)]
    return replace(model.decoder(blocks), embedding_scale=math.sqrt(model.width))


def gemma4(model: Description) -> DecoderSpec:
    sharing = len(model.layers) - model.count("attention.shared_kv_layers", len(model.layers) - 1)
    inputs, blocks, spare, written = _layer_inputs(model), [], [], set()
    for layer in model.layers:
        prefix = f"blk.{layer}"
        attention = replace(_attention(model, layer), scale=1.0, normed_values=True)
        if layer >= sharing:
            if attention.memory not in written:
                raise model.wrong("attention.shared_kv_layers", "few enough to leave layers to share with")
            attention = replace(attention, key=None, value=None, key_norm=None)
            spare += [f"{prefix}.{name}.weight" for name in ("attn_k", "attn_v", "attn_k_norm")]
        elif model.holds(f"{prefix}.attn_k") and not model.holds(f"{prefix}.attn_v"):
            attention = replace(attention, value=None)
        written.add(attention.memory)
        blocks += [_attending(model, layer, attention), _feeding_forward(model, layer)]
        if inputs:
            size = inputs.norm.weights.shape[0]
            gate = model.linear(f"{prefix}.inp_gate", size, model.width)
            gated = GatedLayerInput(inputs, layer, gate, model.linear(f"{prefix}.proj", model.width, size))
            blocks.append(Block(None, gated, model.norm(f"{prefix}.post_norm")))
        blocks[-1] = replace(blocks[-1], scale=model.optional(f"{prefix}.layer_output_scale.weight", 1))
    return replace(model.decoder(blocks, spare), embedding_scale=math.sqrt(model.width), layer_inputs=inputs)


def _attention(model: Description, layer: int) -> Attention:
    window = model.window(layer, _WINDOW_PERIOD)
    heads = model.heads(layer, "_swa" if window and model.has("attention.key_length_swa") else "")
    rope = plain_rope(model, heads.size, suffix="_swa") if window else model.rope(heads)
    return model.attention(layer, KeysAndValues(heads, window), rope, head_norms=True)


def _attending(model: Description, layer: int, attention: Attention) -> Block:
    return Block(
        model.norm(f"blk.{layer}.attn_norm"), attention, model.norm(f"blk.{layer}.post_attention_norm")
    )


def _feeding_forward(model: Description, layer: int) -> Block:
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
