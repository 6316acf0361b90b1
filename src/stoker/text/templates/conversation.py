"""Checks what a caller gives a chat template, and copies it as plain data."""

import json
import re
from collections.abc import Mapping
from typing import Any

from stoker.errors import InputError
from stoker.text.blame import blaming
from stoker.text.templates.jinja import authorship
from stoker.text.templates.jinja.budget import ITEM_SIZE, MAX_DEPTH
from stoker.text.tokenizers.tokenizer import check_text

Message = dict[str, Any]
# Templates build markers such as '<|' + role + '|>'. Any other role stays text: "end" is no way in.
_ROLES = {"assistant", "developer", "function", "ipython", "observation", "system", "tool", "user"}
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_OBJECT_START = re.compile(r'\s*\{\s*("|$)')
_MAX_INPUT_DEPTH = MAX_DEPTH - 16  # A template needs room to wrap what it is given.


class Conversation:
    """A template can call methods on what it sees, so it sees only JSON's types."""

    def __init__(self, messages: object, tools: object, variables: Mapping[str, object]) -> None:
        self.size = 0
        self.messages = [_as_transformers_passes(message) for message in self._mappings(messages, "messages")]
        for function in self._called_functions():
            if isinstance(text := function.get("arguments"), str):
                function["arguments"] = self.copy(_parsed_arguments(text), "messages", 4)
        if not self.messages:
            raise InputError("There are no messages.")
        with blaming("tools"):
            self.tools = None if tools is None else self._mappings(tools, "tools")
        with blaming("variables"):
            self.variables = {name: self.copy(value, name, 0) for name, value in variables.items()}

    def optional_parts(self) -> list[str]:
        """The names of what was given that a template may have no use for."""
        calls = any(message.get("tool_calls") for message in self.messages)
        given = {"tools": self.tools, "tool_calls": calls, **self.variables}
        return [name for name, value in given.items() if value]

    def _called_functions(self) -> list[dict[str, Any]]:
        lists = [message.get("tool_calls", []) for message in self.messages]
        if not all(
            isinstance(calls, list | tuple) and all(isinstance(c, dict) for c in calls) for calls in lists
        ):
            raise InputError("tool_calls should be a list of dicts.")
        return [
            call["function"] for calls in lists for call in calls if isinstance(call.get("function"), dict)
        ]

    def _mappings(self, values: object, name: str) -> list[dict[str, Any]]:
        if not isinstance(values, list | tuple) or not all(isinstance(value, Mapping) for value in values):
            raise InputError(f"{name} should be a list of dicts.")
        return list(self.copy(values, name, 0))

    def copy(self, value: object, name: str, depth: int) -> Any:
        self.size += ITEM_SIZE
        if depth > _MAX_INPUT_DEPTH:
            raise InputError(f"{name} is nested more than {_MAX_INPUT_DEPTH} deep.")
        if isinstance(value, str):
            check_text(value, f"A string in {name}")
            self.size += len(value)
            return authorship.plain(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float):
            return int(value) if isinstance(value, int) else float(value)
        if isinstance(value, Mapping):
            return {self.copy(k, name, depth + 1): self.copy(v, name, depth + 1) for k, v in value.items()}
        if isinstance(value, list | tuple):
            items = [self.copy(item, name, depth + 1) for item in value]
            return items if isinstance(value, list) else tuple(items)
        raise InputError(
            f"{name} holds a {type(value).__name__}, but a chat template takes only JSON's types."
        )


def function_of(call: Message) -> Message:
    if not isinstance(function := call.get("function"), dict) or "name" not in function:
        raise InputError("Every tool call needs a 'function' with a 'name'.")
    return function


def _parsed_arguments(text: str) -> dict[str, Any]:
    """OpenAI's are a string of JSON, which most templates would quote once more.

    A reply that reached its limit leaves only the start of one. The model is shown that as it is.
    """
    try:
        arguments = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError):
        arguments = {"invalid_json": text} if _OBJECT_START.match(text) else None
    if not isinstance(arguments, dict):
        raise InputError(f"A tool call's arguments should be a JSON object, not {text!r:.60}.")
    return arguments


def _as_transformers_passes(message: dict[str, Any]) -> dict[str, Any]:
    """Null fields are left out, and reasoning goes under both of the names that templates read."""
    role = message.get("role")
    if not isinstance(role, str):
        raise InputError("Every message needs a 'role', as a string.")
    if role != "assistant" and message.get("content") is None:
        raise InputError(f"A message with the role {role[:20]!r} needs a 'content'.")
    message = {key: value for key, value in message.items() if value is not None}
    if role in _ROLES:
        message["role"] = authorship.written(role)
    if reasoning := [message[key] for key in REASONING_KEYS if key in message]:
        message = {"thinking": reasoning[0], **message, "reasoning_content": reasoning[0]}
    return message
