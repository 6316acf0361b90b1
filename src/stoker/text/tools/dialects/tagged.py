"""Calls whose arguments stand between tags, without quotes, so that only the schema tells "1" from 1."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from stoker.text.grammar.keywords import Schema
from stoker.text.grammar.lark import quoted
from stoker.text.grammar.patterns import ANY
from stoker.text.grammar.rules import Rules, type_of, types_of
from stoker.text.grammar.schema import MAX_DEPTH, resolve
from stoker.text.grammar.unordered import in_any_order, json_value, unlisted
from stoker.text.tools.dialects.base import Call, Dialect, as_json, in_string
from stoker.text.tools.scanner import SPACE, MalformedError, Reading, Scanner, parse_json

_PYTHONS = {"True": "true", "False": "false", "None": "null"}  # some templates write these as Python does
_VALUES: dict[str, list[object]] = {"boolean": [True, False], "null": [None]}
_LOOKS = {
    "null": r"(null|None)[ \t\r\n]*",
    "boolean": r"(true|false|True|False)[ \t\r\n]*",
    "number": f"[0-9-]{ANY}",
    "array": rf"\[{ANY}",
    "object": rf"\{{{ANY}",
}


class Tagged(Dialect):
    """An argument: key_start KEY key_end between value_start padding VALUE padding value_end between."""

    key_start: str
    key_end: str
    value_start = ""
    value_end: str
    padding = ""
    between = ""

    def read_arguments(self, scanner: Scanner, call: Call, name: str) -> Reading[None]:
        schema = call.begin(name)
        call.write("{")
        separator = ""
        while (yield from scanner.take_after_space(self.key_start)):
            key = yield from scanner.word(self.key_end[0] + "\n")
            yield from scanner.expect(self.key_end)
            if self.value_start:
                yield from scanner.expect(self.value_start)
            call.write(f"{separator}{as_json(key)}: ")
            yield from self._read_value(scanner, call, types_of(_property(schema, key), schema))
            separator = ", "

    def arguments_rule(self, rules: Rules) -> str:
        objects = list(rules.branches(rules.root))
        if len(objects) != 1 or "const" in objects[0]:
            raise rules.refusal("'anyOf', 'oneOf', 'enum' or 'const' around all parameters")
        (root,), members = objects, []
        for key, schema, required in rules.members(root):
            if self.key_end[0] in key or "\n" in key:
                raise rules.refusal(f"the name {key!r:.40}")
            if not (values := " | ".join(self._values(schema, rules))):
                raise rules.refusal(f"any value of {key!r:.40}")
            members.append((f"{quoted(self._tag(key))} ({values})", required))
        if rules.lenient:
            tags = list(map(self._tag, [*root.get("properties", ()), *root.get("required", ())]))
            if others := unlisted(rules, root, self._any_tag, tags):
                each = root.get("additionalProperties", True)
                others += f" ({' | '.join(self._values(each, rules))})"
            body = in_any_order(rules, members, others, "")
        else:
            body = " ".join(f"({member}){'' if required else '?'}" for member, required in members)
        return body

    def _tag(self, key: str) -> str:
        return f"{self.key_start}{key}{self.key_end}{self.between}{self.value_start}"

    @property
    def _any_tag(self) -> str:
        pattern = self._tag(f"[^{self.key_end[0]}\n]+")
        return "/" + pattern.replace("/", r"\/").replace("\n", r"\n") + "/"

    def _read_value(self, scanner: Scanner, call: Call, types: set[str]) -> Reading[None]:
        yield from scanner.take(self.padding)
        held = ""  # a string's padding belongs to the tag

        def stream(text: str) -> None:
            nonlocal held
            text, held = held + text.removesuffix(self.padding), self.padding * text.endswith(self.padding)
            call.write(in_string(text))

        if types == {"string"}:
            call.write('"')
            yield from scanner.until(self.value_end, stream)
            call.write('"')
            return
        if "string" not in types and (yield from scanner.peek()) in (
            "[",
            "{",
        ):  # its strings may quote the tag
            call.write(as_json((yield from scanner.json())))
            yield from scanner.expect(self.value_end)
            return
        pieces: list[str] = []
        yield from scanner.until(self.value_end, pieces.append)
        call.write(_typed("".join(pieces).removesuffix(self.padding), types))

    def _values(self, schema: Schema | bool, rules: Rules) -> Iterator[str]:
        end, tail = self.value_end, self.padding + self.value_end + self.between
        types = types_of(schema, rules.root)
        if schema in (True, {}, {"type": "string"}):  # any text will do, also without its padding
            yield rules.terminal(f"({rules.text({}, end)}) {quoted(end + self.between)}")
            return
        if isinstance(schema, dict) and types <= {"number", "array", "object"}:
            yield f"{json_value(schema, rules)} {quoted(tail)}"
            return
        unlike = "".join(rf" & ~/[ \t\r\n]*{look}/" for kind, look in _LOOKS.items() if kind in types)
        for branch in rules.branches(schema):
            if branch.get("type") == "string":
                yield rules.terminal(f"({rules.text(branch, end)}{unlike}) {quoted(tail)}")
            elif branch.get("type") in ("number", "integer", "array", "object"):
                yield f"{json_value(branch, rules)} {quoted(tail)}"
            else:
                for value in _VALUES.get(branch.get("type", ""), [branch.get("const")]):
                    spellings = [value] if isinstance(value, str) else [as_json(value), str(value)]
                    readable = (t for t in spellings if end not in t and _typed(t, types) == as_json(value))
                    yield from (quoted(text + tail) for text in dict.fromkeys(readable))


def _property(root: Schema, key: str) -> object:
    schema: Any = root
    for _ in range(MAX_DEPTH):
        if not isinstance(schema, dict):
            break
        if isinstance(listed := schema.get("properties"), dict) and key in listed:
            return listed[key]
        if "$ref" in schema:
            schema = resolve(root, str(schema["$ref"]))
        elif wrapped := [v[0] for k, v in schema.items() if k.endswith("Of") and isinstance(v, list) and v]:
            schema = wrapped[0]
        else:
            return schema.get("additionalProperties", True)
    return True


def _typed(text: str, types: set[str]) -> str:
    """As JSON. What is of no other type that the schema allows stays a string."""
    word = text.strip(SPACE)
    word = _PYTHONS.get(word, word)
    with suppress(MalformedError):
        kind = type_of(parse_json(word))
        if kind != "string" and (kind in types or "string" not in types):
            return word
    return as_json(text)
