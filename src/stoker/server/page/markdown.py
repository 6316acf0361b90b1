"""Markdown as a tree of a few harmless elements. No HTML is ever written, so none can be injected."""

import re
from typing import TypedDict
from xml.etree import ElementTree

from markdown_it import MarkdownIt
from markdown_it.token import Token

from stoker.server.page.colouring import coloured
from stoker.server.page.formulas import mathml, read_formulas
from stoker.server.page.literal import keep_values

_DEEPEST = 24  # elements; what lies deeper keeps its text
_LINE_START = re.compile(r"\A|\r\n?|\n")
_SAFE_ADDRESS = re.compile(r"https?://|mailto:", re.IGNORECASE)


class Element(TypedDict):
    tag: str
    attributes: dict[str, str]
    children: list["Element | str"]


class Rendering(TypedDict):
    settled: list[Element | str]  # blocks that more text cannot change
    open: list[Element | str]
    rest: str  # the source of `open`, to be sent again with what follows it


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """A link that fails is shown as it was written."""
        return bool(_SAFE_ADDRESS.match(url))


# Entities and references would hide text, and `[1]` is a citation. Without its rule, an image is a link.
_PARSER = _Parser("commonmark", {"html": False, "maxNesting": _DEEPEST}).enable(["strikethrough", "table"])
_PARSER.disable(["entity", "image", "reference"])
_PARSER.use(keep_values).use(read_formulas)


def render(text: str, finished: bool) -> Rendering:
    """A stream sends only its unsettled end, so that a long reply costs no more per token than a short."""
    if finished:
        return {"settled": _tree(_parsed(text), colour=True), "open": [], "rest": ""}
    # A line that has only begun can pass for a new block, as "2" does before it becomes "2.".
    line_starts = [match.end() for match in _LINE_START.finditer(text)]
    tokens = _parsed(text)
    block_starts = [
        (place, token.map[0])
        for place, token in enumerate(tokens)
        if token.level == 0 and token.map and token.map[0] < len(line_starts) - 1
    ]
    place, line = block_starts[-1] if block_starts else (0, 0)
    return {
        "settled": _tree(tokens[:place], colour=True),
        "open": _tree(tokens[place:], colour=False),
        "rest": text[line_starts[line] :],
    }


def _parsed(text: str) -> list[Token]:
    """The parser drops blocks that lie too deep, so such a text is shown as it was written."""
    tokens = _PARSER.parse(text)
    deep = any(token.level >= _DEEPEST - 1 and token.nesting > 0 for token in tokens)
    return [Token("code_block", "code", 0, content=text)] if deep else tokens


def _tree(tokens: list[Token], colour: bool) -> list[Element | str]:
    stack: list[list[Element | str]] = [[]]
    for token in (part for whole in tokens for part in whole.children or [whole]):
        if token.hidden:  # the paragraphs of a tight list
            continue
        if token.nesting < 0:
            stack.pop()
        elif token.nesting == 0:
            stack[-1].append(_leaf(token, colour))
        elif len(stack) > _DEEPEST:
            stack.append(stack[-1])
        else:
            opened = _element(token.tag, [], **_attributes(token))
            stack[-1].append(opened)
            stack.append(opened["children"])
    return stack[0]


def _leaf(token: Token, colour: bool) -> Element | str:
    match token.type:
        case "fence" | "code_block":
            language = next(iter(token.info.split()), "")
            code = token.content.removesuffix("\n")
            runs = coloured(code, language) if colour else [("", code)]
            spans = [_element("span", [run], role=role) if role else run for role, run in runs]
            return _element("pre", spans, language=language)
        case "formula":
            formula = mathml(token.content, token.meta["is_displayed"])
            return token.markup if formula is None else _copied(formula, title=token.content.strip())
        case "code_inline":
            return _element("code", [token.content])
        case "softbreak" | "hardbreak" | "hr":  # a poem keeps its lines
            return _element(token.tag, [])
    return token.content


def _copied(element: ElementTree.Element, **attributes: str) -> Element:
    children: list[Element | str] = [element.text] if element.text else []
    return _element(element.tag, [*children, *map(_copied, element)], **element.attrib | attributes)


def _attributes(token: Token) -> dict[str, str]:
    attributes = {name: str(value) for name, value in token.attrs.items()}
    if style := attributes.pop("style", None):
        attributes["align"] = style.removeprefix("text-align:")
    return attributes


def _element(tag: str, children: list[Element | str], **attributes: str) -> Element:
    return {"tag": tag, "attributes": attributes, "children": children}
