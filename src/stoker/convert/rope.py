"""Rotary position settings, from either of the forms that config.json has had."""

import decimal
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import UnsupportedError
from stoker.files.metadata import Metadata
from stoker.files.settings import as_settings

_TWO_PI = Decimal("6.283185307179586476925286766559005768394")
_SMALLEST, _LARGEST = 1e-6, 1e30  # positive, and finite as float32


@dataclass(frozen=True)
class Rope:
    keys: dict[str, Any]
    """Metadata, without the architecture's prefix."""
    tensors: dict[str, NDArray[np.float32]] = field(default_factory=dict)


def read_rope(config: Metadata, head_size: int) -> Rope:
    # transformers 4 wrote rope_theta beside rope_scaling; 5 writes it inside rope_parameters.
    section = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    outer = {key: config[key] for key in ("rope_theta", "partial_rotary_factor") if key in config}
    newer = as_settings(config.get("rope_parameters", {}), f"{config.origin}: rope_parameters")
    if "rope_theta" in newer:
        outer["rope_theta"] = newer["rope_theta"]
    inner = as_settings(config.get(section, {}), f"{config.origin}: {section}")
    settings = Metadata({**outer, **inner}, config.origin)

    if settings.number("partial_rotary_factor", 1.0) != 1:
        raise UnsupportedError(f"{config.origin} sets partial_rotary_factor, which Stoker cannot convert.")
    base = settings.number("rope_theta", 10000.0, low=1, high=_LARGEST)
    keys: dict[str, Any] = {"rope.dimension_count": head_size, "rope.freq_base": base}
    kind = settings.text("rope_type", settings.get("type", "default"))
    if kind == "default":
        return Rope(keys)
    if kind == "linear":
        factor = _positive(settings, "factor")
        return Rope(keys | {"rope.scaling.type": "linear", "rope.scaling.factor": factor})
    if kind == "llama3":
        return Rope(keys, {"rope_freqs.weight": _llama3_divisors(settings, base, head_size)})
    raise UnsupportedError(
        f"{config.origin} asks for the RoPE scaling {kind!r}. Stoker converts linear and llama3."
    )


def _llama3_divisors(settings: Metadata, base: float, head_size: int) -> NDArray[np.float32]:
    """What each pair's frequency is divided by: 1 for the fast, `factor` for the slow, a blend between."""
    factor, low, high, context = (
        Decimal(_positive(settings, key))
        for key in ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
    )
    if high < low:
        raise settings.wrong("high_freq_factor", "no less than low_freq_factor")
    divisors = []
    with decimal.localcontext(decimal.Context(prec=40)):  # libm's pow differs from system to system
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


def _positive(settings: Metadata, key: str) -> float:
    return settings.number(key, low=_SMALLEST, high=_LARGEST)
