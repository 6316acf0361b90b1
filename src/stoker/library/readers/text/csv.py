"""CSV and TSV: a record for each row, with its columns' names."""

import re
from pathlib import Path

from stoker.library.document import Document
from stoker.library.readers.source import MAX_CELLS, exceeds, read_text, too_large
from stoker.library.readers.structure.outline import outlined
from stoker.library.readers.structure.sheets import Row, sheet_drafts
from stoker.system.rows import last_line, rows_of, separated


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
    return outlined(list(sheet_drafts(path, [Row(row[0], last_line(row), row[1]) for row in rows])), warnings)
