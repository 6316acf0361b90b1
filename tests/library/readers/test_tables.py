import pytest
from support.document_cases import pieces_of, zipped

from stoker.errors import InputError
from stoker.library.readers import read_document
from stoker.library.readers.office.numbers import displayed
from stoker.library.readers.structure.tables import LEFT, gridded, row_texts


def grid(text):
    return [[LEFT if cell == "<" else cell for cell in row.split(",")] for row in text.split(";")]


@pytest.mark.parametrize(
    ("rows", "last"),
    [
        ("Item,2024,2023;Rent,1950,2000", "Item: Rent | 2024: 1950 | 2023: 2000"),
        ("Item,Price;Lamp,3;Desk,4", "Item: Desk | Price: 4"),
        ("Name,Ann;City,Leeds", "City | Leeds"),
        ("Name:,Ann,Born:,May;City:,Leeds,Room:,4", "City: | Leeds | Room: | 4"),
        ("姓名,张三,性别,男;年龄,30,民族,汉;籍贯,北京,电话,123", "籍贯 | 北京 | 电话 | 123"),
        ("Prices,<,<;Item,S,L;Lamp,3,4", "Item: Lamp | S: 3 | L: 4"),
        ("Item,S,L;Indoors,<,<;Lamp,3,4", "Indoors | Item: Lamp | S: 3 | L: 4"),
        ("Day,Morning,Evening;Sunday,closed,<", "Day: Sunday | Morning / Evening: closed"),
        (",This year,Last year;Sales,5,4;,Now,Before;Assets,9,8", "Assets | Now: 9 | Before: 8"),
    ],
)
def test_a_documents_table(rows, last):
    assert row_texts(grid(rows))[-1] == last


def test_a_cell_that_spans_both_ways():
    rows = list(gridded([[("Lamp", 2, 2), ("3", 1, 1)], [("4", 1, 1)]]))
    assert row_texts([["Item", "Kind", "Price"], *rows])[-1] == "Item / Kind: Lamp | Price: 4"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            ",2023,,2024,\nItem,H1,H2,H1,H2\nRent,1,2,3,5\n",
            ["Item: Rent | 2023 H1: 1 | 2023 H2: 2 | 2024 H1: 3 | 2024 H2: 5"],
        ),
        ("Item,Weight,Price\n,kg,EUR\nLamp,2,30\n", ["Item: Lamp | Weight kg: 2 | Price EUR: 30"]),
        ("a,n\nx,1\n\ny,2\nz,3\n", ["a: x | n: 1", "a: y | n: 2", "a: z | n: 3"]),
        ("a,n\nx,1\n\nPeople\nname,city\nAnn,York\n", ["a: x | n: 1", "People", "name: Ann | city: York"]),
        ("a,n,,b,m\nx,1,,y,2\nz,3,,,\n", ["a: x | n: 1", "a: z | n: 3", "b: y | m: 2"]),
    ],
    ids=["two rows", "units", "a gap", "one below", "side by side"],
)
def test_a_sheets_tables(tmp_path, text, expected):
    assert [piece.text for piece in pieces_of(tmp_path / "a.csv", text)] == expected


@pytest.mark.parametrize(
    ("value", "code", "expected"),
    [
        ("3554.7000000000003", "General", "3554.7"),
        ("2.675", "0.00", "2.68"),
        ("0.155", "0.0%", "15.5%"),
        ("-1234.5", '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "-$1,234.50"),
        ("12", "[Red]#,##0\\ [$€-407]", "12 €"),
        ("7", '0" days"', "7 days"),
        ("42", "00000", "00042"),
        ("2500000", '0.0,,"M"', "2.5M"),
        ("1.5", "# ?/?", "1 1/2"),
        ("12345", "0.00E+00", "1.23E+04"),
        ("45323", 'yyyy"年"m"月"d"日"', "2024-02-01"),
        ("45323", "mmm-yy", "2024-02"),
        ("45323.75", "[$-409]d/m/yy h:mm AM/PM", "2024-02-01 18:00"),
        ("0.375", "h:mm", "09:00"),
        ("1.25", "[h]:mm", "30:00"),
    ],
)
def test_numbers_as_they_are_shown(value, code, expected):
    assert displayed(value, code) == expected


def workbook(path, cells, after=""):
    sheets = '<sheet name="A" r:id="1"/><sheet name="B" state="hidden"/>'
    members = {
        "xl/workbook.xml": f'<workbook xmlns:r="r"><sheets>{sheets}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": '<a><b Id="1" Target="a.xml"/></a>',
        "xl/a.xml": f"<worksheet><sheetData>{cells}</sheetData>{after}</worksheet>",
    }
    return zipped(path, members)


def test_what_a_workbook_leaves_out_is_named(tmp_path):
    document = read_document(workbook(tmp_path / "a.xlsx", "<row><c><v>1</v></c><c><f>A1</f></c></row>"))
    assert [block.text for block in document.blocks] == ["1"]
    assert "hides its sheet 'B'" in document.warnings[0]
    assert "formulas without their results" in document.warnings[1]


def test_spans_and_repeats_have_a_limit(tmp_path):
    cell = '<table-cell t:number-columns-repeated="9999"><p>x</p></table-cell>'
    table = f'<table xmlns:t="t"><table-row t:number-rows-repeated="999999">{cell}</table-row></table>'
    (page := tmp_path / "a.html").write_text("<table>" + "<tr><td colspan=999>a<td colspan=999>b" * 5100)
    for path in (
        workbook(tmp_path / "a.xlsx", '<row><c r="XFD1"><v>1</v></c></row>' * 700),
        zipped(
            tmp_path / "a.ods", {"content.xml": f"<a><body><spreadsheet>{table}</spreadsheet></body></a>"}
        ),
        page,
    ):
        with pytest.raises(InputError, match="10,000,000 cells"):
            read_document(path)
