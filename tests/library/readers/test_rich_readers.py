from concurrent.futures import ThreadPoolExecutor

import docx as python_docx
import pytest
from support.document_cases import SCAN, docx, epub, hide_ocr, pdf, pieces_of, typeset

from stoker.library.readers import read_document

COUNT = "The warehouse is counted every Wednesday morning."
REPAIR = "A broken lamp is repaired free of charge for two years."


@pytest.fixture(autouse=True)
def _without_ocr(monkeypatch, tmp_path_factory):
    hide_ocr(monkeypatch, tmp_path_factory.mktemp("site"))


def placed(pieces):
    return [(piece.page, piece.heading, piece.text) for piece in pieces]


def run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


def test_a_scanned_page_is_named_and_the_others_keep_their_numbers(tmp_path):
    path = tmp_path / "a.pdf"
    pieces = pieces_of(path, pdf(typeset(COUNT), SCAN, typeset(REPAIR), b""))
    assert placed(pieces) == [(1, None, COUNT), (3, None, REPAIR)]
    (warning,) = read_document(path).warnings
    assert "scanned, with no text to read, on page 2." in warning


def test_a_stamp_does_not_hide_a_scan(tmp_path):
    (path := tmp_path / "a.pdf").write_bytes(pdf(SCAN + b"\n" + typeset("Scanned at the front desk")))
    assert "page 1" in read_document(path).warnings[0]


def test_pdf_outline_in_threads(tmp_path):
    pages = typeset("Stock", COUNT, "2 Repairs", REPAIR), typeset(REPAIR), typeset(COUNT)
    (path := tmp_path / "a.pdf").write_bytes(
        pdf(*pages, outline=[("Stock", 1), ("Repairs", 1), ("Other", 3)])
    )
    with ThreadPoolExecutor() as pool:
        for pieces in pool.map(pieces_of, [path] * 3):
            assert placed(pieces) == [
                (1, "Stock", f"Stock\n{COUNT}"),
                (1, "Repairs", f"2 Repairs\n{REPAIR}"),
                (2, "Repairs", REPAIR),
                (3, "Other", COUNT),
            ]


def test_pdf_sizes_gaps_hyphens_and_running_lines(tmp_path):
    broken = "Nothing may leave the building while the ware-", "house is being counted, whoever asks for it."
    pages = [typeset("Handbook", (title, 16), *broken, "", REPAIR, "", "7") for title in ("Stock", "Returns")]
    assert placed(pieces_of(tmp_path / "a.pdf", pdf(*pages)))[-2:] == [
        (2, "Returns", "Returns\n" + "".join(broken).replace("-", "")),
        (2, "Returns", REPAIR),
    ]


def test_a_document_from_python_docx(tmp_path):
    document = python_docx.Document()
    document.add_heading("Shop", 1)
    document.add_paragraph(COUNT)
    document.add_page_break()
    document.add_heading("Prices", 2)
    for step in ("Weigh it", "Look it up"):
        document.add_paragraph(step, "List Number")
    table = document.add_table(3, 3)
    for place, text in enumerate(["Item", "Size", "Price", "Lamp", "S", "3", "", "L", "4"]):
        table.cell(*divmod(place, 3)).text = text
    table.cell(1, 0).merge(table.cell(2, 0))
    document.save(tmp_path / "a.docx")
    rows = "Item | Size | Price\nItem: Lamp | Size: S | Price: 3\nItem: Lamp | Size: L | Price: 4"
    assert placed(pieces_of(tmp_path / "a.docx")) == [
        (None, "Shop", f"Shop\n\n{COUNT}"),
        (None, "Shop > Prices", f"Prices\n1. Weigh it\n2. Look it up\n{rows}"),
    ]


def test_tracked_changes_controls_and_footnotes(tmp_path):
    body = (
        f"<w:sdt><w:sdtContent><w:p>{run('The term is ')}<w:del><w:r><w:delText>one</w:delText></w:r></w:del>"
        f"<w:ins>{run('two')}</w:ins><w:moveFrom>{run('moved')}</w:moveFrom>"
        "<w:r><w:rPr><w:vanish/></w:rPr><w:t>hidden</w:t></w:r><w:r><w:instrText>PAGE</w:instrText></w:r>"
        f'<w:hyperlink>{run(" years.")}</w:hyperlink><w:r><w:footnoteReference w:id="2"/></w:r>'
        "</w:p></w:sdtContent></w:sdt>"
    )
    path = docx(
        tmp_path / "a.docx", body, footnotes=f'<w:footnote w:id="2"><w:p>{run("Or so.")}</w:p></w:footnote>'
    )
    assert placed(pieces_of(path)) == [(None, None, "The term is two years.\n\nOr so.")]


