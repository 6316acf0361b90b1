"""A tokenizer of the `tokenizers` library, asked about each word only once."""

import re
from collections.abc import Collection, Iterator
from functools import partial

import tokenizers

from stoker.cancel import with_checkpoints
from stoker.errors import InputError
from stoker.text.tokenizers.merging import Memo

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_PART_LENGTH = 1 << 16
_REMEMBERED_WORDS = 1 << 13  # about 2 MB, so that memory stays flat over any corpus
# The library takes up to 500 bytes for each character, so a longer word goes in by pieces.
_LONGEST_WORD = 1 << 18
_MARGIN = 1 << 12  # characters on each side of a window, which its own tokens may depend on
# A word keeps the space before it, on which a combining mark may sit.
_SPACED_WORDS = re.compile(" [^ ]*|[^ ]+")


class Wordwise:
    def __init__(self, pipeline: tokenizers.Tokenizer, words: re.Pattern[str] | None, gaps: str) -> None:
        """`words` finds what the pipeline encodes alike alone and in a text; None if nothing is sure to.

        Any of the characters in `gaps` starts such a word.
        """
        self._pipeline, self._words = pipeline, words
        self._gap = re.compile(f"[{gaps}]")
        self._word_tokens = Memo(partial(_encode_word, pipeline), _REMEMBERED_WORDS)

    def encode(self, text: str) -> list[int]:
        if self._words is None:
            return _encode_by_windows(self._pipeline, text)
        tokens: list[int] = []
        word_tokens = self._word_tokens
        for part in with_checkpoints(self._parts(text), 1):
            for word in self._words.findall(part):
                tokens += word_tokens[word]
        return tokens

    def _parts(self, text: str) -> Iterator[str]:
        """So that a huge text is never one list of words."""
        start = 0
        while gap := self._gap.search(text, start + _PART_LENGTH):
            yield text[start : gap.start()]
            start = gap.start()
        yield text[start:]


def add_tokens(pipeline: tokenizers.Tokenizer, added: Collection[str]) -> re.Pattern[str] | None:
    """Have these tokens of the pipeline's model matched whole. Gives the `words` that then hold."""
    normalize = pipeline.normalizer.normalize_str
    # One that normalizes to nothing would match everywhere.
    spellings = {text: spelling for text in added if (spelling := normalize(text))}
    pipeline.add_tokens(list(spellings))
    return None if any(" " in spelling for spelling in spellings.values()) else _SPACED_WORDS


def _encode_word(pipeline: tokenizers.Tokenizer, word: str) -> tuple[int, ...]:
    tokens: list[int] = []
    for start in with_checkpoints(range(0, len(word), _LONGEST_WORD), 1):
        tokens += _encode(pipeline, word[start : start + _LONGEST_WORD]).ids
    return tuple(tokens)


def _encode_by_windows(pipeline: tokenizers.Tokenizer, text: str) -> list[int]:
    """Each window gives the tokens that start in it."""
    tokens: list[int] = []
    for start in with_checkpoints(range(0, len(text), _LONGEST_WORD), 1):
        before = min(start, _MARGIN)
        end = before + _LONGEST_WORD
        found = _encode(pipeline, text[start - before : start + _LONGEST_WORD + _MARGIN])
        tokens += [
            token for token, (at, _) in zip(found.ids, found.offsets, strict=True) if before <= at < end
        ]
    return tokens


def _encode(pipeline: tokenizers.Tokenizer, text: str) -> tokenizers.Encoding:
    try:
        return pipeline.encode(text, add_special_tokens=False)
    except BaseException as failure:
        # A panic is no Exception, and its class cannot be imported.
        if isinstance(failure, Exception) or type(failure).__name__ == "PanicException":
            raise InputError(f"The text cannot be tokenized: {failure}.") from failure
        raise
