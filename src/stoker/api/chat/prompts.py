"""A conversation as one model's tokens: whether it fits, and how its next prompt will begin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stoker.api.chat.turns import Message, Turn, fitted, prompt_budget, seen_messages, tool_message
from stoker.api.functions import described
from stoker.api.internals import Internals
from stoker.checks import whole_number
from stoker.engine.prompt import common_length
from stoker.text.templates.pictures import start_of


@dataclass(frozen=True)
class Prompts:
    model: Internals
    system: str | None
    settings: Mapping[str, Any]

    @property
    def context(self) -> int:
        return self.model.engine.capacity

    def tokens(self, turns: Sequence[Turn], *more: Message) -> list[int]:
        tools = None if self.settings.get("tool_choice") == "none" else self.settings.get("tools")
        messages = [*seen_messages(self.system, turns), *more]
        variables = self.settings.get("variables") or {}
        return self.model.prompter.encode(messages, described(tools) or None, variables)[0]

    def fit(self, turns: list[Turn]) -> list[Turn]:
        """The last turn is the one to answer."""
        most, least = self.settings.get("max_tokens"), self.settings.get("min_tokens", 0)
        most = None if most is None else whole_number("max_tokens", most)
        budget = prompt_budget(self.context, most, whole_number("min_tokens", least))
        if len(self.tokens(turns)) <= budget:
            return turns
        turns = fitted(turns, lambda turns: len(self.tokens(turns)), budget)
        if (length := len(self.tokens(turns))) >= self.context:
            raise self.model.engine.lack_of_room(
                f"With the system prompt and pinned turns, the message takes {length} tokens, which leaves "
                f"no room for a reply in {self.model.engine.capacity_name}. Shorten it, or ask for more."
            )
        return turns

    def next_start(self, turns: Sequence[Turn]) -> list[int]:
        """The tokens that the next prompt begins with, whatever is said next.

        They need not be those that were generated: a template may trim a reply or drop its reasoning.
        """
        calls, probes = turns[-1].open_calls, []
        for text in ("a", "\n-"):
            results = [tool_message(call, text) for call in calls]
            probes.append(self.tokens(turns, *results or [{"role": "user", "content": text}]))
        return start_of(probes[0], max(common_length(*probes) - 1, 0))  # the last may yet merge with the text
