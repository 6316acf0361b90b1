"""How well a model predicts a text, and how closely it follows a base model's predictions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.engine.engine import Advance, Engine
from stoker.errors import InputError
from stoker.text.tokenizers.tokenizer import Tokenizer

_STEP_BYTES = 64 << 20  # of logits
_ROWS_AT_ONCE = 4  # in float64, few enough to stay in the cache


@dataclass(frozen=True)
class Window:
    inputs: list[int]
    targets: list[int]  # what follows each input
    size: int  # the targets' bytes


def cut(tokenizer: Tokenizer, tokens: list[int], context: int, most: int | None) -> tuple[list[Window], int]:
    """The first `most` windows, and the targets in all: every token, but for a first that has no BOS."""
    bos = tokenizer.with_bos([])
    starts = range(0 if bos else 1, len(tokens), context)
    if len(tokens) - starts.start < 2:
        raise InputError("The text is too short to judge by. Give at least a few paragraphs.")
    windows = []
    for start in starts[:most]:
        targets = tokens[start : start + context]
        size = sum(len(tokenizer.piece(token)) for token in targets)
        windows.append(Window((bos or [tokens[start - 1]]) + targets[:-1], targets, size))
    return windows, len(tokens) - starts.start


def window_logits(engine: Engine, window: Window) -> Iterator[tuple[NDArray[np.float32], list[int]]]:
    """A few rows at a time, with their targets."""
    rows = min(max(_STEP_BYTES // (4 * engine.decoder.vocabulary), 1), engine.decoder.batch)
    with engine.stream() as stream:
        for start in range(0, len(window.inputs), rows):
            chunk, targets = window.inputs[start : start + rows], window.targets[start : start + rows]
            (logits,) = engine.step([Advance(stream, chunk, len(chunk))])
            for first in range(0, len(chunk), _ROWS_AT_ONCE):
                part = slice(first, first + _ROWS_AT_ONCE)
                yield engine.finite(logits[part]), targets[part]


@dataclass(frozen=True)
class Mean:
    value: float
    error: float | None  # the standard error, which one sample does not have


def mean(samples: list[float]) -> Mean:
    error = float(np.std(samples, ddof=1)) / math.sqrt(len(samples)) if len(samples) > 1 else None
    return Mean(float(np.mean(samples)), error)


class Tally:
    """One model's results, a number a token."""

    def __init__(self) -> None:
        self.surprises: list[float] = []  # in nats
        self.divergences: list[float] = []
        self.agreements: list[float] = []

    def add(self, logits: NDArray[np.float32], targets: list[int], base: NDArray[np.float32] | None) -> None:
        own = _log_softmax(logits)
        self.surprises += (-own[np.arange(len(targets)), targets]).tolist()
        if base is not None:
            expected = _log_softmax(base)
            self.divergences += (np.exp(expected) * (expected - own)).sum(-1).clip(0).tolist()
            self.agreements += (base.argmax(-1) == logits.argmax(-1)).tolist()

    @property
    def perplexity(self) -> Mean:
        surprise = mean(self.surprises)
        value = math.exp(min(surprise.value, 700))  # past that, a float overflows
        return Mean(value, surprise.error and value * surprise.error)

    def bits_a_byte(self, size: int) -> Mean:
        surprise, scale = mean(self.surprises), len(self.surprises) / size / math.log(2)
        return Mean(surprise.value * scale, surprise.error and surprise.error * scale)


def _log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64)
    shifted -= shifted.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted
