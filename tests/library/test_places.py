"""The lines and headings that citations name, in files as offices write them."""

import json

import pytest
from support.document_cases import docx, pdf, pieces_of, typeset

from stoker.library.readers import read_document

TERM = "The parties agree that this clause binds them and their successors for the whole term."
HAN = "双方同意本条款对双方及其继承人在整个租赁期间内均具有约束力。"


def headings(path, *paragraphs):
    """Of the pieces that hold a clause's text."""
    pieces = pieces_of(path, "\n\n".join(paragraphs) if paragraphs else None)
    return [piece.heading for piece in pieces if TERM in piece.text or HAN in piece.text]


@pytest.mark.parametrize("suffix", ["txt", "md"])
def test_sections_nest_in_articles(tmp_path, suffix):
    text = "ARTICLE I", f"Section 1.1 Terms. {TERM}", "ARTICLE II", TERM, f"Section 2.1 Rent. {TERM}"
    assert headings(tmp_path / f"a.{suffix}", *text, "EXHIBIT A", TERM) == [
        "ARTICLE I > Section 1.1",
        "ARTICLE II",
        "ARTICLE II > Section 2.1",
        "EXHIBIT A",
    ]


def test_articles_nest_in_sections(tmp_path):
    text = "Section 1", f"Article 1. {TERM}", "Section 2", f"Article 2. {TERM}"
    assert headings(tmp_path / "a.txt", *text) == ["Section 1 > Article 1", "Section 2 > Article 2"]


def test_no_clause_is_under_the_title_of_an_earlier_one(tmp_path):
    text = "1. Definitions", f"1.1 {TERM}", f"2. Rent. {TERM}", "3. Term", "3.1 Start", TERM, f"3.2 {TERM}"
    assert headings(tmp_path / "a.txt", *text, f"3.3 {TERM}", "4. FEES", "(a) a key; and", f"(b) {TERM}") == [
        "1. Definitions",
        "2. Rent.",
        "3. Term > 3.1 Start",
        "3. Term > 3.2",
        "3. Term > 3.3",
        "4. FEES",
    ]


def test_clauses_that_lead_with_their_titles(tmp_path):
    text = "1. Definitions.", TERM, f"2. Grant of License. {TERM}", f"3. {TERM}", f"4. {TERM}"
    assert headings(tmp_path / "a.txt", *text) == ["1. Definitions.", "2. Grant of License.", "3.", "4."]


def test_a_box_of_stars_is_no_title(tmp_path):
    assert headings(tmp_path / "a.txt", "*      *\n********", TERM) == [None]


def test_chinese_clauses(tmp_path):
    text = "九、总则", "（一）目的", HAN, f"（二）{HAN}", f"十、{HAN}", "附件一：设备清单", HAN
    assert headings(tmp_path / "a.txt", *text) == [
        "九、总则 > （一）目的",
        "九、总则 > （二）",
        "十、",
        "附件一：设备清单",
    ]


def test_a_list_neither_ends_its_section_nor_starts_one(tmp_path):
    text = "1. Keys", TERM, "1. Front Door", "2. Cellar", TERM
    assert headings(tmp_path / "a.txt", *text) == ["1. Keys", "1. Keys"]


def test_word_numbers_clauses_without_heading_styles(tmp_path):
    levels = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:lvlText w:val="{form}"/></w:lvl>'
        for depth, form in enumerate(("%1.", "%1.%2"))
    )
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    )
    body = "".join(
        f'<w:p><w:pPr><w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="1"/></w:numPr></w:pPr>'
        f"<w:r><w:t>{text}</w:t></w:r></w:p>"
        for depth, text in ((0, "Rent"), (1, TERM), (0, "Notices"), (1, TERM))
    )
    assert headings(docx(tmp_path / "a.docx", body, numbering=numbering)) == ["1. Rent", "2. Notices"]


@pytest.mark.parametrize(("above", "end"), [(0, "\n"), (0, "\r"), (70_000, "\r\n")])
def test_html_lines(tmp_path, above, end):
    page = f"""<title>Lease</title><!-- <p>
        --><script>if (a<b) x="</script><p title="a>b"
        hidden>Draft</p><p>{TERM}</p
        ><p>
        Lamps &amp; <b
        >desks</b>&#10;stay.
        {TERM}
        </p><h2>Fees</h2><table>
        <tr><th>Item<th>Price
        <tr><td>Key
        <td>3</table>"""
    pieces = pieces_of(tmp_path / "a.html", ("\n" * above + page).replace("\n", end).encode())
    assert [(piece.heading, piece.text, [line - above for line in piece.lines]) for piece in pieces] == [
        ("Lease", TERM, [3, 3]),
        ("Lease", f"Lamps & desks stay. {TERM}", [5, 7]),
        ("Fees", "Fees\nItem | Price\nItem: Key | Price: 3", [8, 11]),
    ]


