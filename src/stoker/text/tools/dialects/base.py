"""What a family's syntax for tool calls must say."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Protocol

from stoker.text.tools.scanner import Reading, Scanner

if TYPE_CHECKING:
    from stoker.text.grammar.rules import Rules


class Call(Protocol):
    def begin(self, name: str) -> dict[str, Any]:
        """Gives the schema of the tool's parameters, or raises if there is no such tool."""

    def write(self, arguments: str) -> None:
        """The next piece of a JSON object. Its last brace is left out, to come once the call is whole."""


class Dialect(ABC):
    name: str
    opener: str
    markers: tuple[str, ...]  # all that may be tokens
    separator = "\n"  # between two calls
    bare = False  # whether a call is the whole turn, and needs no opener
    opened_by_prompt = False  # whether the opener is what begins any turn, so that the first call has none
    head = ""  # follows the opener, and tells a call from a mention of the opener
    gap = ""  # between the two
    ends_reasoning = False  # whether a call does. Otherwise, one in the reasoning may be a mere draft

    @abstractmethod
    def suits(self, template: str) -> bool: ...

    @abstractmethod
    def read(self, scanner: Scanner, call: Call) -> Reading[None]:
        """One call, from after its opener."""

    @abstractmethod
    def rule(self, name: str, rules: "Rules") -> str:
        """Lark for the valid calls of the tool whose schema is `rules.root`, from after the opener."""

    def openerless(self, names: Iterable[str]) -> dict[str, str]:
        """How calls begin where a model leaves out the opener, each with how it should have begun."""
        return {}

    def lead(self, prompt: str, *, answers: bool) -> str:
        """What a turn must begin with, where the template stops short. With `answers`, no call can come."""
        return ""

    def begins_turn(self, scanner: Scanner, names: Iterable[str]) -> Reading[bool]:
        """Whether a turn begins with a call that the prompt has opened. If so, none of it is read."""
        yield from ()
        return False

    def group(self, call: str) -> str:
        """Lark for all that follows one opener, given the rule of one call."""
        return call

    def follows(self, scanner: Scanner) -> Reading[bool]:
        """Reads on from a call's end, and says whether another shares its opener."""
        yield from ()
        return False

    def fitted(self, message: dict[str, Any]) -> dict[str, Any]:
        """A message of the history, as the family's templates need it."""
        return message


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def in_string(text: str) -> str:
    return as_json(text)[1:-1]
