"""GLM-4.5 to GLM-4.7, whose experts are chosen by their sigmoids, each with a bias."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from stoker.families.base import Family, sizes
from stoker.families.checkpoints import experts
from stoker.families.checkpoints.placement import Placement, copied
from stoker.families.checkpoints.rope import Rope, read_rope, rope_settings
from stoker.models.blocks.base import Block, Mechanism
from stoker.models.blocks.feed_forward import Experts, Together
from stoker.models.decoder import DecoderSpec
from stoker.models.parts import Vector
from stoker.models.reading.description import Description
from stoker.models.state import KeysAndValues

_SIGMOID_GATING = 2
_LAYER = re.compile(r"model\.layers\.([0-9]{1,9})\.")


class Glm4Moe(Family):
    architecture = "glm4moe"
    classes = ("Glm4MoeForCausalLM",)
    defaults = sizes(151552, 46, 4096, 10944, 96, 131072) | {
        "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5,
        "partial_rotary_factor": 0.5,
        "n_routed_experts": 128,
        "n_shared_experts": 1,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 1408,
        "first_k_dense_replace": 1,
    }
    refused = ()
    norms = Family.norms | {"post_attention_layernorm": "post_attention_norm"}
    adapted = Family.adapted | {
        f"mlp.shared_experts.{part}_proj": f"ffn_{part}_shexp" for part in ("gate", "up", "down")
    }

    @classmethod
    def spec(cls, model: Description) -> DecoderSpec:
        blocks = []
        for layer in model.layers:
            heads, normed = model.heads(layer), model.holds(f"blk.{layer}.attn_q_norm")
            attention = model.attention(layer, KeysAndValues(heads), model.rope(heads), head_norms=normed)
            network = _experts(model, layer) if model.has_experts(layer) else model.feed_forward(layer)
            blocks += [
                Block(model.norm(f"blk.{layer}.attn_norm"), attention),
                Block(model.norm(f"blk.{layer}.post_attention_norm"), network),
            ]
        return model.decoder(blocks)

    def read_rope(self) -> Rope:
        return read_rope(rope_settings(self.config), self.head_size, self.scalings, partial=True)

    def keys(self) -> dict[str, Any]:
        config = self.config
        if config.integer("n_group", 1) != config.integer("topk_group", 1):
            raise self.unsupported("experts that are chosen by groups")
        return (
            super().keys()
            | self._routed.keys()
            | {
                "expert_shared_count": config.integer("n_shared_experts", low=1),
                "leading_dense_block_count": config.integer("first_k_dense_replace"),
                "expert_gating_func": _SIGMOID_GATING,
                "expert_weights_scale": float(
                    config.number("routed_scaling_factor", 1.0, low=1e-6, high=1e6)
                ),
                "expert_weights_norm": config.flag("norm_topk_prob", True),
            }
        )

    def ignores(self, name: str) -> bool:
        """A layer past the last predicts further tokens."""
        return super().ignores(name) or bool(
            (layer := _LAYER.match(name)) and int(layer[1]) == len(self.layers)
        )

    def has_bias(self, linear: str) -> bool:
        return self.config.flag("attention_bias", False) and linear.endswith(("q_proj", "k_proj", "v_proj"))

    def attention(self, layer: int) -> Iterator[Placement]:
        yield from super().attention(layer)
        for part in "qk" * self.config.flag("use_qk_norm", False):
            theirs = f"model.layers.{layer}.self_attn.{part}_norm"
            yield self.norm(theirs, f"blk.{layer}.attn_{part}_norm", self.head_size)

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        if layer < self.config.integer("first_k_dense_replace"):
            yield from self.network(layer, self.hidden)
            return
        routed, biases = self._routed, f"model.layers.{layer}.mlp.gate.e_score_correction_bias"
        yield from routed.placements(layer, stored)
        yield copied(biases, f"blk.{layer}.exp_probs_b.bias", routed.count)
        shared = routed.hidden * self.config.integer("n_shared_experts", low=1)
        yield from self.network(layer, shared, "mlp.shared_experts", "_shexp")

    @property
    def _routed(self) -> experts.Experts:
        return experts.Experts.of(self, count="n_routed_experts")


def _experts(model: Description, layer: int) -> Mechanism:
    if model.count("expert_gating_func") not in (0, _SIGMOID_GATING):
        raise model.unsupported("experts that are not chosen by their sigmoids")
    if model.count("expert_group_count") not in (0, 1, model.count("expert_group_used_count")):
        raise model.unsupported("experts that are chosen by groups")
    count, hidden = model.size("expert_count"), model.layer_size("expert_feed_forward_length", layer)
    routed = Experts(
        model.linear(f"blk.{layer}.ffn_gate_inp", count, model.width),
        model.network(layer, "_exps", hidden, experts=count),
        used=model.size("expert_used_count", high=count),
        renormalize=model.flag("expert_weights_norm", False),
        scales=model.number("expert_weights_scale", 0, high=1e6) or 1.0,
        sigmoid_biases=Vector(f"blk.{layer}.exp_probs_b.bias", (count,)),
    )
    shared = hidden * model.count("expert_shared_count")
    return Together((routed, model.network(layer, "_shexp", shared))) if shared else routed
