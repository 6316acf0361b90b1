"""An embedder as a library uses it: with its prompts, its limit and its fingerprint."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError
from stoker.library.language import can_read
from stoker.library.terms import unwrapped

if TYPE_CHECKING:
    from stoker.api.retrieval.embedder import Embedder

# Part of the file's format: a library knows its embedder by the vector of this text, which follows the
# weights, the pooling and the prompt, wherever the model's file is and whatever it is called.
_PROBE = "Stoker keeps 12 boilers warm; who counts the coal on Wednesdays? 仓库每周三盘点。"
_ROUNDING = 0.01  # of the probe's length: room for other arithmetic, and none for other weights
_E5 = re.compile(r"(?i)\be5-(small|base|large)(?!.*instruct)")  # its files do not state its prompts
_LEAST_ROOM = 8


class Vectorizer:
    def __init__(self, embedder: "Embedder", name: str) -> None:
        self.name, self.width, self.tokenizer, self._embedder = (
            name,
            embedder.width,
            embedder.tokenizer,
            embedder,
        )
        prompts = {name: text for name, text in embedder.prompts.items() if text}
        if not prompts and _E5.search(name):
            prompts = {"query": "query: ", "passage": "passage: "}
        self._query_prompt = prompts.get("query")
        stated = [prompts[name] for name in ("document", "passage", "corpus") if name in prompts]
        self._prompt = (
            stated[0] if stated else "" if self._query_prompt else None
        )  # None: the model's default
        taken = self._prompt if self._prompt is not None else max(prompts.values(), key=len, default="")
        self.limit = embedder.context - len(self.tokenizer.encode(taken, add_special=True))
        if self.limit < _LEAST_ROOM:
            raise InputError(
                f"The embedder's context of {embedder.context} tokens is too small for passages."
            )

    def count(self, text: str) -> int:
        return len(self.tokenizer.encode(unwrapped(text)))

    def fits(self, text: str) -> bool:
        return len(text.encode()) < self.limit // 2 or self.count(text) <= self.limit

    def reads(self, text: str) -> bool:
        return can_read(self.tokenizer, text)

    def passages(self, texts: Iterable[str]) -> Iterator[bytes]:
        return (
            _narrowed(row.vector).tobytes()
            for row in self._embedder.stream(map(unwrapped, texts), prefix=self._prompt)
        )

    def question(self, text: str) -> tuple[NDArray[np.int8], int]:
        """With the count of tokens that did not fit."""
        (row,) = self._embedder.stream([unwrapped(text)], prefix=self._query_prompt, too_long="cut")
        return _narrowed(row.vector), row.cut

    @cached_property
    def probe(self) -> bytes:
        return self._embedder.embed([_PROBE], prefix=self._prompt, too_long="cut").astype("<f4").tobytes()

    def made(self, probe: bytes) -> bool:
        if len(probe) != len(self.probe):
            return False
        ours, theirs = np.frombuffer(self.probe, "<f4"), np.frombuffer(probe, "<f4")
        return bool(np.square(ours - theirs).sum() <= _ROUNDING**2 * np.square(ours).sum())


def _narrowed(vector: NDArray[np.float32]) -> NDArray[np.int8]:
    """Cosines keep three digits, and their sums are exact integers on every CPU."""
    return np.asarray(np.rint(vector * (127 / (float(np.abs(vector).max()) or 1))), np.int8)
