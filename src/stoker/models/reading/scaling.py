"""Reads a model's rotary positions, with their scaling: linear, YaRN, LongRoPE or Llama 3's."""

import dataclasses

from stoker.models.parts import Vector
from stoker.models.reading.keys import Keys
from stoker.models.rope import Pairs, Rope, Yarn, yarn_magnitude

LONG_FACTORS, SHORT_FACTORS = "rope_factors_long.weight", "rope_factors_short.weight"
_SMALLEST, _LARGEST = 1e-6, 1e30


def plain_rope(keys: Keys, head_size: int, *, neighbours: bool = False, suffix: str = "") -> Rope:
    """With no scaling. Layers with a window may have keys of their own, which end in `suffix`."""
    rotated = keys.size(f"rope.dimension_count{suffix}", head_size, high=head_size)
    if rotated % 2:
        raise keys.wrong(f"rope.dimension_count{suffix}", "even")
    return Rope(Pairs(rotated // 2, neighbours), keys.number(f"rope.freq_base{suffix}", 10_000, low=1))


def longest_short(keys: Keys) -> int | None:
    """The most tokens of a sequence that takes LongRoPE's short factors, if the model has those."""
    return _original_context(keys) if SHORT_FACTORS in keys.file.tensors else None


def scaled_rope(keys: Keys, head_size: int, context: int, *, neighbours: bool = False) -> Rope:
    """With LongRoPE, for sequences of `context` tokens."""
    rope = plain_rope(keys, head_size, neighbours=neighbours)
    kind = keys.text("rope.scaling.type", "linear")
    if kind not in ("none", "linear", "yarn", "longrope"):
        raise keys.unsupported(f"the RoPE scaling {kind[:40]!r}")
    original = _original_context(keys)
    # Older files use the second key. In either, 0 means no scaling.
    slowdown = keys.number("rope.scaling.factor", 0, high=_LARGEST) or keys.number("rope.scale_linear", 0)
    slowdown = slowdown if slowdown and kind != "none" else 1
    magnitude = keys.number("rope.scaling.attn_factor", 1, _SMALLEST, _LARGEST)
    tensors = ("rope_freqs.weight", LONG_FACTORS if context > original else SHORT_FACTORS)
    present = [Vector(name, (rope.pairs.count,)) for name in tensors if name in keys.file.tensors]
    if (LONG_FACTORS in keys.file.tensors) != (SHORT_FACTORS in keys.file.tensors) or len(present) > 1:
        raise keys.unsupported("RoPE factors that are neither Llama 3's nor a pair of LongRoPE's")
    return dataclasses.replace(
        rope,
        slowdown=slowdown,
        yarn=_yarn(keys, rope, original) if kind == "yarn" else None,
        slowdowns=present[0] if present else None,
        magnitude=magnitude * (_yarn_magnitude(keys, slowdown) if kind == "yarn" else 1),
        sharpening=keys.number("attention.temperature_scale", 0),
        period=original,
    )


def _original_context(keys: Keys) -> int:
    return keys.count("rope.scaling.original_context_length") or keys.size("context_length")


def _yarn(keys: Keys, rope: Rope, original: int) -> Yarn:
    if rope.base == 1:
        raise keys.wrong("rope.freq_base", "above 1")
    if keys.number("rope.scaling.yarn_ext_factor", 1, low=-1) not in (1, -1):  # -1 stands for the default
        raise keys.unsupported("a YaRN extrapolation factor")
    fast, slow = (
        keys.number(f"rope.scaling.yarn_beta_{speed}", default, _SMALLEST, _LARGEST)
        for speed, default in (("fast", 32), ("slow", 1))
    )
    return Yarn(original, fast, slow, keys.flag("rope.scaling.yarn_truncate", True))


def _yarn_magnitude(keys: Keys, slowdown: float) -> float:
    divisor = yarn_magnitude(slowdown, keys.number("rope.scaling.yarn_log_multiplier", 0))
    stated = keys.number("rope.scaling.yarn_attn_factor", 0, high=_LARGEST)
    # Converters put two settings under this key. One below 1 is vLLM's multiplier, which neither
    # transformers nor llama.cpp applies.
    return stated if stated >= 1 else yarn_magnitude(slowdown) / divisor
