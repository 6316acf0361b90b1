"""Finds what a chat template has a place for, by trying it on made-up conversations.

A conversation's *shape* has a letter for each message: S system, D developer, U user, A assistant,
C its call, M its text and a call, P two calls, E its empty message, and T a tool's result.
"""

import itertools
from functools import cached_property
from typing import Any

from stoker.errors import StokerError
from stoker.text.templates.conversation import Conversation, Message
from stoker.text.templates.template import ChatTemplate

_ROLES = {"S": "system", "D": "developer", "U": "user", "T": "tool"}
_TOOL = "tool_4f9c"
_OPTION = "option_4f9c"
_CHOICE = {"type": "string", "description": "a", "enum": [_OPTION]}
_PARAMETERS = {"type": "object", "properties": {"a": {"type": "string", "description": "a"}}}
_TOOLS = [{"type": "function", "function": {"name": _TOOL, "description": "a", "parameters": _PARAMETERS}}]


class Trials:
    """With tools or without, for a template may then take other shapes. Threads may share one."""

    def __init__(self, template: ChatTemplate, *, with_tools: bool) -> None:
        self._template, self._tools = template, _TOOLS if with_tools else None
        self._prompts: dict[tuple[str, bool], str] = {}

    def takes(self, shape: str) -> bool:
        """Whether every text arrives, in order and in its own turn, and the model's turn then opens."""
        rest = self.prompt(shape)
        if self.shows_tools and _TOOL not in rest:
            return False
        for index, letter in enumerate(shape):
            for text in _texts(index, letter):
                before, found, rest = rest.partition(text)
                # Some models go on with their turn after a result, or after their own text.
                previous = shape[index - 1 : index]
                goes_on = previous == "T" or (previous == "A" and not before.strip())
                if not found or (letter in "AC" and not goes_on and self._header not in before):
                    return False
        return shape.endswith("T") or (self._header or self._after_question) in rest

    def shows(self, shape: str, index: int) -> bool:
        """Whether one message's text arrives anywhere."""
        return self.before(shape, index) is not None

    def before(self, shape: str, index: int) -> str | None:
        """What the template writes between a message's text and the one before it."""
        before, found, _ = self.prompt(shape).partition(_texts(index, shape[index])[0])
        return before.rpartition(_text(index - 1))[2] if found else None

    @cached_property
    def shows_tools(self) -> bool:
        return _TOOL in self.prompt("U")

    @cached_property
    def shows_definitions(self) -> bool:
        return self._shows_schema({"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": _CHOICE}})

    @cached_property
    def shows_unions(self) -> bool:
        return self._shows_schema({"properties": {"a": {"anyOf": [_CHOICE, {"type": "null"}]}}})

    @cached_property
    def shows_any_parameter(self) -> bool:
        """Gemma 4's first templates take one that is named "type" for the keyword."""
        return self._shows_schema({"properties": {"type": _CHOICE}})

    def _shows_schema(self, schema: dict[str, Any]) -> bool:
        function = {"name": _TOOL, "description": "a", "parameters": {"type": "object", **schema}}
        conversation = Conversation(_messages("U"), [{"type": "function", "function": function}], {})
        try:
            return _OPTION in self._template.write(conversation, True, warns=False)
        except StokerError:
            return False

    def prompt(self, shape: str, *, opens: bool = True) -> str:
        """Empty if the template refuses the shape."""
        if (shape, opens) not in self._prompts:
            try:
                conversation = Conversation(_messages(shape), self._tools, {})
                self._prompts[shape, opens] = self._template.write(conversation, opens, warns=False)
            except StokerError:
                self._prompts[shape, opens] = ""
        return self._prompts[shape, opens]

    @cached_property
    def _after_question(self) -> str:
        return self.prompt("U").partition(_text(0))[2]

    @cached_property
    def _header(self) -> str:
        """What begins each of the model's turns. Mistral has none: the end of the user's turn does that."""
        closed = self.prompt("U", opens=False).partition(_text(0))[2]
        shared = _common_start(self._after_question, self.before("UAU", 1) or "")
        return shared[len(_common_start(shared, closed)) :].strip()


def _common_start(first: str, second: str) -> str:
    pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return first[: len(list(pairs))]


def _text(index: int) -> str:
    return f"text_{index}_4f9c"


def _texts(index: int, letter: str) -> list[str]:
    return [] if letter == "E" else [_text(index), f"more_{index}_4f9c"][: 1 + (letter in "MP")]


def _messages(shape: str) -> list[Message]:
    messages: list[Message] = []
    waiting: list[str] = []
    for index, letter in enumerate(shape):
        texts = _texts(index, letter)
        message: Message = {"role": _ROLES.get(letter, "assistant")}
        if letter not in "CP":
            message["content"] = texts.pop(0) if texts else ""
        if texts:
            waiting = [f"call{index:03}x{n}" for n in range(len(texts))]  # some take only nine characters
            message["tool_calls"] = list(map(_call, waiting, texts))
        if letter == "T":
            message |= {"tool_call_id": waiting.pop(0) if waiting else "abcdefghi", "name": "f"}
        messages.append(message)
    return messages


def _call(id: str, argument: str) -> dict[str, Any]:
    return {"id": id, "type": "function", "function": {"name": "f", "arguments": {"a": argument}}}
