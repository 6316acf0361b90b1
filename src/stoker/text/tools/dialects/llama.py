"""Llama 3.1 to 3.3: the whole turn is {"name": "add", "parameters": {"a": 1}}, perhaps after a tag."""

from collections.abc import Iterable

from stoker.text.grammar.rules import Rules
from stoker.text.grammar.unordered import json_value
from stoker.text.tools.dialects.base import Call, Dialect, as_json
from stoker.text.tools.dialects.hermes import json_head, read_json_call
from stoker.text.tools.scanner import Reading, Scanner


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
        return f'{json_head(name, "parameters")} {json_value(rules.root, rules)} "}}"'

    def openerless(self, names: Iterable[str]) -> dict[str, str]:
        """Without their white space. Up to the second key, the turn may still be an answer in JSON."""
        return {
            f'{{{kind}"name":{name},"{key}"': f'{self.opener}{{"name":{name},"parameters"'
            for name in map(as_json, names)
            for kind in ("", '"type":"function",')
            for key in ("parameters", "arguments")
        }
