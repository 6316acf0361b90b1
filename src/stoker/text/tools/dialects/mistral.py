"""Mistral's two syntaxes, both after [TOOL_CALLS]. The ids that the model writes are passed over."""

import hashlib
from typing import Any

from stoker.text.grammar.lark import quoted
from stoker.text.grammar.rules import Rules
from stoker.text.grammar.unordered import json_value
from stoker.text.tools.dialects.base import Call, Dialect
from stoker.text.tools.dialects.hermes import json_head, read_json_call
from stoker.text.tools.scanner import MalformedError, Reading, Scanner

_ID = "/[a-zA-Z0-9]{9}/"


class Mistral(Dialect):
    """Ministral 3, Devstral and Small 3.2: add[ARGS]{"a": 1}, perhaps with [CALL_ID] and an id between."""

    name = "Mistral"
    opener = "[TOOL_CALLS]"
    markers: tuple[str, ...] = (opener, "[CALL_ID]", "[ARGS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]")
    separator = ""

    def suits(self, template: str) -> bool:
        return self.opener in template and "[ARGS]" in template

    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        call.begin((yield from scanner.word("[{\n")).strip())
        if (yield from scanner.take("[CALL_ID]")):
            yield from scanner.word("[")
        yield from scanner.expect("[ARGS]")
        yield from scanner.skip()
        if (yield from scanner.peek()) != "{":
            raise MalformedError("its arguments are not an object")
        yield from scanner.json(call.write)

    def rule(self, name: str, rules: Rules) -> str:
        return f'{quoted(name)} ("[CALL_ID]" {_ID})? "[ARGS]" {json_value(rules.root, rules)}'

    def fitted(self, message: dict[str, Any]) -> dict[str, Any]:
        """The templates take only ids of nine letters and digits."""
        if message["role"] == "tool":
            return message | {"tool_call_id": _short(message.get("tool_call_id"))}
        if calls := message.get("tool_calls"):
            return message | {"tool_calls": [call | {"id": _short(call.get("id"))} for call in calls]}
        return message


class MistralList(Mistral):
    """Nemo and other early models: [{"name": "add", "arguments": {"a": 1}, "id": "..."}, ...]."""

    name = "Mistral's list"

    def suits(self, template: str) -> bool:
        return self.opener in template

    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        yield from scanner.take_after_space("[")
        yield from read_json_call(scanner, call, needs_arguments=False)

    def follows(self, scanner: Scanner) -> Reading[bool]:
        if (yield from scanner.take("]")):
            yield from scanner.skip()
            return False
        return (yield from scanner.take(","))

    def rule(self, name: str, rules: Rules) -> str:
        head, key = json_head(name, "arguments"), '"," " "? "\\"id\\":" " "? "\\""'
        return rf'{head} {json_value(rules.root, rules)} ({key} {_ID} "\"")? "}}"'

    def group(self, call: str) -> str:
        return f'" "? "[" {call} ("," " "? {call})* "]"'


def _short(id: object) -> str:
    text = str(id)
    fits = len(text) == 9 and text.isascii() and text.isalnum()
    return text if fits else hashlib.blake2b(text.encode()).hexdigest()[:9]
