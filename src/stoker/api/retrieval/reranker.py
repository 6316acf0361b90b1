"""How well each document answers a query."""

import heapq
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stoker.api.formats import open_retriever
from stoker.api.retrieval.feeding import Feeder, TooLong
from stoker.checks import whole_number
from stoker.engine.last_token import LastTokenModel
from stoker.errors import InputError, UnsupportedError
from stoker.families.qwens.qwen3_retrieval import WEB_SEARCH, JudgeFramer
from stoker.options import Loading
from stoker.progress import Progress
from stoker.sources.defaults import DEFAULT_RERANKER
from stoker.text.pairs import Framed, Framer
from stoker.text.tokenizers.tokenizer import check_text


@dataclass(frozen=True)
class Scored:
    index: int
    """The document's place among those given."""
    score: float
    document: str
    tokens: int
    """That the model read, the query's and the special ones included."""
    cut: int
    """The tokens that did not fit."""


class Reranker:
    """Threads may share one, and their documents then share its batches."""

    def __init__(
        self,
        source: str | os.PathLike[str] = DEFAULT_RERANKER,
        threads: int | None = None,
        context: int | None = None,
        *,
        device: str | None = None,
        provider: str | None = None,
        optimization: str | None = None,
        progress: Progress | bool = True,
    ) -> None:
        """Opens a GGUF or ONNX file, a folder, or a hub name such as "org/repo:F16".

        `context` is the most tokens of a query and a document together, by default what the model's authors
        set. `provider` and `optimization` are for ONNX models.
        """
        options = Loading(
            threads=threads, context=context, device=device, provider=provider, optimization=optimization
        )
        opened = open_retriever(source, "rerank", options, progress)
        if opened.model.width != 1:
            raise UnsupportedError(
                f"{source} is a classifier with {opened.model.width} labels. A reranker has one score. "
                "Use it with stoker.Classifier or stoker classify."
            )
        self.source = os.fspath(source)
        self.context = opened.context
        self.tokenizer = opened.tokenizer
        purpose, judges = opened.purpose, isinstance(opened.model, LastTokenModel)
        self._framer = JudgeFramer(opened.tokenizer) if judges else Framer(opened.tokenizer)
        self._prompt = purpose.prompts.get(purpose.default_prompt or "", WEB_SEARCH if judges else "")
        self._lower_case = purpose.lower_case
        self._feeder = Feeder(opened, "documents")
        if isinstance(self._framer, Framer):
            self._framer.pair("", "", self.context)  # refuses a context with no room for text

    def score(
        self,
        query: str,
        documents: Iterable[str],
        *,
        instruction: str | None = None,
        too_long: TooLong = "warn",
    ) -> NDArray[np.float32]:
        """A raw logit for each document. Higher is better.

        `instruction` tells a Qwen3 reranker what to look for. A pair that is too long is cut with a warning,
        or "cut" without one, or "refuse"d.
        """
        results = self.stream(query, documents, instruction=instruction, too_long=too_long)
        return np.fromiter((result.score for result in results), np.float32)

    def rank(
        self,
        query: str,
        documents: Iterable[str],
        top_k: int | None = None,
        *,
        instruction: str | None = None,
        too_long: TooLong = "warn",
    ) -> list[Scored]:
        """The best first, and equals in the order given."""
        top_k = None if top_k is None else whole_number("top_k", top_k)
        results = self.stream(query, documents, instruction=instruction, too_long=too_long)
        if top_k is None:
            return sorted(results, key=lambda result: -result.score)
        return heapq.nsmallest(top_k, results, key=lambda result: -result.score)

    def stream(
        self,
        query: str,
        documents: Iterable[str],
        *,
        instruction: str | None = None,
        too_long: TooLong = "warn",
    ) -> Iterator[Scored]:
        """The scores as they come, in the documents' order."""
        check_text(query, "The query")
        if instruction is not None:
            if not isinstance(self._framer, JudgeFramer):
                raise InputError("This reranker takes no instruction. Leave it out, or put it in the query.")
            check_text(instruction, "The instruction")
        frame = partial(self._frame, self._prompt if instruction is None else instruction, query)
        return (
            Scored(index, float(row[0]), document, len(framed.ids), framed.cut)
            for index, (document, framed, row) in enumerate(self._feeder.rows(documents, frame, too_long))
        )

    def _frame(self, prompt: str, query: str, document: str, name: str) -> Framed:
        check_text(document, name)
        if self._lower_case:
            prompt, query, document = prompt.lower(), query.lower(), document.lower()
        if isinstance(self._framer, JudgeFramer):
            return self._framer.pair(prompt, query, document, self.context)
        return self._framer.pair(prompt + query, document, self.context)
