"""Objects whose members come in any order. In a fixed one, a model loses an optional one that it puts off."""

import json
from collections.abc import Sequence

from stoker.text.grammar.keywords import Schema
from stoker.text.grammar.lark import quoted
from stoker.text.grammar.rules import Rules
from stoker.text.grammar.schema import resolve

_MOST_TRACKED = 5  # each subset of these members is a rule
_MANY_RULES = 5000  # from here on, an object gets few: llguidance has room for 65,000 symbols
_COMMA, _COLON = r"/,\x20?/", r"/:\x20?/"
_KEY = r'/"[^"\\\x00-\x1f]*"/'
_OF_OBJECTS = {"type", "properties", "required", "additionalProperties"}


def in_any_order(rules: Rules, members: Sequence[tuple[str, bool]], others: str, comma: str) -> str:
    """From the Lark of each member, with whether it is required, and that of an unlisted member if any.

    Among many members, the optional ones may repeat. Many required ones keep their order among themselves.
    """
    most = _MOST_TRACKED if len(rules.lines) < _MANY_RULES else 1
    few = len(members) <= most
    tracked = [(rules.rule(lark), required) for lark, required in members if few or required]
    untracked = [lark for lark, required in members if not few and not required] + [others] * bool(others)
    anywhere = rules.rule(" | ".join(untracked)) if untracked else ""
    if len(tracked) > most:
        between = f"({comma} {anywhere})*" if anywhere else ""
        ordered = f" {between} {comma} ".join(member for member, _ in tracked)
        return rules.rule(f"{f'({anywhere} {comma})*' if anywhere else ''} {ordered} {between}")
    later = [rules.reserve() for _ in range(1 << len(tracked))]  # by the bits of the members so far

    def options(seen: int, before: str) -> str:
        left = [(place, *each) for place, each in enumerate(tracked) if not seen >> place & 1]
        found = [f"{before} {member} {later[seen | 1 << place]}" for place, member, _ in left]
        found += [f"{before} {anywhere} {later[seen]}"] * bool(anywhere)
        return " | ".join(found + ['""'] * (not any(required for *_, required in left)))

    for seen, name in enumerate(later):
        rules.define(name, options(seen, comma))
    return rules.rule(options(0, ""))


def unlisted(rules: Rules, schema: Schema, key: str, spelt: Sequence[str]) -> str:
    """A terminal for the keys of an object's other members, if it may have any."""
    if schema.get("additionalProperties") is False:
        return ""
    return rules.terminal(f"{key} & ~({' | '.join(map(quoted, spelt))})" if spelt else key)


def json_value(schema: Schema | bool, rules: Rules) -> str:
    """A rule for JSON. Where the rules are lenient, its plain objects have no order."""
    schema = schema if isinstance(schema, dict) else {} if schema else {"allOf": [False]}
    if not rules.lenient:
        return rules.json(schema)
    schema = {key: value for key, value in schema.items() if key != "$defs"}
    if (key := f"JSON {json.dumps(schema)}") not in rules.named:
        name = rules.named[key] = rules.reserve()
        rules.define(name, _json_options(schema, rules))
    return rules.named[key]


def _json_options(schema: Schema, rules: Rules) -> str:
    kind, text = schema.get("type"), json.dumps(schema)
    if '"properties"' not in text and '"$ref"' not in text:
        return rules.json(schema)
    if schema.keys() == {"$ref"}:
        return json_value(resolve(rules.root, schema["$ref"]), rules)
    if schema.keys() == {"anyOf"} and sum(each != {"type": "null"} for each in schema["anyOf"]) == 1:
        return " | ".join(json_value(each, rules) for each in schema["anyOf"])
    if (
        kind == "array"
        and schema.keys() - {"minItems"} == {"type", "items"}
        and schema.get("minItems", 0) < 2
    ):
        item = json_value(schema["items"], rules)
        return f'"[" ({item} ({_COMMA} {item})*){"" if schema.get("minItems") else "?"} "]"'
    if kind != "object" or not schema.keys() <= _OF_OBJECTS:
        return rules.json(schema)
    members = [
        (f"{quoted(quoted(key))} {_COLON} {json_value(each, rules)}", required)
        for key, each, required in rules.members(schema)
    ]
    spelt = list(map(quoted, [*schema.get("properties", ()), *schema.get("required", ())]))
    if others := unlisted(rules, schema, _KEY, spelt):
        others += f" {_COLON} {json_value(schema.get('additionalProperties', True), rules)}"
    return f'"{{" {in_any_order(rules, members, others, _COMMA)} "}}"'
