"""Text as the terms that keyword search compares: stems of words, and characters and their pairs."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Any

import snowballstemmer

# Raised whenever the same text would give other terms or another vector, so that libraries make them again.
TERMS_VERSION = 2

HAN = "\u3005\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Also Thai, Lao, Burmese, Khmer, kana, and Hangul, whose words take their particles without a space.
UNSPACED = f"{HAN}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\uac00-\ud7af"
_IS_HAN = re.compile(f"[{HAN}]").match
_RUNS = re.compile(f"([{UNSPACED}]+)|([^ {UNSPACED}]+)")
_WRAPPED = re.compile(rf"(?<=[{HAN}])(?:[^\S\n]*\n[^\S\n]*|[ \u3000])(?=[{HAN}])")
# Accents, Hebrew and Arabic vowels, variation selectors, the soft hyphen and joiners.
_IGNORED = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\ufe00-\ufe0f\xad\u200c\u200d\u2060]")
# Rare in documents, so BM25 would take them for the most telling words. WHO in capitals is a name.
_ASKING = re.compile(
    r"\b(?:[Ww]h(?:at|ich|o|om|ose|en|ere|y)|[Hh]ow(?: many| much)?|[Dd](?:o|oes|id))\b"
    "|[为為]?[什甚][么麼]|怎[么麼]?[样樣]?|哪[个個些里裡儿兒]?|多少|如何|[谁誰吗嗎呢]"
)
_LONGEST_WORD = 64


class _Folding(dict[int, str]):
    """A character at a time, so that a word folds the same in a question as in any sentence."""

    def __missing__(self, code: int) -> str:
        letters = _IGNORED.sub("", unicodedata.normalize("NFD", chr(code).casefold()))
        folded = "".join(
            letter if unicodedata.category(letter)[0] in "LNM" else " "
            for letter in unicodedata.normalize("NFC", letters)
        )
        self[code] = _simplifier().convert(folded) if _IS_HAN(folded) else folded
        return self[code]


_FOLDING = _Folding()


@cache
def _simplifier() -> Any:
    import opencc

    return opencc.OpenCC("tw2s")  # also folds the variants of Taiwan, such as 著 for 着


@lru_cache(1 << 16)
def _stem(word: str) -> str:
    """Porter's is the one stemmer that never changes. Threads cannot share one, so each word gets its own."""
    return str(snowballstemmer.stemmer("porter").stemWord(word))


def unwrapped(text: str) -> str:
    """Without the line ends and spaces that PDFs put inside Chinese words."""
    return _WRAPPED.sub("", text)


def terms_of(text: str) -> list[str]:
    """A term holds no space and no ASCII punctuation."""
    folded = unicodedata.normalize("NFKC", unwrapped(text)).translate(_FOLDING)
    terms: list[str] = []
    for run, word in _RUNS.findall(folded):
        if run:
            terms += run
            terms += [run[place : place + 2] for place in range(len(run) - 1)]
        else:
            terms.append(_stem(word[:_LONGEST_WORD]) if len(word) > 2 else word)
    return terms


def question_terms(question: str) -> list[str]:
    """Each once, and without the words that only make it a question, unless it has no others."""
    return list(dict.fromkeys(terms_of(_ASKING.sub(".", question)) or terms_of(question)))
