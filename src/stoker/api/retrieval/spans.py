"""Which words of a text answer a question, by a model that was trained to mark them, or to mark none."""

import itertools
import os
import threading
from typing import NamedTuple

import numpy as np

from stoker.api.formats import open_retriever
from stoker.errors import UnsupportedError
from stoker.models.sequences import Item
from stoker.options import Loading
from stoker.progress import Progress
from stoker.text.pairs import Framer

_LONGEST_SPAN = 40  # tokens


class Span(NamedTuple):
    start: int
    end: int
    margin: float  # its logit, less that of there being no answer


class SpanFinder:
    """Threads may share one."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        threads: int | None,
        progress: Progress | bool,
        device: str | None = None,
    ) -> None:
        opened = open_retriever(source, "reading", Loading(threads=threads, device=device), progress)
        self._model, self._tokenizer, self._context = opened.model, opened.tokenizer, opened.context
        self._framer, self._turn = Framer(opened.tokenizer), threading.Lock()
        if self._tokenizer.decode(self._tokenizer.encode(" Aé")) != " Aé":
            raise UnsupportedError(
                f"The tokenizer of {source} changes a text, so no span can be found in it."
            )

    def find(self, question: str, text: str, start: int = 0) -> Span | None:
        """The best one from `start` on, in as much of the text as fits. None if none of that does."""
        framed, tokens = self._framer.pair(question, text, self._context), self._tokenizer.encode(text)
        first = len(framed.ids) - framed.ids[-2::-1].index(framed.ids[-1]) - 1  # after the last separator
        pieces = map(self._tokenizer.piece, tokens[: len(framed.ids) - 1 - first])
        bounds = np.array([0, *itertools.accumulate(map(len, pieces))])  # in bytes
        skipped = int(np.searchsorted(bounds[1:], len(text[:start].encode()), "right"))
        with self._turn:
            logits = self._model.run([Item(framed.ids, framed.types)])
        starts, ends = logits[first + skipped : -1].T
        if not len(starts):
            return None
        lengths = np.arange(len(ends)) - np.arange(len(starts))[:, None]
        scores = np.where((lengths >= 0) & (lengths < _LONGEST_SPAN), starts[:, None] + ends, -np.inf)
        low, high = divmod(int(scores.argmax()), len(ends))
        before, through = (
            text.encode()[: bounds[skipped + place]].decode(errors="ignore") for place in (low, high + 1)
        )
        begin = len(through) - len(through[len(before) :].lstrip())
        return Span(begin, len(through), float(scores[low, high] - logits[0].sum()))
