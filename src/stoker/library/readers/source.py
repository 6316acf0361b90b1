"""A file's text, the limits on what is made of it, and the errors that all readers raise."""

import re
from collections.abc import Sequence
from pathlib import Path

from stoker.errors import InputError
from stoker.system.text import decoded_by_guess, with_plain_line_ends

MAX_LINES = 1_000_000
MAX_CELLS = 10_000_000
MAX_TAGS = 4_000_000


def read_text(path: Path, most_lines: int = MAX_LINES) -> tuple[str, list[str]]:
    """With every line end as "\\n", and the warnings of decoding."""
    text, warnings = decoded_by_guess(path.read_bytes(), str(path))
    # Unicode's own separators end lines only in a file that has no others, so that lines match an editor's.
    if "\n" not in text and "\r" not in text:
        text = text.replace("\x85", "\n").replace("\u2028", "\n").replace("\u2029", "\n")
    text = with_plain_line_ends(text)
    if text.count("\n") > most_lines:
        raise too_large(path, f"{most_lines:,} lines")
    return text, warnings


def exceeds(text: str, marks: str, quoted: re.Pattern[str], limit: int) -> bool:
    """Whether more than `limit` of these characters stand outside quotes. It builds nothing."""
    count = sum(map(text.count, marks))
    quotes = quoted.finditer(text)
    while count > limit and (quote := next(quotes, None)):
        count -= sum(text.count(mark, *quote.span()) for mark in marks)
    return count > limit


def too_large(name: Path | str, limit: str) -> InputError:
    return InputError(f"{name} is too large: the limit is {limit}. Split it into smaller files.")


def encrypted(path: Path) -> InputError:
    return InputError(f"{path} is encrypted. Save a copy without the password.")


def damaged(name: Path | str, why: object) -> InputError:
    return InputError(
        f"{name} is damaged ({str(why).partition(chr(10))[0][:200].rstrip('.')}). Get a new copy."
    )


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Such as "page 2" or "pages 2, 5, 6"."""
    more = f" and {len(numbers) - 10:,} more" if len(numbers) > 10 else ""
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:10]))}{more}"
