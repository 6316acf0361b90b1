"""Whether a model can read a text, as far as its tokenizer tells."""

import re
from typing import TYPE_CHECKING

from stoker.library.terms import HAN, UNSPACED

if TYPE_CHECKING:
    from stoker.text.tokenizers.tokenizer import Tokenizer

_LETTERS = re.compile(r"[^\W\d_]+")
_NOT_LATIN = re.compile(r"[^\W\d_\x00-\u02ff\u1e00-\u1eff\ufb00-\ufb06\uff00-\uff5a]+")
# English vocabularies hold a few hundred Chinese characters, so a short text may happen to have no others.
_EVERYDAY_HAN = "修期限管理品格式商店病院"
_NOTICEABLE = 0.2  # of a text's letters, by their bytes: less is a name or a quotation
_JUDGED_CHARACTERS = 2000


def is_latin(text: str) -> bool:
    if text.isascii():
        return True
    others, letters = ("".join(pattern.findall(text)).encode() for pattern in (_NOT_LATIN, _LETTERS))
    return len(others) <= _NOTICEABLE * len(letters)


def can_read(tokenizer: "Tokenizer", text: str) -> bool:
    """Not if the text's script becomes the unknown token, or is spelled out a letter at a time."""
    if tokenizer.unknown is None or is_latin(text):
        return True
    words = " ".join(_NOT_LATIN.findall(text))[:_JUDGED_CHARACTERS]
    if re.search(f"[{HAN}]", words):
        return tokenizer.unknown not in tokenizer.encode(_EVERYDAY_HAN)
    tokens, letters = tokenizer.encode(words), len(words.replace(" ", ""))
    tokens_a_letter = 1.5 if re.match(f"[{UNSPACED}]", words) else 0.9  # syllables may well be a token each
    is_spelled = letters >= 8 and len(tokens) >= tokens_a_letter * letters
    return not is_spelled and tokens.count(tokenizer.unknown) <= _NOTICEABLE * len(tokens)
