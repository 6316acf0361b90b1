"""The operators, methods and filters that a template may use.

Each either grows its operands by a small factor at most, or works out the size of its result
first. Any other is refused by name.
"""

import json
import re
import string
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from jinja2 import Environment, filters, pass_environment
from jinja2.exceptions import SecurityError
from markupsafe import Markup

from stoker.text.templates.jinja import authorship
from stoker.text.templates.jinja.budget import BUDGET, ITEM_SIZE, MAX_INTEGER_BITS, LimitError

_SEARCH_WORK = 10**9  # Text length times pattern length, for the searches that Python does naively.
_PERCENT_WIDTH = re.compile(r"[%)][-#0 +]*([\d.*]+)")
_FLOAT_LENGTH = 320

_CONTAINER_METHODS = {"copy", "count", "get", "index", "items", "keys", "values"}
_READING_METHODS = {"count", "endswith", "find", "index", "rfind", "rindex", "startswith"}
_NAIVE_SEARCHES = {"lstrip", "rfind", "rindex", "rpartition", "rsplit", "rstrip", "strip"}
_CASE_METHODS = {"capitalize", "casefold", "lower", "swapcase", "title", "upper"}
_PADDING_METHODS = {"center", "ljust", "rjust", "zfill"}
_TRIMMING_METHODS = {"lstrip", "removeprefix", "removesuffix", "rstrip", "strip"}
_SPLITTING_METHODS = {"partition", "rpartition", "rsplit", "split", "splitlines"}


def binary(symbol: str, operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    budget = BUDGET.get()
    if symbol == "*":
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, str | list | tuple) and isinstance(times, int):
                budget.expect(budget.size(repeated) * times)
    elif symbol == "**" and isinstance(left, int) and isinstance(right, int):
        if (left.bit_length() - 1) * right > MAX_INTEGER_BITS and right > 0:
            raise LimitError(f"it makes a number of more than {MAX_INTEGER_BITS} bits")
    elif symbol == "%" and isinstance(left, str):
        return authorship.replay(_percent, left, right)
    elif symbol == "-":
        expect_items(left)  # The keys of a mapping subtract any iterable, by making a set of it.
        expect_items(right)
    if isinstance(left, str) or isinstance(right, str):
        if symbol == "+" and _is_plain_text(left) and _is_plain_text(right):
            return authorship.join((left, right))
        return authorship.replay(operation, left, right)
    return operation(left, right)


