"""Llama 3.1 to 3.3: the whole turn is {"name": "add", "parameters": {"a": 1}}, perhaps after a tag."""

from stoker.text.dialects.base import Call, Dialect, as_json
from stoker.text.dialects.hermes import read_json_call
from stoker.text.grammar.lark import quoted
from stoker.text.grammar.rules import Rules
from stoker.text.scanner import Reading, Scanner


class Llama(Dialect):
    name = "Llama 3"
    opener = "<|python_tag|>"
    markers = (opener,)
    bare = True

    def suits(self, template: str) -> bool:
        return "<|start_header_id|>" in template and '"parameters": ' in template and "ipython" in template

    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        yield from read_json_call(scanner, call, needs_arguments=True)

    def rule(self, name: str, rules: Rules) -> str:
        head = f'{{"name": {as_json(name)}, "parameters": '
        return f'{quoted(head)} {rules.json(rules.root)} "}}"'
