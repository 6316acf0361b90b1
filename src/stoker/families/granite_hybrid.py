"""Granite 4, whose layers are Mamba-2 or attention. Those with attention alone are stored as Granite."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from stoker.families.base import Family
from stoker.families.checkpoints.config import Config
from stoker.families.checkpoints.layers import FULL, LINEAR, layers_of_type
from stoker.families.checkpoints.placement import Placement, Source, copied, minus_exp
from stoker.families.granite import ROTATES, GraniteMoe
from stoker.files.metadata import Metadata
from stoker.models.blocks.base import Mechanism
from stoker.models.blocks.mamba import Mamba
from stoker.models.parts import Norm, Vector
from stoker.models.reading.description import Description
from stoker.models.state import MAX_TAPS, MambaHeads, Recurrence

_MAX_STATE_SIZE = 1024
_OLDER_TYPES = {"mamba": LINEAR, "attention": FULL}


class GraniteHybrid(GraniteMoe):
    architecture = "granitehybrid"
    classes = ("GraniteMoeHybridForCausalLM",)
    defaults = GraniteMoe.defaults | {"shared_intermediate_size": 1024}
    refused = ("mamba_proj_bias",)
    adapted = GraniteMoe.adapted | {"mamba.in_proj": "ssm_in", "mamba.out_proj": "ssm_out"}

    @classmethod
    def mixer(cls, model: Description, layer: int) -> Mechanism:
        return super().mixer(model, layer) if model.attends(layer) else _mamba(model, f"blk.{layer}")

    @classmethod
    def of(cls, config: Config) -> Family:
        hybrid = cls(config.text_model(cls.defaults))
        if any(hybrid.recurrent):
            return hybrid
        return (_AttentionAndExperts if hybrid.has_experts else _AttentionAlone)(hybrid.config)

    @property
    def has_experts(self) -> bool:
        return self.config.integer("num_local_experts", 0) > 0

    @cached_property
    def recurrent(self) -> list[bool]:
        return layers_of_type(self.config, LINEAR, [True] * len(self.layers), _OLDER_TYPES)

    def keys(self) -> dict[str, Any]:
        keys = super().keys() | {
            ROTATES: self.config.text("position_embedding_type", "nope") == "rope",
            "attention.head_count_kv": [0 if recurrent else self.kv_heads for recurrent in self.recurrent],
        }
        if not any(self.recurrent):
            return keys
        heads = self._mamba_heads
        return keys | {
            "ssm.conv_kernel": heads.taps,
            "ssm.state_size": heads.state_size,
            "ssm.group_count": 1,
            "ssm.time_step_rank": heads.count,
            "ssm.inner_size": heads.width,
        }

    def attention(self, layer: int) -> Iterator[Placement]:
        return self._mamba_placements(layer) if self.recurrent[layer] else super().attention(layer)

    @cached_property
    def _mamba_heads(self) -> MambaHeads:
        config = self.config
        width = config.integer("mamba_expand", 2, low=1, high=64) * self.width
        count = config.integer("mamba_n_heads", 128, low=1)
        if width % count:
            raise config.wrong("mamba_n_heads", f"a divisor of {width}")
        if config.integer("mamba_n_groups", 1) != 1:
            raise self.unsupported("Mamba-2 heads in several groups")
        if _limits_steps(config):
            raise self.unsupported("a time_step_limit")
        state_size = config.integer("mamba_d_state", 256, low=1, high=_MAX_STATE_SIZE)
        return MambaHeads(
            count, width // count, state_size, config.integer("mamba_d_conv", 4, low=2, high=MAX_TAPS)
        )

    def _mamba_placements(self, layer: int) -> Iterator[Placement]:
        theirs, ours, heads = f"model.layers.{layer}.mamba", f"blk.{layer}", self._mamba_heads
        count, channels, width = heads.count, heads.channels, heads.width
        yield from self.linear(layer, "mamba.in_proj", "ssm_in", width + channels + count, self.width)
        yield from self.linear(layer, "mamba.out_proj", "ssm_out", self.width, width)
        for name, shape, source, change in (
            ("ssm_conv1d.weight", (channels, heads.taps), ("conv1d.weight", (channels, 1, heads.taps)), None),
            ("ssm_a", (count, 1), ("A_log", (count,)), minus_exp),
            ("ssm_d", (count, 1), ("D", (count,)), None),
            ("ssm_norm.weight", (1, width), ("norm.weight", (width,)), None),
        ):
            sources = (Source(f"{theirs}.{source[0]}", source[1]),)
            yield Placement(f"{ours}.{name}", shape, sources, change, exact=True)
        yield copied(f"{theirs}.dt_bias", f"{ours}.ssm_dt.bias", count)
        if self.config.flag("mamba_conv_bias", True):
            yield copied(f"{theirs}.conv1d.bias", f"{ours}.ssm_conv1d.bias", channels)

    def has_bias(self, linear: str) -> bool:
        return linear.startswith("self_attn") and super().has_bias(linear)


class _AttentionAlone(GraniteHybrid):
    architecture = "granite"


class _AttentionAndExperts(GraniteHybrid):
    architecture = "granitemoe"


def _limits_steps(config: Metadata) -> bool:
    """transformers writes infinity as a bare word, or as an object that names it."""
    unlimited = ([0, float("inf")], [0, {"__float__": "Infinity"}])
    return config.get("time_step_limit", unlimited[0]) not in unlimited


def _mamba(model: Description, prefix: str) -> Mamba:
    width, count = model.size("ssm.inner_size"), model.size("ssm.time_step_rank")
    if width % count:
        raise model.wrong("ssm.time_step_rank", f"a divisor of {width}")
    if model.size("ssm.group_count") != 1:
        raise model.unsupported("Mamba-2 heads in several groups")
    state_size = model.size("ssm.state_size", high=_MAX_STATE_SIZE)
    heads = MambaHeads(count, width // count, state_size, model.taps("ssm.conv_kernel"))
    gate, channels, steps = model.split(f"{prefix}.ssm_in", [width, heads.channels, count])
    return Mamba(
        gate,
        channels,
        steps,
        output=model.linear(f"{prefix}.ssm_out", model.width, width),
        taps=Vector(f"{prefix}.ssm_conv1d.weight", (heads.channels, heads.taps)),
        tap_bias=model.optional(f"{prefix}.ssm_conv1d.bias", heads.channels),
        decay_rate=Vector(f"{prefix}.ssm_a", (count, 1)),
        step_bias=Vector(f"{prefix}.ssm_dt.bias", (count,)),
        skip=Vector(f"{prefix}.ssm_d", (count, 1)),
        output_norm=Norm(Vector(f"{prefix}.ssm_norm.weight", (1, width)), model.epsilon),
        state=Recurrence(heads),
    )
