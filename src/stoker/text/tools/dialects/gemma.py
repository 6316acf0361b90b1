"""Gemma 4: <|tool_call>call:add{a:1,unit:<|"|>m<|"|>}<tool_call|>. Strings have no escapes."""

import re
from collections.abc import Iterable

from stoker.text.grammar.keywords import Schema
from stoker.text.grammar.lark import quoted
from stoker.text.grammar.notation import Notation
from stoker.text.grammar.rules import Rules
from stoker.text.grammar.schema import MAX_DEPTH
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
        return f"{quoted(f'call:{name}')} {_Notation().value(rules.root, rules)} {quoted(_CLOSER)}"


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


class _Notation(Notation):
    plain_key = f"/{_BARE_KEY}:/"
    words = {True: ("true",), False: ("false",), None: ("null", "None")}  # noqa: RUF012

    def string(self, schema: Schema, rules: Rules) -> str:
        return rules.terminal(f"{quoted(_QUOTE)} ({rules.text(schema, _QUOTE)}) {quoted(_QUOTE)}")

    def spelt(self, text: str, rules: Rules) -> list[str]:
        if _QUOTE in text:
            raise rules.refusal(f"a string that holds {_QUOTE}")
        return [f"{_QUOTE}{text}{_QUOTE}"]

    def spelt_key(self, key: str, rules: Rules) -> list[str]:
        return [f"{text}:" for text in ([key] if re.fullmatch(_BARE_KEY, key) else self.spelt(key, rules))]

    def any_key(self, rules: Rules) -> str:
        name = rules.terminal(f"{quoted(_QUOTE)} ({rules.text({}, _QUOTE)}) {quoted(_QUOTE + ':')}")
        return f"({self.plain_key} | {name})"

    def in_order(self, keys: Iterable[str]) -> list[str]:
        return sorted(keys, key=str.lower)
