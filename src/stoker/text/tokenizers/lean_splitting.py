"""A pre-tokenizer's patterns in Python's `re`, for a long text that has no safe place to cut.

The `tokenizers` library takes over 100 bytes for each character, and `re` none. But `re` has no Unicode
properties, so the library says which of the text's characters have each.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import tokenizers
from tokenizers import pre_tokenizers

_PROPERTY = re.compile(r"\\p\{\w+\}|\\s")
_SET_OR_PROPERTY = re.compile(rf"\[[^\]]+\]|{_PROPERTY.pattern}")


def words_of(text: str, patterns: Sequence[str]) -> Iterator[str]:
    alphabet = "".join(sorted(set(text)))

    @cache
    def ranges(name: str) -> str:
        """A range may span characters that the text lacks. The surrogate keeps a set from being empty."""
        keeper = pre_tokenizers.Split(tokenizers.Regex(f"{name}+"), "removed", invert=True)
        runs = (run for run, _ in keeper.pre_tokenize_str(alphabet))
        return r"\ud800" + "".join(rf"\U{ord(run[0]):08x}-\U{ord(run[-1]):08x}" for run in runs)

    def spelt_out(found: re.Match[str]) -> str:
        members = found[0] if found[0].startswith("[") else f"[{found[0]}]"
        return _PROPERTY.sub(lambda name: ranges(name[0]), members)

    words: Iterator[str] = iter([text])
    for pattern in patterns:
        translated = _SET_OR_PROPERTY.sub(spelt_out, pattern.replace(r"\S", r"[^\s]"))
        words = _cut(words, re.compile(translated, re.MULTILINE))
    return words


def _cut(words: Iterable[str], pattern: re.Pattern[str]) -> Iterator[str]:
    """Each match, and what lies between two."""
    for word in words:
        position = 0
        for found in pattern.finditer(word):
            if position < found.start():
                yield word[position : found.start()]
            yield found[0]
            position = found.end()
        if position < len(word):
            yield word[position:]
