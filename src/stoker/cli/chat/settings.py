"""The settings of `stoker chat`, from its flags and from `/set`."""

import difflib
from collections.abc import Callable, Collection
from typing import Any

from stoker.cli.flags.groups import (
    parse_biases,
)
from stoker.cli.flags.habits import unescaped
from stoker.errors import InputError
from stoker.options import (
    Option,
    Replying,
    Sampling,
    options_of,
)

_SWITCH = {"on": True, "true": True, "yes": True, "off": False, "false": False, "no": False}
_Kind = tuple[str, Callable[[str], Any]]
_OPTIONS = {name: option for name, option in options_of(Sampling, Replying).items() if option.flags}


def _kind(option: Option) -> _Kind:
    if option.type is bool:
        return "on or off", lambda text: _SWITCH[text.lower()]
    if option.type is int:
        return "a whole number", lambda text: None if int(text) == option.unset else int(text)
    return "a number, as in 0.7", float


_KINDS: dict[str, _Kind] = {name: _kind(option) for name, option in _OPTIONS.items()} | {
    "logit_bias": ("ID+BIAS", lambda text: parse_biases(text.split())),
    "dry_sequence_breakers": ("a text", lambda text: [unescaped(without_quotes(text))]),
    "stop": ("a text", lambda text: [unescaped(without_quotes(text))]),
    "think": ("on or off", lambda text: {"enable_thinking": _SWITCH[text.lower()]}),
}
_KEYWORDS = {name: name for name in _KINDS} | {"think": "variables"}
_ALIASES = {"num_predict": "max_tokens"} | {  # Ollama's name, and the flags'
    flag.lstrip("-").replace("-", "_"): name
    for name, option in _OPTIONS.items()
    for flag in option.flags.split()
    if option.type is not bool
}


def without_quotes(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text


def checked(settings: dict[str, Any], known: Collection[str] | None) -> dict[str, Any]:
    """Those that are set. `known` are the ones that a server takes."""
    settings = {name: value for name, value in settings.items() if value is not None}
    if refused := [name for name in settings if known is not None and name not in known]:
        raise InputError(f"A server cannot be given {' or '.join(refused)}.")
    Sampling().changed(**settings)
    reply = Replying().changed(**settings)
    if reply.max_tokens is not None and reply.min_tokens > reply.max_tokens:
        raise InputError(f"min_tokens ({reply.min_tokens}) is more than max_tokens ({reply.max_tokens}).")
    if "" in settings.get("stop", ()):
        raise InputError("A stop text cannot be empty.")
    return settings


def assignment(text: str) -> dict[str, Any]:
    """From `NAME VALUE` or `NAME=VALUE`. The value `default` gives None."""
    words = text.removeprefix("parameter ").strip()
    name = words.split()[0].split("=")[0]
    value = words[len(name) :].strip().removeprefix("=").strip()
    name = name.lstrip("-").replace("-", "_").lower()
    if (name := _ALIASES.get(name, name)) not in _KINDS:
        near = difflib.get_close_matches(name, _KINDS, 1)
        raise InputError(f"There is no setting {name!r}. {f'Try {near[0]}.' if near else '/set lists them.'}")
    wanted, parse = _KINDS[name]
    try:
        if not value:
            raise ValueError
        return {_KEYWORDS[name]: None if value.lower() == "default" else parse(value)}
    except (ValueError, KeyError):
        raise InputError(f"{name} takes {wanted}, or default; not {value[:40]!r}.") from None


def listing(settings: dict[str, Any], defaults: Sampling | None, known: Collection[str] | None) -> str:
    rows = []
    for name, keyword in _KEYWORDS.items():
        value, default = settings.get(keyword), getattr(defaults, name, None)
        value = value["enable_thinking"] if name == "think" and value else value
        if value is None:
            value = f"{default} (default)" if isinstance(default, int | float) else "default"
        if known is None or keyword in known:
            rows.append(f"{name:20}{('on' if value else 'off') if isinstance(value, bool) else value}")
    return "\n".join(rows)
