"""What carries meaning by its form keeps it, and what is not text is not indexed."""

import zipfile

import pytest
from support.document_cases import docx, pieces_of
from support.paths import TESTS

from stoker.library.readers import read_document

FOLDER = TESTS / "golden/documents"
SYMBOLS = ["Give 50 μg a day, and store the vial at −20 °C.", "是否含税：☐是 ☑否"]
FORM = ["验收结论：☐ 合格\u3000☒ 返工", "运输方式：空运"]
STRUCK = ["The locker fee is 45 euros. Dogs are allowed."]
BLOCKS = {
    **{f"symbols.{suffix}": SYMBOLS for suffix in ("docx", "doc", "rtf", "odt")},
    "form.docx": FORM,
    "form.doc": FORM,
    "struck.docx": STRUCK,
    "struck.html": STRUCK,
    "superscript.pdf": ["The filter lasts 10^4 hours and costs $25 in the shop."],
    "katex.html": ["The tank holds 25 litres."],
    "totals.pdf": ["450", "980", "1275"],
    "table.pdf": [
        "Route: West | Seats: 2,600 | Passengers: 1,690 | Load: 65%",
        "Route: South | Seats: 1,800",
    ],
    "rowspan.html": ["Depot: Leeds | Tool: Drill | Stock: 9"],
    "late-row.docx": ["负责人: 甲组 | 货品: 风扇"],
    "empty-cells.docx": ["Boiler | 1: × | 4: ×"],
    "months.csv": ["Item: Rent | 2024-01: 900 | 2024-02: 950"],
    "two-tables.csv": ["name: Bob | city: York", "item: Lamp | price: 3"],
    "no-header.csv": ["Ann Lee | Leeds | ann@example.com", "Bob Ray | York | bob@example.com"],
}
PROSE = "The filter lasts 10^4 hours, and dogs are allowed."
ROWS = [
    "Depot: Leeds | Tool: Saw | Stock New: 14 | Stock Used: 3",
    "Depot: Leeds | Tool: Drill | Stock Used: 9",
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """By LibreOffice: see tools/make_document_goldens.py."""
    folder = tmp_path_factory.mktemp("saved")
    with zipfile.ZipFile(FOLDER / "libreoffice.zip") as archive:
        archive.extractall(folder)
    return folder


def texts(path):
    return [block.text for block in read_document(path).blocks]


@pytest.mark.parametrize("name", BLOCKS)
def test_files_that_were_misread(saved, name):
    found = texts(FOLDER / name if (FOLDER / name).exists() else saved / name)
    assert [text for text in BLOCKS[name] if text not in found] == []


def test_watermarks_hyphens_and_long_tables():
    assert [text.split()[1] for text in texts(FOLDER / "watermark.pdf")] == ["boiler", "lift", "alarm"]
    assert "COPY" not in "".join(texts(FOLDER / "watermark.pdf"))
    assert " third-party " in texts(FOLDER / "hyphen.pdf")[0]
    first, *later = pieces_of(FOLDER / "long-table.md")
    assert "Part: flange0 | Price: 100 | Weight: 300 | Stock: 500" in first.text
    assert {(line[:5], line.count(": ")) for piece in later for line in piece.text.split("\n")} == {
        ("Part:", 4)
    }
    assert later[-1].lines[1] == (FOLDER / "long-table.md").read_text().rstrip().count("\n") + 1


@pytest.mark.parametrize("suffix", ["doc", "docx", "odt", "rtf", "pdf"])
def test_a_text_in_each_format(saved, suffix):
    found = texts(saved / f"a.{suffix}")
    assert found[0].startswith(PROSE)
    assert "b)Pay." in "".join(found).replace(" ", "")
    assert found[-2:] == ROWS


@pytest.mark.parametrize("suffix", ["xls", "xlsx", "ods"])
def test_a_workbook_in_each_format(saved, suffix):
    assert [(p.part.sheet, p.part.rows, p.heading, p.text) for p in pieces_of(saved / f"a.{suffix}")] == [
        ("Stock", (2, 2), "Stock", "Tools in March"),
        ("Stock", (6, 6), "Stock > Tools in March", ROWS[0]),
        ("Stock", (7, 7), "Stock > Tools in March", ROWS[1]),
        ("Sheet2", (2, 2), None, "Item: Lamp | Share: 15.5% | Since: 2024-02-01"),
    ]


@pytest.mark.parametrize("suffix", ["ppt", "pptx", "odp"])
def test_a_presentation_in_each_format(saved, suffix):
    first, last = pieces_of(saved / f"a.{suffix}")
    assert (first.part.slide, last.part.slide) == (1, 3)
    assert first.text.startswith("The filter lasts 10^4 hours")
    if suffix != "ppt":  # which cannot strike text, and holds this table as loose boxes
        assert first.text == PROSE
        assert last.text.endswith("\n".join(ROWS) + "\n\nMention the lift.")


@pytest.mark.parametrize(
    ("true", "given"), [("rtf", "doc"), ("docx", "doc"), ("doc", "docx"), ("xlsx", "xls")]
)
def test_an_office_file_is_read_as_what_it_is(saved, tmp_path, true, given):
    pieces = pieces_of(tmp_path / f"a.{given}", (saved / f"a.{true}").read_bytes())
    assert ROWS[1] in "\n".join(piece.text for piece in pieces)


@pytest.mark.parametrize(
    "content", ["Item\tPrice\nLamp\t3\n", "<table><tr><th>Item<th>Price<tr><td>Lamp<td>3"]
)
def test_exports_that_only_call_themselves_xls(tmp_path, content):
    assert pieces_of(tmp_path / "a.xls", content)[-1].text.endswith("Item: Lamp | Price: 3")


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("As Lee<sup>12</sup> said in 2019<sup>3</sup>.<sup>[4]</sup>", "As Lee said in 2019."),
        ("5×10<sup>−3</sup> s<sup>-1</sup>, 2<sup>n+1</sup>", "5×10^−3 s^-1, 2^(n+1)"),
        ("<style>.c{text-decoration:line-through}</style>Pay <b class=c>30</b>45", "Pay 45"),
        ("<input type=radio>No <input type=radio checked>Yes", "☐ No ☒ Yes"),
        ("By<select><option>sea<option selected>air</select><input type=password value=x>", "By air"),
        ("50 <font face=Symbol>m</font>g <span style='font-family:Wingdings'>ü</span>", "50 μg ✓"),
        ("<ol type=a start=2><li>Pay.<li value=5>Go.</ol>", "b. Pay.\ne. Go."),
        ("<math><mn>1</mn><mfrac><mn>1</mn><mn>2</mn></mfrac></math> cups", "1 1/2 cups"),
        ("<math><msqrt><msup><mi>a</mi><mn>2</mn></msup><mo>+</mo><mi>b</mi></msqrt></math>", "√(a^2+b)"),
    ],
)
def test_html(tmp_path, markup, expected):
    assert [piece.text for piece in pieces_of(tmp_path / "a.html", markup)] == [expected]


