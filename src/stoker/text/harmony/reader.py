"""Reads the messages of a turn as reasoning, answer and tool calls."""

import bisect
from collections.abc import Iterable, Sequence

from stoker.text.channels import (
    CHANNEL,
    END,
    MARKS,
    MESSAGE,
    ROLE,
    START,
    Body,
    Channels,
    Header,
)
from stoker.text.events import TextDelta
from stoker.text.stream import Characters
from stoker.text.tokenizers.tokenizer import Tokenizer
from stoker.text.tools.scanner import MalformedError, Marks, Reading, Sink
from stoker.text.turn import Layout, TurnReader

_ANY_MARK = Marks(MARKS.values())
_GAP = "\n\n"  # between two messages of one kind


class _MarkedCharacters(Characters):
    def __init__(self, tokenizer: Tokenizer, channels: Channels) -> None:
        super().__init__(tokenizer)
        self._marks = channels.marks

    def push(self, token: int) -> str:
        return self.finish() + self._marks[token] if token in self._marks else super().push(token)


class HarmonyReader(TurnReader):
    """Only tokens are markers, so an answer may spell them. `HarmonyConstraint` must agree with it."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        layout: Layout,
        stops: Sequence[str] = (),
        min_tokens: int = 0,
        ids: Iterable[str] = (),
    ) -> None:
        super().__init__(tokenizer, layout, stops, min_tokens, ids)
        assert layout.channels
        self._characters, self._open = _MarkedCharacters(tokenizer, layout.channels), layout.channels.open
        self._has: set[Body] = set()
        self._other_speaks = False

    @property
    def stopped(self) -> bool:
        return self._other_speaks or super().stopped

    def _read(self) -> Reading[None]:
        scanner, body = self._scanner, self._open
        while not self.stopped and (yield from scanner.peek()):
            start = scanner.position
            if body := body or (yield from self._read_header()):
                yield from self._read_body(body)
            if body == "reasoning":
                first, last = (bisect.bisect_left(self._starts, at) for at in (start, scanner.position))
                self.reasoning_tokens += last - first
            body = None

    def _read_header(self) -> Reading[Body | None]:
        """Gives the kind of text that follows. A call is read to its end."""
        scanner = self._scanner
        if (yield from scanner.take_after_space(END)):
            return None
        if (yield from scanner.take_after_space(START)):
            if not (yield from scanner.take_after_space(ROLE)):
                self._other_speaks = not self._cut
                scanner.position = len(scanner.text)
                return None
        elif not (yield from self._sees_header()):
            return "answer"
        start = scanner.position
        header = Header.of((yield from scanner.word(MESSAGE + END + START)))
        if (yield from scanner.take(MESSAGE)):
            return (yield from self._read_addressed(header, start)) if header.recipient else header.body
        # The header was cut short, or else the model has run its text into it.
        rest = header.rest.lstrip()
        if header.recipient and not self._cut:
            self.faults.append("<|message|> is missing")
        elif header.recipient or any(field.startswith(rest) for field in ("to=", "json")):
            return None
        scanner.position -= len(rest)
        return header.body

    def _sees_header(self) -> Reading[bool]:
        start = self._scanner.position
        for beginning in (CHANNEL, MESSAGE, "to="):
            if (yield from self._scanner.take_after_space(beginning)):
                self._scanner.position = start
                return True
        return self._cut and "to=".startswith(self._scanner.text[start:].lstrip())

    def _read_addressed(self, header: Header, start: int) -> Reading[Body | None]:
        """What is no call of a tool that was offered, such as one of the model's browser, is kept as text."""
        scanner, tools, body = self._scanner, self._layout.tools, self._scanner.position
        self._call = None
        try:
            if not tools:
                raise MalformedError(f"there is no tool named {header.function!r:.60}")
            scanner.position = start
            yield from tools.dialect.read(scanner, self)
        except MalformedError as error:
            if self._cut and self._call:
                scanner.position = len(scanner.text)
                return None
            self.faults.append(str(error))
            scanner.position = body
            return "answer"
        self.write("}")
        self.whole_calls += 1
        yield from scanner.skip()
        return None

    def _read_body(self, body: Body) -> Reading[None]:
        scanner, sink = self._scanner, self._sink(body)
        while mark := (yield from scanner.flow(_ANY_MARK, sink)):
            if mark in (START, CHANNEL):  # the next message, although this one was not ended
                scanner.position -= 1
            if mark in (START, CHANNEL, END):
                break
        self._say(self._stops.finish())

    def _sink(self, body: Body) -> Sink:
        gap = _GAP * (body in self._has)

        def take(text: str) -> None:
            nonlocal gap
            if body == "reasoning":
                self._reason(gap + text)
            else:
                self._events += [TextDelta(gap)] if gap else []
                self._answer(text)
            self._has.add(body)
            gap = ""

        return take
