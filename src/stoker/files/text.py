"""Text files, as people and their shells save them."""

import codecs
from pathlib import Path

from stoker.errors import InputError

MAX_BYTES = 64 << 20
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text_file(path: Path) -> str:
    try:
        with path.open("rb") as opened:
            return decoded(opened.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def encoding_of(start: bytes) -> str:
    return next((name for mark, name in _BYTE_ORDER_MARKS if start.startswith(mark)), "utf-8-sig")


def decoded(content: bytes, name: str) -> str:
    """UTF-8, or UTF-16 and UTF-32 with a byte-order mark."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is longer than the limit of {MAX_BYTES >> 20} MiB.")
    try:
        text = content.decode(encoding_of(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name} is not {error.encoding.upper()} text (line {line}). Save it as UTF-8."
        ) from None
    if "\0" in text:
        raise InputError(f"{name} holds NUL bytes: it is binary, or UTF-16 with no mark. Save it as UTF-8.")
    return text
