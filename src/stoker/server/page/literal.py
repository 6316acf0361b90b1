"""Markdown's marks where they are part of a value, as in 2*3*4, and where Chinese leaves no spaces."""

import re
from itertools import groupby, zip_longest

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit, getLine, table
from markdown_it.rules_inline import StateInline, emphasis, escape

_WIDE = re.compile("[\u2018-\u201d\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")
_OPERAND_END, _OPERAND_START = re.compile(r"[\w)\]%]"), re.compile(r"[\w(\[]")
_DUNDER = re.compile(r"__(?![A-Z][a-z]+__)[A-Za-z][A-Za-z0-9_]{0,60}?__(?![^\W_])")  # but __Bold__ is bold
# Stars that stand for anything, each matched at its first star.
_WILDCARD = re.compile(
    r"""(?<=[(\[{])\*+(?=[)\]},])"""  # COUNT(*)
    r"""|(?<=(["']))\*+(?=\1(?!\w))"""  # "*"
    r"|(?<=/)\*(?!\*|\w)|(?<=/)\*\*(?=/)"  # src/*.js and src/**/a
    r"|\*\*/(?:[\w.-]{1,80}/){0,8}[\w.-]{0,80}(?<=[/_.-])\*+"  # **/*.py and **/build/**
    r"|(?<![\w*])\*\.\*|\*(?=\.[a-z0-9{])"  # *.* and test_*.py
)
_NEVER_FIRST = tuple(")]},;")  # in an emphasis, so the stars of `a.*, b.*` open none
_SPAN = re.compile(
    r"`[^`]{1,500}`|\$[^\s$|][^$]{0,500}(?<![\s|])\$(?!\d)|\$\|[^$]{1,500}\$"
)  # code, formulas
_REACH = 260  # characters each way: Windows' longest usual path
_PATH = re.compile(r"\\\\|\b[A-Za-z]:\\|\\[^\W_]")


def keep_values(parser: MarkdownIt) -> None:
    parser.inline.ruler.at("emphasis", _emphasis)
    parser.inline.ruler.at("escape", _escape)
    parser.block.ruler.at("table", _table, {"alt": ["paragraph", "reference"]})


def _emphasis(state: StateInline, silent: bool) -> bool:
    start, known = state.pos, len(state.delimiters)
    if name := _DUNDER.match(state.src, start, state.posMax) or _WILDCARD.match(
        state.src, start, state.posMax
    ):
        return _as_text(state, name.end(), silent)
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[max(start - 1, 0) : start] or " ", state.src[state.pos : state.pos + 1] or " "
    is_star, is_double = state.src[start] == "*", state.pos - start > 1
    for mark in state.delimiters[known:]:
        if is_star and is_double and _WIDE.search(before + after):
            mark.open, mark.close = not after.isspace(), not before.isspace()
        elif _OPERAND_END.match(before) and _OPERAND_START.match(after):
            mark.open, mark.close = False, mark.close and is_double
        elif is_star and is_double and before == ":":  # **Note:**this
            mark.close = True
        mark.open &= after not in _NEVER_FIRST
    return True


def _escape(state: StateInline, silent: bool) -> bool:
    """In a word such as \\\\nas01\\_backup, no backslash is an escape."""
    start = state.pos
    if state.src[start] != "\\":
        return False
    word = re.split(r"\s", state.src[max(start - _REACH, 0) : start])[-1]
    word += re.split(r"\s", state.src[start : start + _REACH], maxsplit=1)[0]
    if _PATH.search(word) or state.src[start + 1 : start + 2] not in tuple("*_`#|$~>\n"):
        return _as_text(state, start + 1, silent)
    return escape(state, silent)


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The parser splits a row inside code too, and drops the cells that are then too many."""
    known = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    cells = (token for token in state.tokens[known:] if token.type == "inline")
    for line, group in groupby(cells, lambda cell: cell.map[0] if cell.map else start):
        row, text = list(group), getLine(state, line).strip()
        if len(_cells(text)) != len(row):
            texts = _cells(_SPAN.sub(lambda span: re.sub(r"(?<!\\)\|", r"\\|", span[0]), text))
            texts[len(row) - 1 :] = ["|".join(texts[len(row) - 1 :])]
            for cell, content in zip_longest(row, texts):
                cell.content = (content or "").strip()
    return True


def _cells(row: str) -> list[str]:
    cells = escapedSplit(row)
    return cells[not cells[0] : len(cells) - (not cells[-1])]


def _as_text(state: StateInline, end: int, silent: bool) -> bool:
    if not silent:
        state.pending += state.src[state.pos : end]
    state.pos = end
    return True
