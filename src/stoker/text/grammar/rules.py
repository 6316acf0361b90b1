"""Builds a grammar for a tool's arguments in a syntax that is not JSON."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from stoker.errors import InputError
from stoker.text.grammar.keywords import COMBINERS, Schema
from stoker.text.grammar.lark import json_rule
from stoker.text.grammar.patterns import ANY, literal
from stoker.text.grammar.schema import MAX_DEPTH, resolve

TYPES = ("string", "number", "boolean", "null", "array", "object")
_MOST_VISITS = 10_000


def type_of(value: object) -> str:
    names = {str: "string", bool: "boolean", type(None): "null", list: "array", dict: "object"}
    return names.get(type(value), "number")


def types_of(schema: object, root: object) -> set[str]:
    """The types that a value may have, with integers as numbers. The schema need not be sound."""
    visits = iter(range(_MOST_VISITS))

    def visit(node: Any, depth: int) -> set[str]:
        found = set(TYPES) if node is not False else set()
        if not isinstance(node, dict) or depth > MAX_DEPTH or next(visits, None) is None:
            return found
        nullable = {"null"} if node.get("nullable") is True else set()
        for key, value in node.items():
            values = value if isinstance(value, list) and key != "const" else [value]
            if key == "type":
                found &= {str(name).lower().replace("integer", "number") for name in values} | nullable
            elif key in ("enum", "const"):
                found &= set(map(type_of, values))
            elif key == "$ref":
                found &= visit(resolve(root, str(value)), depth + 1)
            elif key in COMBINERS and (parts := [visit(part, depth + 1) for part in values]):
                found &= set.intersection(*parts) if key == "allOf" else set.union(*parts)
        return found

    return visit(schema, 0)


class Rules:
    """The rules of one grammar. `root` is the schema of the tool at hand, as `enforceable` gave it."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.begin({}, "")

    def begin(self, root: Schema, what: str, *, lenient: bool = False) -> None:
        """`lenient` passes over keywords that the syntax cannot enforce, and frees the order of members."""
        self.root, self._what, self.lenient = root, what, lenient
        self.named: dict[str, str] = {}  # rules that refer to themselves, by their schema

    def reserve(self, prefix: str = "r") -> str:
        self.lines.append("")
        return f"{prefix}{len(self.lines) - 1}"

    def define(self, name: str, body: str) -> str:
        self.lines[int(name[1:])] = f"{name}: {body}"
        return name

    def rule(self, body: str) -> str:
        return self.define(self.reserve(), body)

    def terminal(self, body: str) -> str:
        return self.define(self.reserve("T"), body)

    def json(self, schema: Schema, *, spaced: bool = True) -> str:
        refers = "$defs" in self.root and '"$ref"' in json.dumps(schema)
        definitions = {"$defs": self.root["$defs"]} if refers else {}
        return self.rule(json_rule(schema | definitions, spaced=spaced))

    def refuse(self, schema: Schema, keywords: Collection[str]) -> None:
        for keyword in keywords:
            if keyword in schema and not self.lenient:
                raise self.refusal(f"{keyword!r} here")

    def refusal(self, what: str) -> InputError:
        return InputError(f"{self._what}: the model's syntax for calls cannot enforce {what}.")

    def branches(self, schema: Schema | bool, depth: int = 0) -> Iterator[Schema]:
        """The schema as alternatives, each a `const` or of one `type`."""
        if depth > MAX_DEPTH:
            raise self.refusal("a '$ref' that leads only to itself")
        if schema is False:
            return
        schema = {} if schema is True else {key: value for key, value in schema.items() if key != "$defs"}
        named = schema.get("type", TYPES)
        types = [named] if isinstance(named, str) else named
        both_patterns = "pattern" in schema and [
            list(part) for part in schema.get("allOf", ()) if part is not True
        ] == [["pattern"]]
        key = next((key for key in ("const", "enum", *COMBINERS) if key in schema), None)
        if key is None or (key == "allOf" and both_patterns and len(schema.keys() & set(COMBINERS)) == 1):
            yield from (schema | {"type": name} for name in types)
            return
        self.refuse(schema, schema.keys() - {key, "type"})
        if key in ("const", "enum"):
            found: list[Schema] = [{"const": value} for value in schema.get("enum", [schema.get("const")])]
        elif key == "allOf" and len(schema[key]) != 1:
            raise self.refusal("'allOf'")
        else:  # the options of a oneOf were shown not to overlap when the schema was checked as JSON
            parts = [resolve(self.root, schema[key])] if key == "$ref" else schema[key]
            found = [branch for part in parts for branch in self.branches(part, depth + 1)]
        yield from (branch for branch in found if _is_among(branch, types))

    def members(self, schema: Schema) -> list[tuple[str, Schema | bool, bool]]:
        """An object's names, each with its schema and whether it is required."""
        self.refuse(schema, ("patternProperties", "minProperties", "maxProperties"))
        required = schema.get("required", [])
        listed = schema.get("properties", {})
        others = {name: schema.get("additionalProperties", True) for name in required if name not in listed}
        return [
            (name, each, name in required) for name, each in (listed | others).items() if each is not False
        ]

    def text(self, schema: Schema, without: str) -> str:
        """An expression for a string's own characters, among which `without` does not occur."""
        parts = [f"(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})"]
        parts += [each["pattern"][1:-1] for each in (schema, *schema.get("allOf", ())) if "pattern" in each]
        return f"{' & '.join(f'/{part}/' for part in parts)} & ~/{ANY}{literal(without)}{ANY}/"


def _is_among(branch: Schema, types: Collection[str]) -> bool:
    name = branch.get("type") or ("integer" if type(branch["const"]) is int else type_of(branch["const"]))
    return name in types or (name == "integer" and "number" in types)
