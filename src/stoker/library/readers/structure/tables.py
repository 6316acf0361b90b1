"""The one model of a table, and its rows as text that stands alone: "column: value | column: value".

A table is a grid of strings. A merged cell has its text in its first slot, and LEFT or ABOVE in the others.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from stoker.library.readers.source import MAX_CELLS, TooManyCells
from stoker.library.readers.structure.outline import Draft

LEFT, ABOVE = "\ufdd4", "\ufdd5"  # Unicode keeps these for a program's own use
WIDEST_SPAN = 1000  # as in HTML
_LONGEST_NAME = 120
_LONGEST_REPEAT = 200  # of a merged cell's text, in each further row
_DEEPEST_HEADER = 4
_SAMPLED = 20  # rows, by which a column's kind is judged
_KINDS = re.compile(
    r"(?P<year>(?:19|20)\d\d)"
    r"|(?P<date>\d{4}[-/年]\d\d?(?:[-/月]\d\d?)?[月日]?(?:[ T][\d:]+)?"
    r"|\d{4}\.\d\d?\.\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})"
    r"|(?P<number>[-+−–(]? ?[$€£¥￥]? ?[-−(]?\.?\d[\d.,:/ -]*(?:[eE][-+]?\d+)?\)? ?[%‰€元]?\)?)"
    r"|(?P<address>\S+@\S+\.\w+|https?://\S+)"
)

Grid = Sequence[Sequence[str]]
Fields = list[tuple[str, str]]


def gridded(rows: Iterable[Iterable[tuple[str, int, int]]]) -> Iterator[list[str]]:
    """From cells with their text, columns and rows, where a slot that another covers has no cell."""
    reaches: dict[int, tuple[int, str]] = {}  # by column: the last row that is covered, and by what
    for number, cells in enumerate(rows):
        row: list[str] = []
        for text, columns, height in cells:
            while reaches.get(len(row), (-1,))[0] >= number:
                row.append(reaches[len(row)][1])
            for slot in [text, *[LEFT] * (min(columns, WIDEST_SPAN) - 1)]:
                if height > 1:
                    reaches[len(row)] = (number + height - 1, LEFT if slot == LEFT else ABOVE)
                row.append(slot)
        reaches = {column: reach for column, reach in reaches.items() if reach[0] >= number}
        rest = range(len(row), max(reaches, default=-1) + 1)
        yield row + [reaches[column][1] if column in reaches else "" for column in rest]


def bounded(rows: Iterable[list[str]]) -> list[list[str]]:
    """A few bytes can span or repeat cells without end."""
    kept, count = [], 0
    for row in rows:
        if (count := count + len(row) + 1) > MAX_CELLS:
            raise TooManyCells
        kept.append(row)
    return kept


def is_filled(cell: str) -> bool:
    return cell not in ("", LEFT, ABOVE)


def kind_of(cell: str) -> str:
    """A year, date, number or address, or else "text". An empty cell has none."""
    match = _KINDS.fullmatch(cell) if len(cell) <= _LONGEST_NAME else None
    return str(match.lastgroup) if match else "text" if is_filled(cell) else ""


def column_kind(rows: Grid, column: int) -> str:
    """That of most of its cells. Dashes and crosses say nothing."""
    cells = (row[column] for row in rows[:_SAMPLED] if column < len(row))
    kinds = [kind_of(cell) for cell in cells if re.search(r"\w", cell)]
    return max(kinds, key=kinds.count, default="")


def is_header(row: Sequence[str], below: Grid) -> bool:
    """Names are short, and are neither sentences nor values like those under them."""
    if any(len(cell) > _LONGEST_NAME or _is_sentence(cell) for cell in row):
        return False
    values = {column: kind for column, cell in enumerate(row) if (kind := kind_of(cell)) not in ("", "text")}
    is_most = 2 * len(values) >= sum(map(is_filled, row[1:])) + 1
    if is_most and 0 not in values and _is_series([row[column] for column in values]):
        return not (below and _is_series(below[0][1:]) and len(row) > 3)
    for column, kind in values.items():
        under = column_kind(below, column)
        if under == kind or (kind == "number" and (under == "year" or len(values) == 1)):
            return False
    return True


def _is_sentence(cell: str) -> bool:
    return cell.endswith("。") or (
        cell.endswith(".") and (cell.count(" ") > 4 or (cell[0].islower() and " " in cell))
    )


def _is_series(cells: Sequence[str]) -> bool:
    """Such as 1, 2, 3 or 2024, 2023."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 5 for cell in cells):
        return False
    steps = {int(second) - int(first) for first, second in itertools.pairwise(cells)}
    return steps in ({1}, {-1}) and (len(cells) > 2 or kind_of(cells[0]) == "year")


def names_figures(row: Sequence[str], below: Grid) -> bool:
    """Whether there are columns of figures, and this row has a name over each that it fills."""
    kinds = [
        (kind_of(cell), column_kind(below, column)) for column, cell in enumerate(row) if is_filled(cell)
    ]
    over = [own != under for own, under in kinds if under not in ("", "text")]
    return bool(over) and all(over)


def header_depth(rows: Grid) -> int:
    """How many rows the header has, given that the first is one of them."""
    depth = 1
    while depth < min(len(rows) - 1, _DEEPEST_HEADER):
        above, row, below = rows[depth - 1], rows[depth], rows[depth + 1 : depth + 1 + _SAMPLED]
        if not any(map(is_filled, row[1:])) or not is_header(row, below):
            break
        divides = any(
            top in ("", LEFT) and is_filled(cell)
            for top, cell in itertools.zip_longest(above[1:], row[1:], fillvalue="")
        )
        is_joined = ABOVE in row or (not row[0] and LEFT in above and divides)
        if not is_joined and not ((divides or not row[0]) and names_figures(row, below)):
            break
        depth += 1
    return depth


