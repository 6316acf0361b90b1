"""The settings that turn logits into a token."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from stoker.engine.checks import number, whole_number
from stoker.errors import InputError
from stoker.files.metadata import Metadata

MAX_SEED = 2**64 - 1
_RANGES = {
    "temperature": (0, 1000),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "repetition_penalty": (0.001, 1000),
    "presence_penalty": (-1000, 1000),
    "frequency_penalty": (-1000, 1000),
}
_METADATA_KEYS = {
    "temperature": "temp",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}


@dataclass(frozen=True)
class Sampling:
    """Applied in this order: bias, penalties, temperature, top-k, top-p, min-p."""

    temperature: float = 0.8  # 0 takes the likeliest token
    top_k: int = 40  # 0 keeps all
    top_p: float = 0.95
    min_p: float = 0.05
    repetition_penalty: float = 1.0  # on tokens among the last `repetition_window`, the prompt's too
    repetition_window: int = 64  # -1 for all
    presence_penalty: float = 0.0  # this and the next count the reply alone
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)  # -inf bans a token

    def __post_init__(self) -> None:
        checked: dict[str, object] = {
            name: number(name, getattr(self, name), low, high) for name, (low, high) in _RANGES.items()
        }
        checked["top_k"] = whole_number("top_k", self.top_k)
        checked["repetition_window"] = whole_number("repetition_window", self.repetition_window, -1)
        if not isinstance(self.logit_bias, Mapping):
            raise InputError("logit_bias must map token ids to numbers.")
        checked["logit_bias"] = {
            whole_number("A token id in logit_bias", token): _bias(bias)
            for token, bias in self.logit_bias.items()
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def model_defaults(metadata: Metadata) -> Sampling:
    """What the model states, and `Sampling`'s own values for the rest."""
    stated = {}
    for name, key in _METADATA_KEYS.items():
        low, high = _RANGES[name]
        value = metadata.number(f"general.sampling.{key}", getattr(Sampling, name), low=low, high=high)
        stated[name] = float(f"{value:.7g}")  # stored as float32: 0.6 comes back as 0.60000002
    return Sampling(
        top_k=max(metadata.integer("general.sampling.top_k", Sampling.top_k, low=-1), 0),
        repetition_window=metadata.integer(
            "general.sampling.penalty_last_n", Sampling.repetition_window, low=-1
        ),
        logit_bias={},
        **stated,
    )


def _bias(bias: object) -> float:
    return (
        -math.inf
        if isinstance(bias, float) and bias == -math.inf
        else number("A logit bias", bias, -1e9, 1e9)
    )
