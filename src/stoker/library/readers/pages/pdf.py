"""PDF: the text that each page draws, or else what OCR sees on it, and the fields of a form."""

import contextlib
import ctypes
import itertools
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.isolation import allow
from stoker.library.readers.pages import ocr
from stoker.library.readers.pages.flow import MAX_PAGES, Flow
from stoker.library.readers.pages.glyphs import marks_of
from stoker.library.readers.pages.marks import Marks, Span
from stoker.library.readers.source import INSTALL_OCR, damaged, encrypted, has_ocr, numbered, too_large
from stoker.library.readers.structure.outline import Draft

_FAULTS = {
    "scan": f"is scanned, with no text to read, on {{}}. {INSTALL_OCR}",
    "garbled": f"has fonts that do not say which characters they draw, on {{}}. {INSTALL_OCR}",
    "damaged": "is damaged on {}. Get a new copy.",
    "form": "has filled-in form fields, which are left out, on {}. Print it to a new PDF.",
}
_MAX_CHARACTERS = 32 << 20
_STAMP = 100  # characters, such as a scanner adds to its picture
_OUTLINED_TEXT = 200  # shapes
_UNREADABLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\ufffd\ue000-\uf8ff]")


def read(path: Path) -> Document:
    try:
        document = pdfium.PdfDocument(path)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise encrypted(path) from None
        raise damaged(path, "it is cut short, or its structure is broken") from None
    document.init_forms()
    flow, characters = Flow(len(document)), 0
    faults: dict[str, list[int]] = defaultdict(list)
    for number in range(1, len(document) + 1):
        if len(document) > MAX_PAGES or characters > _MAX_CHARACTERS:
            raise too_large(path, f"{MAX_PAGES:,} pages and {_MAX_CHARACTERS:,} characters")
        allow()
        try:
            with contextlib.closing(document[number - 1]) as page:
                marks, fault = _marks(page)
                fields = _fields(document.formenv, page) if document.formenv else []
                fault = fault or ("form" if not fields and _is_filled_in(page) else None)
        except pdfium.PdfiumError:
            marks, fields, fault = Marks([], 1), [], "damaged"
        characters += sum(len(word.text) for word in (*marks.words, *fields))
        flow.add(number, marks, fields)
        if fault:
            faults[fault].append(number)
    warnings = [f"{path} {_FAULTS[fault].format(numbered('page', where))}" for fault, where in faults.items()]
    if warnings and not flow.has_text:
        raise InputError(warnings[0])
    allow(60 + characters / 10_000)
    return flow.document(warnings, _outline(document))


def _marks(page: Any) -> tuple[Marks, str | None]:
    marks = marks_of(page)
    text = "".join(word.text for word in marks.words)
    is_garbled = _is_garbled(text)
    if not is_garbled and not _is_scan(page, len(text)):
        return marks, None
    if not has_ocr():
        return (Marks([], 1), "garbled") if is_garbled else (marks, "scan")
    ocr.make_room()
    picture = page.render(scale=ocr.LONGEST_SIDE / max(*page.get_size(), 1)).to_pil().convert("RGB")
    seen = ocr.recognized(picture)
    # A title over a photograph is better read from the file.
    return seen if is_garbled or sum(len(word.text) for word in seen.words) > 1.3 * len(
        text
    ) + 5 else marks, None


def _is_garbled(text: str) -> bool:
    """A font without a map often numbers its glyphs as they come, from "!" on."""
    signs = re.findall(r"[!-'*+]", text)
    is_noise = len(signs) > max(0.15 * len(text), 20) and len(set(signs)) > 6
    has_words = len("".join(re.findall(r"[a-z]{4,}|[^\0-\xff]", text))) > 0.2 * len(text)
    return (is_noise and not has_words) or len(_UNREADABLE.findall(text)) > 0.3 * len(text)


def _outline(document: Any) -> dict[int | None, list[Draft]]:
    entries: dict[int | None, list[Draft]] = defaultdict(list)
    for mark in itertools.islice(document.get_toc(), MAX_PAGES):
        with contextlib.suppress(UnicodeError):
            if (target := mark.get_dest()) and (index := target.get_index()) is not None:
                entries[index + 1].append(Draft("", level=mark.level + 1, title=mark.get_title()))
    return entries


def _is_scan(page: Any, characters: int) -> bool:
    """Whether what the page says is in a picture, or in shapes."""
    if characters > _STAMP:
        return False
    objects = list(page.get_objects())
    pictures = [item.get_bounds() for item in objects if item.type == raw.FPDF_PAGEOBJ_IMAGE]
    if characters == 0:
        shapes = sum(item.type == raw.FPDF_PAGEOBJ_PATH for item in objects)
        return bool(pictures) or shapes > _OUTLINED_TEXT
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in pictures)
    return bool(covered > 0.5 * page.get_width() * page.get_height())


def _fields(form: Any, page: Any) -> list[Span]:
    """What is filled into a form is no part of the page's text. Each field becomes a line, with no size."""

    def read(getter: Any) -> str:
        text = (ctypes.c_ushort * (getter(form, field, None, 0) // 2 + 1))()
        getter(form, field, text, ctypes.sizeof(text))
        return " ".join(bytes(text).decode("utf-16-le", "replace").rstrip("\0").split())

    lines, box = {}, raw.FS_RECTF()
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        field = raw.FPDFPage_GetAnnot(page, index)
        value = read(raw.FPDFAnnot_GetFormFieldValue)
        is_secret = raw.FPDFAnnot_GetFormFieldFlags(form, field) & raw.FPDF_FORMFLAG_TEXT_PASSWORD
        if value and not is_secret and not raw.FPDFAnnot_GetFlags(field) & raw.FPDF_ANNOT_FLAG_HIDDEN:
            name = read(raw.FPDFAnnot_GetFormFieldAlternateName) or read(raw.FPDFAnnot_GetFormFieldName)
            raw.FPDFAnnot_GetRect(field, box)
            lines[f"{name}: {value}"] = round(box.bottom, 1)  # radio buttons share one field
        raw.FPDFPage_CloseAnnot(field)
    return [Span(text, 0, 0, -bottom, 0) for text, bottom in lines.items()]


def _is_filled_in(page: Any) -> bool:
    """What is typed into a form is no part of the page's text."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        is_text = raw.FPDFAnnot_GetValueType(annotation, b"V") == raw.FPDF_OBJECT_STRING
        size = raw.FPDFAnnot_GetStringValue(annotation, b"V", None, 0)  # in UTF-16, with its end
        raw.FPDFPage_CloseAnnot(annotation)
        if is_text and size > 2:
            return True
    return False
