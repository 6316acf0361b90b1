"""A statement as it is shown in place of the model's sentence."""

import re

from stoker.library.ask.choosing.statements import ITEM, LONGEST_ANSWER, Statement
from stoker.library.ask.words import is_qualified, words_of
from stoker.library.terms import HAN

_WRAPPED = re.compile(rf"(?m)^(.{{15,}}[{HAN}，、；])\n(?=[{HAN}])")  # a full line of Chinese
_CLAUSE = re.compile(r".+?(?:[，；。！？]|[,;.!?](?=\s)| \| |\Z)", re.DOTALL)
_HEAD = re.compile(r"[^:：]+(?:：|: )")
_LEFT_OUT = "…"


def whole(statement: Statement, asked: set[str]) -> str | None:
    """None if it is too long to be an answer."""
    is_list = any(map(ITEM.match, statement.text.split("\n")[1:]))
    text = statement.text if is_list else _on_one_line(statement.text)
    if statement.is_row:
        text = abridged(text, asked, LONGEST_ANSWER)
    if fences := text.count("```"):  # code keeps its lines
        text = statement.text if fences % 2 == 0 else re.sub(r"```.*", "", statement.text).strip()
    return text if len(text.encode()) <= LONGEST_ANSWER else None


def around(statement: Statement, words: set[str]) -> str | None:
    """Of a long one, as many clauses in a row as fit. None if they lack a word, or may mislead.

    What stands before a colon governs each item after it, so that is kept too.
    """
    text = statement.text
    head = "" if statement.is_row or not (match := _HEAD.match(text)) else match[0]
    clauses = _CLAUSE.findall(text, len(head))
    if not (clauses and words) or "```" in text:
        return None
    counts = [len(words & words_of(each)) for each in clauses]
    first = last = counts.index(max(counts))

    def shown(first: int, last: int) -> str:
        before, after = _LEFT_OUT * (first > 0), _LEFT_OUT * (last < len(clauses) - 1)
        return _on_one_line(head + before + "".join(clauses[first : last + 1]).strip() + after)

    def fits(first: int, last: int) -> bool:
        return first >= 0 and last < len(clauses) and len(shown(first, last).encode()) <= LONGEST_ANSWER

    while fits(first - 1, last) or fits(first, last + 1):
        first -= fits(first - 1, last)
        last += fits(first, last + 1)
    may_mislead = not head and is_qualified("".join(clauses[:first] + clauses[last + 1 :]))
    is_whole = fits(first, last) and words <= words_of(shown(first, last))
    return shown(first, last) if is_whole and not may_mislead else None


def _on_one_line(text: str) -> str:
    return " ".join(_WRAPPED.sub(r"\1", text).lstrip("-*+• ").split())


def abridged(row: str, asked: set[str], most_bytes: int) -> str:
    """A wide row's cells that are closest to the question, in their order. Or all, if it names no column."""
    cells = row.split(" | ")
    nearness = [len(words_of(cell) & asked) for cell in cells]
    kept, room = [], most_bytes
    for place in sorted(range(len(cells)), key=lambda place: (place > 0, -nearness[place])):
        if (room := room - len(f"{cells[place]} | ".encode())) < 0:
            break
        kept.append(place)
    names = (words_of(cells[place].rpartition(": ")[0]) for place in kept[1:])
    is_clear = len(kept) < len(cells) and any(name and name <= asked for name in names)
    return " | ".join(cells[place] for place in sorted(kept)) if is_clear else row
