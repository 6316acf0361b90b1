"""The calls of GLM-4, and those of GLM-4.5 and later."""

from collections.abc import Iterable

from stoker.text.grammar.lark import quoted
from stoker.text.grammar.rules import Rules
from stoker.text.grammar.unordered import json_value
from stoker.text.tools.dialects.base import Call, Dialect
from stoker.text.tools.dialects.hermes import Hermes
from stoker.text.tools.dialects.tagged import Tagged
from stoker.text.tools.scanner import SPACE, MalformedError, Reading, Scanner

_NAME_ENDS = ("\n", " \n")  # some templates leave a space there


class Glm(Dialect):
    """A call is a message of the assistant with the tool's name in its first line, and then JSON.

    That line is empty in an answer. The prompt opens the first message, and the model opens any further one.
    """

    name = "GLM-4"
    opener = "<|assistant|>"
    markers = (opener,)
    separator = ""
    opened_by_prompt = True

    def suits(self, template: str) -> bool:
        return "[gMASK]" in template and "metadata" in template

    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        yield from scanner.skip()
        name = yield from scanner.word(SPACE)
        yield from scanner.skip()
        if (yield from scanner.peek()) != "{":
            raise MalformedError("it needs arguments that are an object")
        call.begin(name)
        yield from scanner.json(call.write)

    def rule(self, name: str, rules: Rules) -> str:
        return rf'{quoted(name)} " "? "\n" {json_value(rules.root, rules)}'

    def openerless(self, names: Iterable[str]) -> dict[str, str]:
        """Up to the first key, for code also has braces on the line after a name."""
        starts = (f"{name}{end}{{{first}" for name in names for end in _NAME_ENDS for first in '"}')
        return {start: self.opener + start for start in starts}

    def lead(self, prompt: str, *, answers: bool) -> str:
        return "\n" * (answers and prompt.endswith(self.opener))

    def begins_turn(self, scanner: Scanner, names: Iterable[str]) -> Reading[bool]:
        start = scanner.position
        for head in (f"{name}{end}{{" for name in names for end in _NAME_ENDS):
            if (yield from scanner.take_after_space(head)):
                scanner.position = start
                return True
        yield from scanner.take("\n")
        return False


class GlmTags(Tagged):
    """<tool_call>add<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>. GLM-4.5 puts each on a line."""

    name = "GLM-4.5"
    opener = Hermes.opener
    key_start, key_end, value_start, value_end = "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"
    markers = (*Hermes.markers, key_start, key_end, value_start, value_end)

    def __init__(self, between: str) -> None:
        self.between = self.separator = between

    def suits(self, template: str) -> bool:
        return self.opener in template and self.key_end + self.between + self.value_start in template

    def lead(self, prompt: str, *, answers: bool) -> str:
        return self.between * prompt.endswith((Glm.opener, "</think>"))

    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        yield from scanner.skip()
        yield from self.read_arguments(scanner, call, (yield from scanner.word(SPACE + "<")))
        yield from scanner.close("</tool_call>")

    def rule(self, name: str, rules: Rules) -> str:
        return f'{quoted(name + self.between)} {self.arguments_rule(rules)} "</tool_call>"'
