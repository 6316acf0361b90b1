"""gpt-oss: a call is a message to functions.NAME, which ends the turn. `text/harmony/` reads the turn."""

from stoker.text.channels import MARKS, MESSAGE, WITHOUT_MARKS, Header
from stoker.text.grammar.rules import Rules
from stoker.text.grammar.unordered import json_value
from stoker.text.tools.dialects.base import Call, Dialect
from stoker.text.tools.scanner import MalformedError, Reading, Scanner


class Harmony(Dialect):
    name = "Harmony"
    opener = "<|start|>assistant to="  # as its templates write it
    markers = tuple(MARKS)

    def suits(self, template: str) -> bool:
        return "<|channel|>" in template and "<|call|>" in template

    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        """From after the role."""
        call.begin(Header.of((yield from scanner.word(MESSAGE))).function)
        yield from scanner.take(MESSAGE)
        yield from scanner.skip()
        if (yield from scanner.peek()) != "{":
            raise MalformedError("its arguments are not an object")
        yield from scanner.json(lambda piece: call.write(piece.translate(WITHOUT_MARKS)))

    def rule(self, name: str, rules: Rules) -> str:
        """The arguments alone: headers have a grammar of their own."""
        return json_value(rules.root, rules)
