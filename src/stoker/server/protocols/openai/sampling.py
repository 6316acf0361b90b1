"""The fields that all three kinds of request share, and the library's settings for them."""

import math
import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, create_model, field_validator, model_validator

from stoker.options import (
    MAX_COUNT,
    Option,
    Sampling,
    options_of,
)
from stoker.server.errors import ApiError
from stoker.server.fields import Fields, refuse

if TYPE_CHECKING:
    from stoker import Model

MAX_STOPS = 64
MAX_STOP_LENGTH = 1000
MAX_ALTERNATIVES = 20
_BAN = -100
# Each of the sampler's numbers, with its names in a request.
_NUMBERS = {
    name: (option, option.fields.split() or [name])
    for name, option in options_of(Sampling).items()
    if option.within
}

Stop = Annotated[str, Field(min_length=1, max_length=MAX_STOP_LENGTH)]
Limit = Annotated[int, Field(ge=-1, le=MAX_COUNT, description="-1 is as many as the context holds.")]


class StreamOptions(Fields):
    harmless = frozenset({"include_obfuscation"})
    neutral: ClassVar = {"continuous_usage_stats": (False,)}

    include_usage: bool = False


def _field(option: Option) -> Any:
    low, high = option.in_request or option.within or (None, None)
    return option.type | None, Field(None, ge=low, le=high, description=option.help)


if TYPE_CHECKING:

    class _Numbers(Fields):
        temperature: float | None = None
        top_p: float | None = None
else:
    _Numbers = create_model(
        "Numbers",
        __base__=Fields,
        **{field: _field(option) for option, names in _NUMBERS.values() for field in names},
    )


class Sampled(_Numbers):
    """A setting that is left out is the model's own."""

    harmless = frozenset(
        {"user", "safety_identifier", "metadata", "service_tier", "prediction", "id_slot"}
        | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
        # These only tune llama.cpp's samplers that must be off.
        | {"mirostat_tau", "mirostat_eta", "xtc_threshold", "dynatemp_exponent", "dry_base"}
        | {"dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers"}
    )
    neutral: ClassVar[Mapping[str, tuple[object, ...]]] = {
        **dict.fromkeys(("mirostat", "xtc_probability", "dynatemp_range", "dry_multiplier"), (0,)),
        **dict.fromkeys(("min_keep", "n_keep", "n_probs"), (0,)),
        **dict.fromkeys(("store", "timings_per_token", "return_progress"), (False,)),
        **dict.fromkeys(("typical_p", "typ_p", "tfs_z"), (1,)),
        "top_n_sigma": (-1, 0),
    }
    refused: ClassVar[Mapping[str, str]] = {"store": "Stoker stores nothing. Send false, or leave it out"}
    limits: ClassVar[tuple[str, ...]] = ()  # the fields that are names for the most tokens of a reply

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    logit_bias: dict[str, Annotated[float, Field(ge=_BAN, le=100)]] = Field({}, description="-100 bans.")
    seed: int = Field(-1, ge=-(2**63), lt=2**64, description="-1 draws one.")
    stop: Stop | Annotated[list[Stop], Field(max_length=MAX_STOPS)] | None = None
    min_tokens: int = Field(0, ge=0, le=MAX_COUNT)
    ignore_eos: bool = False
    cache_prompt: bool = True
    grammar: str | None = Field(None, description="GBNF or Lark.")
    json_schema: dict[str, Any] | None = None

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _from_pairs(cls, given: Any) -> Any:
        """llama.cpp also takes a list of pairs, and false for a ban."""
        if isinstance(given, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in given):
            given = {str(token): bias for token, bias in given}
        if isinstance(given, dict):
            return {token: _BAN if bias is False else bias for token, bias in given.items()}
        return given

    @model_validator(mode="after")
    def _agree(self) -> Self:
        for names in (self.limits, *(names for _, names in _NUMBERS.values())):
            given = [name for name in names if getattr(self, name) is not None]
            if len({getattr(self, name) for name in given}) > 1:
                refuse(given[-1], f"It is another name for {given[0]}, but its value differs")
        if self.most is not None and self.min_tokens > self.most:
            refuse("min_tokens", f"It is more than the reply's limit of {self.most} tokens")
        if self.grammar and self.json_schema is not None:
            refuse("grammar", "Give either this or json_schema")
        return self

    @property
    def most(self) -> int | None:
        given = max((getattr(self, name) or 0 for name in self.limits), key=abs)
        return given if given > 0 else None

    def settings(self, model: "Model") -> dict[str, Any]:
        """For `generate` or `respond`. Without a seed, its own or the model's, each call draws one."""
        unstated = model.internals.preset.settings.get("seed", secrets.randbits(32))
        numbers = {
            name: max(value, option.within[0])  # a top_k of -1 is 0
            for name, (option, fields) in _NUMBERS.items()
            for field in fields
            if (value := getattr(self, field)) is not None and option.within
        }
        return numbers | {
            "stop": self.stop,
            "grammar": self.grammar or None,
            "max_tokens": self.most,
            "min_tokens": self.min_tokens,
            "logit_bias": self._biases(model),
            "seed": unstated if self.seed == -1 else self.seed % 2**64,
            "cache": self.cache_prompt,
            "schema": self.json_schema,
        }

    def _biases(self, model: "Model") -> dict[int, float]:
        size, biases = model.tokenizer.size, {}
        for key, bias in self.logit_bias.items():
            if not (key.isascii() and key.isdigit() and len(key) < 10 and int(key) < size):
                message = f"logit_bias: {key!r:.40} is not a token id from 0 to {size - 1}."
                raise ApiError(400, message, param="logit_bias")
            biases[int(key)] = -math.inf if bias == _BAN else bias
        return biases | dict.fromkeys(model.tokenizer.end_tokens if self.ignore_eos else (), -math.inf)
