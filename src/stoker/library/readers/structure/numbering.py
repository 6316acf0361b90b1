"""The automatic numbers of lists, in the formats that Word names."""

import re

_ROMAN = "M 1000 CM 900 D 500 CD 400 C 100 XC 90 L 50 XL 40 X 10 IX 9 V 5 IV 4 I 1".split()  # noqa: SIM905


def spelled_number(number: int, format: str) -> str:
    if format == "none":
        return ""
    if not 0 < number < 1000:
        return str(number)
    if "Counting" in format:  # Chinese, Taiwanese and Japanese
        places = zip(f"{number:03}", ("百", "十", ""), strict=True)
        text = "".join(
            "零" if digit == "0" else "零一二三四五六七八九"[int(digit)] + unit for digit, unit in places
        )
        return re.sub("^一十", "十", text.strip("零"))
    if format.endswith("Letter"):
        text = chr(ord("A") + (number - 1) % 26) * ((number + 25) // 26)
    elif format.endswith("Roman"):
        text = ""
        for letters, worth in zip(_ROMAN[::2], _ROMAN[1::2], strict=True):
            times, number = divmod(number, int(worth))
            text += letters * times
    else:
        return f"{number:02}" if format == "decimalZero" else str(number)
    return text.lower() if format.startswith("lower") else text


def format_like(first: str) -> str:
    """The format whose first number is this, as HTML and OpenDocument name one."""
    names = {
        "a": "lowerLetter",
        "A": "upperLetter",
        "i": "lowerRoman",
        "I": "upperRoman",
        "一": "chineseCounting",
    }
    return names.get(first[:1], "decimal")
