"""Scans and photographs, by OCR. A TIFF file may hold several pages."""

import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.errors import InputError
from stoker.files.images import upright_rgb, with_its_end
from stoker.library.document import Document
from stoker.library.readers.pages import ocr
from stoker.library.readers.pages.flow import MAX_PAGES, Flow
from stoker.library.readers.source import INSTALL_OCR, damaged, has_ocr, too_large

_MAX_PIXELS = 250_000_000
_KINDS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")  # Pillow hands some others to outside programs


def read(path: Path) -> Document:
    if not has_ocr():
        raise InputError(f"{path} is a picture. {INSTALL_OCR}")
    pictures = _pictures(path)
    flow = Flow(count := next(pictures))
    for number, picture in enumerate(pictures, 1):
        flow.add(number if count > 1 else None, ocr.recognized(picture))
    return flow.document([] if flow.has_text else [f"{path} is a picture without text."])


def _pictures(path: Path) -> Iterator[Any]:
    """First their count."""
    from PIL import Image

    ocr.make_room()
    Image.MAX_IMAGE_PIXELS = _MAX_PIXELS
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    try:
        with Image.open(io.BytesIO(with_its_end(path.read_bytes())), formats=_KINDS) as file:
            count = getattr(file, "n_frames", 1) if file.format == "TIFF" else 1
            if count > MAX_PAGES:
                raise too_large(path, f"{MAX_PAGES:,} pages")
            yield count
            for index in range(count):
                file.seek(index)
                picture = upright_rgb(file)
                # A long screenshot keeps its width.
                picture.thumbnail((ocr.LONGEST_SIDE * (4 if max(file.size) > 2 * min(file.size) else 1),) * 2)
                yield picture
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise too_large(path, f"{_MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, EOFError) as error:
        raise damaged(path, "it is no picture" if "identify" in str(error) else error) from None
