"""An image as people have it, from its bytes or its data URL to upright RGB."""

import base64
import binascii
import io
import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, cast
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
_ORIENTATION, _BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 274, 258, 262, 339  # tags of EXIF and TIFF
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_JPEG_SCAN, _JPEG_END, _JPEG_PROGRESSIVE = b"\xff\xda", b"\xff\xd9", b"\xff\xc2"
_SCAN_HEADER = re.compile(rb"\xff\xda\0[\x08\x0a\x0c\x0e]([\x01-\x04])(.{5,11})", re.DOTALL)


def image_bytes(given: object) -> bytes:
    """A string is only ever the data itself, so that no request can name a file or an address."""
    if isinstance(given, os.PathLike):
        data = _read(given)
    elif isinstance(given, str):
        data = _from_text(given)
    elif isinstance(given, bytes | bytearray | memoryview):
        data = bytes(given)
    elif hasattr(given, "getexif"):
        return _from_pillow(cast("Image", given))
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
    """Of an animation or a TIFF, its first frame."""
    kind = kind_of(data)
    try:
        return _loaded(with_its_end(data), kind)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(
            f"The image is a damaged {kind.upper()} file: {str(error)[:200].rstrip('.')}."
        ) from None


def with_its_end(data: bytes) -> bytes:
    """Gives a JPEG its end marker, if that is all it lacks. With one, a cut file would decode too."""
    if not re.match(_SIGNATURES["jpeg"], data) or data.rfind(_JPEG_END) > data.rfind(_JPEG_SCAN):
        return data
    body = data.removesuffix(b"\xff")
    with suppress(Exception):  # it is damaged, which decoding it will say
        with _opener("jpeg")(io.BytesIO(body)) as file:
            is_progressive, channels = "progressive" in file.info, len(file.getbands())
        if is_progressive and _finished_coefficients(body) != 64 * channels:
            return data
        # The decoder reads a little ahead. A whole picture is the same whatever it finds there.
        end = _JPEG_END if is_progressive else b""
        one, other = (_loaded(body + filler * 16 + end, "jpeg") for filler in (b"\0", b"\xaa"))
        if one.tobytes() == other.tobytes():
            return body + _JPEG_END
    return data


def upright_rgb(image: "Image") -> "Image":
    """A copy as a viewer shows it: turned by its EXIF data, and on white where it is transparent."""
    from PIL import Image

    image.load()
    turn = None
    if image.format != "TIFF":  # which Pillow turns as it loads
        # Not `exif_transpose`, which writes every tag again, and fails at one of the wrong type.
        with suppress(Exception):
            turn = _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    if image.mode.startswith(("I", "F")):
        image = _grey_bytes(image)
    if turn:
        image = image.transpose(Image.Transpose[turn])
    if not image.has_transparency_data:
        return image.convert("RGB")
    ground, image = Image.new("RGB", image.size, "white"), image.convert("RGBA")
    ground.paste(image, mask=image)
    return ground


def _loaded(data: bytes, kind: str) -> "Image":
    with _opener(kind)(io.BytesIO(data)) as file:
        width, height = file.size
        if width * height > (most := MOST_JPEG_PIXELS if kind == "jpeg" else MOST_PIXELS):
            raise InputError(
                f"The image has {width:,} by {height:,} pixels, and the limit is {most:,} in all."
            )
        shrink = max(max(width, height) // _ENOUGH_SIDE, 1)
        file.draft(None, (max(width // shrink, 1), max(height // shrink, 1)))
        return upright_rgb(file)


def _finished_coefficients(data: bytes) -> int:
    """How many of a progressive JPEG's, in all channels, have a scan for their last bit."""
    count = 0
    for (channels,), header in _SCAN_HEADER.findall(data, data.rfind(_JPEG_PROGRESSIVE)):
        first, last, bits = header[2 * channels :][:3]
        count += 0 if bits & 15 else channels * (last - first + 1)
    return count


def _grey_bytes(image: "Image") -> "Image":
    """Pillow would cut deeper greys off at 255, and leaves them as stored where zero is white."""
    import numpy as np
    from PIL import Image

    tags, stored = getattr(image, "tag_v2", {}), np.asarray(image)
    if image.mode == "I" and tags and tags.get(_SAMPLE_FORMAT, (1,))[0] == 1:
        stored = stored.view(np.uint32)
    values = np.nan_to_num(stored.astype(np.float32), copy=False, posinf=0, neginf=0)
    if image.mode.startswith("I;16"):
        white = 2.0 ** tags.get(_BITS, (16,))[0]
    else:  # these state no white, so it is the least usual one that holds them
        most = float(values.max(initial=0))
        is_fraction = image.mode == "F" and most < 2  # filters overshoot 1 a little
        white = 1 if is_fraction else 256 if most < 256 else max(most, 65536)
    values *= 256 / white
    greys = values.clip(0, 255, out=values).astype(np.uint8)
    if tags.get(_PHOTOMETRIC) == 0:
        greys = 255 - greys
    if isinstance(clear := image.info.get("transparency"), int):
        greys[stored == clear] = 255
    return Image.fromarray(greys)


def _from_pillow(image: "Image") -> bytes:
    """As it is shown, for no one format keeps the turn and the transparency of every mode."""
    try:
        upright_rgb(image).save(buffer := io.BytesIO(), "PNG", compress_level=1, icc_profile=None)
    except (OSError, ValueError) as error:
        raise InputError(f"Pillow cannot read the image: {str(error)[:200].rstrip('.')}.") from None
    return buffer.getvalue()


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
