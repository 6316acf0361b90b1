"""Every kind of constraint, as a grammar in llguidance's form of Lark."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stoker.errors import InputError
from stoker.text.grammar.gbnf import from_gbnf
from stoker.text.grammar.keywords import Schema
from stoker.text.grammar.patterns import whole_match
from stoker.text.grammar.schema import MAX_SIZE, enforceable
from stoker.text.tokenizers.tokenizer import check_text

MAX_RULES = 2000
_JSON_STYLE = {
    # One line. llguidance can only allow an indent at every joint, where a model may spend its whole reply.
    "whitespace_flexible": False,
    "item_separator": r",\x20?",
    "key_separator": r":\x20?",
}
_ESCAPES = {"json_allow_general_unicode_escapes": True}
_FEWER_ESCAPES = {"json_allowed_escapes": 'nrbtf\\"'}  # with \u, an unlisted key could spell a listed one
_LARK_PART = re.compile(r'%json\s*|"(?:\\.|[^"\\])*"|(?:#|//).*|/(?:\\.|[^/\\])+/')


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def json_rule(schema: Schema, *, spaced: bool = True) -> str:
    style: Mapping[str, object] = _JSON_STYLE if spaced else {"whitespace_flexible": False}
    style = {**style, **(_FEWER_ESCAPES if _has_unlisted_keys(schema) else _ESCAPES)}
    return f"%json {json.dumps(schema | {'x-guidance': style}, ensure_ascii=False)}"


def _has_unlisted_keys(node: object) -> bool:
    """Whether an object in a schema names some keys, and allows others."""
    if not isinstance(node, dict):
        return isinstance(node, list) and any(map(_has_unlisted_keys, node))
    names_keys = not node.keys().isdisjoint(("properties", "patternProperties", "required"))
    if names_keys and node.get("additionalProperties") is not False:
        return True
    below = (
        list(each.values()) if key == "properties" and isinstance(each, dict) else each
        for key, each in node.items()
    )
    return any(map(_has_unlisted_keys, below))


def from_schema(schema: object) -> str:
    return f"start: {json_rule(enforceable(schema))}"


def from_regex(regex: str) -> str:
    _check(regex, "The regex")
    return f"start: /{whole_match(regex, 'The regex', search=False)}/"


def from_choices(choices: Sequence[str]) -> str:
    if not isinstance(choices, list | tuple) or not choices:
        raise InputError("choices should be a list of at least one string.")
    for choice in choices:
        check_text(choice, "A choice")
    _check("".join(choices), "The list of choices")
    return f"start: CHOICE\nCHOICE: {' | '.join(map(quoted, choices))}"


def from_grammar(text: str) -> str:
    _check(text, "The grammar")
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if len(re.findall(r"(?m)^\s*[?!]?[\w-]+(?:\[.*\])?\s*:", text)) > MAX_RULES:
        raise InputError(f"The grammar has more than the limit of {MAX_RULES:,} rules.")
    if not re.search(r"(?m)^\s*[\w-]+\s*::=", text):
        if found := re.search(r"(?m)^\s*[\w-]+\s*\[[^\]\n]*?\b(temperature|stop|max_tokens)\s*=", text):
            raise InputError(f"The grammar's rule option {found[1]}= is not supported.")
        return _with_checked_schemas(text)
    return from_gbnf(text)


def _with_checked_schemas(lark: str) -> str:
    parts, position = [], 0
    while found := _LARK_PART.search(lark, position):
        parts.append(lark[position : found.start()])
        part, position = found[0], found.end()
        if part.startswith("%json"):
            try:
                position = json.JSONDecoder().raw_decode(lark, position)[1]
            except (ValueError, RecursionError) as error:
                raise InputError(f"The grammar's %json cannot be read: {error}.") from None
            part = json_rule(enforceable(lark[found.end() : position]))
        parts.append(part)
    return "".join(parts) + lark[position:]


def _check(text: str, what: str) -> None:
    check_text(text, what)
    if len(text) > MAX_SIZE:
        raise InputError(f"{what} is longer than the limit of {MAX_SIZE:,} characters.")


SOURCES: dict[str, Callable[[Any], str]] = {
    "schema": from_schema,
    "regex": from_regex,
    "choices": from_choices,
    "grammar": from_grammar,
}
