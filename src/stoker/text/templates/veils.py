"""Carries text past a template that would take it for something else, and drop it."""

import re
import secrets

from stoker.text.reasoning import Markers
from stoker.text.templates.conversation import Message
from stoker.text.templates.jinja import authorship


class Veils:
    """The template sees a mark that no message can guess, and the prompt gets the text back."""

    def __init__(self) -> None:
        self._mark = secrets.token_hex(16)
        self._texts: list[str] = []

    def over(self, text: str) -> str:
        """It begins with a sign that sorts before all letters, so that sorted names keep their order."""
        self._texts.append(text)
        return f"!{self._mark}{len(self._texts) - 1}!"

    def over_quotations(self, message: Message, markers: Markers) -> Message:
        """Many templates cut an answer up to its last `</think>`, though it only speaks of that marker."""
        text = message.get("content")
        if message["role"] != "assistant" or not text or markers.recurs or markers.closer not in text:
            return message
        parts, position = [], 0
        for found in re.compile(re.escape(markers.closer)).finditer(text, markers.end_of_reasoning(text)):
            quoted = authorship.between(text, *found.span())
            parts += [authorship.between(text, position, found.start()), self.over(quoted)]
            position = found.end()
        return message | {"content": authorship.join([*parts, authorship.between(text, position, len(text))])}

    def lifted(self, prompt: str) -> str:
        if not self._texts:
            return prompt
        parts, position = [], 0
        for mark in re.finditer(rf"!{self._mark}(\d+)!", prompt):
            parts += [authorship.between(prompt, position, mark.start()), self._texts[int(mark[1])]]
            position = mark.end()
        return authorship.join([*parts, authorship.between(prompt, position, len(prompt))])
