"""Mends what templates get wrong in the turns that call tools: the place of their text, and of results."""

import json
import re
import secrets
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from stoker.errors import InputError, TemplateError
from stoker.text.templates.conversation import Conversation, Message, function_of
from stoker.text.templates.jinja import authorship
from stoker.text.templates.shaping import letter, places_of_calls, with_results


def has_text_and_calls(message: Message) -> bool:
    return letter(message) == "C" and bool(message.get("content"))


def with_text_apart(messages: list[Message]) -> Iterator[Message]:
    """For models whose call is a whole turn: the text gets a turn of its own before it."""
    for message in messages:
        if has_text_and_calls(message):
            if message["content"].strip():
                yield _without(message, "tool_calls")
            message = _without(message, "content")
        yield message


class Preambles:
    """The text before a call, where the template would drop it or write it after the call's result.

    It is taken out of its message, and put back into the prompt just where the model wrote it.
    A mark in the call's name, which no message can guess, shows that place.
    """

    def __init__(self) -> None:
        self._mark = secrets.token_hex(16)
        self._texts: dict[int, str] = {}

    def take(self, message: Message) -> Message:
        if not has_text_and_calls(message):
            return message
        if not message["content"].strip():
            return _without(message, "content")
        (first, *others), number = message["tool_calls"], len(self._texts)
        self._texts[number] = message["content"]
        function = function_of(first)
        first = first | {"function": function | {"name": f"{self._mark}{number}_{function['name']}"}}
        return _without(message, "content") | {"tool_calls": [first, *others]}

    def put_back(self, prompt: str, opener: str) -> str:
        if not self._texts:
            return prompt
        parts, position = [], 0
        for mark in re.finditer(rf"{self._mark}(\d+)_", prompt):
            call = prompt.rfind(opener, position, mark.start())
            if call >= 0 and (text := self._texts.pop(int(mark[1]), None)):  # a result may repeat the name
                parts += [authorship.between(prompt, position, call), text]
                position = call
            parts.append(authorship.between(prompt, position, mark.start()))
            position = mark.end()
        if self._texts:
            raise TemplateError("The chat template has no place for the text that comes with a tool call.")
        return authorship.join([*parts, authorship.between(prompt, position, len(prompt))])


def with_matching_ids(messages: list[Message]) -> Iterator[Message]:
    """Gemma 4 shows no ids, but names each result by one. Some clients give none, or always the same."""
    for message, results in with_results(messages):
        if results:
            calls = message["tool_calls"]
            message = message | {
                "tool_calls": [call | {"id": str(place)} for place, call in enumerate(calls)]
            }
            places = places_of_calls(calls, results)
            results = [each | {"tool_call_id": str(n)} for each, n in zip(results, places, strict=True)]
        yield from (message, *results)


def with_results_in_turn(messages: list[Message], conversation: Conversation) -> list[Message]:
    """Gemma 4's first templates know no role for results. They go with the calls, as does the answer."""
    turns: list[Message] = []
    waits = False
    for message, results in with_results(messages):
        if results:
            calls = message["tool_calls"]
            responses = [
                {
                    "name": function_of(calls[place])["name"],
                    "response": _data(result["content"], conversation),
                }
                for result, place in zip(results, places_of_calls(calls, results), strict=True)
            ]
            turns.append(message | {"tool_responses": responses})
        elif waits and letter(message) == "A":
            turns[-1]["content"] = message.get("content", "")
        else:
            turns.append(message)
        waits = bool(results)
    return turns


def _data(text: str, conversation: Conversation) -> Any:
    """A result in JSON is shown in the model's own notation, unless that would change what it says."""
    try:
        data = json.loads(text, parse_float=_exact, parse_constant=_exact, object_pairs_hook=_distinct)
        return conversation.copy(data, "A result", 4)
    except (ValueError, ArithmeticError, RecursionError, InputError):
        return text


def _exact(text: str) -> float:
    if Decimal(repr(float(text))) != Decimal(text):
        raise ValueError(text)
    return float(text)


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("A key is repeated.")
    return members


def _without(message: Message, name: str) -> Message:
    return {key: value for key, value in message.items() if key != name}
