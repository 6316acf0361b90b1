"""Turns generated tokens into text that is safe to show, and ends it at a stop string."""

import codecs
from collections.abc import Iterable, Sequence

from stoker.errors import InputError
from stoker.text.tokenizer import Tokenizer, check_text


class TextStream:
    """The pieces join to the text before the stop string that starts first, however tokens cut it.

    So a match waits while a longer stop string that started before it may still be completed, and
    `stopped` can also turn true in `finish`.
    """

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str] = (), *, starts_text: bool = False) -> None:
        if not isinstance(stops, Iterable):
            raise InputError(f"Stop strings should be a list of strings, not {type(stops).__name__}.")
        self._stops = (stops,) if isinstance(stops, str) else tuple(stops)
        for stop in self._stops:
            check_text(stop, "A stop string")
            if not stop:
                raise InputError("A stop string is empty, so it would end every reply before it began.")
        self._tokenizer = tokenizer
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._drops_space = starts_text and tokenizer.adds_space
        self._held = ""
        self.stopped = False

    def push(self, token: int, *, may_stop: bool = True) -> str:
        """The text that this token made safe to show: whole characters that begin no stop string.

        Without `may_stop`, no stop string starts in this token's text.
        """
        if self._tokenizer.is_control(token) or self.stopped:
            return ""
        piece = self._tokenizer.piece(token)
        if self._drops_space:
            piece, self._drops_space = piece.removeprefix(b" "), False
        text = self._held + self._decoder.decode(piece)
        if not may_stop:
            self._held = ""
            return text
        return self._release(text, self._first_unfinished_stop(text))

    def finish(self) -> str:
        """What was held back. A character that was cut short becomes U+FFFD."""
        if self.stopped:
            return ""
        text = self._held + self._decoder.decode(b"", final=True)
        return self._release(text, len(text))

    def _release(self, text: str, undecided: int) -> str:
        matches = [start for stop in self._stops if 0 <= (start := text.find(stop)) <= undecided]
        if matches:
            self.stopped = True
            return text[: min(matches)]
        self._held = text[undecided:]
        return text[:undecided]

    def _first_unfinished_stop(self, text: str) -> int:
        for start in range(len(text)):
            tail = text[start:]
            if any(stop.startswith(tail) for stop in self._stops):
                return start
        return len(text)
