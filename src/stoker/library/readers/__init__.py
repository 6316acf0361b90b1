"""Files into documents. Each format's module, and the library behind it, is imported when first needed."""

from importlib import import_module
from pathlib import Path

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.source import check_file, most_bytes

_SUFFIXES = {
    "plain": (".txt", ".text", ".rst"),
    "markdown": (".md", ".markdown"),
    "html": (".html", ".htm", ".xhtml"),
    "pdf": (".pdf",),
    "docx": (".docx",),
    "epub": (".epub",),
    "csv": (".csv", ".tsv"),
    "jsonl": (".jsonl", ".ndjson"),
}
_FORMATS = {suffix: format for format, suffixes in _SUFFIXES.items() for suffix in suffixes}


def is_supported(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


def size_limit(path: Path) -> int:
    return most_bytes(_FORMATS.get(path.suffix.lower(), "plain"))


def read_document(path: Path) -> Document:
    """Raises an InputError that names the file and the cause if no text can be had from it."""
    format = _FORMATS.get(path.suffix.lower(), "plain")
    reader = import_module(f"{__name__}.{format}")
    try:
        check_file(path, format)
        document: Document = reader.read(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    if not document.blocks:
        raise InputError(f"{path} holds no text.")
    return document
