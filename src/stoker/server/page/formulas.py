"""LaTeX formulas in Markdown, and their MathML, which browsers draw with no fonts or scripts of ours."""

import html
import re
from xml.etree import ElementTree

from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

_LONGEST = 2000  # characters
_MOST_LINES = 60
_DEEPEST = 40  # elements
_BODY = f"(.{{1,{_LONGEST}}}?)"
_DISPLAYED = re.compile(rf"\$\${_BODY}\$\$|\\\[{_BODY}\\\]", re.DOTALL)
# Prices and a shell's variables are no formulas: $5 or $10, $HOME/$USER.
_INLINE = re.compile(
    rf"\\\({_BODY}\\\)|(?<![A-Za-z0-9$])\$(?!\s)([^$`\n]{{1,{_LONGEST}}})(?<![\s/\\])\$(?![A-Za-z0-9{{(])"
    rf"|(?<![A-Za-z0-9$])\$ ((?=[^$]{{0,{_LONGEST}}}?[\\^=])[^$`\n\d][^$`\n]{{0,{_LONGEST}}}) \$(?! ?\w*\d)"
)
_ENDS = {"$$": "$$", "\\[": "\\]"}
_ALIGNED = re.compile(r"(?<=\\begin\{)aligned(?=\})|(?<=\\end\{)aligned(?=\})")


def read_formulas(parser: MarkdownIt) -> None:
    parser.inline.ruler.before("escape", "formula", _inline)
    parser.block.ruler.before("fence", "formula", _block, {"alt": ["paragraph", "blockquote", "list"]})


def mathml(latex: str, is_displayed: bool) -> ElementTree.Element | None:
    """None if it cannot be drawn whole. Its text is plain, with no entities."""
    try:
        root = convert_to_element(
            _ALIGNED.sub("align*", latex), display="block" if is_displayed else "inline"
        )
    except Exception:  # the converter has no base class for its errors, and some are Python's own
        return None
    for element in root.iter():
        element.text = html.unescape(element.text or "")
        if re.match(r"\\[A-Za-z]", element.text):  # a command that it does not know
            return None
    level = [root]
    for _ in range(_DEEPEST):
        level = [child for element in level for child in element]
    return None if level else root


def _inline(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] not in "$\\":
        return False
    displayed = _DISPLAYED.match(state.src, state.pos, state.posMax)
    match = displayed or _INLINE.match(state.src, state.pos, state.posMax)
    if match is None or re.fullmatch(r"\\\[\d+\\\]", match[0]):  # an escaped citation
        return False
    if not silent:
        token = state.push("formula", "math", 0)
        token.content, token.markup = next(filter(None, match.groups())), match[0]
        token.meta["is_displayed"] = bool(displayed)
    state.pos = match.end()
    return True


def _block(state: StateBlock, first: int, stop: int, silent: bool) -> bool:
    """Its lines may start with "-" or hold only "=", which would end a paragraph."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()

    if (end := _ENDS.get(line(first))) is None:
        return False
    lines = range(first + 1, min(stop, first + _MOST_LINES))
    last = next((number for number in lines if line(number) in (end, "")), None)
    if last is None or not line(last):
        return False
    if len(latex := "\n".join(map(line, range(first + 1, last)))) > _LONGEST:
        return False
    if not silent:
        token = state.push("formula", "math", 0)
        token.content, token.markup, token.map = latex, f"{line(first)}\n{latex}\n{end}", [first, last + 1]
        token.meta["is_displayed"] = True
        state.line = last + 1
    return True
