"""The settings that turn logits into a token."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stoker.checks import number, whole_number
from stoker.errors import InputError, warn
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
    "top_k": "top_k",
    "repetition_penalty": "penalty_repeat",
    "repetition_window": "penalty_last_n",
}
_OTHER_SAMPLERS = ("mirostat", "xtc_probability", "sequence")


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

    def changed(self, **settings: Any) -> "Sampling":
        """A setting of None stays as it is, and biases join those already there."""
        changed = dataclasses.replace(self, **{name: v for name, v in settings.items() if v is not None})
        return dataclasses.replace(changed, logit_bias={**self.logit_bias, **changed.logit_bias})


def model_defaults(metadata: Metadata) -> Sampling:
    """What the model states, and `Sampling`'s own values for the rest. A bad hint does not stop a load."""
    defaults = Sampling()
    for name, key in _METADATA_KEYS.items():
        value = metadata.get(f"general.sampling.{key}")
        if isinstance(value, float):
            value = float(f"{value:.7g}")  # stored as float32: 0.6 comes back as 0.60000002
        if name == "top_k" and isinstance(value, int):
            value = max(value, 0)  # llama.cpp keeps all at -1 too
        try:
            defaults = defaults.changed(**{name: value})
        except InputError as error:
            warn(f"{metadata.origin} states a default that is left out: {error}")
    for key in _OTHER_SAMPLERS:
        value = metadata.get(f"general.sampling.{key}")
        if isinstance(value, str | int | float) and value:
            warn(f"{metadata.origin} asks for the sampler setting {key}, which Stoker lacks.")
    if "tokenizer.ggml.suppress_tokens" not in metadata:
        return defaults
    size = len(metadata.texts("tokenizer.ggml.tokens"))
    suppressed = [
        token for token in metadata.numbers("tokenizer.ggml.suppress_tokens").tolist() if token < size
    ]
    return defaults.changed(logit_bias=dict.fromkeys(suppressed, -math.inf))


def _bias(bias: object) -> float:
    bans = isinstance(bias, numbers.Real) and bias == -math.inf
    return -math.inf if bans else number("A logit bias", bias, -1e9, 1e9)
