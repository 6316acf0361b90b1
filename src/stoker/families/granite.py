"""Granite, dense or with experts: Llama's layers, with four multipliers."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, ClassVar

from stoker.families.base import Family, sizes
from stoker.families.checkpoints.experts import Experts
from stoker.families.checkpoints.placement import Placement, Source, copied
from stoker.models.blocks.base import Block, Mechanism
from stoker.models.blocks.feed_forward import Together
from stoker.models.decoder import DecoderSpec
from stoker.models.parts import Norm
from stoker.models.reading.description import Description
from stoker.models.rope import NO_ROPE
from stoker.models.state import KeysAndValues

ROTATES = "rope.scaling.finetuned"  # llama.cpp's switch for RoPE in this family
_MULTIPLIERS = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
_SMALLEST, _LARGEST = 1e-6, 1e6
_NEWER_NAMES = {
    "block_sparse_moe.input_linear.weight": "block_sparse_moe.experts.gate_up_proj",
    "block_sparse_moe.output_linear.weight": "block_sparse_moe.experts.down_proj",
    "block_sparse_moe.router.layer.": "block_sparse_moe.router.",
}


class Granite(Family):
    architecture = "granite"
    classes: ClassVar[tuple[str, ...]] = ("GraniteForCausalLM",)
    defaults = sizes(32000, 32, 4096, 11008, 32, 2048)
    refused: ClassVar[tuple[str, ...]] = ()
    rotates_neighbours = True
    adapted = Family.adapted | {
        "shared_mlp.input_linear": "ffn_gate_up_shexp ffn_gate_up",
        "shared_mlp.output_linear": "ffn_down_shexp ffn_down",
        "block_sparse_moe.router": "ffn_gate_inp",
        "block_sparse_moe.router.layer": "ffn_gate_inp",
    }

    @classmethod
    def spec(cls, model: Description) -> DecoderSpec:
        """Each block's result should be multiplied by `residual_scale` before it is added.

        We keep the residual divided by that instead, at no cost. Only the norms read it, and they give
        the same if their epsilon is divided by the square.
        """
        embedding, residual, logits = (
            _multiplier(model, f"{part}_scale") for part in ("embedding", "residual", "logit")
        )

        def norm(name: str) -> Norm:
            return replace(model.norm(name), epsilon=model.epsilon / (residual * residual))

        blocks = []
        for layer in model.layers:
            blocks += [
                Block(norm(f"blk.{layer}.attn_norm"), cls.mixer(model, layer)),
                Block(norm(f"blk.{layer}.ffn_norm"), _network(model, layer)),
            ]
        return replace(
            model.decoder(blocks),
            norm=norm("output_norm"),
            embedding_scale=embedding / residual,
            logit_scale=1 / logits,
        )

    @classmethod
    def mixer(cls, model: Description, layer: int) -> Mechanism:
        heads = model.heads(layer)
        rope = model.rope(heads, neighbours=True) if model.flag(ROTATES, True) else NO_ROPE
        return model.attention(layer, KeysAndValues(heads), rope)

    def keys(self) -> dict[str, Any]:
        return super().keys() | {
            ours: self.config.number(theirs, 1, low=_SMALLEST, high=_LARGEST)
            for ours, theirs in _MULTIPLIERS.items()
        }

    def has_bias(self, linear: str) -> bool:
        return self.config.flag("mlp_bias" if linear.startswith("mlp") else "attention_bias", False)


class GraniteMoe(Granite):
    """Its experts may have a shared one beside them, which is the whole network if there are none."""

    architecture = "granitemoe"
    classes: ClassVar[tuple[str, ...]] = ("GraniteMoeForCausalLM", "GraniteMoeSharedForCausalLM")
    defaults = Granite.defaults | {"num_local_experts": 8, "num_experts_per_tok": 2}

    @property
    def has_experts(self) -> bool:
        return True

    def keys(self) -> dict[str, Any]:
        keys = super().keys() | {"expert_shared_feed_forward_length": self._shared}
        if self.has_experts:
            return keys | Experts.of(self, "intermediate_size").keys()
        return keys | {"feed_forward_length": self._shared}

    def plain_name(self, name: str) -> str:
        for older, newer in _NEWER_NAMES.items():
            name = name.replace(older, newer)
        return super().plain_name(name)

    def feed_forward(self, layer: int, stored: Collection[str]) -> Iterator[Placement]:
        if self.has_experts:
            experts = Experts.of(self, "intermediate_size")
            yield from experts.placements(
                layer, stored, "block_sparse_moe.router", "block_sparse_moe.experts"
            )
        if hidden := self._shared:
            theirs, suffix = f"model.layers.{layer}.shared_mlp", "_shexp" if self.has_experts else ""
            for part, rows in (("gate", range(hidden)), ("up", range(hidden, 2 * hidden))):
                source = Source(f"{theirs}.input_linear.weight", (2 * hidden, self.width), (rows,))
                yield Placement(f"blk.{layer}.ffn_{part}{suffix}.weight", (hidden, self.width), (source,))
            down = f"blk.{layer}.ffn_down{suffix}.weight"
            yield copied(f"{theirs}.output_linear.weight", down, self.width, hidden)

    @property
    def _shared(self) -> int:
        return self.config.integer("shared_intermediate_size", 0, low=0 if self.has_experts else 1)


def _multiplier(model: Description, key: str) -> float:
    """Zero means none."""
    return model.number(key, 1, _SMALLEST, _LARGEST) if model.number(key, 0) else 1


def _network(model: Description, layer: int) -> Mechanism:
    if not model.has_experts(layer):
        return model.feed_forward(layer)
    experts, shared = model.experts(layer), model.count("expert_shared_feed_forward_length")
    return Together((experts, model.network(layer, "_shexp", shared))) if shared else experts
