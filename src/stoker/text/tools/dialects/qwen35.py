"""Qwen3.5 and Qwen3-Coder: <function=add> and <parameter=a> tags, inside <tool_call>."""

from collections.abc import Iterable

from stoker.text.grammar.lark import quoted
from stoker.text.grammar.rules import Rules
from stoker.text.tools.dialects.base import Call
from stoker.text.tools.dialects.hermes import Hermes
from stoker.text.tools.dialects.tagged import Tagged
from stoker.text.tools.scanner import Reading, Scanner


class Qwen35(Tagged):
    name = "Qwen3.5"
    opener = Hermes.opener
    markers = Hermes.markers
    head, gap = "<function=", "\n"
    ends_reasoning = True
    key_start, key_end, value_end = "<parameter=", ">", "</parameter>"
    padding = between = "\n"

    def suits(self, template: str) -> bool:
        return all(sign in template for sign in (self.opener, "<function=", "<parameter="))

    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        yield from scanner.expect(self.head)
        name = yield from scanner.word(">\n")
        yield from scanner.expect(">")
        yield from self.read_arguments(scanner, call, name)
        yield from scanner.expect("</function>")
        yield from scanner.close("</tool_call>")

    def openerless(self, names: Iterable[str]) -> dict[str, str]:
        """With a tool's whole name, for code has the likes of <functional>."""
        return {f"{self.head}{name}>": f"{self.opener}\n{self.head}{name}>" for name in names}

    def rule(self, name: str, rules: Rules) -> str:
        head, tail = quoted(f"\n<function={name}>\n"), quoted("</function>\n</tool_call>")
        return f"{head} {self.arguments_rule(rules)} {tail}"
