"""The sampling fields of OpenAI's and llama-server's requests, and the library's settings for them."""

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
_SWITCHED_OFF: dict[str, dict[str, Any]] = {  # by llama.cpp's names for a sampler
    "top_k": {"top_k": 0},
    "top_p": {"top_p": 1},
    "min_p": {"min_p": 0},
    "typ_p typical_p typical": {"typical_p": 1},
    "top_n_sigma": {"top_n_sigma": 0},
    "xtc": {"xtc_probability": 0},
    "dry": {"dry_multiplier": 0},
    "penalties": {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0},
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


def unstated_seed(model: "Model") -> int:
    seed: int = model.internals.preset.settings.get("seed", secrets.randbits(32))
    return seed


class Sampled(_Numbers):
    """A setting that is left out is the model's own."""

    harmless = frozenset(
        {"user", "safety_identifier", "metadata", "service_tier", "prediction", "id_slot"}
        | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
        | {"store", "n_keep", "n_discard", "n_cache_reuse", "t_max_prompt_ms", "keep_alive"}
    )
    neutral: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "n_probs": (0,),
        "min_keep": (0, 1),
        "tfs_z": (1,),
        "lora": ([],),
        "use_beam_search": (False,),
        **dict.fromkeys(("stop_token_ids", "bad_words", "allowed_token_ids"), ([],)),
    }
    hints: ClassVar[Mapping[str, tuple[object, ...]]] = dict.fromkeys(
        ("timings_per_token", "return_progress"), (False,)
    )
    refused: ClassVar[Mapping[str, str]] = {
        "lora": "Name the model that has the adapter",
        **dict.fromkeys(
            (
                "schema",
                "guided_json",
                "guided_regex",
                "guided_choice",
                "guided_grammar",
                "structured_outputs",
            ),
            "Use response_format, json_schema or grammar",
        ),
    }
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
    dry_sequence_breakers: list[Annotated[str, Field(max_length=256)]] | None = Field(None, max_length=256)
    samplers: list[str] | None = Field(None, description="Those left out are off. The order is Stoker's.")

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _from_pairs(cls, given: Any) -> Any:
        """llama.cpp also takes a list of pairs, and false for a ban."""
        if isinstance(given, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in given):
            given = {str(token): bias for token, bias in given}
        if isinstance(given, dict):
            return {token: _BAN if bias is False else bias for token, bias in given.items()}
        return given

    @field_validator("stop", mode="before")
    @classmethod
    def _without_empty(cls, given: Any) -> Any:
        """A form's empty box is sent as it is."""
        return [stop for stop in given if stop != ""] if isinstance(given, list) else given or None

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
        numbers = {
            name: max(value, option.within[0])  # a top_k of -1 is 0
            for name, (option, fields) in _NUMBERS.items()
            for field in fields
            if (value := getattr(self, field)) is not None and option.within
        }
        for names, off in _SWITCHED_OFF.items() if self.samplers is not None else ():
            numbers |= off if set(names.split()).isdisjoint(self.samplers or ()) else {}
        return numbers | {
            "dry_sequence_breakers": self.dry_sequence_breakers,
            "stop": self.stop,
            "grammar": self.grammar or None,
            "max_tokens": self.most,
            "min_tokens": self.min_tokens,
            "logit_bias": self._biases(model),
            "seed": unstated_seed(model) if self.seed == -1 else self.seed % 2**64,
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
