"""The flags that shape a reply, which `run` and `chat` share. Their names follow llama.cpp's."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from typer import Option

from stoker.cli.flags.reading import argument_text
from stoker.errors import InputError

SystemOption = Annotated[
    str | None, Option("-sys", "--system", "--system-prompt", help="The system message.")
]
MaxTokensOption = Annotated[
    int,
    Option(
        "-n", "--predict", "--n-predict", "--max-tokens", help="The most tokens to generate; -1 for no limit."
    ),
]
MinTokensOption = Annotated[int, Option("--min-tokens", help="The fewest tokens to generate.")]
StopOption = Annotated[
    list[str] | None,
    Option("-r", "--stop", "--reverse-prompt", help=r"End before this text; \n is a line end. Repeatable."),
]
TemperatureOption = Annotated[
    float | None, Option("--temp", "--temperature", help="How freely to draw; 0 takes the likeliest token.")
]
TopKOption = Annotated[int | None, Option("--top-k", help="Draw from this many likeliest tokens; 0 is all.")]
TopPOption = Annotated[
    float | None, Option("--top-p", help="Draw from the likeliest, up to this total probability.")
]
MinPOption = Annotated[
    float | None, Option("--min-p", help="Draw from those this likely, relative to the best.")
]
RepeatPenaltyOption = Annotated[
    float | None, Option("--repeat-penalty", help="Discourage recent tokens; 1 does not.")
]
RepeatLastNOption = Annotated[
    int | None, Option("--repeat-last-n", help="How many tokens are recent; -1 is all.")
]
PresencePenaltyOption = Annotated[
    float | None, Option("--presence-penalty", help="Lower the logit of each token in the reply, once.")
]
FrequencyPenaltyOption = Annotated[
    float | None, Option("--frequency-penalty", help="Lower it for each time that the token is there.")
]
LogitBiasOption = Annotated[
    list[str] | None,
    Option(
        "-l",
        "--logit-bias",
        metavar="ID+BIAS",
        help="Add to a token's logit, as in 42+1.5 or 42-inf. Repeatable.",
    ),
]
SeedOption = Annotated[int, Option("-s", "--seed", help="The same seed gives the same reply; -1 draws one.")]
DraftOption = Annotated[
    str | None,
    Option(
        "-md",
        "--draft",
        "--model-draft",
        metavar="MODEL",
        help="A small model of the same family, to guess ahead.",
    ),
]
NoSpeculateOption = Annotated[
    bool, Option("--no-speculate", help="Guess no tokens ahead. It changes only the speed.")
]


def settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `respond` for those that were given. `flags` are a command's parameters, by name."""
    if flags["draft"] is not None and flags["no_speculate"]:
        raise InputError("--draft guesses tokens ahead, which --no-speculate forbids. Give one.")
    alike = ("temperature", "top_k", "top_p", "min_p", "presence_penalty", "frequency_penalty")
    keywords = {name: flags[name] for name in alike} | {
        "max_tokens": None if flags["max_tokens"] == -1 else flags["max_tokens"],
        "min_tokens": flags["min_tokens"] or None,
        "stop": [argument_text(text, escape=True) for text in flags["stop"] or ()] or None,
        "repetition_penalty": flags["repeat_penalty"],
        "repetition_window": flags["repeat_last_n"],
        "logit_bias": parse_biases(flags["logit_bias"]) or None,
        "seed": None if flags["seed"] == -1 else flags["seed"],
        "speculate": False if flags["no_speculate"] else None,
    }
    return {name: value for name, value in keywords.items() if value is not None}


def parse_biases(texts: Iterable[str] | None) -> dict[int, float]:
    return dict(map(_parse_bias, texts or ()))


def _parse_bias(text: str) -> tuple[int, float]:
    match = re.fullmatch(r"\s*(\d{1,10})\s*([+-](?:inf|\d+\.?\d*|\.\d+))\s*", text, re.IGNORECASE)
    if not match:
        raise InputError(f"--logit-bias takes a token id and a signed number, as in 42+1.5, not {text!r}.")
    return int(match[1]), float(match[2])
