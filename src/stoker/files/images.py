"""An image as people have it, from its bytes or its data URL to upright RGB."""

import base64
import binascii
import io
import os
import re
from typing import TYPE_CHECKING
from urllib.parse import unquote

from stoker.errors import InputError
from stoker.system.storage import expanded

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

MOST_BYTES = 64 << 20
MOST_PIXELS = 70_000_000
MOST_JPEG_PIXELS = 250_000_000  # which are decoded at a fraction of their size
_ENOUGH_SIDE = 2560  # more than any model takes
_SIGNATURES = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM....\0\0\0\0",
    "tiff": rb"II\*\0|MM\0\*",
}
_DATA_URL = re.compile(r"\s*data:[^,]{0,200},", re.IGNORECASE)
_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n=")
_LONGEST_PATH = 4096


def image_bytes(given: object) -> bytes:
    """A string is only ever the data itself, so that no request can name a file or an address."""
    if isinstance(given, os.PathLike):
        data = _read(given)
    elif isinstance(given, str):
        data = _from_text(given)
    elif isinstance(given, bytes | bytearray | memoryview):
        data = bytes(given)
    elif callable(save := getattr(given, "save", None)):  # one of Pillow's
        save(buffer := io.BytesIO(), "TIFF")
        return buffer.getvalue()
    else:
        raise InputError(f"An image should be a data URL, bytes or a Path, not {type(given).__name__}.")
    if len(data) > MOST_BYTES:
        raise InputError(f"An image is larger than the limit of {MOST_BYTES >> 20} MiB. Save it as JPEG.")
    return data


def data_url(data: bytes) -> str:
    return f"data:image/{kind_of(data)};base64,{base64.b64encode(data).decode()}"


def kind_of(data: bytes) -> str:
    """By its content, for names and declared types are often wrong."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return kind
    what = (
        "HEIC or AVIF"
        if data[4:8] == b"ftyp"
        else "a PDF"
        if data.startswith(b"%PDF")
        else "of no known type"
    )
    raise InputError(
        f"The image is {what if data else 'empty'}. Give a PNG, JPEG, WebP, GIF, BMP or TIFF file."
    )


def decoded(data: bytes) -> "Image":
    """Of an animation, its first frame."""
    kind = kind_of(data)
    try:
        with _opener(kind)(io.BytesIO(data)) as file:
            width, height = file.size
            if width * height > (most := MOST_JPEG_PIXELS if kind == "jpeg" else MOST_PIXELS):
                raise InputError(
                    f"The image has {width:,} by {height:,} pixels, and the limit is {most:,} in all."
                )
            shrink = max(max(width, height) // _ENOUGH_SIDE, 1)
            file.draft(None, (max(width // shrink, 1), max(height // shrink, 1)))
            file.load()
            return upright_rgb(file)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(
            f"The image is a damaged {kind.upper()} file: {str(error)[:200].rstrip('.')}."
        ) from None


def upright_rgb(image: "Image") -> "Image":
    """As a viewer shows it: turned by its EXIF data, and on white where it is transparent."""
    import numpy as np
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would cut 16 bits off at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    ground, image = Image.new("RGB", image.size, "white"), image.convert("RGBA")
    ground.paste(image, mask=image)
    return ground


def _opener(kind: str) -> "type[ImageFile]":
    """`Image.open` has limits of its own, which are the whole process's."""
    from PIL import (
        BmpImagePlugin,
        GifImagePlugin,
        JpegImagePlugin,
        PngImagePlugin,
        TiffImagePlugin,
        WebPImagePlugin,
    )

    return {
        "png": PngImagePlugin.PngImageFile,
        "jpeg": JpegImagePlugin.JpegImageFile,
        "webp": WebPImagePlugin.WebPImageFile,
        "gif": GifImagePlugin.GifImageFile,
        "bmp": BmpImagePlugin.BmpImageFile,
        "tiff": TiffImagePlugin.TiffImageFile,
    }[kind]


def _read(path: "os.PathLike[str]") -> bytes:
    try:
        with expanded(os.fsdecode(path)).open("rb") as file:
            return file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"The image {path} cannot be read: {getattr(error, 'strerror', error)}.") from None


def _from_text(text: str) -> bytes:
    """Base64 as programs write it: with or without its prefix, its padding and line ends."""
    prefix = _DATA_URL.match(text)
    if not prefix and re.search(r"[.:\\]", text[:_LONGEST_PATH]):
        raise InputError(
            f"An image is given as {text!r:.60}, but Stoker fetches no address and reads no path from a "
            "message. Send the image itself, as data:image/png;base64,... In Python, give a Path or bytes."
        )
    digits = unquote(text[prefix.end() if prefix else 0 :]).translate(_URL_SAFE)
    try:
        return binascii.a2b_base64(digits + "=" * (-len(digits) % 4), strict_mode=True)
    except ValueError:
        raise InputError("An image's data is not base64, or is cut short.") from None
