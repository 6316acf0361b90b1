"""Which tokens a grammar allows next."""

import bisect
import copy
import itertools
import re
import time
from collections.abc import Collection
from functools import cached_property
from types import SimpleNamespace

import llguidance
import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError, UnsupportedError
from stoker.text.quoting import PromptTokenizer
from stoker.text.tokenizers.tokenizer import Tokenizer

Mask = NDArray[np.bool_]
_SPECIAL = b"\xff"  # llguidance's mark on a token that is not text
# Tokens like this are judged as one set inside a JSON string. Each further set would slow the start.
_STRING_PIECE = r'[^"\\\x00-\x1F\x7F]{1,10}'
_COSTLY_SECONDS = 0.005  # of a mask. Taking a token costs up to a tenth as much
# Above the defaults: recursive GBNF is parsed a character at a time.
_LIMITS = llguidance.LLParserLimits(max_items_in_row=20_000, step_max_items=2_000_000, verbose_errors=False)


class Pieces:
    """A model's tokens as llguidance needs them. Threads may share one.

    Control tokens that mark calls or reasoning count as the text of their names, so a grammar can spell them.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        if not tokenizer.end_tokens:
            raise UnsupportedError("The model has no end token, so it cannot end a constrained reply.")
        view = PromptTokenizer(tokenizer)
        self.bytes, self.controls = view.every_piece()
        self.markers = self.controls.intersection(view.marker_tokens.values())
        self.unusable = [token for token, piece in enumerate(self.bytes) if not piece or 0xFF in piece]
        spelt = self.bytes.copy()
        for token in (self.controls - self.markers) | tokenizer.end_tokens:
            spelt[token] = _SPECIAL + spelt[token]
        for token in self.unusable:
            spelt[token] = _SPECIAL + b"<unusable %d>" % token
        self.ends = ends = sorted(tokenizer.end_tokens)
        wrapper = llguidance.TokenizerWrapper(
            SimpleNamespace(tokens=spelt, eos_token_id=ends[0], bos_token_id=None)
        )
        self.backend = llguidance.LLTokenizer(wrapper, eos_token=ends, slices=[_STRING_PIECE])
        self._overruns: dict[tuple[bytes, bytes, bytes], list[int]] = {}

    @cached_property
    def after_line_end(self) -> list[int]:
        return [token for token, piece in enumerate(self.bytes) if piece.startswith(b"\n")]

    @cached_property
    def of_byte(self) -> dict[int, int]:
        plain = ((token, piece) for token, piece in enumerate(self.bytes) if token not in self.controls)
        return {piece[0]: token for token, piece in plain if len(piece) == 1 and piece != _SPECIAL}

    @cached_property
    def _in_order(self) -> list[int]:
        return sorted(set(range(len(self.bytes))) - self.controls, key=self.bytes.__getitem__)

    def longer_than(self, start: bytes) -> list[int]:
        """The tokens of text that begin with these bytes, and go on."""
        order = self._in_order
        places = range(bisect.bisect_right(order, start, key=self.bytes.__getitem__), len(order))
        tokens = map(order.__getitem__, places)
        return list(itertools.takewhile(lambda token: self.bytes[token].startswith(start), tokens))

    def overrunning(self, written: bytes, marker: bytes, harmless: bytes) -> list[int]:
        """The tokens that would complete a marker whose start is written, and add more than `harmless`."""
        key = (written, marker, harmless)
        if key not in self._overruns:
            ends = (token for token, piece in enumerate(self.bytes) if marker in written + piece)
            self._overruns[key] = [
                t for t in ends if (written + self.bytes[t]).partition(marker)[2].strip(harmless)
            ]
        return self._overruns[key]


class Matcher:
    """One reply's place in a grammar. `shown` are the control tokens that its reader takes as text."""

    def __init__(self, pieces: Pieces, lark: str, what: str, shown: Collection[int]) -> None:
        self._size, self._what, self._ends = len(pieces.bytes), what, pieces.ends
        self._pieces = pieces
        self._never = [*pieces.unusable, *pieces.markers.difference(shown)]
        self._matcher = llguidance.LLMatcher(pieces.backend, _packed(lark), log_level=0, limits=_LIMITS)
        if self._matcher.is_error():
            raise _refusal(what, self._matcher.get_error())
        if notes := self._matcher.get_grammar_warnings():  # each says that a part would be passed over
            raise _refusal(what, notes[0])
        self._mask: Mask | None = None
        self._failure, self._costly = "cannot be enforced", False
        if not self.allowed().any():
            raise _refusal(what, "no text can satisfy it")

    def allowed(self) -> Mask:
        if self._mask is None:
            started = time.perf_counter()
            bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
            self._costly = time.perf_counter() - started > _COSTLY_SECONDS
            self._mask = np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)
            self._mask[self._never] = False
            self._mask[self._ends] = self._matcher.is_accepting()
            self._check()
        return self._mask

    @property
    def complete(self) -> bool:
        return self._matcher.is_accepting()

    def after(self, text: bytes) -> "Matcher | None":
        """A copy that has read the text, if the grammar allows it."""
        tokens = [self._pieces.of_byte.get(byte, -1) for byte in text]
        if -1 in tokens or self._matcher.validate_tokens(tokens) < len(tokens):
            return None
        twin, moved = copy.copy(self), self._matcher.deep_copy()
        moved.consume_tokens(tokens)
        twin._matcher, twin._mask = moved, None  # noqa: SLF001 - one class
        return twin

    def passes(self, token: int) -> bool:
        return False

    def accept(self, token: int) -> None:
        self._mask, self._failure = None, "could not be followed further"
        if self._costly:  # llguidance lets go of the GIL only if it has several matchers to move
            idle = llguidance.LLMatcher(self._pieces.backend, _packed('start: ""'), log_level=0)
            llguidance.LLExecutor(1).consume_token_par([(self._matcher, token), (idle, token)])
        else:
            self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise InputError(f"{self._what} {self._failure}: {_cause(self._matcher.get_error())}.")


def check_grammar(lark: str, what: str) -> None:
    if error := llguidance.LLMatcher.validate_grammar(_packed(lark), limits=_LIMITS):
        raise _refusal(what, error)


def _packed(lark: str) -> str:
    """Forced text would need a tokenizer that can continue any text, which SentencePiece's is not."""
    return llguidance.LLMatcher.grammar_from_lark(lark + '\n%llguidance {"no_forcing": true}\n')


def _refusal(what: str, error: str) -> InputError:
    return InputError(f"{what} cannot be enforced: {_cause(error)}.")


def _cause(error: str) -> str:
    if "NoExtension" in error:
        return "no token can come next"
    if "oneOf constraints" in error:
        return "the options of a 'oneOf' may overlap. Use 'anyOf', or give each a required 'const'"
    lines = [line.strip() for line in error.splitlines() if not re.match(r"\s*(\d*\s*\||\^|<|$)|    ", line)]
    cause = re.sub(r"at \d+\(\d+\): failed to compile JSON schema: ", "", " ".join(lines))
    return cause[:300].rstrip(".")
