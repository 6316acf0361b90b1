"""Numbers however they are spelled, and the numbered clauses that a text names."""

import itertools
import re
import unicodedata
from decimal import Decimal

from stoker.library.document import HEADING_SEPARATOR

_HAN_DIGITS = {
    digit: value
    for digits in ("零一二三四五六七八九", "〇壹贰叁肆伍陆柒捌玖", "〇壹貳參肆伍陸柒捌玖")
    for value, digit in enumerate(digits)
} | {"两": 2, "兩": 2}
_HAN_UNITS = {"十": 10, "拾": 10, "百": 100, "佰": 100, "千": 1000, "仟": 1000}
_SCALES = {"万亿": 10**12, "萬億": 10**12, "千万": 10**7, "千萬": 10**7, "百万": 10**6, "百萬": 10**6}
_SCALES |= {"万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_SCALES |= {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
)
_ORDINALS = "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_PLACES = {word: value for value, word in enumerate(_ORDINALS.split())}
_PLACES |= {re.sub("y$", "ie", word) + "th": value for word, value in _WORDS.items() if value > 12}
_VALUES, _UNITS = _HAN_DIGITS | _WORDS | _PLACES, _HAN_UNITS | {"hundred": 100}
_ROMAN = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}

_HAN = f"[{''.join(_HAN_DIGITS)}十拾][{''.join(_HAN_DIGITS | _HAN_UNITS)}万萬亿億]{{0,20}}"
_WORD = f"(?:{'|'.join(_WORDS)})"
_ENGLISH = rf"\b{_WORD}(?:(?:[\s-]+|(?<=hundred) and )(?:{_WORD}|hundred|thousand|[mb]illion)\b){{0,12}}\b"
_DIGITS = r"\d{1,24}(?:(?:,\d{2,3}){0,8},\d{3}(?!\d))?(?:\.\d{1,24})?"
_NUMBER = re.compile(rf"({_DIGITS})(?:\s?({'|'.join(_SCALES)}))?|{_HAN}|{_ENGLISH}", re.IGNORECASE)

