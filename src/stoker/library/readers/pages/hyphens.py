"""Whether a hyphen at the end of a line belongs to its word. The rest of the document is the dictionary."""

import re
from collections import Counter
from collections.abc import Sequence

from stoker.library.readers.structure.outline import Draft

_BROKEN = re.compile(r"\b(\w{1,40}+)-\n(\w{1,40})")
_WORD = re.compile(r"\w+(?:-\w+)?")
# The usual first and last parts of English compounds, and endings that are never such a part.
_FIRST = re.compile(
    "self|non|well|ill|half|cross|long|short|high|low|full|first|second|third|one|two|three|four|five|six|"
    "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety|open|real|large|small"
)
_LAST = re.compile("based|related|specific|free|term|party|owned|level|scale|year|day|month|oriented|up|off")
_ENDING = re.compile("e[dr]s?|est|ly|ness|ings?|ish|teen(?:th)?|ary|i[sz].*|it.*|en|fold|sense|way|light.*")
_AMPLE = 3000  # words, in which a program that divides words would show it


def rejoin(drafts: Sequence[Draft]) -> None:
    texts = [draft.text.lower() for draft in drafts]
    words = Counter(word for text in texts for word in _WORD.findall(_BROKEN.sub(" ", text)))
    breaks = (match for text in texts for match in _BROKEN.finditer(text))
    divides = words.total() < _AMPLE or any(match[1] + match[2] in words for match in breaks)

    def rejoined(match: re.Match[str]) -> str:
        first, last = match[1].lower(), match[2].lower()
        whole, compound = words[first + last], words[f"{first}-{last}"]
        if whole or compound:
            stays = compound > whole
        elif not divides or not match[1].isalpha() or not (match[2].islower() or match[0].isupper()):
            stays = True
        else:
            are_words = min(len(first), len(last)) > 3 and first in words and last in words
            stays = bool(
                are_words or _FIRST.fullmatch(first) or _LAST.fullmatch(last)
            ) and not _ENDING.fullmatch(last)
        return match[1] + "-" * stays + match[2]

    for draft in drafts:
        draft.text = _BROKEN.sub(rejoined, draft.text)
