"""Files into documents. A new format is a module here with a function `read`, and a line in `FORMATS`."""

import mmap
import re
import stat
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.source import encrypted, too_large
from stoker.system.text import MAX_BYTES


class Format(NamedTuple):
    name: str
    reader: str  # a module here. It and the library behind it are imported when first needed
    suffixes: tuple[str, ...]
    # How its text is made: line for line as it was typed, out of markup, or as a row of fields a record.
    text: Literal["typed", "markup", "records"]
    most_bytes: int = MAX_BYTES
    signature: bytes = b""  # stands within the first 1,024 bytes


_PDF, _ZIP, _OLE = b"%PDF-", b"PK\3\4", b"\xd0\xcf\x11\xe0"
FORMATS = (
    Format("text", "plain", (".txt", ".text", ".rst"), "typed"),
    Format("Markdown", "markdown", (".md", ".markdown"), "typed", 16 << 20),
    Format("HTML", "html", (".html", ".htm", ".xhtml"), "markup"),
    Format("PDF", "pdf", (".pdf",), "typed", 1 << 30, _PDF),
    Format("DOCX", "docx", (".docx",), "markup", 1 << 30, _ZIP),
    Format("EPUB", "epub", (".epub",), "markup", 1 << 30, _ZIP),
    Format("CSV", "csv", (".csv", ".tsv"), "records"),
    Format("JSONL", "jsonl", (".jsonl", ".ndjson"), "records"),
)
_BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}
# What a file is when it starts otherwise than its suffix promises.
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


def is_supported(path: Path) -> bool:
    return path.suffix.lower() in _BY_SUFFIX


def format_of(path: Path) -> Format:
    return _BY_SUFFIX.get(path.suffix.lower(), FORMATS[0])


def read_document(path: Path) -> Document:
    """Raises an InputError that names the file and the cause if no text can be had from it."""
    format = format_of(path)
    reader = import_module(f"{__name__}.{format.reader}")
    try:
        _check(path, format)
        document: Document = reader.read(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    if not document.blocks:
        raise InputError(f"{path} holds no text.")
    return document


def _check(path: Path, format: Format) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file.")
    if status.st_size == 0:
        raise InputError(f"{path} is empty.")
    if status.st_size > format.most_bytes:
        raise too_large(path, f"{format.most_bytes >> 20} MiB")
    with path.open("rb") as file:
        start = file.read(1024)
        if start.startswith(_OLE):
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if content.find("EncryptedPackage".encode("utf-16-le"), 0) >= 0:
                    raise encrypted(path)
    for signature, kind in _OTHER_KINDS.items():
        if start.startswith(signature) and signature != format.signature:
            raise InputError(f"{path} is {kind}.")
    if format.signature not in start:
        if re.search(rb"(?i)<(!doctype html|html)", start):
            raise InputError(f"{path} is a web page. Download it again, or rename it to end in .html.")
        raise InputError(f"{path} is damaged, or is no {format.name} file: it does not start like one.")
