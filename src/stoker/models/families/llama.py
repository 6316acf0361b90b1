"""Llama, and the families that differ from it in a setting or two."""

from stoker.models.blocks.base import Block
from stoker.models.decoder import DecoderSpec
from stoker.models.description import Description
from stoker.models.rope import NO_ROPE
from stoker.models.state import KeysAndValues


def llama(model: Description) -> DecoderSpec:
    """Also SmolLM2, TinyLlama, Mistral and Mixtral."""
    return _like_llama(model, neighbours=True)


def smollm3(model: Description) -> DecoderSpec:
    return _like_llama(model, neighbours=True, rope_period=4)


def qwen2(model: Description) -> DecoderSpec:
    return _like_llama(model)


def qwen3(model: Description) -> DecoderSpec:
    return _like_llama(model, head_norms=True)


def phi3(model: Description) -> DecoderSpec:
    return _like_llama(model, fused="ffn_up")


def _like_llama(
    model: Description,
    *,
    neighbours: bool = False,
    head_norms: bool = False,
    rope_period: int = 0,  # the last layer of each has no rotary positions
    fused: str = "ffn_gate_up",
) -> DecoderSpec:
    blocks = []
    for layer in model.layers:
        memory = KeysAndValues(model.heads(layer), model.window(layer))
        rotates = model.in_pattern("attention.rope_pattern", layer, rope_period)
        rope = model.rope(memory.heads, neighbours=neighbours) if rotates else NO_ROPE
        network = model.experts(layer) if model.has_experts(layer) else model.feed_forward(layer, fused=fused)
        blocks += [
            Block(
                model.norm(f"blk.{layer}.attn_norm"),
                model.attention(layer, memory, rope, head_norms=head_norms),
            ),
            Block(model.norm(f"blk.{layer}.ffn_norm"), network),
        ]
    return model.decoder(blocks)
