"""Files into documents. A new format is a module here with a function `read`, and a line in `FORMATS`."""

import re
import stat
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.isolation import read_apart
from stoker.library.readers.source import MAX_CELLS, OLE, SETTINGS, TooManyCells, ole_suffix, too_large
from stoker.system.text import MAX_BYTES


class Format(NamedTuple):
    name: str
    reader: str  # a module here. It and the library behind it are imported when first needed
    suffixes: tuple[str, ...]
    # How its text is made: line for line as it was typed, out of markup, or as a row of fields a record.
    text: Literal["typed", "markup", "records"]
    most_bytes: int = MAX_BYTES
    signature: bytes = b""  # stands within the first 1,024 bytes
    is_native: bool = False  # its parser is, so it runs in a process of its own


_PDF, _ZIP, _RTF = b"%PDF-", b"PK\3\4", b"{\\rt"
_LARGE = 1 << 30  # for formats that hold pictures, which are passed over
_CODE = (
    ".py .pyi .js .mjs .cjs .jsx .ts .tsx .vue .svelte .java .kt .scala .groovy .gradle .c .h .cc .cpp .cxx "
    ".hpp .cs .go .rs .swift .m .dart .rb .php .pl .lua .r .jl .hs .ex .erl .clj .zig .vb .f90 .cu .sql "
    ".proto .graphql .css .scss .sh .bash .zsh .ps1 .bat .cmd .cmake .mk .tf .tex"
)
PICTURE = Format(
    "picture",
    "pages.picture",
    (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"),
    "typed",
    _LARGE,
    is_native=True,
)
FORMATS = (
    Format("text", "text.plain", (".txt", ".text", ".rst", ".adoc", ".org"), "typed"),
    Format("Markdown", "text.markdown", (".md", ".markdown", ".mdx"), "typed", 16 << 20),
    Format("code", "text.code", (*_CODE.split(), *SETTINGS, "makefile", "dockerfile"), "typed", 16 << 20),
    Format("CSV", "text.csv", (".csv", ".tsv"), "records"),
    Format("JSONL", "text.jsonl", (".jsonl", ".ndjson"), "records"),
    Format("HTML", "web.html", (".html", ".htm", ".xhtml"), "markup"),
    Format("EPUB", "web.epub", (".epub",), "markup", _LARGE, _ZIP),
    Format("PDF", "pages.pdf", (".pdf",), "typed", _LARGE, _PDF, is_native=True),
    PICTURE,
    Format("DOCX", "office.docx", (".docx", ".docm", ".dotx"), "markup", _LARGE, _ZIP),
    Format("PPTX", "office.pptx", (".pptx", ".pptm", ".ppsx"), "markup", _LARGE, _ZIP),
    Format("XLSX", "office.xlsx", (".xlsx", ".xlsm"), "records", _LARGE, _ZIP),
    Format("OpenDocument", "office.odf", (".odt", ".odp"), "markup", _LARGE, _ZIP),
    Format("OpenDocument", "office.odf", (".ods",), "records", _LARGE, _ZIP),
    Format("DOC", "office.word", (".doc", ".wps"), "markup", 256 << 20, OLE, is_native=True),
    Format("RTF", "office.word", (".rtf",), "markup", 256 << 20, _RTF, is_native=True),
    Format("PPT", "office.ppt", (".ppt", ".pps", ".dps"), "markup", 256 << 20, OLE, is_native=True),
    Format("XLS", "office.xls", (".xls", ".et"), "records", 256 << 20, OLE, is_native=True),
    Format("mail", "mail.messages", (".eml", ".mbox", ".mht", ".mhtml"), "markup", 4 * _LARGE),
    Format("Outlook", "mail.messages", (".msg",), "markup", 256 << 20, OLE),
)
_BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}
_ZIP_MEMBERS = {"word": ".docx", "ppt": ".pptx", "xl": ".xlsx"}
# What a file is when it starts otherwise than its suffix promises.
_OTHER_KINDS = {
    _PDF: "a PDF. Rename it to end in .pdf",
    _ZIP: "a zip archive, as .docx, .epub and .xlsx files are. Give it its true suffix, or unpack it",
    OLE: "an old Office file, such as a .doc or .xls. Give it its true suffix",
    _RTF: "an RTF file. Rename it to end in .rtf",
    b"\x1f\x8b": "compressed with gzip. Unpack it",
    b"\x89PNG": "a picture. Rename it to end in .png",
    b"\xff\xd8\xff": "a picture. Rename it to end in .jpg",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file with git lfs pull",
}
_PAGE = re.compile(rb"(?i)<(!doctype html|html|table)")


def is_supported(path: Path) -> bool:
    return (path.suffix or path.name).lower() in _BY_SUFFIX


def format_of(path: Path) -> Format:
    return _BY_SUFFIX.get((path.suffix or path.name).lower(), FORMATS[0])


def read_document(path: Path) -> Document:
    """Raises an InputError that names the file and the cause if no text can be had from it."""
    try:
        format = _checked_format(path)
        module = f"{__name__}.{format.reader}"
        document: Document = (
            read_apart(module, path) if format.is_native else import_module(module).read(path)
        )
    except TooManyCells:
        raise too_large(path, f"{MAX_CELLS:,} cells") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    if not document.blocks and format != PICTURE:  # a photograph is no fault, and is not looked at again
        raise InputError(f"{path} holds no text.")
    return document


def _checked_format(path: Path) -> Format:
    status, format = path.stat(), format_of(path)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file.")
    if status.st_size == 0:
        raise InputError(f"{path} is empty.")
    with path.open("rb") as file:
        start = file.read(1024)
    if format.reader.startswith("office.") and status.st_size <= format.most_bytes:
        format = _BY_SUFFIX.get(_true_suffix(path, start, format), format)
    if status.st_size > format.most_bytes:
        raise too_large(path, f"{format.most_bytes >> 20} MiB")
    for signature, kind in _OTHER_KINDS.items():
        if (
            start.startswith(signature)
            and signature != format.signature
            and not (format == PICTURE and "picture" in kind)
        ):
            raise InputError(f"{path} is {kind}.")
    if format.signature not in start:
        if _PAGE.search(start):
            raise InputError(f"{path} is a web page. Download it again, or rename it to end in .html.")
        raise InputError(f"{path} is damaged, or is no {format.name} file: it does not start like one.")
    return format


def _true_suffix(path: Path, start: bytes, format: Format) -> str:
    """Office opens a file by its content, so many programs export pages, RTF or text as .doc and .xls."""
    if start.startswith(OLE):
        return ole_suffix(path)
    if start.startswith(_RTF):
        return ".rtf"
    if format.signature == _ZIP:
        return ""
    if start.startswith(_ZIP):
        from stoker.library.readers.archive import opened

        with opened(path) as archive:
            return next((suffix for name, suffix in _ZIP_MEMBERS.items() if archive.has_folder(name)), "")
    if start.lower().startswith(b"mime-version"):
        return ".mht"
    if _PAGE.search(start) and b'progid="Excel' not in start:
        return ".html"
    return ".csv" if format.name == "XLS" and b"\t" in start and b"<?xml" not in start else ""
