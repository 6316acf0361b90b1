"""The probability of each of a model's labels, for a text or a pair of texts."""

import decimal
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stoker.api.formats import open_retriever
from stoker.api.retrieval.feeding import Feeder, TooLong
from stoker.engine.last_token import LastTokenModel
from stoker.errors import InputError, ModelFileError, UnsupportedError
from stoker.options import Loading
from stoker.progress import Progress
from stoker.text.pairs import Framed, Framer
from stoker.text.tokenizers.tokenizer import check_text

TextOrPair = str | Sequence[str]
_EXACT = decimal.Context(prec=20, traps=[])  # libm's exp differs between systems


@dataclass(frozen=True)
class Classified:
    label: str
    """The most probable one."""
    probabilities: dict[str, float]
    """By label, in the model's order."""
    logits: dict[str, float]
    tokens: int
    """That the model read, the special ones included."""
    cut: int
    """The tokens that did not fit."""


class Classifier:
    """Threads may share one, and their inputs then share its batches."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        threads: int | None = None,
        context: int | None = None,
        *,
        device: str | None = None,
        provider: str | None = None,
        optimization: str | None = None,
        progress: Progress | bool = True,
    ) -> None:
        """Opens a GGUF or ONNX file, a folder, or a hub name such as "cross-encoder/nli-MiniLM2-L6-H768".

        `context` is the most tokens of a text or a pair, by default what the model's authors set. `provider`
        and `optimization` are for ONNX models.
        """
        options = Loading(
            threads=threads, context=context, device=device, provider=provider, optimization=optimization
        )
        opened = open_retriever(source, "rerank", options, progress)
        purpose, width = opened.purpose, opened.model.width
        if isinstance(opened.model, LastTokenModel) or purpose.problem == "regression":
            raise UnsupportedError(f"{source} gives scores, not labels. Use it with stoker.Reranker.")
        self.labels = purpose.labels or tuple(f"LABEL_{number}" for number in range(width))
        if not len(self.labels) == len(set(self.labels)) == width:
            raise ModelFileError(f"{source} has {width} outputs, but not as many different labels.")
        self.source = os.fspath(source)
        self.context = opened.context
        self.tokenizer = opened.tokenizer
        self._independent = width == 1 or purpose.problem == "multi_label_classification"
        self._framer, self._lower_case = Framer(opened.tokenizer), purpose.lower_case
        self._feeder = Feeder(opened, "inputs")
        self._framer.single("", self.context)  # refuses a context with no room for text

    def classify(self, inputs: Iterable[TextOrPair], *, too_long: TooLong = "warn") -> list[Classified]:
        """A result for each input, which is a text or a pair such as (premise, hypothesis).

        An input that is too long is cut with a warning, or "cut" without one, or "refuse"d.
        """
        return list(self.stream(inputs, too_long=too_long))

    def stream(self, inputs: Iterable[TextOrPair], *, too_long: TooLong = "warn") -> Iterator[Classified]:
        """The results of `classify` as they come, in order."""
        rows = self._feeder.rows(inputs, self._frame, too_long)
        return (self._result(row.tolist(), framed) for _, framed, row in rows)

    def _frame(self, given: TextOrPair, name: str) -> Framed:
        texts = [given] if isinstance(given, str) else given
        if not isinstance(texts, tuple | list) or (texts is given and len(texts) != 2):
            raise InputError(f"{name} should be a string or a pair of strings.")
        for text in texts:
            check_text(text, name)
        first, *second = (text.lower() if self._lower_case else text for text in texts)
        if second:
            return self._framer.pair(first, second[0], self.context)
        return self._framer.single(first, self.context)

    def _result(self, logits: list[float], framed: Framed) -> Classified:
        shares = [_softmax([x, 0.0])[0] for x in logits] if self._independent else _softmax(logits)
        return Classified(
            self.labels[logits.index(max(logits))],
            dict(zip(self.labels, shares, strict=True)),
            dict(zip(self.labels, logits, strict=True)),
            len(framed.ids),
            framed.cut,
        )


def _softmax(logits: list[float]) -> list[float]:
    top = max(logits)
    with decimal.localcontext(_EXACT):
        powers = [decimal.Decimal(logit - top).exp() for logit in logits]
        total = sum(powers)
        return [float(power / total) for power in powers]
