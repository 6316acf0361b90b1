"""Reads text that is still being written. A step that needs more of it yields, and goes on when it came."""

import json
import re
from collections.abc import Callable, Collection, Generator, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
Reading = Generator[None, None, T]
Sink = Callable[[str], object]
SPACE = " \t\r\n"
_JSON_MARK = re.compile(r'\\.?|["\[\]{}]', re.DOTALL)


class MalformedError(Exception):
    """The text is not what its dialect says."""


class Marks:
    """Texts to look out for. None may begin another."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts = tuple(texts)
        self._any = re.compile("|".join(map(re.escape, self.texts)) or "(?!)")
        self._starts = {text[:length] for text in self.texts for length in range(1, len(text))}
        self._firsts = {text[0] for text in self.texts}
        self._longest = max(map(len, self.texts), default=0)

    def find(self, text: str) -> tuple[int, str]:
        """The first, and where it is; or the text's length and nothing."""
        found = self._any.search(text)
        return (found.start(), found[0]) if found else (len(text), "")

    def begun(self, text: str) -> int:
        """How many of the text's last characters could begin one."""
        return next((n for n in range(min(len(text), self._longest), 0, -1) if text[-n:] in self._starts), 0)

    def could_begin_in(self, text: str) -> bool:
        return not self._firsts.isdisjoint(text)


class Scanner:
    def __init__(self) -> None:
        self.text = ""
        self.position = 0
        self.ended = False

    def peek(self) -> Reading[str]:
        """The next character, or nothing at the end."""
        while self.position == len(self.text) and not self.ended:
            yield
        return self.text[self.position : self.position + 1]

    def skip(self, characters: str = SPACE) -> Reading[None]:
        while (character := (yield from self.peek())) and character in characters:
            self.position += 1

    def take(self, literal: str) -> Reading[bool]:
        while not self.text.startswith(literal, self.position):
            if self.ended or not literal.startswith(self.text[self.position :]):
                return False
            yield
        self.position += len(literal)
        return True

    def take_after_space(self, literal: str) -> Reading[bool]:
        start = self.position
        yield from self.skip()
        if not (found := (yield from self.take(literal))):
            self.position = start
        return found

    def expect(self, literal: str) -> Reading[None]:
        if not (yield from self.take_after_space(literal)):
            raise MalformedError(f"{literal} is missing")

    def close(self, marker: str) -> Reading[None]:
        """A model may end its turn in place of a call's last marker."""
        yield from self.skip()
        if (yield from self.peek()):
            yield from self.expect(marker)

    def characters(self, count: int) -> Reading[str]:
        """Fewer only at the end."""
        while self.position + count > len(self.text) and not self.ended:
            yield
        taken = self.text[self.position : self.position + count]
        self.position += len(taken)
        return taken

    def word(self, enders: str) -> Reading[str]:
        start = self.position
        while (character := (yield from self.peek())) and character not in enders:
            self.position += 1
        return self.text[start : self.position]

    def flow(self, marks: Marks, sink: Sink, trim: str = "", untrimmed: Collection[str] = ()) -> Reading[str]:
        """Passes on the text before the first mark, less the `trim` characters at its end. Gives the mark."""
        while True:
            rest = self.text[self.position :]
            end, mark = marks.find(rest)
            if mark:
                safe = rest[:end].rstrip("" if mark in untrimmed else trim)
            else:
                safe = rest if self.ended else rest[: end - marks.begun(rest)].rstrip(trim)
            if safe:
                sink(safe)  # while the position is still its start
            self.position += end + len(mark) if mark else len(safe)
            if mark or self.ended:
                return mark
            yield

    def until(self, marker: str, sink: Sink) -> Reading[None]:
        if not (yield from self.flow(Marks([marker]), sink)):
            raise MalformedError(f"{marker} is missing")

    def json(self, sink: Sink = len) -> Reading[Any]:
        """One value. `sink` gets a string, an array or an object as it comes, but for its last character."""
        yield from self.skip()
        if (yield from self.peek()) not in ('"', "[", "{"):
            return parse_json((yield from self.word(SPACE + ",}")))
        start, depth, quoted = self.position, 0, False
        while True:
            sent, reached = self.position, len(self.text)
            for mark in _JSON_MARK.finditer(self.text, sent):
                if mark[0] == "\\":  # what it escapes is yet to come
                    reached = mark.start()
                elif mark[0] == '"':
                    quoted = not quoted
                elif not quoted:
                    depth += (mark[0] in "[{") - (mark[0] in "]}")
                if not quoted and not depth:
                    self.position = mark.end()
                    sink(self.text[sent : mark.start()])
                    return parse_json(self.text[start : mark.end()])
            self.position = reached
            sink(self.text[sent:reached])
            if self.ended:
                raise MalformedError("its JSON is unfinished")
            yield


def parse_json(text: str) -> Any:
    """Strictly: no NaN, and no half of a surrogate pair."""
    try:
        value = json.loads(text, parse_constant=int)
        json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise MalformedError("it is not valid JSON") from None
    return value
