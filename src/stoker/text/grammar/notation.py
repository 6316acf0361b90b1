"""The grammar of values in a notation that has JSON's structure, but other spellings."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from stoker.text.grammar.keywords import Schema
from stoker.text.grammar.lark import quoted
from stoker.text.grammar.rules import Rules
from stoker.text.grammar.unordered import in_any_order, unlisted

_OF_NUMBERS = ("type", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")


class Notation(ABC):
    """Its attributes and methods give Lark, unless they say otherwise."""

    comma = '","'
    braces = ('"{"', '"}"')
    gap = ""  # between a key and its value
    plain_key: str  # a terminal for any key that needs no escapes, with what ends it
    words: dict[bool | None, tuple[str, ...]]  # as texts

    @property
    def inner(self) -> "Notation":
        """That of an object's values."""
        return self

    @abstractmethod
    def string(self, schema: Schema, rules: Rules) -> str: ...

    @abstractmethod
    def spelt(self, text: str, rules: Rules) -> list[str]:
        """The texts that stand for this string."""

    @abstractmethod
    def spelt_key(self, key: str, rules: Rules) -> list[str]:
        """The texts that stand for this key, with what ends it."""

    def any_key(self, rules: Rules) -> str:
        return self.plain_key

    def in_order(self, keys: Iterable[str]) -> list[str]:
        """Where the order is fixed."""
        return list(keys)

    def value(self, schema: Schema | bool, rules: Rules) -> str:
        key = f"{type(self).__name__} {json.dumps(schema)}"
        if key not in rules.named:
            name = rules.named[key] = rules.reserve()
            options = [option for branch in rules.branches(schema) for option in self._options(branch, rules)]
            if not options:
                raise rules.refusal("a schema that no value satisfies")
            rules.define(name, " | ".join(options))
        return rules.named[key]

    def _options(self, schema: Schema, rules: Rules) -> Iterator[str]:
        kind = schema.get("type")
        if kind is None:
            yield self._constant(schema["const"], rules)
        elif kind == "string":
            yield self.string(schema, rules)
        elif kind in ("number", "integer"):
            yield rules.json({key: schema[key] for key in _OF_NUMBERS if key in schema}, spaced=False)
        elif kind == "array":
            yield f'"[" {self._items(schema, rules)} "]"'
        elif kind == "object":
            yield f" {self._members(schema, rules)} ".join(self.braces)
        else:
            yield from (
                _one_of(self.words[each]) for each in ((True, False) if kind == "boolean" else [None])
            )

    def _items(self, schema: Schema, rules: Rules) -> str:
        rules.refuse(schema, ["prefixItems"])
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        each = True if "prefixItems" in schema else schema.get("items", True)
        if most == 0 or each is False:
            return ""
        item, counts = self.value(each, rules), f"{max(least - 1, 0)},{'' if most is None else most - 1}"
        more = f"({self.comma} {item}){{{counts}}}" if most != 1 else ""
        return f"({item} {more}){'' if least else '?'}"

    def _members(self, schema: Schema, rules: Rules) -> str:
        def pair(key: str, value: Schema | bool) -> str:
            return f"{key} {self.gap} {self.inner.value(value, rules)}"

        members = {
            key: (pair(_one_of(self.spelt_key(key, rules)), each), required)
            for key, each, required in rules.members(schema)
        }
        others = schema.get("additionalProperties", "properties" not in schema)
        if not members and others is not False and not schema.get("properties"):
            free = rules.rule(pair(self.any_key(rules), others))
            return f"({free} ({self.comma} {free})*)?"
        if rules.lenient:
            listed = (*schema.get("properties", ()), *schema.get("required", ()))
            spelt = [text for key in listed for text in self.spelt_key(key, rules)]
            if free := unlisted(rules, schema, self.plain_key, spelt):
                free = pair(free, schema.get("additionalProperties", True))
            return in_any_order(rules, list(members.values()), free, self.comma)
        first = later = ""  # the members from one on: where none came before, and where one did
        for member, required in (members[key] for key in reversed(self.in_order(members))):
            first = rules.rule(f"{member} {later}" + ("" if required else f" | {first or quoted('')}"))
            later = rules.rule(f"({self.comma} {member}){'' if required else '?'} {later}")
        return first

    def _constant(self, value: Any, rules: Rules) -> str:
        if isinstance(value, dict):
            pairs = (
                f"{_one_of(self.spelt_key(key, rules))} {self.gap} {self.inner._constant(value[key], rules)}"  # noqa: SLF001 - one class
                for key in self.in_order(value)
            )
            return f" {f' {self.comma} '.join(pairs)} ".join(self.braces)
        if isinstance(value, list):
            return '"[" ' + f" {self.comma} ".join(self._constant(item, rules) for item in value) + ' "]"'
        if isinstance(value, bool | None):
            return _one_of(self.words[value])
        return _one_of(self.spelt(value, rules)) if isinstance(value, str) else quoted(json.dumps(value))


def _one_of(texts: Iterable[str]) -> str:
    return f"({' | '.join(map(quoted, texts))})"
