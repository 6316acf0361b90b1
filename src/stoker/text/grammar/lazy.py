"""Leaves a reply free until a tool call begins, and holds the call to its grammar."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from stoker.errors import InputError
from stoker.text.tokenizers.tokenizer import Tokenizer
from stoker.text.tools.scanner import SPACE, Marks
from stoker.text.turn import Layout

if TYPE_CHECKING:
    from stoker.text.grammar.matcher import Mask, Matcher, Pieces

_NEAR = 3  # bytes of a call's start. From fewer, no token of a vocabulary reaches past its end


class LazyCalls:
    """Nothing is compiled until a call is near. Its texts have a character for each byte."""

    def __init__(self, tokenizer: Tokenizer, layout: Layout, pieces: Callable[[], "Pieces"]) -> None:
        assert layout.tools
        self._tokenizer, self._shown, self._pieces = tokenizer, layout.shown, pieces
        self._tools = tools = layout.tools
        self._lapses = layout.lapses
        self._markers = markers = layout.thinking.markers if layout.thinking else None
        self._starts = {_bytewise(a): b.encode() for a, b in (tools.starts | tools.early_starts).items()}
        self._in_answer = Marks(map(_bytewise, [*tools.starts, *([markers.opener] if markers else [])]))
        self._in_reasoning = Marks([*tools.early_starts, *([markers.closer] if markers else [])])
        self._reasons = bool(layout.thinking and layout.thinking.state == "open")
        self._blank = True  # the answer has only white space so far
        self._tail = ""  # may be the start of a mark
        self._call: Matcher | None = None

    def passes(self, token: int) -> bool:
        if self._call:
            return False
        text = self._text(token)
        if not self._blank and not self._tail and not self._marks.could_begin_in(text):
            return True
        trial = copy.copy(self)
        if trial._watch(text) or trial._near():  # noqa: SLF001 - one class
            return False
        self._watch(text)
        return True

    def accept(self, token: int) -> None:
        try:
            if self._call:
                self._call.accept(token)
            elif begun := self._watch(self._text(token)):
                self._call = self._begin(begun)
            if self._call and self._call.complete:
                self._call = None
            elif self._call:
                self._call.allowed()  # here, where a grammar that proves too complex can be let go
        except InputError:
            if self._tools.strict:
                raise
            self._call = None
            self._lapses.append("The tools' grammar proved too complex midway")

    def allowed(self) -> "Mask | None":
        if self._call:
            return self._call.allowed()
        pieces, refused = self._pieces, []
        for start in self._near():
            rest = start[len(self._tail) :].encode("latin-1")
            for token in pieces().longer_than(rest):
                if self._grammar and not self._begin(
                    self._starts[start] + pieces().bytes[token][len(rest) :]
                ):
                    refused.append(token)
        if not refused:
            return None
        mask = np.ones(self._tokenizer.size, np.bool_)
        mask[refused] = False
        return mask

    @property
    def _marks(self) -> Marks:
        return self._in_reasoning if self._reasons else self._in_answer

    def _text(self, token: int) -> str:
        hidden = self._tokenizer.is_control(token) and token not in self._shown
        return "" if hidden else self._tokenizer.piece(token).decode("latin-1")

    def _near(self) -> list[str]:
        if len(self._tail) < _NEAR:
            return []
        return [mark for mark in self._marks.texts if mark.startswith(self._tail) and mark in self._starts]

    def _watch(self, text: str) -> bytes:
        """If a call begins in the text: all of it so far, as the grammar spells it."""
        for place, character in enumerate(text, 1):
            whole_turn = self._tools.dialect.bare and not self._reasons
            if character in SPACE and (whole_turn or (self._blank and not self._tail)):
                continue
            if whole_turn and not self._blank:
                self._tail = ""
                break
            written = self._tail + character
            mark = self._marks.find(written)[1]
            self._tail = "" if mark else written[len(written) - self._marks.begun(written) :]
            if mark in self._starts:
                self._reasons = self._blank = False
                return self._starts[mark] + text[place:].encode("latin-1")
            if mark and self._markers:
                self._reasons = not self._reasons and (self._blank or self._markers.recurs)
                self._blank = mark == self._markers.closer
            elif self._tail != written:
                self._blank = False
        return b""

    def _begin(self, written: bytes) -> "Matcher | None":
        return self._grammar.after(written) if self._grammar else None

    @cached_property
    def _grammar(self) -> "Matcher | None":
        """If the schemas together are too much, at least the calls' names and syntax are enforced."""
        from stoker.text.grammar.matcher import Matcher

        for loose in (False, True):
            try:
                return Matcher(self._pieces(), self._tools.one_call(loose), "The tools' schemas", self._shown)
            except InputError:
                if loose and self._tools.strict:
                    raise
                self._lapses.append("The tools' schemas are too large to enforce together")
        return None


def _bytewise(text: str) -> str:
    return text.encode().decode("latin-1")
