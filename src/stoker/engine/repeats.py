"""DRY: a penalty on each token that would make the text's end a longer copy of an earlier stretch."""

from collections.abc import Callable, Sequence

from stoker.engine.narrowing import power
from stoker.options import Sampling

_MOST_PENALTY = 1e30


class Repeats:
    """It follows the text a token at a time."""

    def __init__(self, settings: Sampling, piece: Callable[[int], bytes], prompt: Sequence[int]) -> None:
        self._settings, self._piece = settings, piece
        self._breakers = [text.encode() for text in settings.dry_sequence_breakers]
        self._longest_breaker = max(map(len, self._breakers), default=0)
        self._tokens: list[int] = []
        self._tail = b""
        self._since_breaker = 0  # tokens
        self._places: dict[int, list[int]] = {}
        # By an earlier place: how many tokens that end there equal those that end the text.
        self._matches: dict[int, int] = {}
        window = settings.dry_penalty_last_n
        for token in prompt[-window:] if window > 0 else prompt:
            self._append(token)
        self._matches = {place: self._measured(place) for place in self._earlier()}

    def accept(self, token: int) -> None:
        self._append(token)
        self._matches = {place: self._matches.get(place - 1, 0) + 1 for place in self._earlier()}

    def penalties(self) -> dict[int, float]:
        settings, first = self._settings, self._first()
        longest: dict[int, int] = {}
        for place, matched in self._matches.items():
            length, following = min(matched, self._since_breaker, place + 1 - first), self._tokens[place + 1]
            if length >= settings.dry_allowed_length:
                longest[following] = max(length, longest.get(following, 0))
        return {
            token: min(
                settings.dry_multiplier * power(settings.dry_base, length - settings.dry_allowed_length),
                _MOST_PENALTY,
            )
            for token, length in longest.items()
            if not any(breaker in self._piece(token) for breaker in self._breakers)
        }

    def _append(self, token: int) -> None:
        text = self._tail + self._piece(token)
        breaks = any(each in text[max(len(self._tail) - len(each) + 1, 0) :] for each in self._breakers)
        self._since_breaker = 0 if breaks else self._since_breaker + 1
        self._tail = text[max(len(text) - self._longest_breaker, 0) :]
        self._places.setdefault(token, []).append(len(self._tokens))
        self._tokens.append(token)

    def _first(self) -> int:
        window = self._settings.dry_penalty_last_n
        return max(len(self._tokens) - window, 0) if window > 0 else 0

    def _earlier(self) -> list[int]:
        """The other places of the last token."""
        first = self._first()
        return [place for place in self._places[self._tokens[-1]][:-1] if place >= first]

    def _measured(self, place: int) -> int:
        """A prompt's end is compared no further than a penalty can grow."""
        length, most = 0, min(place + 1, self._since_breaker, self._settings.dry_allowed_length + 256)
        while length < most and self._tokens[place - length] == self._tokens[-1 - length]:
            length += 1
        return length
