"""The program that takes the lines out of one PDF, and prints them as JSON.

PDFium is not thread-safe, and a bad file can crash it, stall it or make it take all memory. So it runs in a
process of its own, which imports nothing of Stoker in order to start quickly.
"""

import contextlib
import ctypes
import faulthandler
import itertools
import json
import os
import sys
from typing import Any

MAX_MEMORY = 1 << 30
MAX_SECONDS = 60  # for one page
MAX_CHARACTERS = 32 << 20
MAX_PAGES = 50_000
_STAMP = 100  # characters, such as a scanner adds to its picture
_OUTLINED_TEXT = 200  # shapes


def _extracted(path: str) -> dict[str, Any]:
    import pypdfium2 as pdfium

    try:
        document = pdfium.PdfDocument(path)
    except pdfium.PdfiumError as error:
        locked = error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
        return {"fault": "encrypted" if locked else "damaged"}
    if len(document) > MAX_PAGES:
        return {"fault": "large"}
    document.init_forms()
    pages: list[dict[str, Any]] = []
    characters = 0
    for index in range(len(document)):
        faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
        try:
            with contextlib.closing(document[index]) as page:
                lines = _lines(page.get_textpage())
                is_scan = _is_scan(page, sum(len(line[0]) for line in lines))
                lines += (fields := _fields(document.formenv, page) if document.formenv else [])
                count = sum(len(line[0]) for line in lines)
                fault = "scan" if is_scan else "form" if not fields and _is_filled_in(page) else None
                pages.append({"lines": lines, "fault": fault})
        except pdfium.PdfiumError:
            pages.append({"lines": [], "fault": "damaged"})
        else:
            if (characters := characters + count) > MAX_CHARACTERS:
                return {"fault": "large"}
    outline = []
    for mark in itertools.islice(document.get_toc(), MAX_PAGES):
        with contextlib.suppress(UnicodeError):
            if (target := mark.get_dest()) and (index := target.get_index()) is not None:
                outline.append((index, mark.level + 1, mark.get_title()))
    return {"pages": pages, "outline": outline}


def _lines(page_text: Any) -> list[tuple[str, float, float]]:
    """Each line's text, baseline and font size, which are taken at its middle."""
    import pypdfium2.raw as pdfium

    lines, offset = [], 0
    x, y, matrix = ctypes.c_double(), ctypes.c_double(), pdfium.FS_MATRIX()
    for line in page_text.get_text_range(errors="replace").split("\r\n"):
        if line.strip():
            middle = len(line[: max(len(line.rstrip()) // 2, 1)].rstrip()) - 1
            index = pdfium.FPDFText_GetCharIndexFromTextIndex(page_text, offset + max(middle, 0))
            pdfium.FPDFText_GetCharOrigin(page_text, index, x, y)
            pdfium.FPDFText_GetMatrix(page_text, index, matrix)
            size = pdfium.FPDFText_GetFontSize(page_text, index) * abs(complex(matrix.c, matrix.d))
            lines.append((line.strip(), round(y.value, 1), round(size, 1)))
        offset += len(line.encode("utf-16-le")) // 2 + 2
    return lines


def _is_scan(page: Any, characters: int) -> bool:
    """Whether what the page says is in a picture, or in shapes."""
    import pypdfium2.raw as pdfium

    if characters > _STAMP:
        return False
    objects = list(page.get_objects())
    pictures = [item.get_bounds() for item in objects if item.type == pdfium.FPDF_PAGEOBJ_IMAGE]
    if characters == 0:
        shapes = sum(item.type == pdfium.FPDF_PAGEOBJ_PATH for item in objects)
        return bool(pictures) or shapes > _OUTLINED_TEXT
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in pictures)
    return bool(covered > 0.5 * page.get_width() * page.get_height())


def _fields(form: Any, page: Any) -> list[tuple[str, float, float]]:
    """What is filled into a form is no part of the page's text. Each field becomes a line, with no size."""
    import pypdfium2.raw as pdfium

    def read(getter: Any) -> str:
        text = (ctypes.c_ushort * (getter(form, field, None, 0) // 2 + 1))()
        getter(form, field, text, ctypes.sizeof(text))
        return " ".join(bytes(text).decode("utf-16-le", "replace").rstrip("\0").split())

    lines, box = {}, pdfium.FS_RECTF()
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        field = pdfium.FPDFPage_GetAnnot(page, index)
        value = read(pdfium.FPDFAnnot_GetFormFieldValue)
        is_secret = pdfium.FPDFAnnot_GetFormFieldFlags(form, field) & pdfium.FPDF_FORMFLAG_TEXT_PASSWORD
        if value and not is_secret and not pdfium.FPDFAnnot_GetFlags(field) & pdfium.FPDF_ANNOT_FLAG_HIDDEN:
            name = read(pdfium.FPDFAnnot_GetFormFieldAlternateName) or read(pdfium.FPDFAnnot_GetFormFieldName)
            pdfium.FPDFAnnot_GetRect(field, box)
            lines[f"{name}: {value}"] = round(box.bottom, 1)  # radio buttons share one field
        pdfium.FPDFPage_CloseAnnot(field)
    return [(text, bottom, 0.0) for text, bottom in lines.items()]


def _is_filled_in(page: Any) -> bool:
    """What is typed into a form is no part of the page's text."""
    import pypdfium2.raw as pdfium

    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        is_text = pdfium.FPDFAnnot_GetValueType(annotation, b"V") == pdfium.FPDF_OBJECT_STRING
        size = pdfium.FPDFAnnot_GetStringValue(annotation, b"V", None, 0)  # in UTF-16, with its end
        pdfium.FPDFPage_CloseAnnot(annotation)
        if is_text and size > 2:
            return True
    return False


if __name__ == "__main__":
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError, OSError):  # it may be lower already
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # should NumPy be imported, its threads would count as memory
    faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
    sys.stdout.write(json.dumps(_extracted(sys.argv[1])))
