"""Rows as text that can be understood alone: "column: value | column: value"."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from stoker.library.readers.structure.outline import Draft

_LONGEST_NAME = 120
_TITLE_NAMES = ("title", "heading", "chapter", "标题", "標題", "章节", "章節")
_NUMBER = re.compile(r"[-+$€£¥]?\d[\d.,:/ %-]*")
_YEAR = re.compile(r"(?:19|20)\d\d")


def row_text(fields: Iterable[tuple[str, str]]) -> str:
    return " | ".join(
        f"{name}: {value}" if name else value for name, value in fields if value.strip()
    ).strip()


def record(fields: Sequence[tuple[str, str]], lines: tuple[int, int]) -> Draft:
    """A row that stands alone, under its own title if it has one."""
    title = next((value for name, value in fields if name.lower() in _TITLE_NAMES), "")
    return Draft(row_text(fields), "record", level=1, title=title, lines=lines)


def named(header: Sequence[str], row: Sequence[str]) -> list[tuple[str, str]]:
    return list(zip(itertools.chain(header, itertools.repeat("")), row, strict=False))


def is_header(row: Sequence[str]) -> bool:
    """Names are short, and neither sentences nor numbers other than years."""
    return not any(
        len(cell) > _LONGEST_NAME
        or cell.endswith("。")
        or (cell.endswith(".") and (cell.count(" ") > 2 or (cell[0].islower() and " " in cell)))
        or (_NUMBER.fullmatch(cell) and not _YEAR.fullmatch(cell))
        for cell in row
    )


def table_drafts(rows: Sequence[Sequence[str]], *, has_header: bool) -> Iterator[Draft]:
    """One for each row. Unless it is marked, a table of two columns is taken for names and their values."""
    first = rows[0] if rows else ()
    header = first if (has_header or (len(first) > 2 and all(first[1:]))) and is_header(first) else ()
    for place, row in enumerate(rows):
        yield Draft(
            row_text(named(header if place and len(row) == len(header) else (), row)), "item", gap="\n"
        )
