"""Keeps track of which characters a template wrote itself, for only those may spell a control token.

A string carries a *shadow*: a copy of itself in which every other character is blanked. A plain
`str` is all blank, so whatever is not followed here can only lose trust, never gain it. The text
itself is always computed by Python as usual, and the shadow beside it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from markupsafe import Markup

_BLANK = "\0"


class _Text(str):
    _shadow: str | None = None  # The underscore hides it from templates.

    def __str__(self) -> str:
        return self


class _MarkupText(Markup):
    _shadow: str | None = None


def written(text: str) -> str:
    """The text, as the template's own."""
    return with_shadow(text, plain(text))


def plain(text: str) -> str:
    return str.__str__(text)


def shadow(text: str) -> str:
    return getattr(text, "_shadow", None) or _BLANK * len(text)


def with_shadow(text: str, new_shadow: str) -> str:
    if len(new_shadow) != len(text):
        return text
    shadowed = _MarkupText(text) if isinstance(text, Markup) else _Text(plain(text))
    shadowed._shadow = new_shadow  # noqa: SLF001 - a template cannot read a private name
    return shadowed


def as_text(value: object) -> str:
    """What `{{ value }}` writes. Numbers are trusted, for markers such as <|image_1|>."""
    if isinstance(value, Markup):
        return with_shadow(plain(value), shadow(value))
    return written(str(value)) if type(value) is int else str(value)


def join(parts: Sequence[str], separator: str = "") -> str:
    return with_shadow(separator.join(parts), shadow(separator).join(map(shadow, parts)))


def between(text: str, start: int, end: int) -> str:
    return with_shadow(plain(text[start:end]), shadow(text)[start:end])


def replay(operation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run an operation that places characters without reading them, then again on the shadows."""
    result = operation(*args, **kwargs)
    if not isinstance(result, str):
        return result
    try:
        return with_shadow(result, plain(operation(*_shadows(args), **_shadows(kwargs))))
    except (ValueError, TypeError, LookupError):  # The format itself was not the template's.
        return result


def cut(whole: str, parts: Iterable[str], gap: int = 0) -> list[str]:
    """Give shadows to the parts of a string, which come in order and at least `gap` apart."""
    if not getattr(whole, "_shadow", None):
        return list(parts)
    shadowed = []
    position = 0
    for part in parts:
        start = whole.find(part, position)
        shadowed.append(with_shadow(part, shadow(whole)[start : start + len(part)]))
        position = start + len(part) + gap
    return shadowed


def replace(text: str, old: str, new: str, count: int = -1) -> str:
    result = text.replace(old, new, count)
    if not old:
        return result
    kept = []
    position = 0
    whole = shadow(text)
    for part in plain(text).split(old, count):
        kept.append(whole[position : position + len(part)])
        position += len(part) + len(old)
    return with_shadow(result, shadow(new).join(kept))


def _shadows(value: Any) -> Any:
    if isinstance(value, str):
        return Markup(shadow(value)) if isinstance(value, Markup) else shadow(value)
    if isinstance(value, dict):
        # Keys are printed too. Names stay, for a format to look up: a marker is never just a name.
        return {
            key if str(key).isidentifier() else _shadows(key): _shadows(item) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(map(_shadows, value))
    # Any other object might lead a format such as "{0.content}" to text that is not blanked.
    return value if isinstance(value, int | float | slice) else None
