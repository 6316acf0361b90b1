"""LFM2: a list of calls in Python, as in <|tool_call_start|>[add(a=1, unit="m"), now()]<|tool_call_end|>."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from stoker.text.grammar.keywords import Schema
from stoker.text.grammar.lark import quoted
from stoker.text.grammar.notation import Notation
from stoker.text.grammar.rules import Rules
from stoker.text.grammar.schema import MAX_DEPTH
from stoker.text.tools.dialects.base import Call, Dialect, as_json, in_string
from stoker.text.tools.scanner import SPACE, MalformedError, Marks, Reading, Scanner, parse_json

_CLOSER = "<|tool_call_end|>"
_NAME = r"[\w.$@-]+"
_WORDS = {"True": "true", "False": "false", "None": "null"}
_ESCAPES = dict(zip("'\"\\/abfnrtv0", "'\"\\/\a\b\f\n\r\t\v\0", strict=True))
_ENDS = {quote: Marks([quote, "\\"]) for quote in "'\""}
_DIGITS = {"x": 2, "u": 4, "U": 8}
_LITERAL = r"""/'(?:[^'\\]|\\['"\\nrt])*'/"""
_MOST_NESTED = 4 * MAX_DEPTH


class Lfm2(Dialect):
    name = "LFM2"
    opener = "<|tool_call_start|>"
    closer = _CLOSER
    markers = (opener, _CLOSER)
    separator = ""
    head = "["

    def suits(self, template: str) -> bool:
        return "List of tools: " in template and "<|im_start|>" in template

    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        yield from scanner.take_after_space("[")
        call.begin((yield from scanner.word("(<[]")).strip())
        yield from scanner.expect("(")
        call.write("{")
        yield from _read_items(scanner, call, ")", "=", 0)

    def follows(self, scanner: Scanner) -> Reading[bool]:
        if (yield from scanner.take(",")):
            yield from scanner.skip()
            if (yield from scanner.peek()) != "]":
                return True
        for mark in ("]", _CLOSER):
            yield from scanner.take(mark)
            yield from scanner.skip()
        return False

    def rule(self, name: str, rules: Rules) -> str:
        return f"{quoted(name)} {_Keywords().value(rules.root, rules)}"

    def group(self, call: str) -> str:
        return f'"[" {call} ({_Python.comma} {call})* "]" {quoted(_CLOSER)}'

    def as_text(self, functions: Sequence[Mapping[str, Any]]) -> str:
        calls = []
        for function in functions:
            keywords = (_keyword(key) + _literal(x) for key, x in function.get("arguments", {}).items())
            calls.append(f"{function['name']}({', '.join(keywords)})")
        return f"[{', '.join(calls)}]"


def _keyword(key: str) -> str:
    return f"{key if re.fullmatch(_NAME, key) else as_json(key)}="


def _literal(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{as_json(key)}: {_literal(each)}' for key, each in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return repr(value) if isinstance(value, bool | None) else as_json(value)


def _read_items(scanner: Scanner, call: Call, closer: str, after_key: str, depth: int) -> Reading[None]:
    """From after the opening bracket. It reads the closing one, but does not write it."""
    if depth > _MOST_NESTED:
        raise MalformedError("it is nested too deeply")
    comma = ""
    while not (yield from scanner.take_after_space(closer)):
        call.write(comma)
        if after_key:
            if not (yield from _read_string(scanner, call)):
                call.write(as_json((yield from scanner.word(f"{after_key},(){{}}<")).strip()))
            yield from scanner.expect(after_key)
            call.write(": ")
        yield from _read_value(scanner, call, depth)
        if not (yield from scanner.take_after_space(comma := ",")):
            return (yield from scanner.expect(closer))
        comma += " "


def _read_value(scanner: Scanner, call: Call, depth: int) -> Reading[None]:
    if (yield from _read_string(scanner, call)):
        return
    for brackets, in_json, after_key in (("{}", "{}", ":"), ("[]", "[]", ""), ("()", "[]", "")):
        if (yield from scanner.take(brackets[0])):
            call.write(in_json[0])
            yield from _read_items(scanner, call, brackets[1], after_key, depth + 1)
            call.write(in_json[1])
            return
    word = yield from scanner.word(SPACE + ",)]}")
    parse_json(word := _WORDS.get(word, word))
    call.write(word)


def _read_string(scanner: Scanner, call: Call) -> Reading[bool]:
    """In either quotes, with the escapes of Python and of JSON. It reads the space before it in any case."""
    yield from scanner.skip()
    if (quote := (yield from scanner.peek())) not in ("'", '"'):
        return False
    scanner.position += 1
    call.write('"')
    while (
        mark := (yield from scanner.flow(_ENDS[quote], lambda text: call.write(in_string(text))))
    ) != quote:
        if not mark:
            raise MalformedError("a string is unfinished")
        call.write(in_string((yield from _read_escape(scanner))))
    call.write('"')
    return True


def _read_escape(scanner: Scanner) -> Reading[str]:
    """From after its backslash. As in Python, one that means nothing stays as it is."""
    letter = yield from scanner.characters(1)
    if letter not in _DIGITS:
        return _ESCAPES.get(letter, f"\\{letter}")
    digits = yield from scanner.characters(_DIGITS[letter])
    if re.fullmatch("[dD][89abAB]..", digits):  # the first half of a pair
        return str(parse_json(f'"\\u{digits}{(yield from scanner.characters(6))}"'))
    if not re.fullmatch("[0-9a-fA-F]+", digits) or (code := int(digits, 16)) > 0x10FFFF or code >> 11 == 27:
        raise MalformedError("a string has an escape that is no character")
    return chr(code)


class _Python(Notation):
    """Its models also write JSON's words, since their templates do so within objects."""

    comma, gap = r"/,\x20?/", '" "?'
    plain_key = r"""/(?:"[^"\\\x00-\x1f]*"|'[^'\\\x00-\x1f]*'):/"""
    words = {True: ("True", "true"), False: ("False", "false"), None: ("None", "null")}  # noqa: RUF012

    def string(self, schema: Schema, rules: Rules) -> str:
        """Single quotes have escapes only where the characters need no counting or matching."""
        kept = {key: schema[key] for key in ("minLength", "maxLength", "pattern", "allOf") if key in schema}
        unescaped = rf""""'" ({rules.text(schema, "'")} & /[^\\]*/) "'" """
        single = rules.terminal(unescaped if kept else _LITERAL)
        return f"{rules.json({'type': 'string'} | kept, spaced=False)} | {single}"

    def spelt(self, text: str, rules: Rules) -> list[str]:
        single = in_string(text).replace('\\"', '"').replace("'", "\\'")
        return [as_json(text), f"'{single}'"]

    def spelt_key(self, key: str, rules: Rules) -> list[str]:
        return [f"{text}:" for text in self.spelt(key, rules)]


class _Keywords(_Python):
    """The arguments themselves."""

    braces, gap = ('"("', '")"'), ""
    plain_key = f"/{_NAME}=/"

    @property
    def inner(self) -> Notation:
        return _Python()

    def spelt_key(self, key: str, rules: Rules) -> list[str]:
        return [_keyword(key)]
