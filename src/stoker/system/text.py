"""Text files, as people and their shells save them."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from stoker.errors import InputError, warn

MAX_BYTES = 64 << 20
_CERTAIN = ("utf-8", "utf-8-sig", "utf-16", "utf-32")  # by their structure, or by a byte-order mark
# Short texts are told apart only if rare encodings are left out.
_GUESSED = (
    "utf-16-le",
    "utf-16-be",
    "gb18030",
    "big5hkscs",
    "cp932",
    "euc_jis_2004",
    "cp949",
    "cp1251",
    "cp1252",
)
_RARER = ("cp1250", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "koi8-r", "cp866")
_TELLING = re.compile(rb"(?:[\0-\x7f]*+.){24}", re.DOTALL)  # enough bytes beyond ASCII to tell those too
_ASCII_LINES = re.compile(rb"[\x01-\x7f]*\n|")


def read_text_file(path: Path) -> str:
    try:
        with path.open("rb") as opened:
            return decoded(opened.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def decoded(content: bytes, name: str, limit: int = MAX_BYTES) -> str:
    if len(content) > limit:
        raise InputError(f"{name} is longer than the limit of {limit >> 20} MiB.")
    text, doubts = decoded_by_guess(content, name)
    for doubt in doubts:
        warn(doubt)
    return text


def decoded_by_guess(content: bytes, name: str, declared: Sequence[str] = ()) -> tuple[str, list[str]]:
    """Text in any usual encoding, and a warning if that had to be guessed or some bytes make no sense."""
    encoding = encoding_of(content)
    for codec in () if encoding in _CERTAIN else declared:
        with contextlib.suppress(LookupError, ValueError):
            return content.decode(codec).replace("\0", " "), []
    if encoding is None:
        raise InputError(
            f"{name} is binary, or text in an unknown encoding. If it is text, save it as UTF-8."
        )
    doubts = doubts_about(encoding, name)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        text = content.decode(encoding, "replace")
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        doubts.append(f"{name} has damaged characters, first on line {line}. They are read as \ufffd.")
    return text.rstrip("\0\x1a").replace("\0", " "), doubts  # padding, and the end mark of DOS


def with_plain_line_ends(text: str) -> str:
    """Of decoded text, which has no NUL. It also loses the byte-order marks of files that were joined."""
    # A pattern would take many times the text's memory if most of it is line ends.
    text = text.replace("\r\r\n", "\0").replace("\r\n", "\0").replace("\r", "\n").replace("\0", "\n")
    return text.replace("\ufeff", "")


def encoding_of(content: bytes) -> str | None:
    """None if it is binary."""
    if _is_utf8(content):
        return "utf-8-sig"
    import chardet

    telling = _ASCII_LINES.sub(b"", content, 1)  # chardet judges by 16 KiB, whatever its max_bytes
    encodings = _CERTAIN + _GUESSED + _RARER * bool(_TELLING.match(telling))
    return chardet.detect(telling, include_encodings=encodings, compat_names=False)["encoding"]


def doubts_about(encoding: str, name: str) -> list[str]:
    doubt = f"{name} is not UTF-8, and is read as {encoding}. If that is wrong, save it as UTF-8."
    return [] if encoding in _CERTAIN else [doubt]


def _is_utf8(content: bytes) -> bool:
    """To chardet, one bad byte makes it another encoding, and a few control characters make it binary."""
    text = content.decode("utf-8", "ignore").rstrip("\0")
    damaged = len(content.rstrip(b"\0")) - len(text.encode())
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return 4 * damaged <= beyond_ascii and text.count("\0") <= 1 + len(text) // 16
