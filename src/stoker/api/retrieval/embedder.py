"""Texts to vectors."""

import copy
import os
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stoker.api.formats import open_retriever
from stoker.api.retrieval.feeding import Feeder, TooLong
from stoker.checks import token_ids
from stoker.errors import InputError
from stoker.options import Loading
from stoker.progress import Progress
from stoker.sources.defaults import DEFAULT_EMBEDDER
from stoker.text.pairs import Framed, Framer
from stoker.text.tokenizers.tokenizer import check_text

Text = str | Sequence[int]


@dataclass(frozen=True, eq=False)
class Embedding:
    vector: NDArray[np.float32]
    tokens: int
    """That the model read, its prompt and special tokens included."""
    cut: int
    """The tokens that did not fit."""


class Embedder:
    """Threads may share one, and their texts then share its batches."""

    def __init__(
        self,
        source: str | os.PathLike[str] = DEFAULT_EMBEDDER,
        threads: int | None = None,
        context: int | None = None,
        *,
        device: str | None = None,
        provider: str | None = None,
        optimization: str | None = None,
        progress: Progress | bool = True,
    ) -> None:
        """Opens a GGUF or ONNX file, a folder, or a hub name such as "org/repo:F16".

        `context` is the most tokens of a text, by default what the model's authors set. `provider` and
        `optimization` are for ONNX models.
        """
        options = Loading(
            threads=threads, context=context, device=device, provider=provider, optimization=optimization
        )
        opened = open_retriever(source, "embedding", options, progress)
        self.source = os.fspath(source)
        self.width = opened.model.width
        self.context = opened.context
        self.prompts = dict(opened.purpose.prompts)
        self.normalises = opened.purpose.normalise
        self.tokenizer = opened.tokenizer
        self._purpose, self._framer = opened.purpose, Framer(opened.tokenizer)
        self._feeder = Feeder(opened, "texts")
        self._framer.single("", self.context)  # refuses a context with no room for text

    def within(self, context: int) -> "Embedder":
        """One that shares its weights and batches, and reads no more than this many tokens of a text."""
        twin = copy.copy(self)
        twin.context = min(context, self.context)
        return twin

    def embed(
        self,
        texts: Iterable[Text],
        *,
        prompt_name: str | None = None,
        prefix: str | None = None,
        too_long: TooLong = "warn",
    ) -> NDArray[np.float32]:
        """A row for each text, which is a string or a list of token ids.

        `prompt_name` puts one of `prompts` before each text, and `prefix` any string. A text that is too long
        is cut with a warning, or "cut" without one, or "refuse"d.
        """
        results = self.stream(texts, prompt_name=prompt_name, prefix=prefix, too_long=too_long)
        return np.fromiter((result.vector for result in results), np.dtype((np.float32, (self.width,))))

    def stream(
        self,
        texts: Iterable[Text],
        *,
        prompt_name: str | None = None,
        prefix: str | None = None,
        too_long: TooLong = "warn",
    ) -> Iterator[Embedding]:
        """The vectors of `embed` as they come, in order, with their counts of tokens."""
        prefix = self._prefix(prompt_name, prefix)
        alone = self._framer.single(self._cased(prefix), self.context)
        if len(alone.ids) == self.context:  # every text would get the same vector
            raise InputError(
                f"The prompt takes {self.context + alone.cut:,} tokens, which leaves no room for a text in "
                f"the context of {self.context:,}. Shorten it, or ask for a larger context."
            )
        rows = self._feeder.rows(texts, partial(self._frame, prefix), too_long)
        return (Embedding(row, len(framed.ids), framed.cut) for _, framed, row in rows)

    def _prefix(self, name: str | None, prefix: str | None) -> str:
        if prefix is not None:
            if name is not None:
                raise InputError("Give the name of a prompt or a prefix, not both.")
            check_text(prefix, "The prefix")
            return prefix
        if name is None and (name := self._purpose.default_prompt) is None:
            return ""
        if not isinstance(name, str) or name not in self.prompts:
            known = f"It has: {', '.join(self.prompts)}." if self.prompts else "Its files state none."
            raise InputError(
                f"The model has no prompt named {reprlib.repr(name)}. {known} Or give any text as a prefix."
            )
        return self.prompts[name]

    def _frame(self, prefix: str, text: Text, name: str) -> Framed:
        if isinstance(text, Iterable) and not isinstance(text, str | bytes):
            return self._frame_ids(prefix, text, name)
        if not isinstance(text, str):
            raise InputError(f"{name} should be a string or a list of token ids, not {type(text).__name__}.")
        check_text(text, name)
        return self._framer.single(self._cased(prefix + text), self.context)

    def _frame_ids(self, prefix: str, given: Sequence[int], name: str) -> Framed:
        """The special tokens end up there once, whether they were given or not."""
        tokenizer = self.tokenizer
        try:
            ids = token_ids(given, tokenizer.size)
        except InputError as error:
            raise InputError(f"{name} is neither a string nor a list of token ids. {error}") from None
        if tokenizer.padding != tokenizer.unknown:  # ids come with no mask to hide their padding
            places = [place for place, token in enumerate(ids) if token != tokenizer.padding]
            ids = ids[places[0] : places[-1] + 1] if places else []
        start = [tokenizer.bos] if tokenizer.adds_bos and tokenizer.bos is not None else []
        end = [tokenizer.eos] if tokenizer.adds_eos and tokenizer.eos is not None else []
        ids = ids[1:] if ids[:1] == start else ids
        ids = tokenizer.encode(self._cased(prefix)) + (ids[:-1] if ids[-1:] == end else ids)
        room = self.context - len(start) - len(end)
        kept = start + ids[:room] + end
        return Framed(kept, [0] * len(kept), max(len(ids) - room, 0))

    def _cased(self, text: str) -> str:
        return text.lower() if self._purpose.lower_case else text
