"""Formulas in one line, as people type them: (a+b)/2, x^2, √(y). They come as MathML or as Office's OMML."""

import itertools
import re

from stoker.library.readers.archive import Element, local_name

_SHAPES = {  # MathML's elements, whose parts are known by their order
    "mfrac": "{}/{}",
    "msup": "{}^{}",
    "msub": "{}_{}",
    "msubsup": "{}_{}^{}",
    "munder": "{}_{}",
    "munderover": "{}_{}^{}",
    "mroot": "{}^(1/{})",
}
_OFFICE_SHAPES = {  # OMML's, whose parts have names
    "f": ("{}/{}", "num", "den"),
    "sSup": ("{}^{}", "e", "sup"),
    "sSub": ("{}_{}", "e", "sub"),
    "sSubSup": ("{}_{}^{}", "e", "sub", "sup"),
    "limLow": ("{}_{}", "e", "lim"),
    "limUpp": ("{}^{}", "e", "lim"),
    "func": ("{} {}", "fName", "e"),
}
_JOINTS = {"mtable": "; ", "mtr": ", ", "m": "; ", "mr": ", ", "eqArr": "; ", "oMathPara": "; "}
_DEEPEST = 100


def linear(element: Element, depth: int = 0) -> str:
    if element is None:
        return ""
    name = local_name(element)
    if name in ("annotation", "annotation-xml", "mphantom", "del") or name.endswith("Pr"):
        return ""
    if not len(element) or depth > _DEEPEST:
        return re.sub("[\u2061-\u2064\u200b]", "", "".join(element.itertext()).strip())

    def part(name: str) -> str:
        return _grouped(linear(element.find("{*}" + name), depth + 1))

    if name in _OFFICE_SHAPES:
        shape, *names = _OFFICE_SHAPES[name]
        return shape.format(*map(part, names))
    if name == "rad":
        return f"{part('e')}^(1/{degree})" if (degree := part("deg")) else f"√{part('e')}"
    if name == "nary":
        limits = "".join(sign + text for sign, text in (("_", part("sub")), ("^", part("sup"))) if text)
        return f"{_sign(element, 'chr', '∫')}{limits} {part('e')}"
    parts = [text for child in element if (text := linear(child, depth + 1))]
    if name == "d":
        inner = _sign(element, "sepChr", "|").join(parts)
        return _sign(element, "begChr", "(") + inner + _sign(element, "endChr", ")")
    if name == "mfenced":
        return f"{element.get('open', '(')}{', '.join(parts)}{element.get('close', ')')}"
    if name == "msqrt":
        return "√" + _grouped("".join(parts))
    if name in _SHAPES and len(parts) == _SHAPES[name].count("{}"):
        return _SHAPES[name].format(*map(_grouped, parts))
    # A space keeps 1 and 1/2 from reading as 11/2, and x^2 and y as x^2y.
    joint = _JOINTS.get(name, "")
    text = "".join(parts[:1])
    for before, after in itertools.pairwise(parts):
        is_close = before[-1].isalnum() and after[0].isalnum() and re.search("[/^_]", before + after)
        text += (joint or " " * bool(is_close)) + after
    return text


def _grouped(text: str) -> str:
    return text if re.fullmatch(r".?|[\d.]+|[^\W\d]+|\([^()]*\)", text) else f"({text})"


def _sign(element: Element, name: str, default: str) -> str:
    setting = element.find("*/{*}" + name)
    return default if setting is None else str(next(iter(setting.attrib.values()), default))
