"""A CSV file or a workbook's sheet: tables one under or beside the other, among titles and notes."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from stoker.library.document import Part
from stoker.library.readers.source import too_large
from stoker.library.readers.structure import tables
from stoker.library.readers.structure.outline import Draft
from stoker.library.readers.structure.tables import ABOVE, LEFT, Fields, is_filled
from stoker.system.rows import ROWS_SAMPLED
from stoker.system.text import MAX_BYTES

_TITLE_NAMES = ("title", "heading", "chapter", "标题", "標題", "章节", "章節")
_UNNAMED = re.compile(r"(?i)(?:sheet|tabelle|feuil|hoja|工作表) ?\d*")


class Row(NamedTuple):
    first: int  # its number, or its first line
    last: int
    cells: Sequence[str]


def record(fields: Fields, lines: tuple[int, int] | None, title: str = "") -> Draft:
    """A row that stands alone, under its own title if it has one."""
    title = next((value for name, value in fields if name.lower() in _TITLE_NAMES), title)
    return Draft(tables.row_text(fields), "record", level=2, title=title, lines=lines)


def sheet_drafts(path: Path, rows: Sequence[Row], sheet: str | None = None) -> Iterator[Draft]:
    """A record for each row that holds anything. Without a `sheet`, the rows' numbers are lines."""
    yield Draft("", level=1, title="" if sheet is None or _UNNAMED.fullmatch(sheet) else sheet)
    size = 0
    for side in _sides([row for row in rows if any(map(is_filled, row.cells))]):
        for table in _tables(side):
            for row, fields, title in _records(table):
                draft = record(fields, row[:2] if sheet is None else None, title)
                if sheet is not None:
                    draft.part = Part(sheet=sheet, rows=row[:2])
                if (size := size + len(draft.text)) > 4 * MAX_BYTES:
                    raise too_large(path, f"{4 * MAX_BYTES >> 20} MiB with its columns' names on every row")
                yield draft


def _sides(rows: list[Row]) -> Iterator[list[Row]]:
    """Cut at each empty column that a table with its own column of labels follows."""
    used = {column for row in rows for column, cell in enumerate(row.cells) if cell}
    sample = [row.cells for row in rows[:ROWS_SAMPLED]]
    edges = [min(used, default=0)]
    for column in sorted(used):
        is_apart = column - 1 not in used and column + 1 in used and column > edges[-1] + 2
        if is_apart and tables.column_kind(sample, column) == "text":
            heights = [sum(any(row.cells[at : at + 1]) for row in rows) for at in (edges[-1], column)]
            kinds = {tables.column_kind(sample, at) for at in (column - 2, column + 1)}
            if len(edges) < 20 and (heights[0] != heights[1] or "text" not in kinds):
                edges.append(column)
    if edges == [0]:
        yield rows
        return
    for start, stop in itertools.pairwise([*edges, None]):
        cut = (row._replace(cells=row.cells[start:stop]) for row in rows)
        yield [row for row in cut if any(map(is_filled, row.cells))]


def _tables(rows: list[Row]) -> Iterator[list[Row]]:
    """After a blank row, another table starts only where its header tells that it is one."""
    gaps = [place for place in range(1, len(rows)) if rows[place].first > rows[place - 1].last + 1]
    start = titles = 0  # `titles` is where the lone cells before this run began
    for first, stop in itertools.pairwise([0, *gaps, len(rows)]):
        run = [row.cells for row in rows[first : min(stop, first + ROWS_SAMPLED)]]
        lone = sum(1 for _ in itertools.takewhile(lambda cells: _count(cells) < 2, run))
        if lone == stop - first:
            continue
        before = [row.cells for row in rows[max(start + 1, titles - 20) : titles]]
        if before and _is_new(run[lone:], before):
            yield rows[start:titles]
            start = titles
        titles = stop
    yield rows[start:]


def _is_new(run: tables.Grid, before: tables.Grid) -> bool:
    if len(run) < 2 or not tables.is_header(run[0], run[1:]):
        return False
    if tables.names_figures(run[0], run[tables.header_depth(run) :]):
        return True
    old, new = (
        [tables.column_kind(rows, column) for column in range(max(map(len, rows)))] for rows in (before, run)
    )
    pairs = list(itertools.zip_longest(old, new, fillvalue=""))
    if any(was not in ("", "text") and now == "text" for was, now in pairs):
        return True
    return (
        any(bool(was) != bool(now) for was, now in pairs)
        and len({_count(row) for row in (*before, run[0])}) == 2
    )


def _count(cells: Sequence[str]) -> int:
    return sum(map(is_filled, cells))


def _records(rows: list[Row]) -> Iterator[tuple[Row, Fields, str]]:
    """Each with the table's title."""
    start, stop = _header_span(rows)
    cells = [row.cells for row in rows]
    header = cells[start:stop]
    lone = (next(filter(is_filled, row)) for row in cells[:start] if _count(row) == 1)
    title = " ".join(itertools.islice((text for text in lone if len(text) < 100), 3))
    notes = tables.named_rows((), cells[:start])
    yield from ((row, fields, "") for row, fields in zip(rows, notes, strict=False))
    for row, fields in zip(rows[stop:], tables.body_fields(header, cells[stop:]), strict=True):
        yield row, fields, title


def _header_span(rows: list[Row]) -> tuple[int, int]:
    """It holds the first row that fills most columns, if that has names. Titles may stand above it."""
    cells = [row.cells for row in rows[: 2 * ROWS_SAMPLED]]
    filled = [_count(row) for row in cells[:ROWS_SAMPLED]]
    if len(filled) < 2 or (usual := sorted(filled)[len(filled) * 3 // 4]) < 2:
        return 0, 0
    place = next(place for place, count in enumerate(filled) if 2 * count > usual)
    full = next(place for place, count in enumerate(filled) if count >= usual)
    # Notes such as "Prepared by, Ann" are narrower than the table, and a blank row follows them.
    if full > place and rows[full].first > rows[full - 1].last + 1:
        are_notes = not any(any(row[usual - 1 :]) for row in cells[:full])
        place = full if are_notes and tables.is_header(cells[full], cells[full + 1 :]) else place
    for top in range(max(place - 3, 0), place):
        spans = any(map(is_filled, cells[top][1:])) and (filled[top] > 1 or LEFT in cells[top])
        is_near = rows[place].first - rows[top].last == place - top
        is_note = (
            cells[top][0] and filled[top] == 2 and is_filled(cells[top][1]) and ABOVE not in cells[top + 1]
        )
        if spans and is_near and not is_note and top + (depth := tables.header_depth(cells[top:])) > place:
            return top, top + depth
    if place + 1 < len(rows) and tables.is_header(cells[place], cells[place + 1 :]):
        return place, place + tables.header_depth(cells[place:])
    return 0, 0
