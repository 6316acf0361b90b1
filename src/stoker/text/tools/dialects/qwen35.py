"""Qwen3.5 and Qwen3-Coder: <function=add> and <parameter=a> tags, inside <tool_call>.

A value stands on lines of its own, without quotes, so only the tool's schema tells "1" from 1.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from stoker.text.grammar.keywords import Schema
from stoker.text.grammar.lark import quoted
from stoker.text.grammar.patterns import ANY
from stoker.text.grammar.rules import Rules, type_of, types_of
from stoker.text.grammar.schema import MAX_DEPTH, resolve
from stoker.text.grammar.unordered import in_any_order, json_value, unlisted
from stoker.text.tools.dialects.base import Call, Dialect, as_json, in_string
from stoker.text.tools.dialects.hermes import Hermes
from stoker.text.tools.scanner import SPACE, MalformedError, Reading, Scanner, parse_json

_END = "</parameter>"
_TAIL = f"\n{_END}\n"
_PYTHONS = {"True": "true", "False": "false", "None": "null"}  # the template writes these as Python does
_VALUES: dict[str, list[object]] = {"boolean": [True, False], "null": [None]}
_LOOKS = {
    "null": r"(null|None)[ \t\r\n]*",
    "boolean": r"(true|false|True|False)[ \t\r\n]*",
    "number": f"[0-9-]{ANY}",
    "array": rf"\[{ANY}",
    "object": rf"\{{{ANY}",
}


class Qwen35(Dialect):
    name = "Qwen3.5"
    opener = Hermes.opener
    markers = Hermes.markers
    head, gap = "<function=", "\n"
    ends_reasoning = True

    def suits(self, template: str) -> bool:
        return all(sign in template for sign in (self.opener, "<function=", "<parameter="))

    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        yield from scanner.expect(self.head)
        schema = call.begin((yield from _name(scanner)))
        call.write("{")
        separator = ""
        while (yield from scanner.take_after_space("<parameter=")):
            key = yield from _name(scanner)
            call.write(f"{separator}{as_json(key)}: ")
            yield from _read_value(scanner, call, types_of(_property(schema, key), schema))
            separator = ", "
        yield from scanner.expect("</function>")
        yield from scanner.close("</tool_call>")

    def openerless(self, names: Iterable[str]) -> dict[str, str]:
        """With a tool's whole name, for code has the likes of <functional>."""
        return {f"{self.head}{name}>": f"{self.opener}\n{self.head}{name}>" for name in names}

    def rule(self, name: str, rules: Rules) -> str:
        objects = list(rules.branches(rules.root))
        if len(objects) != 1 or "const" in objects[0]:
            raise rules.refusal("'anyOf', 'oneOf', 'enum' or 'const' around all parameters")
        (root,), members = objects, []
        for key, schema, required in rules.members(root):
            if ">" in key or "\n" in key:
                raise rules.refusal(f"the name {key!r:.40}")
            if not (values := " | ".join(_values(schema, rules))):
                raise rules.refusal(f"any value of {key!r:.40}")
            members.append((f"{quoted(_tag(key))} ({values})", required))
        if rules.lenient:
            tags = list(map(_tag, [*root.get("properties", ()), *root.get("required", ())]))
            if others := unlisted(rules, root, r"/<parameter=[^>\n]+>\n/", tags):
                each = root.get("additionalProperties", True)
                others += f" ({' | '.join(_values(each, rules))})"
            body = in_any_order(rules, members, others, "")
        else:
            body = " ".join(f"({member}){'' if required else '?'}" for member, required in members)
        head, tail = quoted(f"\n<function={name}>\n"), quoted("</function>\n</tool_call>")
        return f"{head} {body} {tail}"


def _tag(key: str) -> str:
    return f"<parameter={key}>\n"


def _name(scanner: Scanner) -> Reading[str]:
    name = yield from scanner.word(">\n")
    yield from scanner.expect(">")
    return name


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


def _read_value(scanner: Scanner, call: Call, types: set[str]) -> Reading[None]:
    yield from scanner.take("\n")
    held = ""  # a string's last line end belongs to the tag

    def stream(text: str) -> None:
        nonlocal held
        text, held = held + text.removesuffix("\n"), "\n" * text.endswith("\n")
        call.write(in_string(text))

    if types == {"string"}:
        call.write('"')
        yield from scanner.until(_END, stream)
        call.write('"')
        return
    if "string" not in types and (yield from scanner.peek()) in ("[", "{"):  # its strings may quote the tag
        call.write(as_json((yield from scanner.json())))
        yield from scanner.expect(_END)
        return
    pieces: list[str] = []
    yield from scanner.until(_END, pieces.append)
    call.write(_typed("".join(pieces).removesuffix("\n"), types))


def _typed(text: str, types: set[str]) -> str:
    """As JSON. What is of no other type that the schema allows stays a string."""
    word = text.strip(SPACE)
    word = _PYTHONS.get(word, word)
    with suppress(MalformedError):
        kind = type_of(parse_json(word))
        if kind != "string" and (kind in types or "string" not in types):
            return word
    return as_json(text)


def _values(schema: Schema | bool, rules: Rules) -> Iterator[str]:
    types = types_of(schema, rules.root)
    if schema in (True, {}, {"type": "string"}):  # any text will do, also without the line end before its tag
        yield rules.terminal(f"({rules.text({}, _END)}) {quoted(_TAIL[1:])}")
        return
    if isinstance(schema, dict) and types <= {"number", "array", "object"}:
        yield f"{json_value(schema, rules)} {quoted(_TAIL)}"
        return
    unlike = "".join(rf" & ~/[ \t\r\n]*{look}/" for kind, look in _LOOKS.items() if kind in types)
    for branch in rules.branches(schema):
        if branch.get("type") == "string":
            yield rules.terminal(f"({rules.text(branch, _END)}{unlike}) {quoted(_TAIL)}")
        elif branch.get("type") in ("number", "integer", "array", "object"):
            yield f"{json_value(branch, rules)} {quoted(_TAIL)}"
        else:
            for value in _VALUES.get(branch.get("type", ""), [branch.get("const")]):
                spellings = [value] if isinstance(value, str) else [as_json(value), str(value)]
                readable = (t for t in spellings if _END not in t and _typed(t, types) == as_json(value))
                yield from (quoted(text + _TAIL) for text in dict.fromkeys(readable))
