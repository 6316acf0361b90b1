import contextlib
import random
import sys
import tracemalloc
import zlib

import pytest
from support.document_cases import SCAN, docx, epub, hide_ocr, pdf, pieces_of, typeset, zipped

from stoker.errors import InputError
from stoker.library.readers import read_document

OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)
LOCK = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >> /ID [<01> <01>]"
PARAGRAPH = "<w:p><w:r><w:t>{}</w:t></w:r></w:p>"
CONTENTS = [
    *((name, b"", "is empty") for name in ("a.txt", "a.pdf", "a.docx")),
    *((name, b" \r\n", "holds no text") for name in ("a.txt", "a.md", "a.html", "a.csv", "a.jsonl")),
    *((name, random.Random(0).randbytes(4000), "binary") for name in ("a.txt", "a.html", "a.csv")),
    ("a.txt", OLE, "old Office file"),
    *((name, OLE, "is damaged") for name in ("a.docx", "a.doc", "a.xls", "a.ppt", "a.msg")),
    ("a.txt", b"{\\rtf1 text}", "RTF"),
    ("a.docx", b"PK\3\4 and no more", "cut short"),
    ("a.csv", b"PK\3\4 a workbook", "zip archive"),
    ("a.txt", pdf(typeset("Text.")), "is a PDF"),
    ("a.pdf", b"<!DOCTYPE html><p>Sign in", "web page"),
    ("a.pdf", pdf(typeset("Text."))[:200], "is damaged"),
    ("a.pdf", pdf(typeset("Text."), trailer=LOCK), "is encrypted"),
    ("a.pdf", pdf(SCAN, SCAN), "is scanned.*pages 1, 2"),
    ("a.html", b"<div>" * 5000 + b"Text.", "nested too deeply"),
    ("a.html", b"<b>" * 4_000_001, "too large"),
    ("a.jsonl", b"[" * 100_000, "nesting"),
    ("a.jsonl", b'{\n "a": [\n  1\n ],\n "b": 2\n}', "one object a line"),
    ("a.txt", b"a\n" * 1_000_001, "1,000,000 lines"),
]


@pytest.fixture(autouse=True)
def _without_ocr(monkeypatch, tmp_path_factory):
    hide_ocr(monkeypatch, tmp_path_factory.mktemp("site"))


def refused(path, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read_document(path)
    assert str(caught.value).startswith(str(path))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("name", "content", "cause"), CONTENTS, ids=[f"{c[0]} {c[2]}" for c in CONTENTS])
def test_the_file_and_the_cause_are_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    refused(tmp_path / name, cause)


def test_missing_and_oversized_files(tmp_path):
    refused(path := tmp_path / "a.txt", "cannot be read")
    with path.open("wb") as file:
        file.truncate(65 << 20)
    refused(path, "limit is 64 MiB")


def test_bad_archives(tmp_path):
    word, book = tmp_path / "a.docx", tmp_path / "a.epub"
    refused(zipped(word, {"xl/workbook.xml": "<a/>"}), "no Word document")
    refused(zipped(book, {"a.txt": "Text."}), "no EPUB")
    refused(docx(word, "<w:p>"), "is damaged")
    refused(docx(word, "<w:sdt>" * 300 + "</w:sdt>" * 300), "nested too deeply")
    refused(zipped(word, {"word/document.xml": bytes(129 << 20)}), "128 MiB")
    refused(zipped(word, {f"{number:060000}": "" for number in range(300)}), "names of its parts")
    drm = '<encryption><CipherReference URI="book/text/a%20.xhtml"/></encryption>'
    refused(epub(book, {"a": "<p>Text.</p>"}, encryption=drm), "DRM")


def test_entities_are_not_expanded(tmp_path):
    (secret := tmp_path / "secret").write_text("hidden")
    growing = "".join(f'<!ENTITY e{n} "{f"&e{n + 1};" * 10}">' for n in range(9)) + '<!ENTITY e9 "ha">'
    for entities in (growing, f'<!ENTITY e0 SYSTEM "{secret.as_uri()}">'):
        refused(docx(tmp_path / "a.docx", PARAGRAPH.format("&e0;"), f"<!DOCTYPE d [{entities}]>"), "entit")


