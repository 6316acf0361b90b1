"""A file's text, the limits on what is made of it, and the errors that all readers raise."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from stoker.errors import InputError
from stoker.system.text import decoded_by_guess, with_plain_line_ends

MAX_LINES = 1_000_000
MAX_CELLS = 10_000_000
MAX_TAGS = 4_000_000
SETTINGS = (".json", ".jsonc", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties", ".xml")
INSTALL_OCR = 'To read it by OCR, run: pip install "stoker[ocr]"'
OLE = b"\xd0\xcf\x11\xe0"  # starts the files of Office 97 to 2003
# Where browsers decode otherwise than Python's codec of that name. A label that is legible is not in UTF-16.
_CODECS = {"gbk": ["gb18030"], "big5hkscs": ["cp950", "big5hkscs"], "utf-16-le": [], "utf-16-be": []}
_DECLARATION = re.compile(
    rb"""(?:<\?xml[^>]*encoding=["']|(?:#.*\n)?#.*coding[:=] *)([\w-]+)"""
)  # XML's, Python's
_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----)((?:[^-]|-(?!----)){0,20000}+)")
_OLE_STREAMS = {"WordDocument": ".doc", "Workbook": ".xls", "Book": ".xls", "PowerPoint Document": ".ppt"}


class TooManyCells(Exception):
    """Raised where the file's name is not at hand."""


def read_text(path: Path, most_lines: int = MAX_LINES) -> tuple[str, list[str]]:
    """With every line end as "\\n", and the warnings of decoding."""
    content = path.read_bytes()
    declared = _DECLARATION.match(content, 0, 1024)
    text, warnings = decoded_by_guess(
        content, str(path), codecs_for(declared[1].decode()) if declared else ()
    )
    # Unicode's own separators end lines only in a file that has no others, so that lines match an editor's.
    if "\n" not in text and "\r" not in text:
        text = text.replace("\x85", "\n").replace("\u2028", "\n").replace("\u2029", "\n")
    text = with_plain_line_ends(text)
    if text.count("\n") > most_lines:
        raise too_large(path, f"{most_lines:,} lines")
    return _PRIVATE_KEY.sub(lambda key: key[1] + "\n" * key[2].count("\n"), text), warnings


def has_ocr() -> bool:
    return all(map(find_spec, ("rapidocr", "onnxruntime")))


def codecs_for(label: str) -> list[str]:
    """For a declared charset, as browsers understand it."""
    import webencodings

    declared = webencodings.lookup(label) or webencodings.lookup(label.replace("-", "").replace("_", ""))
    codec = declared.codec_info.name if declared else label
    return _CODECS.get(codec, [codec])


def decoded_loosely(content: bytes, label: str | None) -> str:
    """For a part of a file, which is no reason to refuse the whole."""
    try:
        return decoded_by_guess(content, "", codecs_for(label or ""))[0] if content else ""
    except InputError:
        return content.decode(errors="replace")


def too_old(path: Path) -> InputError:
    return InputError(f"{path} is damaged, or older than Office 97. Open it, and save it in a newer format.")


def ole_suffix(path: Path) -> str:
    """Which kind of old Office file it is, by the streams at its top."""
    import olefile

    try:
        with olefile.OleFileIO(str(path)) as container:
            names = [child.name for child in container.root.kids]
    except Exception as error:  # the library has no class for its faults
        raise damaged(path, error) from None
    if "EncryptedPackage" in names or "EncryptedSummary" in names:
        raise encrypted(path)
    if any(name.startswith("__properties_version") for name in names):
        return ".msg"
    return next((suffix for name, suffix in _OLE_STREAMS.items() if name in names), "")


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
