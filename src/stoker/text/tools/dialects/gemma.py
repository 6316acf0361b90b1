"""Gemma 4: <|tool_call>call:add{a:1,unit:<|"|>m<|"|>}<tool_call|>. Strings have no escapes."""

import re
from collections.abc import Iterator
from typing import Any

from stoker.text.grammar.keywords import Schema
from stoker.text.grammar.lark import quoted
from stoker.text.grammar.rules import Rules
from stoker.text.grammar.schema import MAX_DEPTH
from stoker.text.grammar.unordered import in_any_order, unlisted
from stoker.text.tools.dialects.base import Call, Dialect, as_json, in_string
from stoker.text.tools.scanner import SPACE, MalformedError, Reading, Scanner, parse_json

_QUOTE = '<|"|>'
_CLOSER = "<tool_call|>"
_BARE_KEY = r"[\w.$@-]+"


class Gemma(Dialect):
    name = "Gemma 4"
    opener = "<|tool_call>"
    markers = (opener, _CLOSER, _QUOTE, "<|tool_response>", "<tool_response|>")
    separator = ""
    head = "call:"

    def suits(self, template: str) -> bool:
        return self.opener in template and _QUOTE in template

    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        yield from scanner.expect(self.head)
        call.begin((yield from scanner.word("{<\n")).strip())
        yield from scanner.expect("{")
        yield from _read_items(scanner, call, "{}", 0)
        yield from scanner.close(_CLOSER)

    def rule(self, name: str, rules: Rules) -> str:
        return f"{quoted(f'call:{name}')} {_value(rules.root, rules)} {quoted(_CLOSER)}"


def _read_items(scanner: Scanner, call: Call, brackets: str, depth: int) -> Reading[None]:
    """From after the opening bracket. It reads the closing one, but does not write it."""
    if depth > 4 * MAX_DEPTH:
        raise MalformedError("it is nested too deeply")
    call.write(brackets[0])
    if (yield from scanner.take_after_space(brackets[1])):
        return
    while True:
        if brackets == "{}":
            if not (yield from _read_string(scanner, call)):
                call.write(as_json((yield from scanner.word(":,{}<")).strip()))
            yield from scanner.expect(":")
            call.write(": ")
        yield from _read_value(scanner, call, depth)
        if not (yield from scanner.take_after_space(",")):
            return (yield from scanner.expect(brackets[1]))
        call.write(", ")


def _read_value(scanner: Scanner, call: Call, depth: int) -> Reading[None]:
    if (yield from _read_string(scanner, call)):
        return
    for brackets in ("{}", "[]"):
        if (yield from scanner.take_after_space(brackets[0])):
            yield from _read_items(scanner, call, brackets, depth + 1)
            call.write(brackets[1])
            return
    yield from scanner.skip()
    word = yield from scanner.word(SPACE + ",]}")
    word = "null" if word == "None" else word  # as the template writes it
    parse_json(word)
    call.write(word)


def _read_string(scanner: Scanner, call: Call) -> Reading[bool]:
    if (yield from scanner.take_after_space(_QUOTE)):
        call.write('"')
        yield from scanner.until(_QUOTE, lambda text: call.write(in_string(text)))
    elif (yield from scanner.take_after_space('"')):  # a slip into JSON
        scanner.position -= 1
        yield from scanner.json(call.write)
    else:
        return False
    call.write('"')
    return True


def _value(schema: Schema | bool, rules: Rules) -> str:
    key = as_json(schema)
    if key not in rules.named:
        name = rules.named[key] = rules.reserve()
        if not (
            options := [option for branch in rules.branches(schema) for option in _options(branch, rules)]
        ):
            raise rules.refusal("a schema that no value satisfies")
        rules.define(name, " | ".join(options))
    return rules.named[key]


def _options(schema: Schema, rules: Rules) -> Iterator[str]:
    kind = schema.get("type")
    if kind is None:
        yield _constant(schema["const"], rules)
    elif kind == "string":
        yield rules.terminal(f"{quoted(_QUOTE)} ({rules.text(schema, _QUOTE)}) {quoted(_QUOTE)}")
    elif kind in ("number", "integer"):
        kept = ("type", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
        yield rules.json({key: schema[key] for key in kept if key in schema}, spaced=False)
    elif kind == "array":
        yield f'"[" {_items(schema, rules)} "]"'
    elif kind == "object":
        yield f'"{{" {_members(schema, rules)} "}}"'
    else:
        yield from map(quoted, ("true", "false") if kind == "boolean" else ("null", "None"))


def _items(schema: Schema, rules: Rules) -> str:
    rules.refuse(schema, ["prefixItems"])
    least, most = schema.get("minItems", 0), schema.get("maxItems")
    each = True if "prefixItems" in schema else schema.get("items", True)
    if most == 0 or each is False:
        return ""
    item = _value(each, rules)
    more = f'("," {item}){{{max(least - 1, 0)},{"" if most is None else most - 1}}}' if most != 1 else ""
    return f"({item} {more}){'' if least else '?'}"


def _members(schema: Schema, rules: Rules) -> str:
    members = rules.members(schema)
    others = schema.get("additionalProperties", "properties" not in schema)
    if not members and others is not False and not schema.get("properties"):
        name = rules.terminal(f"{quoted(_QUOTE)} ({rules.text({}, _QUOTE)}) {quoted(_QUOTE + ':')}")
        pair = rules.rule(f"(/{_BARE_KEY}:/ | {name}) {_value(others, rules)}")
        return f'({pair} ("," {pair})*)?'
    if rules.lenient:
        pairs = [(f"{_key(key, rules)} {_value(each, rules)}", required) for key, each, required in members]
        spelt = [f"{key}:" for key in (*schema.get("properties", ()), *schema.get("required", ()))]
        if pair := unlisted(rules, schema, f"/{_BARE_KEY}:/", spelt):
            pair += f" {_value(schema.get('additionalProperties', True), rules)}"
        return in_any_order(rules, pairs, pair, '","')
    first = later = ""  # the members from one on: where none came before, and where one did
    for key, each, required in sorted(members, key=lambda member: member[0].lower(), reverse=True):
        pair = f"{_key(key, rules)} {_value(each, rules)}"
        first = rules.rule(f"{pair} {later}" + ("" if required else f" | {first or quoted('')}"))
        later = rules.rule(f'("," {pair}){"" if required else "?"} {later}')
    return first


def _key(key: str, rules: Rules) -> str:
    return quoted(f"{key}:") if re.fullmatch(_BARE_KEY, key) else f'{_constant(key, rules)} ":"'


def _constant(value: Any, rules: Rules) -> str:
    if isinstance(value, dict):
        pairs = (f"{_key(key, rules)} {_constant(value[key], rules)}" for key in sorted(value, key=str.lower))
        return '"{" ' + ' "," '.join(pairs) + ' "}"'
    if isinstance(value, list):
        return '"[" ' + ' "," '.join(_constant(item, rules) for item in value) + ' "]"'
    if isinstance(value, str) and _QUOTE in value:
        raise rules.refusal(f"a string that holds {_QUOTE}")
    return quoted(f"{_QUOTE}{value}{_QUOTE}" if isinstance(value, str) else as_json(value))