def test_nesting_within_the_limits_is_read(tmp_path):
    cell = "<w:tbl><w:tr><w:tc/><w:tc>", "</w:tc></w:tr></w:tbl>"
    assert (
        pieces_of(docx(tmp_path / "a.docx", cell[0] * 80 + PARAGRAPH.format("Deep.") + cell[1] * 80))[0].text
        == "Deep."
    )
    assert pieces_of(tmp_path / "a.html", "<font>" * 2000 + "Deep.")[0].text == "Deep."
    assert pieces_of(tmp_path / "a.md", "# A\n" + ">" * 500 + " Deep.")[0].text.endswith("Deep.")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit on memory")
def test_a_pdf_that_unpacks_without_end(tmp_path):
    packer = zlib.compressobj(1)
    packed = b"".join(packer.compress(b" " * (1 << 20)) for _ in range(900)) + packer.flush()
    (path := tmp_path / "a.pdf").write_bytes(pdf(packed, filters="/Filter /FlateDecode"))
    refused(path, "MiB of memory")


def test_changed_bytes_give_text_or_a_message(tmp_path):
    generator = random.Random(0)
    for path in (
        docx(tmp_path / "a.docx", PARAGRAPH.format("Text.")),
        epub(tmp_path / "a.epub", {"a": "Text."}),
    ):
        whole = path.read_bytes()
        for _ in range(150):
            content = bytearray(whole)
            content[generator.randrange(len(content))] = generator.randrange(256)
            with contextlib.suppress(InputError):
                assert [piece.text for piece in pieces_of(path, bytes(content))] == ["Text."]


@pytest.mark.parametrize(
    ("name", "unit", "count", "limit"),
    [
        ("a.csv", b"1," * 99 + b"1\n", 100_001, "10,000,000 cells"),
        ("a.jsonl", b"[" + b"1," * 99 + b"1]\n", 100_001, "10,000,000 values"),
        ("a.txt", b"a\r", 5_000_000, "1,000,000 lines"),
        ("a.md", b"ab\n", 900_000, "250,000 lines"),
    ],
    ids=["cells", "values", "line ends", "markdown"],
)
def test_a_limit_is_checked_before_anything_is_built(tmp_path, name, unit, count, limit):
    pieces_of(path := tmp_path / name, unit * 3)  # for its imports
    path.write_bytes(unit * count)
    tracemalloc.start()
    try:
        refused(path, limit)
        assert tracemalloc.get_traced_memory()[1] < 6 * len(unit) * count
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "row"), [("a.csv", '"a,b\n,""c"",d","e"\n'), ("a.jsonl", '{"a": "b,\\",c", "d": 1}\n')]
)
def test_what_stands_in_quotes_is_one_cell(tmp_path, monkeypatch, name, row):
    monkeypatch.setattr(f"stoker.library.readers.text.{name[2:]}.MAX_CELLS", 6)
    (path := tmp_path / name).write_text(
        '"x","y"\n' * name.endswith("csv") + row * (3 - name.endswith("csv"))
    )
    assert read_document(path).blocks
    path.write_text(path.read_text() + row)
    refused(path, "too large")


@pytest.mark.parametrize(
    ("limit", "line", "cause"),
    [
        ("MAX_LINES", "[" + "{}," * 200 + "{}]", "100 records"),
        ("MAX_BYTES", f'{{"{"n" * 99}": {{"a":1,"b":1,"c":1,"d":1}}}}', "full name"),
    ],
    ids=["records", "names"],
)
def test_a_json_line_cannot_grow_without_bound(tmp_path, monkeypatch, limit, line, cause):
    monkeypatch.setattr(f"stoker.library.readers.text.jsonl.{limit}", 100)
    (tmp_path / "a.jsonl").write_text(line)
    refused(tmp_path / "a.jsonl", cause)