def test_pages_as_word_recorded_them(tmp_path):
    typed, recorded = '<w:r><w:br w:type="page"/></w:r>', "<w:r><w:lastRenderedPageBreak/></w:r>"
    body = f"<w:p>{run('One.')}{typed}</w:p><w:p>{recorded}{run('Two.')}{recorded}{run('Three.')}</w:p>"
    pieces = pieces_of(docx(tmp_path / "a.docx", body))
    assert placed(pieces) == [(1, None, "One."), (2, None, "Two."), (3, None, "Three.")]
    unrecorded = f"<w:p>{run(COUNT * 200)}{typed}{run(REPAIR)}</w:p>"
    assert {piece.page for piece in pieces_of(docx(tmp_path / "b.docx", unrecorded))} == {None}


def test_automatic_numbers_name_articles(tmp_path):
    numbering = (
        '<w:abstractNum w:abstractNumId="0"><w:lvl w:ilvl="0"><w:start w:val="10"/>'
        '<w:numFmt w:val="chineseCountingThousand"/><w:lvlText w:val="第%1条"/></w:lvl></w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    )
    body = f'<w:p><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr>{run("保修两年。")}</w:p>' * 2
    assert placed(pieces_of(docx(tmp_path / "a.docx", body, numbering=numbering))) == [
        (None, label, f"{label} 保修两年。") for label in ("第十条", "第十一条")
    ]


def test_html_as_a_reader_sees_it(tmp_path):
    page = f"""<title>Site</title><style>p {{}}</style><nav><p>Home</nav><ul class="navbar"><li>Shop</ul>
        <p>{COUNT}<script>if (1 < 2) alert("<p>x")</script><!-- note --><span hidden>secret</span>
        <h1>Care<a class="headerlink">¶</a></h1><p>Lamps &amp; <b>de</b>sks
        are&nbsp;kept in <ruby>仓<rt>cāng</rt></ruby> number three.<h2>Prices</h2>
        <table><tr><th>Item<th>Price<tr><td><p>Lamp<td>3</table></body></html><h2>Late</h2>{REPAIR}"""
    assert placed(pieces_of(tmp_path / "a.html", page)) == [
        (None, "Site", COUNT),
        (None, "Care", "Care\n\nLamps & desks are kept in 仓 number three."),
        (None, "Care > Prices", "Prices\nItem | Price\nItem: Lamp | Price: 3"),
        (None, "Care > Late", f"Late\n\n{REPAIR}"),
    ]


@pytest.mark.parametrize(
    ("label", "encoding", "text"),
    [
        ("gb2312", "gbk", "镕"),
        ("koi8-r", "koi8-r", "Склад"),
        ("ISO-8859-1", "cp1252", "“€5”"),
        ("latin1", "cp1252", "“€5”"),
        ("iso-8859-9", "cp1254", "“ığ€”"),
        ("x-gbk", "gb18030", "镕𠀀"),
        ("Shift_JIS", "cp932", "①"),
        ("windows-874", "cp874", "ไทย"),
        ("x-mac-cyrillic", "mac-cyrillic", "Склад"),
        ("big5", "cp950", "€碁"),
        ("big5-hkscs", "big5hkscs", "喺"),
        ("unicode", "gbk", "仓库每周三盘点。"),
        ("gbk", "utf-8", "仓库"),
        ("nonsense", "gbk", "仓库每周三盘点。"),
    ],
)
def test_declared_charsets(tmp_path, label, encoding, text):
    page = f'<meta http-equiv="Content-Type" content="text/html; charset={label}"><p>{text}'
    assert placed(pieces_of(tmp_path / "a.html", page.encode(encoding))) == [(None, None, text)]


@pytest.mark.parametrize("version", [2, 3])
def test_epub_follows_its_spine_and_contents(tmp_path, version):
    head = '<?xml version="1.0"?><html><head><title/><script src="a.js"/></head><body>'
    chapters = {
        "z": f'{head}<h1>I</h1><p>{COUNT}</p><p id="care">{REPAIR}</p></body></html>',
        "gone": None,
        "a": f'{head}<span epub:type="pagebreak" title="9"/><p>{COUNT}</p></body></html>',
    }
    links = ("text/z%20.xhtml", "Stock", "text/z%20.xhtml#care", "Care", "text/a%20.xhtml", "End")
    item, point = (
        '<li><a href="{}">{}</a>',
        '<navPoint><content src="{}"/><navLabel><text>{}</text></navLabel>',
    )
    nav = f"<ol>{item}<ol>{item}</li></ol></li>{item}</li></ol>".format(*links)
    ncx = f"{point}{point}</navPoint></navPoint>{point}</navPoint>".format(*links)
    path = epub(tmp_path / "a.epub", chapters, **({"nav": nav} if version == 3 else {"ncx": ncx}))
    assert placed(pieces_of(path)) == [
        (None, "Stock", f"I\n\n{COUNT}"),
        (None, "Stock > Care", REPAIR),
        (9, "End", COUNT),
    ]
    assert "gone" in read_document(path).warnings[0]
