"""CSV and TSV: a record for each row, with its columns' names."""

import re
from pathlib import Path

from stoker.library.document import Document
from stoker.library.readers.source import MAX_CELLS, exceeds, read_text, too_large
from stoker.library.readers.structure import tables
from stoker.library.readers.structure.outline import outlined
from stoker.system.rows import ROWS_SAMPLED, Row, last_line, rows_of, separated
from stoker.system.text import MAX_BYTES


def read(path: Path) -> Document:
    text, warnings = read_text(path)
    text, separator = separated(text)
    # A cell ends at a separator, or with its line. Only quotes that hold one of those need a look.
    end = re.escape(separator) + "\n"
    quoted = re.compile(rf'(?<![^{end}]) *+"(?:[^"{end}]++|"")*+[{end}](?:[^"]++|"")*+" *+(?![^{end}])')
    if exceeds(text, f"{separator}\n", quoted, MAX_CELLS - (not text.endswith("\n"))):
        raise too_large(path, f"{MAX_CELLS:,} cells")
    rows, open_quote = rows_of(text, separator)
    if open_quote:
        warnings.append(
            f"{path} has a quote that is not closed or not doubled, on line {open_quote}. "
            "From there on, each line is read as a row."
        )
    start = _header_place(rows)
    header = [] if start is None else [" ".join(cell.split()) for cell in rows[start][1]]
    drafts, size = [], 0
    for place, (line, cells) in enumerate(rows):
        lines = (line, last_line(rows[place]))
        if start is None or place < start:
            drafts.append(tables.record(tables.named((), cells), lines))
        elif cells != rows[start][1]:  # joined files repeat their header
            drafts.append(tables.record(tables.named(header, cells), lines))
            if (size := size + len(drafts[-1].text)) > 4 * MAX_BYTES:
                raise too_large(path, f"{4 * MAX_BYTES >> 20} MiB with its columns' names on every row")
    return outlined(drafts, warnings)


def _header_place(rows: list[Row]) -> int | None:
    """The first row that fills most columns, if it holds names. Titles may stand above it."""
    filled = [sum(map(bool, cells)) for _, cells in rows[:ROWS_SAMPLED]]
    if len(filled) < 2 or (usual := sorted(filled)[len(filled) * 3 // 4]) < 2:
        return None
    place = next(place for place, count in enumerate(filled) if 2 * count > usual)
    full = next(place for place, count in enumerate(filled) if count >= usual)
    # Notes such as "Prepared by, Ann" are narrower than the table, and a blank row follows them.
    if full > place and rows[full][0] > last_line(rows[full - 1]) + 1:
        are_notes = not any(any(cells[usual - 1 :]) for _, cells in rows[:full])
        place = full if are_notes and tables.is_header(rows[full][1]) else place
    return place if place + 1 < len(rows) and tables.is_header(rows[place][1]) else None
