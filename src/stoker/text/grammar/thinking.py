"""Lets a model reason freely, and holds only its answer to a grammar."""

import numpy as np

from stoker.text.grammar.matcher import Mask, Matcher, Pieces
from stoker.text.reasoning import Thinking

_MOST_GAP_TOKENS = 2


class AfterThinking:
    """It must agree with the turn's reader on where the answer begins."""

    def __init__(self, matcher: Matcher, pieces: Pieces, thinking: Thinking, call_token: int | None) -> None:
        """`call_token` opens a tool call, and so ends the reasoning too."""
        self._call_token = call_token
        self._matcher, self._pieces, self._thinking = matcher, pieces, thinking
        self._closer = thinking.markers.closer.encode()
        self._phase = "thinking" if thinking.state == "open" else "start"
        self._written = b""  # of the closer
        self._gap = 0
        self._free = np.ones(len(pieces.bytes), np.bool_)
        self._free[[*pieces.ends, *(pieces.controls - set(thinking.tokens))]] = False
        if call_token is not None:
            self._free[call_token] = True
        self._first = matcher.allowed().copy()
        self._first[pieces.after_line_end] = False
        self._line_ends = [token for token in pieces.after_line_end if not pieces.bytes[token].strip(b"\n")]
        # Line ends after the reasoning are no part of the answer, unless it has to begin with one.
        self.skips_gap = bool(self._first.any())

    def allowed(self) -> Mask:
        if self._phase == "answer":
            return self._matcher.allowed()
        if self._phase == "thinking":
            mask = self._free.copy()
            mask[self._pieces.overrunning(self._written, self._closer, b"\n" * self.skips_gap)] = False
        elif self._phase == "gap":
            mask = self._first.copy()
            mask[self._line_ends] = self._gap < _MOST_GAP_TOKENS
        else:
            mask = self._matcher.allowed().copy()
            mask[self._thinking.opening_token] = True
        return mask

    def passes(self, token: int) -> bool:
        return False

    def accept(self, token: int) -> None:
        if self._phase == "start" and token == self._thinking.opening_token:
            self._phase = "thinking"
        elif self._phase == "thinking" and token != self._call_token:
            text = self._written + self._pieces.bytes[token]
            starts = (self._closer[:length] for length in range(len(self._closer), -1, -1))
            self._written = next(start for start in starts if text.endswith(start))
            if self._closer in text:
                self._phase = "gap" if self.skips_gap else "answer"
        elif self._phase == "gap" and token in self._line_ends:
            self._gap += 1
        else:
            self._phase = "answer"
            self._matcher.accept(token)
