"""Whether two names mean one model. Models of one shape differ in nothing else that an adapter records."""

import re
from collections.abc import Iterable
from enum import Enum

_SIZE = re.compile(r"[\d.]+[bm]|tiny|micro|mini|small|medium|large|nano")
_WORD = re.compile(r"\d+(?:\.\d+)?[bm](?![a-z])|\d+(?:\.\d+)?|[a-z]+")
# How a copy is stored, and who made it.
_PACKAGING = re.compile(
    r"(?<![a-z\d])((i|t|ud-i?)?q\d(_[a-z\d]{1,3})*|(mx|nv)?(b?f|fp|int|nf)\d+|\d+-?bits?|i1|\d{5}-of-\d{5}"
    r"|sha256|[\da-f]{8,}"
    r"|gguf|hf|bnb|awq|gptq|mlx|imat(rix)?|dynamic|unsloth|meta|google|microsoft|mistralai|ibm|openai)"
    r"(?![a-z\d])"
)
_TUNED = "instruct"
_SYNONYMS = {"it": _TUNED, "chat": _TUNED, "pt": "base"}


class Kinship(Enum):
    UNKNOWN = "a name says too little, or the two agree"
    DOUBTFUL = "one says more than the other"
    OTHER = "they contradict each other"


def kinship(trained_on: str, names: Iterable[str]) -> Kinship:
    """`names` are all that the model goes by. One that states no size may be anything, as "model" is."""
    theirs = _words(re.split(r"[/\\]", trained_on.rstrip("/\\"))[-1])
    ours = [words for words in map(_words, names) if words]
    if not theirs or not ours or theirs in ours:
        return Kinship.UNKNOWN
    # A name on the hub is complete, so it would say "instruct". A folder's may be anything.
    is_published = re.fullmatch(r"\w[\w-]*/[\w.-]+", trained_on)
    if is_published and all(
        _TUNED in words - theirs or (words - theirs and theirs - words) for words in ours
    ):
        return Kinship.OTHER
    return Kinship.DOUBTFUL


def _words(name: str) -> set[str]:
    words = {_SYNONYMS.get(word, word) for word in _WORD.findall(_PACKAGING.sub(" ", name[:500].lower()))}
    return words if any(map(_SIZE.fullmatch, words)) else set()
