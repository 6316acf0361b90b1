"""Qwen3.5, dense or with experts: most layers are gated DeltaNet, and the rest gated attention."""

import dataclasses

from stoker.models.blocks.base import Block, Mechanism
from stoker.models.blocks.delta_net import DeltaNet
from stoker.models.blocks.feed_forward import SharedExpert
from stoker.models.decoder import DecoderSpec
from stoker.models.description import MAX_HEAD_SIZE, Description
from stoker.models.parts import Vector
from stoker.models.state import DeltaHeads, KeysAndValues, Recurrence

_MAX_TAPS = 16


def qwen35(model: Description) -> DecoderSpec:
    blocks, period = [], model.size("full_attention_interval", 4)
    for layer in model.layers:
        recurrent = model.in_pattern("attention.recurrent_layers", layer, period)
        mixer = _delta_net(model, f"blk.{layer}") if recurrent else _attention(model, layer)
        blocks += [
            Block(model.norm(f"blk.{layer}.attn_norm"), mixer),
            Block(model.norm(f"blk.{layer}.post_attention_norm"), _network(model, layer)),
        ]
    return model.decoder(blocks)


def _attention(model: Description, layer: int) -> Mechanism:
    # Text has the same position on all axes of its multimodal RoPE, which leaves the plain one.
    heads = model.heads(layer)
    return model.attention(layer, KeysAndValues(heads), model.rope(heads), head_norms=True, gated=True)


def _network(model: Description, layer: int) -> Mechanism:
    if not model.has_experts(layer):
        return model.feed_forward(layer)
    network = model.network(layer, "_shexp", model.size("expert_shared_feed_forward_length"))
    gate = model.linear(f"blk.{layer}.ffn_gate_inp_shexp", 1, model.width)
    return dataclasses.replace(model.experts(layer), shared=SharedExpert(network, gate))


def _delta_net(model: Description, prefix: str) -> DeltaNet:
    heads = _delta_heads(model)
    rows = {"attn_qkv": heads.channels, "attn_gate": heads.value_width}
    channels, gate = model.linears(prefix, "attn_qkv_gate", rows)
    beta, alpha = model.linears(
        prefix, "ssm_beta_alpha", {"ssm_beta": heads.values, "ssm_alpha": heads.values}
    )
    return DeltaNet(
        channels,
        gate,
        alpha,
        beta,
        output=model.linear(f"{prefix}.ssm_out", model.width, heads.value_width),
        taps=Vector(f"{prefix}.ssm_conv1d.weight", (heads.channels, heads.taps)),
        decay_rate=Vector(f"{prefix}.ssm_a", (heads.values,)),
        decay_bias=Vector(f"{prefix}.ssm_dt.bias", (heads.values,)),
        head_norm=model.norm(f"{prefix}.ssm_norm", heads.value_size),
        state=Recurrence(heads),
    )


def _delta_heads(model: Description) -> DeltaHeads:
    keys, values, width = (
        model.size(f"ssm.{key}") for key in ("group_count", "time_step_rank", "inner_size")
    )
    size, taps = (
        model.size("ssm.state_size", high=MAX_HEAD_SIZE),
        model.size("ssm.conv_kernel", high=_MAX_TAPS),
    )
    if values % keys or width % values:
        raise model.wrong("ssm.time_step_rank", f"a multiple of {keys} and a divisor of {width}")
    if size % 2 or width // values > MAX_HEAD_SIZE or taps < 2:
        raise model.unsupported(
            f"DeltaNet heads of {size} by {width // values}, with a convolution of {taps}"
        )
    return DeltaHeads(keys, size, values, width // values, taps)
