"""What a Word paragraph takes from its style: its level as a heading, its automatic number and its look."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from stoker.library.readers.archive import Element
from stoker.library.readers.structure import inline
from stoker.library.readers.structure.numbering import spelled_number

_HEADING = re.compile(r"(?:heading|标题|標題) ?([1-9])", re.IGNORECASE)
_LONGEST_CHAIN = 20


def attribute(element: Element, name: str) -> str:
    """Word's attributes share their element's namespace, of which there are two."""
    return "" if element is None else str(element.get(element.tag.partition("}")[0] + "}" + name, ""))


def setting(parent: Element, name: str) -> str:
    return "" if parent is None else attribute(parent.find("{*}" + name), "val")


def is_on(parent: Element, name: str) -> bool:
    return (
        parent is not None
        and parent.find("{*}" + name) is not None
        and setting(parent, name) not in ("0", "false", "off")
    )


def whole_number(text: str, default: int) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,6}", text) else default


class Look(NamedTuple):
    is_void: bool = False  # hidden, or struck out
    is_raised: bool = False
    font: str = ""


def _changed(look: Look, settings: Element) -> Look:
    for child in () if settings is None else settings:
        name = child.tag.rpartition("}")[2]
        if name in ("vanish", "strike", "dstrike"):
            look = look._replace(
                is_void=any(is_on(settings, each) for each in ("vanish", "strike", "dstrike"))
            )
        elif name == "vertAlign":
            look = look._replace(is_raised=attribute(child, "val") == "superscript")
        elif name == "rFonts":
            look = look._replace(font=attribute(child, "ascii") or look.font)
    return look


class Styles:
    def __init__(self, styles: Element, numbering: Element) -> None:
        self._styles = _by_attribute(styles, "style", "styleId")
        self._lists = _by_attribute(numbering, "num", "numId")
        self._schemes = _by_attribute(numbering, "abstractNum", "abstractNumId")
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)  # by scheme and depth
        self._started: set[tuple[str, int]] = set()
        self._looks: dict[tuple[str, str], Look] = {}  # by the styles of a paragraph and a run

    def name(self, paragraph: Element) -> str:
        style = setting(paragraph.find("{*}pPr"), "pStyle")
        return (setting(self._styles.get(style), "name") or style).lower()

    def level(self, paragraph: Element) -> int | None:
        for holder in self._lineage(paragraph):
            if named := _HEADING.fullmatch(setting(holder, "name")):
                return int(named[1])
            if outline := setting(holder.find("{*}pPr"), "outlineLvl"):
                return level + 1 if (level := whole_number(outline, 9)) < 9 else None
        return None

    def look(self, run: Element, paragraph: Element) -> Look:
        settings = run.find("{*}rPr")
        names = setting(paragraph.find("{*}pPr"), "pStyle"), setting(settings, "rStyle")
        if names not in self._looks:
            styles = (style for name in names for style in reversed(list(self._chain(name))))
            self._looks[names] = functools.reduce(
                _changed, (style.find("{*}rPr") for style in styles), Look()
            )
        return _changed(self._looks[names], settings)

    def starts_page(self, paragraph: Element) -> bool:
        return any(is_on(holder.find("{*}pPr"), "pageBreakBefore") for holder in self._lineage(paragraph))

    def next_number(self, paragraph: Element) -> str | None:
        """Such as "2.1" or "第三条", which the file holds only as a rule. Ask once for each paragraph."""
        found = [holder.find("{*}pPr/{*}numPr") for holder in self._lineage(paragraph)]
        list_id, depth_text = (
            next(filter(None, (setting(f, key) for f in found)), "") for key in ("numId", "ilvl")
        )
        if (instance := self._lists.get(list_id)) is None:
            return None
        scheme, depth = setting(instance, "abstractNumId"), whole_number(depth_text, 0)
        rules = _by_attribute(self._schemes.get(scheme), "lvl", "ilvl")
        override = _by_attribute(instance, "lvlOverride", "ilvl").get(str(depth))
        rules |= _by_attribute(override, "lvl", "ilvl")
        rule: Element = rules.get(str(depth))
        counts = self._counts[scheme]
        if rule is not None and setting(rule, "numFmt") == "bullet":
            sign = inline.in_font(setting(rule, "lvlText"), _changed(Look(), rule.find("{*}rPr")).font)
            return sign if sign in ("☐", "☑", "☒", "✗") else "•"
        counts[depth] = counts[depth] + 1 if depth in counts else whole_number(setting(rule, "start"), 1)
        if (list_id, depth) not in self._started:
            self._started.add((list_id, depth))
            counts[depth] = whole_number(setting(override, "startOverride"), counts[depth])
        for deeper in range(depth + 1, 9):
            counts.pop(deeper, None)

        def spelled(match: re.Match[str]) -> str:
            place = int(match[1]) - 1
            format = "decimal" if is_on(rule, "isLgl") else setting(rules.get(str(place)), "numFmt")
            return spelled_number(
                counts.setdefault(place, whole_number(setting(rules.get(str(place)), "start"), 1)), format
            )

        return re.sub(r"%([1-9])", spelled, setting(rule, "lvlText")[:100]).strip()

    def _lineage(self, paragraph: Element) -> Iterator[Element]:
        yield paragraph
        yield from self._chain(setting(paragraph.find("{*}pPr"), "pStyle"))

    def _chain(self, name: str) -> Iterator[Element]:
        for _ in range(_LONGEST_CHAIN):
            if (style := self._styles.get(name)) is None:
                return
            yield style
            name = setting(style, "basedOn")


def _by_attribute(parent: Element, tag: str, key: str) -> dict[str, Element]:
    return {} if parent is None else {attribute(child, key): child for child in parent.iterfind("{*}" + tag)}