@pytest.mark.parametrize(
    "page",
    [
        "<table><tr><td>a<td>b<tr><form><td>{}</td><td>c</td></form></table>",
        "<table><tr><td>a<td>b</tr><p>{}</p></table>",
        "<nav><a>Home</a><main><p>{}</p></main>",
    ],
)
def test_careless_html_loses_no_text(tmp_path, page):
    assert any(TERM in piece.text for piece in pieces_of(tmp_path / "a.html", page.format(TERM)))


def test_notes_above_a_spreadsheet_are_not_its_header(tmp_path):
    text = "Prepared by,Ann,\n,,\nClient,Fee,Due\nBo,1,2\nCy,3,4\nDi,5,6\n"
    assert [piece.text for piece in pieces_of(tmp_path / "a.csv", text)][:2] == [
        "Prepared by | Ann",
        "Client: Bo | Fee: 1 | Due: 2",
    ]


def test_a_row_keeps_its_values_and_all_its_lines(tmp_path):
    (piece,) = pieces_of(tmp_path / "a.csv", 'Client;Fee;Notes\nBo;"\n";"Said ""no"" ; left"\n')
    assert (piece.text, piece.lines) == ('Client: Bo | Notes: Said "no" ; left', (2, 3))


def test_a_long_json_value_keeps_its_spaces_and_its_one_line(tmp_path):
    value = f"{TERM}  {TERM}\n\n" * 20
    pieces = pieces_of(tmp_path / "a.jsonl", f"\n{json.dumps({'text': value})}\n")
    assert len(pieces) > 1
    assert all(piece.lines == (2, 2) and piece.text in f"text: {value}" for piece in pieces)


@pytest.mark.parametrize(("number", "stays"), [("1500", True), ("1", False), ("Page 12", False)])
def test_a_sum_at_the_foot_of_a_page_is_no_page_number(tmp_path, number, stays):
    pieces = pieces_of(tmp_path / "a.pdf", pdf(typeset(TERM, TERM, TERM, "Total due", number)))
    assert pieces[-1].text.endswith(number) == stays


@pytest.mark.parametrize(("value", "count"), [(b"(Ann Lee)", 1), (b"()", 0), (b"/Off", 0)])
def test_a_filled_in_form_is_warned_of(tmp_path, value, count):
    field = b"/Annots [<< /Subtype /Widget /Rect [0 0 9 9] /V %s >>] /Contents" % value
    (path := tmp_path / "a.pdf").write_bytes(pdf(typeset(TERM)).replace(b"/Contents", field))
    warnings = read_document(path).warnings
    assert ["form fields, which are left out, on page 1." in each for each in warnings] == [True] * count


def test_a_forms_fields_are_read_by_their_names(tmp_path):
    fields = [
        b"/FT /Tx /T (t1) /TU (Tenant) /V (Ann Lee)",
        b"/FT /Ch /T (City) /V <FEFF53174EAC>",
        b"/FT /Btn /T (Pets) /V /Yes /AS /Yes /AP << /N << /Yes 5 0 R >> >>",
        b"/FT /Btn /T (Garage) /V /Off /AS /Off",
        b"/FT /Tx /T (Empty)",
        b"/FT /Tx /T (PIN) /Ff 8192 /V (1234)",
        b"/FT /Tx /T (Hidden) /F 2 /V (1234)",
    ]
    widgets = b" ".join(
        b"<< /Type /Annot /Subtype /Widget /Rect [9 %d 99 %d] %s >>" % (400 - 30 * row, 412 - 30 * row, field)
        for row, field in enumerate(fields)
    )
    content = pdf(typeset(TERM)).replace(b"/Contents", b"/Annots [%s] /Contents" % widgets)
    (path := tmp_path / "a.pdf").write_bytes(
        content.replace(b"/Catalog", b"/Catalog /AcroForm << /Fields [] >>")
    )
    document = read_document(path)
    text = " ".join(" ".join(block.text for block in document.blocks).split())
    assert (text, document.warnings) == (f"{TERM} Tenant: Ann Lee City: 北京 Pets: Yes Garage: Off", ())


def test_a_superscript_does_not_join_the_number_before_it(tmp_path):
    expected = "It is 10^12 m² by the 3rd."
    page = "<p>It is 10<sup>12</sup> m<sup>2</sup> by the 3<sup>rd</sup>.</p>"
    assert [piece.text for piece in pieces_of(tmp_path / "a.html", page)] == [expected]
    runs = [("It is 10", 0), ("1", 1), ("2", 1), (" m", 0), ("2", 1), (" by the 3", 0), ("rd", 1), (".", 0)]
    raised = '<w:rPr><w:vertAlign w:val="superscript"/></w:rPr>'
    body = "".join(f"<w:r>{raised * up}<w:t>{text}</w:t></w:r>" for text, up in runs)
    assert [piece.text for piece in pieces_of(docx(tmp_path / "a.docx", f"<w:p>{body}</w:p>"))] == [expected]