def column_names(header: Grid) -> list[str]:
    """Each is all that stands over its column, from the top."""
    width = max(map(len, header), default=0)
    parts: list[list[str]] = [[] for _ in range(width)]
    for place, row in enumerate(header):
        lower = header[place + 1] if place + 1 < len(header) else ()
        name = ""
        for column, cell in enumerate([*row, *[""] * (width - len(row))]):
            # Where cells cannot be merged, a name stands over the first of its columns.
            runs_on = (
                not cell and LEFT not in row and column < len(lower) and all(lower[column - 1 : column + 1])
            )
            if cell != LEFT and not (runs_on and column > 1):
                name = " ".join(cell.split()) if is_filled(cell) else ""
            if name and name not in parts[column]:
                parts[column].append(name)
    return [" ".join(names)[-2 * _LONGEST_NAME :] for names in parts]


def named_rows(names: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[Fields]:
    """A merged cell counts for each of its rows, and one across the table for the rows that it leads."""
    above: Sequence[str] = ()
    group: Fields = []
    for row in rows:
        if ABOVE in row:
            tops = itertools.chain(above, itertools.repeat(""))
            row = [
                top[:_LONGEST_REPEAT] if cell == ABOVE else cell for cell, top in zip(row, tops, strict=False)
            ]
        above = row
        if len(row) >= len(names) > 1 and all(cell == LEFT for cell in row[1:]):
            group = [("", row[0])] if len(row[0]) <= _LONGEST_NAME and not _is_sentence(row[0]) else []
            yield [("", row[0])]
            continue
        fields: Fields = []
        for name, cell in zip(itertools.chain(names, itertools.repeat("")), row, strict=False):
            if cell != LEFT:
                fields.append((name, cell))
            elif fields and name not in fields[-1][0] and len(fields[-1][0]) < _LONGEST_NAME:
                fields[-1] = (f"{fields[-1][0]} / {name}".removeprefix(" / "), fields[-1][1])
        yield group + fields if any(value for _, value in fields) else []


def body_fields(header: Grid, rows: Grid) -> Iterator[Fields]:
    """For each row. A repeat of the header has none, and other names over the figures take its place."""
    start = 0
    for place, row in enumerate(rows):
        if (
            header
            and row
            and row[0] == header[0][0]
            and row not in header
            and _renames(row, rows[place + 1 : place + 4])
        ):
            yield from named_rows(
                column_names(header), (() if each in header else each for each in rows[start:place])
            )
            header, start = [row], place + 1
            yield [("", cell) for cell in row if is_filled(cell)]
    yield from named_rows(column_names(header), (() if each in header else each for each in rows[start:]))


def _renames(row: Sequence[str], below: Grid) -> bool:
    names = [cell for cell in row[1:] if re.search(r"\w", cell)]
    return len(set(names)) == len(row) - 1 > 1 and is_header(row, below) and names_figures(row, below)


def row_text(fields: Iterable[tuple[str, str]]) -> str:
    return " | ".join(
        f"{name.rstrip(':：')}: {value}" if name else value for name, value in fields if value.strip()
    ).strip()


def header_span(rows: Grid, marked: int = 0) -> tuple[int, int]:
    """The header's rows in a table of a document, of which the format may have `marked` the first."""
    start = 0
    while start < len(rows) - 2 and _is_caption(rows[start], rows[start + 1]):
        start += 1
    if start + 1 >= len(rows):
        return 0, 0
    first, below = rows[start], rows[start + 1 : start + 1 + _SAMPLED]
    depth = header_depth(rows[start : start + 2 * _SAMPLED])
    if start < marked < len(rows):
        return start, max(marked, start + depth)
    if len(first) < 2 or not is_header(first, below) or _is_form([first, *below]):
        return 0, 0
    has_figures = names_figures(first, below[depth - 1 :]) and len(below) > 1
    is_full = sum(cell != LEFT for cell in first) > 2 and all(first[1:])
    return (start, start + depth) if has_figures or is_full or depth > 1 else (0, 0)


def _is_caption(row: Sequence[str], following: Sequence[str]) -> bool:
    is_alone = not any(map(is_filled, row[1:])) and ABOVE not in following
    return is_alone and (len(following) > 2 or LEFT in row or not any(row))


def _is_form(rows: Grid) -> bool:
    """Names with their values beside them, several pairs to a row."""
    cells = [[cell for cell in row if cell != LEFT] for row in rows]
    if any(a.endswith((":", "：")) and not b.endswith((":", "：")) for a, b in itertools.pairwise(cells[0])):
        return True
    if len(cells[0]) not in (4, 6) or any(len(row) % 2 for row in cells):
        return False
    names = [cell for row in cells for cell in row[::2]]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"\D{1,24}", name) for name in names):
        return False
    kinds = [{kind_of(row[place]) for row in cells[1:] if place < len(row)} - {""} for place in (1, 3)]
    return any(len(row) == 2 for row in cells) or all(len(each) > 1 for each in kinds)


def row_texts(rows: Grid, marked: int = 0) -> list[str]:
    """One for each row. Those of the header stay plain, and a repeat of them is empty."""
    start, stop = header_span(rows, marked)
    header = rows[start:stop]
    plain = [" | ".join(filter(is_filled, row)) for row in rows[:stop]]
    return plain + [row_text(fields) for fields in body_fields(header, rows[stop:])]


def table_drafts(rows: Grid, marked: int = 0) -> list[Draft]:
    return [Draft(text, "item", gap="\n") for text in row_texts(rows, marked)]
