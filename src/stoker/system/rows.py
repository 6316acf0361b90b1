"""The rows of CSV and TSV, as spreadsheets save them and people type them, whatever the separator."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator

ROWS_SAMPLED = 50
_SEPARATORS = "\t;,|"  # of two that fit equally, the first: commas stand in decimals and in prose

Row = tuple[int, list[str]]  # its first line, and its cells


def separated(text: str, merit: Callable[[list[list[str]]], int] = lambda rows: 0) -> tuple[str, str]:
    """The text without Excel's hint, and its separator. `merit` rates the rows that one gives."""
    if hint := re.match(r'"?sep=([^\w\n" ])"?[,;\t]*\n', text):
        return text[hint.end() - 1 :], hint[1]

    def rating(separator: str) -> tuple[int, float]:
        rows = [cells for _, cells in itertools.islice(_rows(text[: 1 << 20], separator), ROWS_SAMPLED)]
        return merit(rows), _agreement(rows)

    return text, max("\0" + _SEPARATORS, key=rating)  # NUL for one column: decoding leaves none


def rows_of(text: str, separator: str) -> tuple[list[Row], int | None]:
    """Those that hold anything, and the line of a quote that is not closed, after which a line is a row."""
    with contextlib.suppress(csv.Error):
        return list(_rows(text, separator, strict=True)), None
    rows: list[Row] = []
    try:  # with no spaces after closing quotes, as people type them
        rows.extend(_rows(re.sub(rf'(?m)" +(?={re.escape(separator)}|$)', '"', text), separator, strict=True))
    except csv.Error:
        done = last_line(rows[-1]) if rows else 0
        rest = list(enumerate(text.split("\n")[done:], done + 1))
        rows.extend((number, cells) for number, line in rest for _, cells in _rows(line, separator))
        return rows, next(number for number, line in rest if '"' in line)
    return rows, None


def last_line(row: Row) -> int:
    return row[0] + sum(cell.count("\n") for cell in row[1])


def _rows(text: str, separator: str, *, strict: bool = False) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    for row in reader:
        cells = [cell.strip(" \t\xa0\u3000") for cell in row]  # line ends stay, so that lines can be counted
        if any(cell.strip() for cell in cells):
            yield line, cells
        line = reader.line_num + 1


def _agreement(rows: list[list[str]]) -> float:
    """The share of rows that agree on several columns, and a little more if the first row is among them."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths or (len(rows[0]) == 1 and 2 * widths.total() <= len(rows)):
        return 0
    usual, count = widths.most_common(1)[0]
    return count / len(rows) + 0.5 * (len(rows[0]) == usual)
