"""Images as people have them. The expected pixels are those that the file was made from."""

import base64
import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from stoker import InputError
from stoker.files.images import decoded, image_bytes

COLOURS = np.array(
    [[(255, 0, 0), (255, 255, 255), (0, 0, 255)], [(0, 0, 0), (0, 255, 0), (255, 255, 0)]], np.uint8
)
PIXELS = COLOURS.repeat(32, 0).repeat(32, 1)
IMAGE = Image.fromarray(PIXELS)
GREYS = np.array([[0, 64, 128], [192, 255, 32]], np.uint8).repeat(32, 0).repeat(32, 1)


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(kind):
    (exif := Image.Exif())[0x0112] = 6  # to be turned a quarter clockwise
    return saved(Image.fromarray(np.rot90(PIXELS)), kind, exif=exif)


def on_nothing(kind):
    is_white = (PIXELS == 255).all(axis=2, keepdims=True)
    return saved(Image.fromarray(np.where(is_white, 0, np.dstack([PIXELS, PIXELS[..., 0] * 0 + 255]))), kind)


FILES = {
    **{kind: saved(IMAGE, kind) for kind in ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")},
    **{f"turned {kind}": turned(kind) for kind in ("JPEG", "PNG", "WEBP", "TIFF")},
    **{f"transparent {kind}": on_nothing(kind) for kind in ("PNG", "WEBP", "GIF")},
    "progressive": saved(IMAGE, "JPEG", progressive=True),
    "with a second picture": saved(IMAGE, "MPO", save_all=True, append_images=[IMAGE.rotate(180)]),
    "CMYK": saved(IMAGE.convert("CMYK"), "JPEG"),
    "palette": saved(IMAGE.quantize(), "PNG"),
    "animated": saved(IMAGE, "GIF", save_all=True, append_images=[IMAGE.rotate(180)]),
    "with a tail": saved(IMAGE, "JPEG") + b"a phone's video",
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_gives_the_same_picture(name):
    assert np.asarray(decoded(FILES[name]))[16::32, 16::32] == pytest.approx(COLOURS.astype(int), abs=12)


@pytest.mark.parametrize(
    "pixels", [GREYS, GREYS.astype(np.uint16) * 257, np.dstack([GREYS, GREYS * 0 + 255])]
)
def test_greys_of_any_depth(pixels):
    assert (np.asarray(decoded(saved(Image.fromarray(pixels), "PNG"))) == GREYS[..., None]).all()


def test_a_photograph_of_50_megapixels_keeps_its_shape():
    image = decoded(saved(IMAGE.resize((8660, 5774), Image.Resampling.NEAREST), "JPEG"))
    assert image.size == (4330, 2887)
    assert np.asarray(image)[700::1443, 700::1443] == pytest.approx(COLOURS.astype(int), abs=12)


def test_base64_as_programs_write_it():
    data = FILES["JPEG"]
    plain = base64.b64encode(data).decode()
    for text in (
        plain,
        f"data:image/png;base64,{plain.rstrip('=')}",
        f" DATA:application/octet-stream;name=a.jpg;base64,{plain.replace('+', '%2B')}\n",
        base64.encodebytes(data).decode().replace("\n", "\r\n"),
        base64.urlsafe_b64encode(data).decode(),
    ):
        assert image_bytes(text) == data


def huge():
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + FILES["PNG"][24:29]
    return FILES["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["PNG"][33:]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (b"", "empty"),
        (b"<svg/>", "no known type"),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (FILES["JPEG"][:700], "damaged JPEG"),
        (FILES["PNG"][:90], "damaged PNG"),
        (huge(), "50,000 by 50,000 pixels"),
        ("data:image/png;base64,*", "not base64"),
        *(
            (text, "reads no path")
            for text in ("https://example.org/a.png", "file:///a.png", __file__, "C:\\a")
        ),
        (5, "not int"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_one_is_refused_with_its_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        decoded(image_bytes(given))


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300, deadline=None)
@given(st.sampled_from(sorted(FILES)), st.integers(4, 200), st.binary(min_size=1, max_size=2))
def test_damage_gives_a_picture_or_our_error(name, place, noise):
    try:
        image = decoded(FILES[name][:place] + noise + FILES[name][place + len(noise) :])
    except InputError:
        return
    assert image.mode == "RGB"


@pytest.mark.parametrize("name", FILES)
def test_one_of_pillows_is_seen_as_its_file_is(name):
    with Image.open(io.BytesIO(FILES[name])) as image:
        for _ in ("as opened", "once loaded"):
            assert decoded(image_bytes(image)).tobytes() == decoded(FILES[name]).tobytes()


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_once(kind, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(IMAGE, "PNG", exif=exif))))
    assert np.array_equal(decoded(saved(IMAGE, kind, exif=exif)), expected)


def directory(tags, tail=b""):
    """A TIFF, or EXIF data. Each tag has its type and one value, and the tail lies at 8."""
    entries = b"".join(
        struct.pack("<HHII", tag, kind, 1, value) for tag, (kind, value) in sorted(tags.items())
    )
    return (
        b"II*\0" + struct.pack("<I", 8 + len(tail)) + tail + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mistyped", [{282: (2, 65)}, {296: (2, 65)}, {305: (5, 8)}])
def test_a_mistyped_tag_does_no_harm(mistyped):
    exif = b"Exif\0\0" + directory({274: (3, 6), **mistyped}, struct.pack("<II", 72, 1))
    data = saved(Image.fromarray(np.rot90(PIXELS)), "JPEG", exif=exif)
    assert decoded(data).tobytes() == decoded(FILES["turned JPEG"]).tobytes()


def grey_tiff(data, bits, sample_format=1, black_is_zero=True):
    tags = {256: 96, 257: 64, 258: bits, 262: int(black_is_zero), 273: 8, 278: 64, 279: len(data)}
    return directory({tag: (3, value) for tag, value in (tags | {339: sample_format}).items()}, data)


def test_deep_greys_of_a_tiff():
    shares = GREYS / 255
    twelve = bytes.fromhex("".join(f"{round(share * 4095):03x}" for share in shares.flat))
    for data in (
        grey_tiff(twelve, 12),
        grey_tiff(((1 - shares) * 65535).astype("<u2").tobytes(), 16, black_is_zero=False),
        grey_tiff((shares * (2**32 - 1)).astype("<u4").tobytes(), 32),
        grey_tiff((1 - shares).astype("<f4").tobytes(), 32, 3, black_is_zero=False),
        *(grey_tiff((shares * white).astype("<f4").tobytes(), 32, 3) for white in (1, 255, 65535)),
        *(grey_tiff((shares * white).astype("<i4").tobytes(), 32, 2) for white in (255, 65535)),
    ):
        assert np.abs(np.asarray(decoded(data))[..., 0] - GREYS.astype(int)).max() <= 1


def test_a_deep_grey_may_be_transparent():
    data = saved(Image.fromarray(GREYS.astype(np.uint16) * 257), "PNG", transparency=0)
    assert (np.asarray(decoded(data))[..., 0] == np.where(GREYS, GREYS, 255)).all()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_and_no_more(options):
    noise = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
    data = saved(Image.fromarray(noise), "JPEG", **options)
    for lacking in (1, 2):
        assert decoded(data[:-lacking]).tobytes() == decoded(data).tobytes()
    for length in range(4, len(data) - 4):
        with pytest.raises(InputError, match="damaged JPEG"):
            decoded(data[:length])