def call_method(environment: Any, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(owner, str):
        if name in _CONTAINER_METHODS:
            return getattr(owner, name)(*args, **kwargs)
    elif name in ("format", "format_map"):
        return authorship.replay(partial(_format, environment, name), owner, args, kwargs)
    else:
        return _text_method(owner, name, *args, **kwargs)
    raise SecurityError(f"the method {name!r} is not available")


def expect_items(value: Any) -> Any:
    """A string takes far more room as a list of characters."""
    if isinstance(value, str):
        BUDGET.get().expect(ITEM_SIZE * len(value))
    return value


def _is_plain_text(value: object) -> bool:
    return isinstance(value, str) and not isinstance(value, Markup)


def _text_method(text: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    budget = BUDGET.get()
    method = getattr(text, name)
    first = args[0] if args else kwargs.get("sep")
    pattern = first if isinstance(first, str) else ""
    if name in _NAIVE_SEARCHES and len(text) * len(pattern) > _SEARCH_WORK:
        raise LimitError(f"{name} with {len(pattern):,} characters on {len(text):,} would take too long")
    if name in _READING_METHODS or name.startswith("is"):
        return method(*args, **kwargs)
    if name in _TRIMMING_METHODS:
        return authorship.cut(text, [method(*args, **kwargs)])[0]
    if name in _SPLITTING_METHODS:
        if name.endswith("partition"):
            return tuple(authorship.cut(text, method(*args, **kwargs)))
        parts = method(*args, **kwargs)
        budget.expect(ITEM_SIZE * len(parts))
        return authorship.cut(text, parts, len(pattern))
    if name == "replace":
        return _replace(text, *args, **kwargs)
    if name == "join":
        return _join(text, *args, **kwargs)
    if name in _PADDING_METHODS:
        budget.expect(args[0])
    elif name not in _CASE_METHODS:
        raise SecurityError(f"the method {name!r} is not available")
    return authorship.replay(lambda each: getattr(each, name)(*args, **kwargs), text)


def _replace(text: str, old: str, new: str, count: int = -1) -> str:
    found = text.count(old) if count < 0 else min(count, text.count(old))
    BUDGET.get().expect(len(text) + found * (len(new) - len(old)))
    return authorship.replace(text, old, new, count)


def _join(separator: str, items: Iterable[Any]) -> str:
    parts = list(expect_items(items))
    BUDGET.get().expect(sum(map(len, parts)) + len(separator) * (len(parts) - 1))
    return authorship.join(parts, separator)


def _format(environment: Any, name: str, text: str, args: Any, kwargs: Any) -> Any:
    widths = [spec or "" for _, field, spec, _ in string.Formatter().parse(text) if field is not None]
    _expect_format(text, len(widths), widths, "{", (args, kwargs))
    return environment.wrap_str_format(getattr(text, name))(*args, **kwargs)


def _percent(text: str, values: Any) -> Any:
    _expect_format(text, text.count("%"), _PERCENT_WIDTH.findall(text), "*", values)
    return text % values


def _expect_format(text: str, fields: int, widths: list[str], from_value: str, values: Any) -> None:
    budget = BUDGET.get()
    if any(from_value in width for width in widths):
        raise SecurityError("a format cannot take its width from a value")
    padding = sum(int(digits) for width in widths for digits in re.findall(r"\d+", width))
    # Any field might repeat the largest value.
    budget.expect(len(text) + padding + fields * (budget.size(values) + _FLOAT_LENGTH))


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """As transformers has it: Jinja's own filter escapes HTML and sorts the keys."""
    budget = BUDGET.get()
    options: dict[str, Any] = {"ensure_ascii": ensure_ascii, "separators": separators, "sort_keys": sort_keys}
    if indent is None and budget.size(separators) <= 2 * (ITEM_SIZE + 2):
        return json.dumps(value, **options)
    # One step of the encoder writes the indent once for each level.
    budget.expect(ITEM_SIZE**2 * (indent if isinstance(indent, int) else len(indent or "")))
    chunks = []
    length = 0
    for chunk in json.JSONEncoder(indent=indent, **options).iterencode(value):
        length += len(chunk)
        budget.expect(length)
        chunks.append(chunk)
    return "".join(chunks)


@pass_environment
def _join_filter(environment: Environment, value: Any, d: Any = "", attribute: Any = None) -> str:
    items = expect_items(value)
    if attribute is not None:
        items = map(filters.make_attrgetter(environment, attribute), items)
    return _join(authorship.as_text(d), map(authorship.as_text, items))


def _replace_filter(s: Any, old: Any, new: Any, count: int | None = None) -> str:
    text, old, new = map(authorship.as_text, (s, old, new))
    return _replace(text, old, new, -1 if count is None else count)


def _indent(s: str, width: int | str = 4, first: bool = False, blank: bool = False) -> str:
    budget = BUDGET.get()
    lines = _text_method(authorship.join((s, "\n")), "splitlines")
    budget.expect(len(s) + len(lines) * (len(width) if isinstance(width, str) else width))
    result = filters.do_indent(s, width, first, blank)
    # The shadow is indented with the text's own line breaks put back.
    shadows = map(authorship.shadow, lines)
    blanked = "\0" * len(width) if isinstance(width, str) else width
    return authorship.with_shadow(result, filters.do_indent("\n".join(shadows), blanked, first, blank))


def _format_filter(value: Any, *args: Any, **kwargs: Any) -> Any:
    if args and kwargs:
        raise TypeError("format takes positional or keyword arguments, not both")
    return authorship.replay(_percent, _soft_text(value), kwargs or args)


def _round(value: float, precision: int = 0, method: Any = "common") -> float:
    if abs(precision) > _FLOAT_LENGTH:
        raise LimitError(f"it rounds to {precision} places")
    return filters.do_round(value, precision, method)


@pass_environment
def _sum(environment: Environment, iterable: Any, attribute: Any = None, start: Any = 0) -> Any:
    if attribute is not None:
        iterable = map(filters.make_attrgetter(environment, attribute), iterable)
    for item in iterable:  # Adding lists is quadratic, so the budget sees each step.
        start = BUDGET.get().admit(start + item)
    return start


def _batch(value: Any, linecount: int, fill_with: Any = None) -> Any:
    if fill_with is not None:
        BUDGET.get().expect(ITEM_SIZE * linecount)
    return filters.do_batch(expect_items(value), linecount, fill_with)


def _soft_text(value: Any) -> str:
    return value if isinstance(value, str) else authorship.as_text(value)


def _method_filter(name: str) -> Callable[..., Any]:
    return lambda value: _text_method(_soft_text(value), name)


OWN_FILTERS: Mapping[str, Callable[..., Any]] = {
    "batch": _batch,
    "capitalize": _method_filter("capitalize"),
    "center": lambda value, width=80: _text_method(_soft_text(value), "center", width),
    "format": _format_filter,
    "indent": _indent,
    "join": _join_filter,
    "lower": _method_filter("lower"),
    "replace": _replace_filter,
    "round": _round,
    "safe": lambda value: authorship.replay(Markup, _soft_text(value)),
    "string": _soft_text,
    "sum": _sum,
    "title": lambda value: authorship.replay(filters.do_title, expect_items(_soft_text(value))),
    "tojson": _tojson,
    "trim": lambda value, chars=None: _text_method(_soft_text(value), "strip", chars),
    "upper": _method_filter("upper"),
}
# Jinja's own, which need no more than the checks that every filter gets.
SCALAR_FILTERS = "abs attr count d default e escape first float int last length truncate wordcount".split()  # noqa: SIM905
SEQUENCE_FILTERS = (  # noqa: SIM905
    "dictsort items list map max min reject rejectattr reverse select selectattr sort unique"
).split()
