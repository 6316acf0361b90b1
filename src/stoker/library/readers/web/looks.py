"""What a browser shows of a page, where that is not the text between its tags."""

import re
from collections import defaultdict

from stoker.library.readers.archive import Element, local_name
from stoker.library.readers.structure import formulas, inline
from stoker.library.readers.structure.numbering import format_like, spelled_number

LINE_MARK = re.compile("\ufdd0([0-9]{1,9})\ufdd1")  # Unicode keeps these two for a program's own use
NUMBER = "data-stoker-number"
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_UNSEEN = {"title", "script", "style", "noscript", "template", "svg", "iframe", "datalist", "rt", "rp", "nav"}
_NAVIGATION = {
    *("navigation", "nav", "navbar", "navheader", "navfooter", "breadcrumb", "breadcrumbs", "headerlink"),
    *("mw-editsection", "doc-toc"),
}
_SECOND_COPIES = {"katex-html", "MathJax_Preview"}  # of a formula
_TYPED_INPUTS = ("text", "number", "date", "time", "email", "tel", "url")
_CLASS_RULE = re.compile(r"\s*\w*\.([\w-]+)\s*")


def write_out(root: Element) -> None:
    """Puts formulas, ticks, choices, raised text and symbols into the text, and takes struck text out."""
    classes = _class_styles(root)
    for element in reversed(list(root.iter())):  # children first
        tag, names = local_name(element), element.get("class", "").split()
        style = ";".join([*(classes.get(name, "") for name in names), element.get("style", "")]).lower()
        if tag in ("del", "s", "strike") or "line-through" in style:
            for inner in element.iter():  # its cells and rows keep their places
                inner.text, inner.tail = None, inner.tail if inner is element else None
        elif tag == "math":
            _replace(element, formulas.linear(_without_marks(element)))
        elif tag == "script" and element.get("type", "").startswith("math/tex"):
            _replace(element, element.text or "")
        elif tag == "img" and (
            any("math" in name for name in names) or len(element.get("alt", "")) in (1, 2)
        ):
            _replace(element, element.get("alt", ""))  # a formula, or a sign such as a tick
        elif tag in ("input", "select"):
            _replace(element, _value(element))
        elif tag == "ol" and not re.search(r"list-style[\w-]*: ?none", style):
            _number(element)
        elif tag == "sup" or re.search(r"vertical-align: ?super", style):
            _replace(element, inline.raised(_text(element)))
        elif inline.is_symbol_font(font := element.get("face") or _family(style)):
            _replace(element, inline.in_font(_text(element), font))


def _class_styles(root: Element) -> dict[str, str]:
    """From the rules for a bare class, by which word processors strike and raise."""
    styles: dict[str, str] = defaultdict(str)
    for sheet in root.iter("style"):
        for rule in (sheet.text or "").split("}"):
            selectors, _, body = rule.rpartition("{")
            for selector in selectors.split(",") if "line-through" in body or "super" in body else ():
                if match := _CLASS_RULE.fullmatch(selector):
                    styles[match[1]] = body[:1000]
    return styles


def _family(style: str) -> str:
    return match[1] if (match := re.search(r"(?<![\w-])font-family:([^;]*)", style)) else ""


def _text(element: Element) -> str:
    return "".join(_without_marks(element).itertext())


def _without_marks(element: Element) -> Element:
    for inner in element.iter():
        inner.text = inner.text and _legal(LINE_MARK.sub("", inner.text))
        if inner is not element:
            inner.tail = inner.tail and _legal(LINE_MARK.sub("", inner.tail))
    return element


def _legal(text: str) -> str:
    """The parser lets control characters through, but they cannot be set."""
    return re.sub("[\0-\x08\x0b-\x1f\ufffe\uffff]", " ", text)


def _replace(element: Element, text: str) -> None:
    element[:] = []
    element.tag, element.text = "span" if element.tag == "script" else element.tag, _legal(text)


def _value(field: Element) -> str:
    kind = field.get("type", "text").lower()
    if field.tag == "select":
        chosen = (option for option in field.iter("option") if option.get("selected") is not None)
        return f" {', '.join(_text(option).strip() for option in chosen)} "
    if kind in ("checkbox", "radio"):
        return inline.box(field.get("checked") is not None)
    return f" {field.get('value', '')} " if kind in _TYPED_INPUTS else ""


def _number(listing: Element) -> None:
    items = listing.findall("li")
    step = 1 if listing.get("reversed") is None else -1
    number = _integer(listing.get("start"), 1 if step > 0 else len(items))
    for item in items:
        number = _integer(item.get("value"), number)
        item.set(NUMBER, f"{spelled_number(number, format_like(listing.get('type', '')))}.")
        number += step


def _integer(text: str | None, default: int) -> int:
    return int(text) if text and re.fullmatch("-?[0-9]{1,9}", text) else default


def is_unseen(element: Element) -> bool:
    if element.tag in _UNSEEN:  # a nav that lacks its end tag holds the whole page
        return element.tag != "nav" or element.find(".//main") is None
    if not element.attrib or element.tag in ("html", "body"):
        return False
    names = f"{element.get('role', '')} {element.get('class', '')} {element.get('id', '')}".split()
    return (
        element.get("hidden") not in (None, "until-found")
        or "display:none" in element.get("style", "").replace(" ", "").lower()
        or not _SECOND_COPIES.isdisjoint(names)
        or (not _NAVIGATION.isdisjoint(names) and _holds_no_prose(element))
    )


def _holds_no_prose(element: Element) -> bool:
    """A chapter of a manual may be called "navigation" too."""
    if element.tag == "a" or element.get("role") == "navigation":
        return True
    return element.tag not in _HEADINGS and next(element.iter("p", *_HEADINGS), None) is None
