"""A cell's number as its format shows it: 0.155 as 15.5%, and 45323 as 2024-02-01."""

import datetime
import functools
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

# The formats that a workbook names only by number. Those from 27 on are the dates and times of East Asia.
BUILT_IN = {
    1: "0",
    2: "0.00",
    3: "#,##0",
    4: "#,##0.00",
    9: "0%",
    10: "0.00%",
    11: "0.00E+00",
    12: "# ?/?",
    13: "# ??/??",
    17: "mmm-yy",
    22: "d/m/yy h:mm",
    46: "[h]:mm:ss",
    48: "0.0E+0",
    57: "yyyy-mm",
    **dict.fromkeys((5, 6, 37, 38, 41, 42), "#,##0"),
    **dict.fromkeys((7, 8, 39, 40, 43, 44), "#,##0.00"),
    **dict.fromkeys((14, 15, 16, *range(27, 32), 36, *range(50, 55), 58), "yyyy-mm-dd"),
    **dict.fromkeys((18, 19, 20, 21, 45, 47, *range(32, 36), 55, 56), "h:mm:ss"),
}
_TOKEN = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|[_*].|\[(?![hms]+\])[^\]]*\]|((?i:general)|.)')
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)


def displayed(value: str, code: str, *, from_1904: bool = False) -> str:
    """Dates are written year first, so that none is ambiguous. A negative number always has its sign."""
    try:
        number = Decimal(f"{float(value):.15g}")
    except ValueError:
        return value
    if not number.is_finite():
        return value
    before, pattern, after = _parsed(code)
    if re.search("[ymdhs]", pattern) and pattern != "general":
        return _moment(float(number), pattern, from_1904) or value
    size = _EXACT.multiply(abs(number), 100 ** min(pattern.count("%"), 2))
    digits = pattern.replace("%", "")
    size = size.scaleb(-3 * (len(digits) - len(digits.rstrip(","))))
    places = min(len(re.findall("[0#?]", digits.partition("e")[0].partition(".")[2])), 30)
    if "/" in digits:
        whole, rest = divmod(Fraction(size).limit_denominator(99), 1)
        text = f"{whole or ''} {rest or ''}".strip() or "0"
    elif "e+" in digits or "e-" in digits:
        text = f"{float(size):.{places}E}"
    elif re.search("[0#?]", digits):
        size = size.quantize(Decimal(1).scaleb(-places), context=_EXACT)
        text = f"{size:,f}" if "," in digits.rstrip(",") else f"{size:f}"
        text = text.zfill(digits.count("0")) if not places else text
    else:
        text = f"{size:f}"
    return f"{'-' * (number < 0)}{before}{text}{'%' * ('%' in pattern)}{after}".strip()


@functools.lru_cache(1024)
def _parsed(code: str) -> tuple[str, str, str]:
    """Of the section for positive numbers: the words before the number, its pattern, and those after."""
    before = pattern = after = ""
    for match in _TOKEN.finditer(code[:255]):
        sign = match[4] or ""
        if sign == ";":
            break
        if re.fullmatch(r"(?i)general|[0#?.,%/ymdhse\[]", sign) or (
            sign in ("+", "-") and pattern.endswith("e")
        ):
            pattern, after = pattern + sign.lower(), ""
        elif pattern:
            after += "".join(filter(None, match.groups()))
        else:
            before += "".join(filter(None, match.groups()))
    return before.replace("@", ""), pattern, after


def _moment(days: float, pattern: str, from_1904: bool) -> str | None:
    if not 0 <= days < 2_950_000:
        return None
    seconds = round(days * 86400)
    clock = f":{seconds // 60 % 60:02}" + (f":{seconds % 60:02}" if seconds % 60 else "")
    has_time = "h" in pattern or "s" in pattern
    if "[" in pattern:
        return f"{seconds // 3600}{clock}"
    time = f"{seconds // 3600 % 24:02}{clock}"
    if has_time and not re.search("[yd]", pattern):
        return time
    # Excel counts a 29 February 1900, which never was.
    epoch = datetime.date(1904, 1, 1) if from_1904 else datetime.date(1899, 12, 30 + (days < 60))
    day = (epoch + datetime.timedelta(seconds // 86400)).isoformat()
    return f"{day} {time}" if has_time else day if "d" in pattern else day[:7]