def test_word_formulas_styles_and_placeholders(tmp_path):
    a, b, two = (f"<w:r><w:t>{text}</w:t></w:r>" for text in ("a+", "b", "2"))
    body = (
        f"<w:p><w:oMath><w:f><w:num>{a}{b}</w:num><w:den>{two}</w:den></w:f></w:oMath>"
        '<w:r><w:rPr><w:rStyle w:val="Old"/></w:rPr><w:t>void</w:t></w:r>'
        f"<w:sdt><w:sdtPr><w:showingPlcHdr/></w:sdtPr><w:sdtContent>{b}</w:sdtContent></w:sdt></w:p>"
    )
    styles = '<w:style w:styleId="Old"><w:rPr><w:strike/></w:rPr></w:style>'
    assert texts(docx(tmp_path / "a.docx", body, styles=styles)) == ["(a+b)/2"]


def test_a_chart_gives_its_figures(tmp_path):
    def points(*values):
        return "".join(f'<w:pt idx="{at}"><w:v>{value}</w:v></w:pt>' for at, value in enumerate(values))

    values = f"<w:val><w:formatCode>0%</w:formatCode>{points(0.25, 0.5)}</w:val>"
    chart = f"<w:ser><w:tx><w:v>Share</w:v></w:tx><w:cat>{points('May', 'June')}</w:cat>{values}</w:ser>"
    path = docx(tmp_path / "a.docx", '<w:p><w:r><w:chart w:id="0"/></w:r></w:p>', chart=chart)
    assert texts(path) == ["May | Share: 25%", "June | Share: 50%"]


@pytest.mark.parametrize(("recorded", "pages"), [(2, [1, 2]), (3, [None])])
def test_word_pages_count_only_if_all_were_recorded(tmp_path, recorded, pages):
    body = "<w:p><w:r><w:t>One.</w:t><w:lastRenderedPageBreak/><w:t>Two.</w:t></w:r></w:p>"
    path = docx(tmp_path / "a.docx", body, **{"extended-properties": f"<w:Pages>{recorded}</w:Pages>"})
    assert [piece.page for piece in pieces_of(path)] == pages


def test_rtf_ticks_and_hidden_text(tmp_path):
    field = r"{\field{\*\fldinst FORMCHECKBOX {\*\formfield{\fftype1\ffres%d\ffdefres0}}}{\fldrslt }}"
    content = rf"{{\rtf1\ansi {field % 25}No {field % 1}Yes" + r"{\v  secret} {\i 5}{\b m}\par}"
    assert [piece.text for piece in pieces_of(tmp_path / "a.rtf", content)] == ["☐ No ☒ Yes 5m"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Zepsutą lampę naprawiamy bezpłatnie przez dwa lata, jeżeli klient pokaże dowód zakupu. "),
        ("cp1252", "Der Käufer erhält für beschädigte Geräte während zweier Jahre eine Rückerstattung. "),
        ("cp1253", "Η αποθήκη μετριέται κάθε Τετάρτη το πρωί, πριν ανοίξει το κατάστημα. "),
        ("cp1254", "Bozuk lambalar iki yıl boyunca ücretsiz onarılır, müşteri fişini göstermelidir. "),
        ("koi8-r", "Склад пересчитывают каждую среду утром, до открытия магазина. "),
    ],
)
def test_common_encodings(tmp_path, encoding, text):
    assert pieces_of(tmp_path / "a.txt", (text * 5).encode(encoding))[0].text == (text * 5).strip()
