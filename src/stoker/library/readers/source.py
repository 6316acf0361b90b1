"""A file before it is parsed: whether it is what its name says, whether it is within limits, and its text."""

import mmap
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from stoker.errors import InputError
from stoker.system.text import MAX_BYTES, decoded_by_guess

MAX_LINES = 1_000_000
MAX_CELLS = 10_000_000
MAX_TAGS = 4_000_000
_MAX_BYTES = {"pdf": 1 << 30, "docx": 1 << 30, "epub": 1 << 30, "markdown": 16 << 20}
_PDF, _ZIP, _OLE = b"%PDF-", b"PK\3\4", b"\xd0\xcf\x11\xe0"
_CONTAINERS = {"pdf": _PDF, "docx": _ZIP, "epub": _ZIP}
_OTHER_KINDS = {
    _PDF: "a PDF. Rename it to end in .pdf",
    _ZIP: "a zip archive, as .docx, .epub and .xlsx files are. Give it its true suffix, or unpack it",
    _OLE: "an old Office file (.doc, .xls or .wps). Save it as .docx, .csv or PDF",
    b"{\\rtf": "an RTF file. Save it as .docx or PDF",
    b"\x1f\x8b": "compressed with gzip. Unpack it",
    b"\x89PNG": "a picture. Run OCR on it",
    b"\xff\xd8\xff": "a picture. Run OCR on it",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file with git lfs pull",
}


def most_bytes(format: str) -> int:
    return _MAX_BYTES.get(format, MAX_BYTES)


def check_file(path: Path, format: str) -> None:
    status, limit = path.stat(), most_bytes(format)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file.")
    if status.st_size == 0:
        raise InputError(f"{path} is empty.")
    if status.st_size > limit:
        raise too_large(path, f"{limit >> 20} MiB")
    with path.open("rb") as file:
        start = file.read(1024)
        if start.startswith(_OLE):
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if content.find("EncryptedPackage".encode("utf-16-le"), 0) >= 0:
                    raise encrypted(path)
    expected = _CONTAINERS.get(format)
    for signature, kind in _OTHER_KINDS.items():
        if start.startswith(signature) and signature != expected:
            raise InputError(f"{path} is {kind}.")
    if expected and expected not in start:
        if re.search(rb"(?i)<(!doctype html|html)", start):
            raise InputError(f"{path} is a web page. Download it again, or rename it to end in .html.")
        raise InputError(f"{path} is damaged, or is no {format.upper()} file: it does not start like one.")


def read_text(path: Path, most_lines: int = MAX_LINES) -> tuple[str, list[str]]:
    """With every line end as "\\n", and the warnings of decoding."""
    text, warnings = decoded_by_guess(path.read_bytes(), str(path))
    # Unicode's own separators end lines only in a file that has no others, so that lines match an editor's.
    if "\n" not in text and "\r" not in text:
        text = text.replace("\x85", "\n").replace("\u2028", "\n").replace("\u2029", "\n")
    text = with_plain_line_ends(text)
    if text.count("\n") > most_lines:
        raise too_large(path, f"{most_lines:,} lines")
    return text.replace("\ufeff", ""), warnings


def with_plain_line_ends(text: str) -> str:
    """Of a text with no NUL. A pattern would take many times the text's memory if most of it is line ends."""
    return text.replace("\r\r\n", "\0").replace("\r\n", "\0").replace("\r", "\n").replace("\0", "\n")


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
