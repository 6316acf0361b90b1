"""The flags that shape a reply, which `run` and `chat` share. Their names follow llama.cpp's."""

import re
from collections.abc import Iterable
from typing import Annotated

from typer import Option

from stoker.errors import InputError

SystemOption = Annotated[
    str | None, Option("-sys", "--system", "--system-prompt", help="The system message.")
]
MaxTokensOption = Annotated[
    int, Option("-n", "--predict", "--n-predict", "--max-tokens", help="The most tokens; -1 for no limit.")
]
MinTokensOption = Annotated[int, Option("--min-tokens", help="The fewest tokens to generate.")]
StopOption = Annotated[
    list[str] | None,
    Option("-r", "--stop", "--reverse-prompt", help=r"End before this text; \n is a line end."),
]
TemperatureOption = Annotated[float | None, Option("--temp", "--temperature", help="0 is greedy.")]
TopKOption = Annotated[int | None, Option("--top-k", help="Keep this many tokens; 0 keeps all.")]
TopPOption = Annotated[float | None, Option("--top-p", help="Keep the likeliest up to this probability.")]
MinPOption = Annotated[float | None, Option("--min-p", help="Keep those this likely, relative to the best.")]
RepeatPenaltyOption = Annotated[float | None, Option("--repeat-penalty", help="On recent tokens; 1 is none.")]
RepeatLastNOption = Annotated[
    int | None, Option("--repeat-last-n", help="How many tokens are recent; -1 is all.")
]
PresencePenaltyOption = Annotated[
    float | None, Option("--presence-penalty", help="Once for a token in the reply.")
]
FrequencyPenaltyOption = Annotated[
    float | None, Option("--frequency-penalty", help="For each time it is in the reply.")
]
LogitBiasOption = Annotated[
    list[str] | None, Option("-l", "--logit-bias", help="ID+BIAS or ID-BIAS, as in 42-inf. Repeatable.")
]
SeedOption = Annotated[int, Option("-s", "--seed", help="-1 draws one.")]
DraftOption = Annotated[
    str | None,
    Option("-md", "--draft", "--model-draft", help="A small model of the same family, to guess ahead."),
]
NoSpeculateOption = Annotated[
    bool, Option("--no-speculate", help="Guess no tokens ahead. It changes only the speed.")
]


def parse_biases(texts: Iterable[str] | None) -> dict[int, float]:
    return dict(map(_parse_bias, texts or ()))


def _parse_bias(text: str) -> tuple[int, float]:
    match = re.fullmatch(r"\s*(\d{1,10})\s*([+-](?:inf|\d+\.?\d*|\.\d+))\s*", text, re.IGNORECASE)
    if not match:
        raise InputError(f"--logit-bias takes a token id and a signed number, as in 42+1.5, not {text!r}.")
    return int(match[1]), float(match[2])
