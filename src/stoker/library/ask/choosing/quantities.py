"""Whether a statement has the kind of quantity that a question asks for. Models take any number for it."""

import re

from stoker.library.language import is_latin
from stoker.library.numerals import numbers_added

_NUMBERING = re.compile(
    r"^\W*\d{1,2}[.、)）](?!\d)|第[^，。]{1,8}?[条條款项項]|(?:[表图圖注]|Table|Figure) ?[\d.]+"
)
_ASKING = re.compile(
    r"(?i)how (?:many|much|long|old|big|large|high|tall|far|often|heavy|fast|wide|deep)"
    r"|\bwhen (?:is|are|was|were|do|does|did|will|must|can|should|may|has|have)\b"
    r"|what (?:time|year|date|share|percent)"
    r"|多[少久长長高重大宽寬深远遠厚]|(?<!好)[几幾]|哪一?年|[么麼何][时時]"
)
_WEIGHT = r"[克斤吨噸磅两兩重]|(?<![a-z])(?:k?g|t|lbs?|oz)\b|gram|kilo|ton|pound|ounce|weigh"
_SPAN = r"[年月周週天日时時分秒即]|year|month|week|day|hour|min|sec|\d ?[hs]\b"
_MONTH = r"月|jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec|\d[-/.]\d\d?[-/.]\d"
_DAY = r"[周週日号號节節旦]|星期|[礼禮]拜|[当當]天|day|\b(?:mon|tue|wed|thu|fri|sat|sun)\b|\d(?:st|nd|rd|th)"
_SHARE = r"[%％成半比率全]|分之|0\.\d|\d[:：]\d|per ?cent|half|third|quarter"
# How a question asks for a unit, and what an answer to it has.
_UNITS = {
    r"多重(?!要)|how heavy|how much.*weigh": _WEIGHT,
    r"(?:[几幾]|多少)[天年]|多久|多[长長][时時][间間]|how many (?:days|years)": _SPAN,
    r"哪[个個]月|[几幾]月|which month": _MONTH,
    r"哪一?天|[周週期][几幾]|(?:what|which) (?:week)?day": f"{_MONTH}|{_DAY}",
    r"哪一?年|(?:what|which) year": r"\d{3}|年",
    r"比例|[几幾]成|百分|[占佔]比|what (?:share|percent)": _SHARE,
}
# Measure words, with those that may stand for each. Any may stand for 个.
_MEASURES = ("分", "人名位", "次回遍", "种種类類", "级級", "倍", "岁歲", "页頁", "层層楼樓")
_COUNTED = re.compile(f"(?:多少|[几幾])([{''.join(_MEASURES)}])(?![钟鐘])")
_AMOUNT = re.compile(r"多少(?!年)|多[大高重]|多[长長](?![时時])")
_DATE_OR_REFERENCE = re.compile(
    r"[〔\[（(]\d{4}[〕\]）)] ?\d+ ?[号號]|第 ?\d+ ?[号號]|[\d.]+版"
    r"|\d{4} ?年(?: ?\d+ ?月(?: ?\d+ ?日)?)?|\d+ ?月 ?\d+ ?日"
)
_BARE_CELL = re.compile(r"\| (?:[^|]*: )?[\d.,]+(?: \||$)")  # its unit may stand above the table


def asks_for_one(question: str) -> bool:
    return bool(_ASKING.search(question))


def lacks_number(question: str, text: str) -> bool:
    text = _NUMBERING.sub("", text)
    if _AMOUNT.search(question):
        text = _DATE_OR_REFERENCE.sub("", text)
    return asks_for_one(question) and not numbers_added(text, question, spelled=True)


def lacks_unit(question: str, text: str) -> bool:
    asked = [unit for asking, unit in _UNITS.items() if re.search(asking, question, re.IGNORECASE)]
    if (counted := _COUNTED.search(question)) and " | " not in text and not is_latin(text):
        asked.append(next(f"[{alike}]" for alike in _MEASURES if counted[1] in alike))
    return not all(re.search(unit, text, re.IGNORECASE) or _BARE_CELL.search(text) for unit in asked)