# Translators call 条 an article, a section or a clause, so those are one kind.
_KINDS = {
    "§": "条 條 款 节 節 article art section sec clause rule paragraph §",
    "chapter": "章 chapter",
    "amendment": "amendment",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_NAMES = "|".join(name for name in _KIND_OF if name.isascii())
_DOTTED = r"\d{1,4}(?:\.\d{1,3}){0,5}"
_CLAUSE = re.compile(
    rf"第\s?(?P<n1>{_DOTTED}|{_HAN})\s?(?P<k1>[条條款节節章])"
    rf"|(?P<k2>\b(?:{_NAMES})|§)\.?\s{{0,2}}(?P<n2>{_DOTTED}|(?-i:\b[IVXLC]{{1,8}}\b)|{_ENGLISH})"
    rf"|\b(?P<n3>\d{{1,3}}(?=st|nd|rd|th)|(?:{_WORD}[ -])?(?:{'|'.join(_PLACES)}))"
    rf"\w{{0,2}}\s(?P<k3>{_NAMES})\b",
    re.IGNORECASE,
)
_RANK = rf"(?>\d{{1,6}}|{_HAN})"
_ORDINAL = re.compile(rf"第\s?({_RANK}(?:[、至到~-]第?{_RANK}){{0,9}})\s?([\u4e00-\u9fff])")
_NUMBERED_HEADING = re.compile(rf"({_DOTTED})(?:[.、\s]|$)")
# With a dot inside, since a plain "3." starts an item of a list.
_NUMBERED_LINE = re.compile(r"(\d{1,3}(?:\.\d{1,3}){1,5})\.?\s+[^\W\da-z]")


def _value(spelled: str) -> int:
    """Of Chinese or English words. Digits with no unit between them, as in 二〇一九, are read in a row."""
    total = group = last = 0
    for part in re.findall(r"[a-z]+|\w", spelled.lower()):
        if part in _VALUES:
            last = (last if part.isascii() else 10 * last) + _VALUES[part]
        elif part in _UNITS:
            group, last = group + (last or 1) * _UNITS[part], 0
        elif part in _SCALES:
            lower = total if total < _SCALES[part] else 0  # as the 一万 of 一万亿
            total, group, last = total - lower + (lower + group + last) * _SCALES[part], 0, 0
    return total + group + last


def numbers_in(text: str, *, spelled: bool = True) -> list[set[Decimal]]:
    """The values that each may stand for: "5 million" is 5,000,000, or 5 in a table of millions."""
    found = []
    for match in _NUMBER.finditer(unicodedata.normalize("NFKC", text)):
        if match[1]:
            value = Decimal(match[1].replace(",", ""))
            found.append({value, value * _SCALES.get((match[2] or "").lower(), 1)})
        elif spelled:
            found.append({Decimal(_value(match[0]))})
    return found


def numbers_added(text: str, question: str, *, spelled: bool = False) -> list[set[Decimal]]:
    given = set().union(*numbers_in(question))
    return [values for values in numbers_in(text, spelled=spelled) if not values & given]


def has_numbers(text: str, numbers: list[set[Decimal]]) -> bool:
    """Where both name a scale, it must agree: 7亿 is not 7 billion."""
    known = numbers_in(text)
    return all(
        any(
            max(values) == max(other) or (values & other and 1 in (len(values), len(other)))
            for other in known
        )
        for values in numbers
    )


def ordinals_in(text: str) -> dict[str, set[Decimal]]:
    """For the character after each Chinese ordinal, such as the 季 of 第二季度, its numbers."""
    found: dict[str, set[Decimal]] = {}
    for match in _ORDINAL.finditer(unicodedata.normalize("NFKC", text)):
        values = [min(each) for each in numbers_in(match[1])]
        if re.search("[至到~-]", match[1]):
            values = list(map(Decimal, range(int(values[0]), min(int(values[-1]), int(values[0]) + 99) + 1)))
        found.setdefault(match[2], set()).update(values)
    return found


def _clause(match: re.Match[str]) -> str:
    kind, number = (match[f"{part}1"] or match[f"{part}2"] or match[f"{part}3"] for part in "kn")
    if set(number) <= _ROMAN.keys():
        values = [_ROMAN[letter] for letter in number]
        number = str(sum(-a if a < b else a for a, b in zip(values, [*values[1:], 0], strict=True)))
    elif not number[0].isdigit():
        number = str(_value(number))
    return _term(_KIND_OF.get(kind.lower(), "§"), number)


def _term(kind: str, number: str) -> str:
    return f"{kind}№{number.replace('.', '·')}"  # the index parts terms at ASCII punctuation


def _nested(terms: list[str]) -> list[str]:
    """With a term for each two in a row, which tells Article 2, Section 3 from Article 3, Section 2."""
    return terms + [outer + inner for outer, inner in itertools.pairwise(terms)]


def clauses_named(question: str) -> list[str]:
    """A term for each. 第十条, 第10条, "Article X" and "the tenth article" give the same one."""
    return _nested([_clause(match) for match in _CLAUSE.finditer(unicodedata.normalize("NFKC", question))])


def clauses_opened(heading: str | None, text: str) -> list[str]:
    """The terms of those that a passage is part of, and not of those that it refers to."""
    levels = _opened((heading or "").split(HEADING_SEPARATOR), _NUMBERED_HEADING)
    return list(dict.fromkeys(_nested(levels) + _opened(text.split("\n"), _NUMBERED_LINE)))


def _opened(lines: list[str], bare: re.Pattern[str]) -> list[str]:
    terms = []
    for line in lines:
        start = unicodedata.normalize("NFKC", line[:80]).lstrip("#* \t")
        if match := _CLAUSE.match(start):
            terms.append(_clause(match))
        elif match := bare.match(start):
            terms.append(_term("§", match[1]))
    return terms
