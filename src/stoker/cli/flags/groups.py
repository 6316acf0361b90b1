"""Groups of flags, which a command takes as one parameter: the keyword arguments of those that were given."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from stoker.cli.flags.reading import argument_text
from stoker.errors import InputError
from stoker.options import Loading, Option, Replying, Sampling, Size, options_of
from stoker.system.sizes import parse_size

Given = dict[str, Any]
_KEYWORD = inspect.Parameter.KEYWORD_ONLY


@dataclass(frozen=True, eq=False)
class Group:
    parameters: Sequence[inspect.Parameter]
    collect: Callable[..., Given]

    @classmethod
    def of(cls, collect: Callable[..., Given]) -> "Group":
        return cls(list(inspect.signature(collect).parameters.values()), collect)


def flags_of(*records: type, only: Collection[str] = (), without: Collection[str] = ()) -> Group:
    chosen = {
        name: option
        for name, option in options_of(*records).items()
        if option.flags and name in (only or [name]) and name not in without
    }

    def collect(**flags: Any) -> Given:
        values = {name: _value(name, chosen[name], flag) for name, flag in flags.items()}
        return {name: value for name, value in values.items() if value is not None}

    return Group([_parameter(name, option) for name, option in chosen.items()], collect)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as the parser needs it, with a parameter for each flag."""
    groups: dict[str, Group] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(group := getattr(parameter.annotation, "__metadata__", [None])[0], Group):
            groups[name] = group
        flat += groups[name].parameters if name in groups else [parameter]

    @functools.wraps(command)
    def spread(**flags: Any) -> None:
        given = {
            name: group.collect(
                **{parameter.name: flags.pop(parameter.name) for parameter in group.parameters}
            )
            for name, group in groups.items()
        }
        command(**flags, **given)

    vars(spread)["__signature__"] = inspect.Signature([each.replace(kind=_KEYWORD) for each in flat])
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return spread


def flag_help(option: Option) -> str:
    unset = (
        f" {option.unset} gives the default." if option.unset is not None and option.default is None else ""
    )
    return option.help + unset + " Repeatable." * (option.type is list)


def long_flag(option: Option) -> str:
    return next(flag for flag in option.flags.split() if flag.startswith("--"))


def parse_biases(texts: Iterable[str]) -> dict[int, float]:
    biases = {}
    for text in texts:
        match = re.fullmatch(r"\s*(\d{1,10})\s*([+-](?:inf|\d+\.?\d*|\.\d+))\s*", text, re.IGNORECASE)
        if not match:
            raise InputError(
                f"--logit-bias takes a token id and a signed number, as in 42+1.5, not {text!r}."
            )
        biases[int(match[1])] = float(match[2])
    return biases


def _parameter(name: str, option: Option) -> inspect.Parameter:
    """No flag has a default of its own, so that a model's or a file's stands."""
    written: dict[type, Any] = {bool: bool, list: list[str] | None, Size: str | None}
    metavar = "SIZE" if option.type is Size else option.metavar
    flag = typer.Option(*option.flags.split(), metavar=metavar, help=flag_help(option))
    annotation = Annotated[written.get(option.type, option.type | None), flag]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, _KEYWORD, default=False if option.type is bool else None, annotation=annotation
    )


def _value(name: str, option: Option, flag: Any) -> Any:
    if option.type is bool:
        return not option.default if flag else None
    if flag in (None, option.unset, []):
        return None
    if option.type is Size:
        return 0 if flag == "0" else parse_size(flag, long_flag(option))
    if option.type is list:
        return (
            parse_biases(flag)
            if name == "logit_bias"
            else [argument_text(text, escape=True) for text in flag]
        )
    return flag


LoadingFlags = Annotated[Given, flags_of(Loading)]
ReplyFlags = Annotated[Given, flags_of(Replying, Sampling)]
ThreadsFlag = Annotated[Given, flags_of(Loading, only=["threads"])]
HardwareFlags = Annotated[Given, flags_of(Loading, only=["threads", "device"])]
EncoderFlags = Annotated[
    Given, flags_of(Loading, only=[n for n, o in options_of(Loading).items() if "embedding" in o.kinds])
]
# Those for ONNX would reach only the chat models, so the TOML file gives them to each model.
# --lora has a form of its own there.
ServedFlags = Annotated[
    Given,
    flags_of(
        Loading, without=[n for n, o in options_of(Loading).items() if o.format == "ONNX" or n == "lora"]
    ),
]
ServedSamplingFlags = Annotated[
    Given, flags_of(Replying, Sampling, without=["logit_bias", "min_tokens", "speculate"])
]
