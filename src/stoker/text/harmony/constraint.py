"""Holds a turn's headers, calls and answer to their grammars, and leaves its reasoning free."""

from dataclasses import replace

import numpy as np

from stoker.errors import InputError
from stoker.text.channels import (
    CHANNEL,
    CONSTRAIN,
    END,
    FUNCTIONS,
    MESSAGE,
    ROLE,
    START,
    Body,
    Header,
)
from stoker.text.grammar.lark import quoted
from stoker.text.grammar.matcher import Mask, Matcher, Pieces
from stoker.text.turn import Layout


class HarmonyConstraint:
    """A tool's grammar is compiled only once a header names it."""

    def __init__(self, pieces: Pieces, layout: Layout, answer: Matcher | None) -> None:
        assert layout.channels
        self._pieces, self._layout, self._answer = pieces, layout, answer
        self._tools, self._marks, self._reasons = layout.tools, layout.channels.marks, layout.channels.reasons
        self._tokens = {mark: token for token, mark in self._marks.items()}
        # Such a turn has one message of reasoning at most, and then what was asked for.
        self._bound = bool(answer or (self._tools and self._tools.forced))
        self._free: Mask | None = None
        if self._bound:
            self._free = np.ones(len(pieces.bytes), np.bool_)
            self._free[[*pieces.ends, *pieces.controls]] = False
            self._free[self._tokens[END]] = True
        self._matcher: Matcher | None = None  # none in free text
        self._header: list[int] | None = None  # its tokens so far
        self._may_lapse = False
        if layout.channels.open:
            self._begin_body(layout.channels.open)
        else:
            self._begin_header(CHANNEL)

    def allowed(self) -> Mask | None:
        if not self._matcher:
            return self._free
        if self._header != [] or self._bound:
            return self._matcher.allowed()
        mask = self._matcher.allowed().copy()
        mask[self._pieces.ends] = True  # after a whole message
        return mask

    def passes(self, token: int) -> bool:
        return not self._matcher and not self._bound and token not in self._marks

    def accept(self, token: int) -> None:
        mark = self._marks.get(token)
        if not self._matcher and mark in (END, START, CHANNEL):
            self._begin_header(mark)
            if mark == END:
                return
        if not self._matcher or token in self._pieces.ends:
            return
        try:
            self._matcher.accept(token)
            self._matcher.allowed()  # here, where a grammar that proves too complex can be let go
        except InputError:
            if not self._may_lapse:
                raise
            self._lapse()
        if self._header is not None:
            self._header.append(token)
            if mark == MESSAGE:
                self._end_header(self._header)

    def _begin_header(self, at: str) -> None:
        """`at` is CHANNEL after the role, and otherwise the marker that ended the last message."""
        matcher = Matcher(self._pieces, self._headers(), "The message's header", self._marks.keys())
        self._matcher, self._header, self._may_lapse = matcher, [], False
        if at == CHANNEL:
            self._header = [self._tokens[START], *map(self._pieces.of_byte.__getitem__, ROLE.encode())]
            for token in self._header:
                matcher.accept(token)

    def _end_header(self, tokens: list[int]) -> None:
        pieces = self._pieces.bytes
        text = b"".join(
            self._marks[token].encode(errors="surrogatepass") if token in self._marks else pieces[token]
            for token in tokens
        )
        header, self._header = Header.of(text.decode(errors="surrogatepass").removeprefix(START + ROLE)), None
        if header.recipient:
            self._begin_call(header.function)
        else:
            self._begin_body(header.body)

    def _begin_body(self, body: Body) -> None:
        self._matcher = self._answer if body == "answer" else None
        self._reasons = self._reasons and not self._bound

    def _begin_call(self, name: str) -> None:
        assert self._tools
        tool = replace(self._tools, parameters={name: self._tools.parameters[name]})
        self._may_lapse = not tool.forced and name not in tool.strict
        try:
            self._matcher = Matcher(self._pieces, tool.after_opener(), f"The tool {name}'s schema", ())
        except InputError:
            if not self._may_lapse:
                raise
            self._lapse()

    def _lapse(self) -> None:
        self._matcher = None
        self._layout.lapses.append("The tool's grammar proved too complex")

    def _headers(self) -> str:
        """Lark for the headers that may come next."""
        start, channel, constrain, message = (
            f"<[{self._tokens[m]}]>" for m in (START, CHANNEL, CONSTRAIN, MESSAGE)
        )
        tools, typed = self._tools, f'(" json" | " "? {constrain} "json")?'
        headers = [f'{channel} "analysis"'] if self._reasons else []
        if not (tools and tools.forced):
            headers.append(f'{channel} "final" {typed}')
        if tools:
            names = " | ".join(map(quoted, tools.parameters))
            to, working = f'" to={FUNCTIONS}" ({names})', f'{channel} ("commentary" | "analysis")'
            headers += [f"{to} {working} {typed}", f"{working} {to} {typed}"]
            headers += [] if self._bound else [f'{channel} "commentary"']
        return f'start: {start} "{ROLE}" ({" | ".join(headers)}) {message}'
