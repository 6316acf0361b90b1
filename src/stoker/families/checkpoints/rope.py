"""Rotary position settings, from any of the forms that config.json has had."""

import decimal
from collections.abc import Collection
from dataclasses import field
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import UnsupportedError
from stoker.families.checkpoints.config import section
from stoker.files.metadata import Metadata
from stoker.frozen import frozen
from stoker.models.reading.scaling import LONG_FACTORS, SHORT_FACTORS
from stoker.models.rope import yarn_magnitude

_PRECISE = decimal.Context(prec=40)  # libm's pow and log differ from system to system
_TWO_PI = Decimal("6.283185307179586476925286766559005768394")
_SMALLEST, _LARGEST = 1e-6, 1e30  # positive, and finite as float32
_ORIGINAL = "original_max_position_embeddings"


@frozen
class Rope:
    keys: dict[str, Any]
    """Metadata, without the architecture's prefix."""
    tensors: dict[str, NDArray[np.float32]] = field(default_factory=dict)


def rope_settings(config: Metadata, layer_type: str | None = None) -> Metadata:
    """One flat set, with a `rope_type`.

    transformers 4 wrote rope_theta beside rope_scaling. 5 writes it inside rope_parameters, where each
    type of layer may have a section.
    """
    beside = ("rope_theta", "partial_rotary_factor", "max_position_embeddings")
    values = {key: config[key] for key in beside if key in config}
    older, newer = section(config, "rope_scaling"), section(config, "rope_parameters")
    if layer_type:
        newer = section(newer, layer_type)
    if older:
        values |= {key: newer[key] for key in beside if key in newer}
    values |= older or newer
    if nested := [key for key, value in values.items() if isinstance(value, dict)]:
        raise UnsupportedError(
            f"{config.origin} has RoPE settings for {nested[0]!r} where Stoker expects one set."
        )
    if original := config.get(_ORIGINAL) or values.get(_ORIGINAL) or values.get("max_position_embeddings"):
        values[_ORIGINAL] = original
    return Metadata({"rope_type": values.get("type", "default"), **values}, config.origin)


def rope_base(settings: Metadata) -> float:
    return settings.number("rope_theta", 10000.0, low=1, high=_LARGEST)


def read_rope(
    settings: Metadata, head_size: int, scalings: Collection[str], *, partial: bool = False
) -> Rope:
    kind, base = settings.text("rope_type"), rope_base(settings)
    if kind not in scalings:
        raise UnsupportedError(
            f"{settings.origin} asks for the RoPE scaling {kind!r}. "
            f"For this architecture, Stoker converts {', '.join(scalings)}."
        )
    share = settings.number("partial_rotary_factor", 1.0, low=0, high=1)
    if share != 1 and not partial:
        raise UnsupportedError(
            f"{settings.origin} sets partial_rotary_factor, which this architecture lacks."
        )
    rotated = head_size if kind == "proportional" else int(head_size * share)
    if rotated % 2 or not rotated:
        raise settings.wrong("partial_rotary_factor", f"a share of the {head_size} values that makes pairs")
    keys: dict[str, Any] = {"rope.dimension_count": rotated, "rope.freq_base": base}
    match kind:
        case "linear":
            return Rope(keys | _scaling(type=kind, factor=_positive(settings, "factor")))
        case "yarn":
            return Rope(keys | _yarn(settings))
        case "llama3":
            return Rope(keys, {"rope_freqs.weight": _llama3_divisors(settings, base, rotated)})
        case "longrope":
            names = {LONG_FACTORS: "long_factor", SHORT_FACTORS: "short_factor"}
            tensors = {name: _factors(settings, key, rotated // 2) for name, key in names.items()}
            return Rope(keys | _longrope(settings), tensors)
        case "proportional":  # the slow pairs stand still
            divisors = np.full(rotated // 2, _LARGEST, np.float32)
            divisors[: int(head_size * share // 2)] = _positive(settings, "factor", 1)
            return Rope(keys, {"rope_freqs.weight": divisors})
    return Rope(keys)


def _scaling(**values: object) -> dict[str, Any]:
    return {f"rope.scaling.{key}": value for key, value in values.items()}


def _extension(settings: Metadata) -> tuple[int, float]:
    """The original context, and how many times longer it has been made."""
    original = settings.integer(_ORIGINAL, low=2)
    return original, _positive(settings, "factor", settings.integer("max_position_embeddings") / original)


def _yarn(settings: Metadata) -> dict[str, Any]:
    original, factor = _extension(settings)
    keys = _scaling(type="yarn", factor=factor, original_context_length=original)
    for key in ("beta_fast", "beta_slow"):
        if settings.get(key):
            keys[f"rope.scaling.yarn_{key}"] = _positive(settings, key)
    if "truncate" in settings:
        keys |= _scaling(yarn_truncate=settings.flag("truncate"))
    magnitude = usual = yarn_magnitude(factor)
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        above, below = (yarn_magnitude(factor, _positive(settings, k)) for k in ("mscale", "mscale_all_dim"))
        magnitude = above / below
    magnitude = _positive(settings, "attention_factor", magnitude)
    # Of the three keys that can change the magnitude, llama.cpp obeys only this one in every family.
    return keys if magnitude == usual else keys | _scaling(attn_factor=magnitude / usual)


def _longrope(settings: Metadata) -> dict[str, Any]:
    original, factor = _extension(settings)
    with decimal.localcontext(_PRECISE):
        usual = float((1 + Decimal(max(factor, 1)).ln() / Decimal(original).ln()).sqrt())
    magnitude = _positive(settings, "attention_factor", usual)
    return _scaling(type="longrope", original_context_length=original, attn_factor=magnitude)


def _factors(settings: Metadata, key: str, pairs: int) -> NDArray[np.float32]:
    values = settings.get(key)
    numbers = isinstance(values, list) and all(type(x) in (int, float) for x in values)
    if (
        not numbers
        or len(settings[key]) != pairs
        or not all(_SMALLEST <= x <= _LARGEST for x in settings[key])
    ):
        raise settings.wrong(key, f"a list of {pairs} positive numbers")
    return np.array(values, np.float32)


def _llama3_divisors(settings: Metadata, base: float, head_size: int) -> NDArray[np.float32]:
    """What each pair's frequency is divided by: 1 for the fast, `factor` for the slow, a blend between."""
    factor, low, high, context = (
        Decimal(_positive(settings, key))
        for key in ("factor", "low_freq_factor", "high_freq_factor", _ORIGINAL)
    )
    if high < low:
        raise settings.wrong("high_freq_factor", "no less than low_freq_factor")
    divisors = []
    with decimal.localcontext(_PRECISE):
        for pair in range(head_size // 2):
            turns = context / (_TWO_PI * Decimal(base) ** (Decimal(2 * pair) / head_size))
            if turns >= high:
                divisors.append(1.0)
            elif turns <= low:
                divisors.append(float(factor))
            else:
                blend = (turns - low) / (high - low)
                divisors.append(float(1 / ((1 - blend) / factor + blend)))
    return np.array(divisors, np.float32)


def _positive(settings: Metadata, key: str, default: float | None = None) -> float:
    return settings.number(key, default, low=_SMALLEST, high=_LARGEST)
