"""Text from a file or from standard input, as people and their shells save it."""

import codecs
import select
import sys
from pathlib import Path

from stoker.cli.display import note
from stoker.errors import InputError

MAX_BYTES = 64 << 20
_PIPE_SECONDS = 3
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(file: str) -> str:
    """UTF-8, or UTF-16 and UTF-32 with a byte-order mark. `-` is standard input."""
    name = "Standard input" if file == "-" else file
    try:
        if file == "-":
            content = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
        else:
            with Path(file).expanduser().open("rb") as opened:
                content = opened.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is longer than the limit of {MAX_BYTES >> 20} MiB.")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if content.startswith(mark)), "utf-8-sig")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name} is not {error.encoding.upper()} text (line {line}). Save it as UTF-8."
        ) from None
    if "\0" in text:
        raise InputError(f"{name} holds NUL bytes: it is binary, or UTF-16 with no mark. Save it as UTF-8.")
    return text


def stdin_is_piped() -> bool:
    return sys.stdin is not None and not sys.stdin.isatty()


def stdin_has_input() -> bool:
    """A program that starts Stoker may leave it an open pipe and never write: do not wait forever."""
    if not stdin_is_piped():
        return False
    if sys.platform == "win32" or select.select([sys.stdin], [], [], _PIPE_SECONDS)[0]:
        return True
    note(f"Nothing came on standard input in {_PIPE_SECONDS} s, so it is left out. To wait for it, add -f -.")
    return False
