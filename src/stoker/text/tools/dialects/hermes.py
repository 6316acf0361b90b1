"""Hermes, Qwen2.5, Qwen3 and SmolLM3: <tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>."""

from stoker.text.grammar.lark import quoted
from stoker.text.grammar.rules import Rules
from stoker.text.grammar.unordered import json_value
from stoker.text.tools.dialects.base import Call, Dialect, as_json
from stoker.text.tools.scanner import MalformedError, Reading, Scanner, parse_json


class Hermes(Dialect):
    name = "Hermes"
    opener = "<tool_call>"
    markers = (opener, "</tool_call>", "<tool_response>", "</tool_response>")
    head, gap = '{"name"', "\n"

    def suits(self, template: str) -> bool:
        return self.opener in template and '"arguments"' in template.replace("\\", "")

    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        yield from read_json_call(scanner, call, needs_arguments=False)
        yield from scanner.close("</tool_call>")

    def rule(self, name: str, rules: Rules) -> str:
        call = f'{json_head(name, "arguments")} {json_value(rules.root, rules)} "}}"'
        return rf'"\n"? {call} "\n"? "</tool_call>"'


def json_head(name: str, key: str) -> str:
    """Lark for a call in JSON, up to its arguments."""
    parts = ('{"name":', f"{as_json(name)},", f'"{key}":')
    return " ".join(f'{quoted(part)} " "?' for part in parts)


def read_json_call(scanner: Scanner, call: Call, *, needs_arguments: bool) -> Reading[None]:
    """The arguments stream if the name came first. Models also write them first, or as a string."""
    fields: dict[str, object] = {}
    streamed = False
    yield from scanner.expect("{")
    while not fields or (yield from scanner.take_after_space(",")):
        key = yield from scanner.json()
        key = "arguments" if key == "parameters" else key
        if key not in ("name", "arguments", "type", "id") or key in fields:
            raise MalformedError(f"it has the key {key!r:.40}")
        yield from scanner.expect(":")
        yield from scanner.skip()
        if key == "arguments" and "name" in fields and (yield from scanner.peek()) == "{":
            call.begin(str(fields["name"]))
            fields[key], streamed = (yield from scanner.json(call.write)), True
        else:
            fields[key] = yield from scanner.json()
    yield from scanner.expect("}")
    if streamed:
        return
    arguments = fields.get("arguments", None if needs_arguments else {})
    arguments = parse_json(arguments) if isinstance(arguments, str) else arguments
    if "name" not in fields or not isinstance(arguments, dict):
        raise MalformedError("it needs a name, and arguments that are an object")
    call.begin(str(fields["name"]))
    call.write(as_json(arguments)[:-1])
