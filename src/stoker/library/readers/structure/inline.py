"""What type says by its form: raised text, symbol fonts and ticks."""

import re

# Around a superscript. Unicode keeps these for a program's own use.
_UP, _DOWN = "\ufdd2", "\ufdd3"
_RAISED = re.compile(f"{_UP}([^{_UP}{_DOWN}]*){_DOWN}")
_BASE = re.compile(
    r"(?:(?P<money>[$€£¥￥] ?)?(?P<number>\d[\d.,]*)|(?P<word>[A-Za-zα-ω]+)|(?P<bracket>\)))\Z"
)
_MARK = re.compile(r"[\[(]?\d{1,3}(?:[,–-] ?\d{1,3})*[\])]?")
_POWERS = str.maketrans("23", "²³")

# Adobe's Symbol encoding, from 0x20 and from 0xA0.
_SYMBOL = dict(
    enumerate(
        " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼",
        0x20,
    )
) | dict(enumerate("€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…|—↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑", 0xA0))
_WINGDINGS = {
    **dict.fromkeys((0x6F, 0x70, 0x71, 0x72, 0xA8), "☐"),
    0x78: "☒",
    0xFD: "☒",
    0xFE: "☑",
    0xFB: "✗",
    0xFC: "✓",
    0x6C: "●",
    0x6E: "■",
    0xA1: "○",
    0xA4: "◉",
    0xDF: "←",
    0xE0: "→",
    0xE1: "↑",
    0xE2: "↓",
    0xE7: "←",
    0xE8: "→",
    0x4A: "☺",
    0x4C: "☹",
    0x28: "☎",
    **dict(enumerate("①②③④⑤⑥⑦⑧⑨⑩", 0x81)),
}
_WINGDINGS_2 = {0x4F: "✗", 0x50: "✓", 0x52: "☑", 0x2A: "☐", 0xA3: "☐"} | dict.fromkeys(
    (0x51, 0x53, 0x54), "☒"
)
_FONTS = {
    "symbol": _SYMBOL,
    "symbolmt": _SYMBOL,
    "wingdings": _WINGDINGS,
    "wingdings2": _WINGDINGS_2,
    "wingdings3": {},
    "webdings": {0x61: "✓", 0x72: "✗", 0x63: "☐"},
}
# Where the font is not known: Symbol, but for the codes that are far more often ticks or bullets.
_UNKNOWN = _SYMBOL | {code: _WINGDINGS.get(code, "•") for code in (0xA7, 0xA8, 0xD8, 0xFB, 0xFC, 0xFD, 0xFE)}
_PRIVATE = re.compile("[\uf020-\uf0ff]")


def raised(text: str) -> str:
    """Marked for `settled`, which needs to see what stands before it."""
    return f"{_UP}{text}{_DOWN}" if text.strip() else text


def settled(text: str) -> str:
    """Exponents get carets, and notes' numbers go."""
    if _UP not in text:
        return text

    def written(match: re.Match[str]) -> str:
        before, after = (
            match.string[max(match.start() - 30, 0) : match.start()],
            match.string[match.end() :][:1],
        )
        mark = match[1].strip()
        return match[1].replace(mark, _written(before, mark, after), 1)

    text = _RAISED.sub(written, text.replace(_DOWN + _UP, ""))
    return text.replace(_UP, "").replace(_DOWN, "")


def _written(before: str, mark: str, after: str) -> str:
    base = _BASE.search(before)
    if not before.strip() or before[-1].isspace():  # a note's own number, or an isotope's
        return f"{mark} " if after.isalnum() and not before.strip() else mark
    number = base["number"] if base else None
    if _MARK.fullmatch(mark):
        is_power = mark.isdecimal() and (mark != "1" or number == "10")
        if (
            not base
            or not is_power
            or base["money"]
            or (number and not re.fullmatch(r"\d{1,3}|\d\.\d+", number))
        ):
            return " " * (after.isalnum() and after.isascii())
        if word := base["word"]:
            return "" if len(word) > 2 else mark.translate(_POWERS) if mark in "23" else f"^{mark}"
        return f"^{mark}"
    is_exponent = re.fullmatch(r"[-−–+]?[\d.]+|[-−]?[a-z]|\w+[-−+/]\w+", mark) and mark not in ("e", "o")
    if base and is_exponent:
        return f"^({mark})" if re.search(r"\w[-−+/]", mark) else f"^{mark}"
    return mark


def is_symbol_font(font: str) -> bool:
    return _key(font) in _FONTS


def _key(font: str) -> str:
    return re.sub(r"^\w{6}\+|[-,].*|[\s'\"]", "", font).lower()


def in_font(text: str, font: str = "") -> str:
    """The characters that a symbol font draws for these, as Unicode has them."""
    if (table := _FONTS.get(_key(font)) if font else None) is None:
        return _PRIVATE.sub(lambda match: _UNKNOWN.get(ord(match[0]) & 0xFF, ""), text)
    return re.sub("[!-~\xa1-\xff\uf020-\uf0ff]", lambda match: table.get(ord(match[0]) & 0xFF, "•"), text)


def box(is_ticked: bool) -> str:
    return "☒ " if is_ticked else "☐ "
