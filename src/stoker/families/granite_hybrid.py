"""Granite 4, whose layers are Mamba-2 or attention. Those with attention alone are stored as Granite."""

from typing import Any

from stoker.errors import UnsupportedError
from stoker.families.base import Family
from stoker.families.checkpoints.config import Config
from stoker.families.granite import ROTATES, GraniteMoe


class GraniteHybrid(GraniteMoe):
    classes = ("GraniteMoeHybridForCausalLM",)
    defaults = GraniteMoe.defaults | {"shared_intermediate_size": 1024}

    @classmethod
    def of(cls, config: Config) -> Family:
        settings = config.text_model(cls.defaults)
        if set(settings.get("layer_types", ["mamba"])) - {"attention", "full_attention"}:
            raise UnsupportedError(f"{settings.origin} has Mamba-2 layers.")
        return (cls if settings.integer("num_local_experts", 0) else _Dense)(settings)

    @property
    def has_experts(self) -> bool:
        return self.config.integer("num_local_experts", 0) > 0

    def keys(self) -> dict[str, Any]:
        return super().keys() | {
            ROTATES: self.config.text("position_embedding_type", "nope") == "rope",
            "attention.head_count_kv": [self.kv_heads for _ in self.layers],
        }


class _Dense(GraniteHybrid):
    architecture = "granite"
