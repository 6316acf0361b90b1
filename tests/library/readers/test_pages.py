"""The layout of PDFs and scans."""

import subprocess
import sys

import pypdfium2
import pytest
from support.document_cases import hide_ocr, pdf, typeset

from stoker import Library
from stoker.errors import InputError
from stoker.library.readers import read_document
from stoker.library.readers.source import has_ocr

needs_ocr = pytest.mark.skipif(not has_ocr(), reason="needs the extra ocr")
COUNT = "The warehouse is counted every Wednesday morning."
TABLE = [("Route", "Seats", "Load"), ("North", "4,100", "72%"), ("West", "2,600", "65%")]
WEST = "Route: West | Seats: 2,600 | Load: 65%"


def at(x, y, text, size=10):
    return f"BT /F {size} Tf {x} {y} Td ({text}) Tj ET\n".encode()


def rows(table, top=700):
    return b"".join(
        at(72 + 90 * x, top - 14 * y, text) for y, row in enumerate(table) for x, text in enumerate(row)
    )


def texts(tmp_path, *pages):
    (path := tmp_path / "a.pdf").write_bytes(pdf(*pages))
    return [" ".join(block.text.split()) for block in read_document(path).blocks]


def test_columns_are_read_in_turn_however_they_are_drawn(tmp_path):
    lines = [f"line number {number} of the story goes on and on, and" for number in range(10)]
    page = b"".join(
        at(72 + 240 * (n // 5), 700 - 12 * (n % 5), lines[n]) for n in (9, 4, 8, 3, 7, 2, 6, 1, 5, 0)
    )
    assert " ".join(texts(tmp_path, page + at(250, 730, "A title over both", 16))) == " ".join(
        ["A title over both", *lines]
    )


@pytest.mark.parametrize("turn", [b"0 1 -1 0 792 0", b"-1 0 0 -1 612 792", b"0 -1 1 0 -200 612"])
def test_a_turned_page(tmp_path, turn):
    assert texts(tmp_path, turn + b" cm " + rows(TABLE))[-1] == WEST


def test_a_table_keeps_its_names_on_the_next_page(tmp_path):
    assert (
        texts(tmp_path, rows(TABLE, 130), rows([("East", "900", "10%"), ("South", "800", "20%"), TABLE[2]]))[
            -1
        ]
        == WEST
    )


def test_a_name_centred_over_two_columns(tmp_path):
    table = [("", "New", "Used"), ("Saw", "14", "30"), ("Drill", "22", "90")]
    assert (
        texts(tmp_path, at(206, 714, "Stock") + rows(table))[-1] == "Drill | Stock New: 22 | Stock Used: 90"
    )


def test_texts_that_touch_the_line_between_their_cells_stay_apart(tmp_path):
    page = b"".join(f"{x} 712 m {x} 668 l S ".encode() for x in (70, 160, 252, 340))
    page += b"".join(f"70 {y} m 340 {y} l S ".encode() for y in (712, 696.5, 682.5, 668))
    page += rows([("Route", "Load"), ("North",), ("West",)]) + at(252.1, 700, "Cause")
    for y, load, cause in ((686, "72%", "Winter"), (672, "65%", "Strikes")):
        page += at(231.9, y, load) + at(252.1, y, cause)
    assert texts(tmp_path, page)[-1] == "Route: West | Load: 65% | Cause: Strikes"


def test_struck_underlined_and_doubled_text(tmp_path):
    page = at(72, 700, "Fee: 30 45 euros") + at(72.3, 700, "Fee: 30 45 euros")
    assert texts(tmp_path, page + b"94.5 703 m 106 703 l S 108 698.5 m 120 698.5 l S") == ["Fee: 45 euros"]


def test_a_hyphen_is_judged_by_the_rest_of_the_document(tmp_path):
    page = typeset(
        "A hand-made lamp stands in a storeroom, and each hand-",
        "made lamp is then taken out of the store-",
        "room.",
    )
    assert "each hand-made lamp is then taken out of the storeroom." in texts(tmp_path, page)[0]


def test_feet_that_count_the_pages(tmp_path):
    pages = [at(72, 600, COUNT) + at(72, 40, f"Annual report, {345 + number}", 8) for number in range(3)]
    assert texts(tmp_path, *pages) == [COUNT, "Annual report, 345", COUNT, COUNT]


def test_without_ocr_the_command_is_given(tmp_path, monkeypatch):
    hide_ocr(monkeypatch, tmp_path)
    (folder := tmp_path / "scans").mkdir()
    (folder / "a.png").write_bytes(b"\x89PNG")
    (folder / "b.pdf").write_bytes(pdf(typeset(*["!\"#$%&'*+ !#%"] * 5)))
    for name in ("a.png", "b.pdf"):
        with pytest.raises(InputError, match=r'pip install "stoker\[ocr\]"'):
            read_document(folder / name)
    with Library(tmp_path / "a.db", embedder=None, reranker=None) as library:
        assert "stoker[ocr]" in library.add(folder).skipped[str(folder / "a.png")]


def picture_of(page):
    return (
        pypdfium2.PdfDocument(pdf(page))[0].render(scale=2, crop=(50, 650, 300, 60)).to_pil().convert("RGB")
    )


@needs_ocr
def test_a_scan_on_its_side_and_askew(tmp_path):
    scan = picture_of(at(72, 718, COUNT) + rows(TABLE, 690)).rotate(92, expand=True, fillcolor="white")
    scan.save(path := tmp_path / "a.png")
    found = [block.text for block in read_document(path).blocks]
    assert (found[0], found[-1]) == (COUNT, WEST)


@needs_ocr
def test_a_scanned_page_is_read_once_ocr_is_there(tmp_path, monkeypatch):
    scan = picture_of(at(72, 700, "The lift is checked on Mondays.")).convert("L")
    image = b"BI /W %d /H %d /BPC 8 /CS /G /F /AHx ID %b> EI" % (*scan.size, scan.tobytes().hex().encode())
    content = pdf(typeset(COUNT), b"q 612 0 0 192 0 0 cm %b Q" % image)
    (path := tmp_path / "a.pdf").write_bytes(
        content.replace(b"612 792", b"612 192").replace(b"738.0", b"100.0")
    )
    with Library(tmp_path / "a.db", embedder=None, reranker=None) as library:
        with monkeypatch.context() as patch:
            hide_ocr(patch, tmp_path)
            assert "on page 2" in library.add(path).warnings[0]
        assert not library.add(path).warnings
        found = library.search("lift")[0]
    assert (found.page, found.text) == (2, "The lift is checked on Mondays.")


@needs_ocr
def test_ocr_never_downloads():
    code = (
        "from stoker.library.readers.pages import ocr; ocr._engine();"
        "from rapidocr.utils.download_file import DownloadFile; DownloadFile.run(None)"
    )
    assert b"lacks a model" in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr
