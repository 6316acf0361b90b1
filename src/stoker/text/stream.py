"""Turns generated tokens into text that is safe to show, and ends it at a stop string."""

import codecs
from collections.abc import Collection, Iterable, Sequence

from stoker.errors import InputError
from stoker.text.tokenizers.tokenizer import Tokenizer, check_text


class Characters:
    """Whole characters from tokens. A control token gives none, unless it is among `shown`."""

    def __init__(
        self, tokenizer: Tokenizer, shown: Collection[int] = (), *, starts_text: bool = False
    ) -> None:
        self._tokenizer, self._shown = tokenizer, shown
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._drops_space = starts_text and tokenizer.adds_space

    def push(self, token: int) -> str:
        if self._tokenizer.is_control(token) and token not in self._shown:
            return ""
        piece = self._tokenizer.piece(token)
        if self._drops_space:
            piece, self._drops_space = piece.removeprefix(b" "), False
        return self._decoder.decode(piece)

    def finish(self) -> str:
        """A character that was cut short becomes U+FFFD."""
        return self._decoder.decode(b"", final=True)


class Stops:
    """The pieces join to the text before the stop string that starts first, however the text was cut.

    So a match waits while a longer stop string that started before it may still be completed, and
    `stopped` can also turn true in `finish`.
    """

    def __init__(self, stops: Sequence[str] = ()) -> None:
        if not isinstance(stops, Iterable):
            raise InputError(f"Stop strings should be a list of strings, not {type(stops).__name__}.")
        self._stops = (stops,) if isinstance(stops, str) else tuple(stops)
        for stop in self._stops:
            check_text(stop, "A stop string")
            if not stop:
                raise InputError("A stop string is empty, so it would end every reply before it began.")
        self._held = ""
        self.found: str | None = None

    @property
    def stopped(self) -> bool:
        return self.found is not None

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def push(self, text: str, *, may_stop: bool = True) -> str:
        """What begins no stop string. Without `may_stop`, none starts in this text."""
        if self.stopped:
            return ""
        text = self._held + text
        if not may_stop:
            self._held = ""
            return text
        return self._release(text, self._first_unfinished_stop(text))

    def finish(self) -> str:
        """What was held back."""
        return "" if self.stopped else self._release(self._held, len(self._held))

    def _release(self, text: str, undecided: int) -> str:
        matches = [(start, stop) for stop in self._stops if 0 <= (start := text.find(stop)) <= undecided]
        if matches:
            start, self.found = min(matches)
            return text[:start]
        self._held = text[undecided:]
        return text[:undecided]

    def _first_unfinished_stop(self, text: str) -> int:
        for start in range(len(text)):
            tail = text[start:]
            if any(stop.startswith(tail) for stop in self._stops):
                return start
        return len(text)
