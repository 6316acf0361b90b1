"""JSON that means one thing, and that is cheap to hold: what Python's parser would let through is refused."""

import itertools
import json
import math
import re
from typing import Any

from stoker.server.config import Limits
from stoker.server.errors import ApiError, field_name

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_Place = list[str | int]


class _Repeated(str):
    """In place of an object that has this key twice."""


def check_json(body: bytes, limits: Limits) -> None:
    try:
        text = body.decode(json.detect_encoding(body))
    except UnicodeDecodeError as error:
        raise ApiError(400, f"The body is not UTF-8, at byte {error.start}.", code="invalid_json") from None
    if _marks(text) > limits.values and _marks(_STRING.sub("", text)) > limits.values:
        message = f"The body has more than {limits.values:,} values. Split it into several requests."
        raise ApiError(413, message, code="too_many_values")
    try:
        value = json.loads(text, object_pairs_hook=_object)
    except RecursionError:
        raise _too_deep([], limits.nesting) from None
    except ValueError as error:
        # The depth at which the parser gives up differs among Python's versions.
        marks = re.findall(r"[][{}]", _STRING.sub("", text[: getattr(error, "pos", 0)]))
        if max(itertools.accumulate(1 if mark in "[{" else -1 for mark in marks), default=0) > limits.nesting:
            raise _too_deep([], limits.nesting) from None
        reason = error if isinstance(error, json.JSONDecodeError) else "a number has too many digits"
        raise ApiError(400, f"The body is not valid JSON: {reason}.", code="invalid_json") from None
    _check(value, [], limits.nesting)


def _marks(text: str) -> int:
    """Each value but the outermost comes after one of these."""
    return sum(map(text.count, ",[{"))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _Repeated:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            return _Repeated(key)
        members[key] = value
    return members


def _check(value: Any, place: _Place, nesting: int) -> None:
    if isinstance(value, _Repeated):
        raise _fault([*place, value], "It is given twice")
    if isinstance(value, str):
        if not value.isascii() and (half := _SURROGATE.search(value)):
            raise _fault(place, f"It holds {half[0]!a}, which is half of a character")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise _fault(place, "It must be a finite number")
    elif isinstance(value, dict | list):
        if len(place) >= nesting:
            raise _too_deep(place, nesting)
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str):
                _check(key, [*place, key], nesting)
            if not isinstance(member, int):
                _check(member, [*place, key], nesting)


def _too_deep(place: _Place, nesting: int) -> ApiError:
    return _fault(place[:1], f"It is nested more than {nesting} deep")


def _fault(place: _Place, reason: str) -> ApiError:
    param = field_name(place)
    return ApiError(400, f"{param or 'The body'}: {reason}.", param=param, code="invalid_json")
