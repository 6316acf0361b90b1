"""CSV and TSV, as spreadsheets save them: a record for each row, whatever the separator."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from stoker.library.document import Document
from stoker.library.readers.source import MAX_CELLS, exceeds, read_text, too_large
from stoker.library.readers.structure import tables
from stoker.library.readers.structure.outline import outlined
from stoker.system.text import MAX_BYTES

_SEPARATORS = "\t;,|"  # of two that fit equally, the first: commas stand in decimals and in prose
_ROWS_SAMPLED = 50

Row = tuple[int, list[str]]  # its first line, and its cells


def read(path: Path) -> Document:
    text, warnings = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    if hint := re.match(r'"?sep=([^\w\n" ])"?[,;\t]*\n', text):  # Excel's
        text, separator = text[hint.end() - 1 :], hint[1]
    else:
        separator = max(_SEPARATORS, key=lambda separator: _fit(text[: 1 << 20], separator))
        if not _fit(text[: 1 << 20], separator):
            separator = "\0"  # one column
    # A cell ends at a separator, or with its line. Only quotes that hold one of those need a look.
    end = re.escape(separator) + "\n"
    quoted = re.compile(rf'(?<![^{end}]) *+"(?:[^"{end}]++|"")*+[{end}](?:[^"]++|"")*+" *+(?![^{end}])')
    if exceeds(text, f"{separator}\n", quoted, MAX_CELLS - (not text.endswith("\n"))):
        raise too_large(path, f"{MAX_CELLS:,} cells")
    rows = _all_rows(path, text, separator, warnings)
    start = _header_place(rows)
    header = [] if start is None else [" ".join(cell.split()) for cell in rows[start][1]]
    drafts, size = [], 0
    for place, (line, cells) in enumerate(rows):
        lines = (line, _last_line(rows[place]))
        if start is None or place < start:
            drafts.append(tables.record(tables.named((), cells), lines))
        elif cells != rows[start][1]:  # joined files repeat their header
            drafts.append(tables.record(tables.named(header, cells), lines))
            if (size := size + len(drafts[-1].text)) > 4 * MAX_BYTES:
                raise too_large(path, f"{4 * MAX_BYTES >> 20} MiB with its columns' names on every row")
    return outlined(drafts, warnings)


def _rows(text: str, separator: str, *, strict: bool = False) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    for row in reader:
        cells = [cell.strip(" \t\xa0\u3000") for cell in row]  # line ends stay, so that lines can be counted
        if any(cell.strip() for cell in cells):
            yield line, cells
        line = reader.line_num + 1


def _last_line(row: Row) -> int:
    return row[0] + sum(cell.count("\n") for cell in row[1])


def _all_rows(path: Path, text: str, separator: str, warnings: list[str]) -> list[Row]:
    with contextlib.suppress(csv.Error):
        return list(_rows(text, separator, strict=True))
    rows: list[Row] = []
    try:  # with no spaces after closing quotes, as people type them
        rows.extend(_rows(re.sub(rf'(?m)" +(?={re.escape(separator)}|$)', '"', text), separator, strict=True))
    except csv.Error:
        done = _last_line(rows[-1]) if rows else 0
        warnings.append(
            f"{path} has a quote that is not closed or not doubled, on line {done + 1}. "
            "From there on, each line is read as a row."
        )
        for number, line in enumerate(text.split("\n")[done:], done + 1):
            rows.extend((number, cells) for _, cells in _rows(line, separator))
    return rows


def _fit(sample: str, separator: str) -> float:
    """The share of rows that agree on several columns, and a little more if the first row is among them."""
    rows = [cells for _, cells in itertools.islice(_rows(sample, separator), _ROWS_SAMPLED)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths or (len(rows[0]) == 1 and 2 * widths.total() <= len(rows)):
        return 0
    usual, count = widths.most_common(1)[0]
    return count / len(rows) + 0.5 * (len(rows[0]) == usual)


def _header_place(rows: list[Row]) -> int | None:
    """The first row that fills most columns, if it holds names. Titles may stand above it."""
    filled = [sum(map(bool, cells)) for _, cells in rows[:_ROWS_SAMPLED]]
    if len(filled) < 2 or (usual := sorted(filled)[len(filled) * 3 // 4]) < 2:
        return None
    place = next(place for place, count in enumerate(filled) if 2 * count > usual)
    full = next(place for place, count in enumerate(filled) if count >= usual)
    # Notes such as "Prepared by, Ann" are narrower than the table, and a blank row follows them.
    if full > place and rows[full][0] > _last_line(rows[full - 1]) + 1:
        are_notes = not any(any(cells[usual - 1 :]) for _, cells in rows[:full])
        place = full if are_notes and tables.is_header(rows[full][1]) else place
    return place if place + 1 < len(rows) and tables.is_header(rows[place][1]) else None
