"""A tokenizer of the `tokenizers` library, asked about each word only once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import tokenizers

from stoker.errors import InputError
from stoker.text.merging import Memo

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_PART_LENGTH = 1 << 16


class Wordwise:
    """For a pipeline in which no token reaches back over a space."""

    def __init__(self, pipeline: tokenizers.Tokenizer, added: Iterable[str]) -> None:
        """The `added` tokens are matched whole in the normalized text. The pipeline's model has their ids."""
        added = list(added)
        with library_failures():
            pipeline.add_tokens(added)
        self._pipeline = pipeline
        self.has_phrases = any(" " in text for text in added)
        self._first_words = Memo(self.whole)
        # With its space, on which a combining mark may sit.
        self._later_words = Memo(lambda word: self.whole(" " + word))

    def whole(self, text: str) -> tuple[int, ...]:
        with library_failures():
            return tuple(self._pipeline.encode(text, add_special_tokens=False).ids)

    def encode(self, text: str) -> list[int]:
        if self.has_phrases:
            return list(self.whole(text))
        tokens: list[int] = []
        later_words = self._later_words
        for part in _parts(text):
            first, *rest = part.split(" ")
            tokens += self._first_words[first]
            for word in rest:
                tokens += later_words[word]
        return tokens


@contextmanager
def library_failures() -> Iterator[None]:
    try:
        yield
    except BaseException as failure:
        # A panic is no Exception, and its class cannot be imported.
        if isinstance(failure, Exception) or type(failure).__name__ == "PanicException":
            raise InputError(f"The text cannot be tokenized: {failure}.") from failure
        raise


def _parts(text: str) -> Iterator[str]:
    """Cut before spaces, so that a huge text is never one list of words."""
    start = 0
    while (end := text.find(" ", start + _PART_LENGTH)) >= 0:
        yield text[start:end]
        start = end
    yield text[start:]
