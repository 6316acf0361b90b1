"""Plain tables. Unlike rich's, they never cut or wrap a cell, and a long one moves only its own row."""

from collections.abc import Iterator, Sequence

_WIDEST_COLUMN = 48


class Figure(str):
    """A number that is already written out."""


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """After an empty line. Text to the left, numbers to the right."""
    from rich.cells import cell_len

    cells = [list(headings), *([_cell(value) for value in row] for row in rows)]
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    pads = [str.ljust if type(value) is str else str.rjust for value in (rows[0] if rows else headings)]
    yield ""
    for row in cells:
        yield "  ".join(
            pad(cell, width + len(cell) - cell_len(cell))
            for cell, pad, width in zip(row, pads, widths, strict=True)
        ).rstrip()


def printable(text: str) -> str:
    """Text from a file, with whatever a terminal might obey spelled out."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _cell(value: object) -> str:
    if isinstance(value, str):
        return printable(value)
    return f"{value:.2f}" if isinstance(value, float) else f"{value:,}"
