import codecs
import csv
import io
import json
import textwrap

import pytest
from support.document_cases import pieces_of

from stoker.library.readers import read_document

COUNT = "The warehouse is counted every Wednesday, and two people sign the count before anything may leave."
REPAIR = "A broken lamp is repaired free of charge for two years, if its owner still has the receipt for it."
SAYING = "子曰：“温故而知新，可以为师矣。”"


def placed(pieces):
    return [(piece.heading, piece.text) for piece in pieces]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("仓库每周三盘点。", name) for name in ("gbk", "utf-16", "utf-32", "utf-8-sig", "utf-8")),
        *((text, "big5") for text in ("倉庫每週三盤點。", "倉庫每周三盤點。")),
        *((text, "cp1252") for text in ("The café opens at 9 – don’t be late.", "It costs £5.")),
        *(("The lamp is mended free.", name) for name in ("utf-16-le", "utf-16-be")),
        ("倉庫は毎週水曜日に棚卸しをします。", "cp932"),
        ("Склад закрыт по средам.", "cp1251"),
        ("The warehouse is counted on the last day of every month. The keeper is 王小明 of Beijing.", "gbk"),
        ("The warehouse is counted on the last day of every month. The keeper is 陳大文 of Taipei.", "big5"),
        ("The warehouse is counted on the last day of every month. He said “Été” and «É».", "cp1252"),
    ],
)
@pytest.mark.parametrize("suffix", ["txt", "md", "html", "csv"])
def test_encodings(tmp_path, text, encoding, suffix):
    path = tmp_path / f"note.{suffix}"
    assert placed(pieces_of(path, text.encode(encoding))) == [(None, text)]
    is_certain = encoding in ("utf-16", "utf-32", "utf-8-sig", "utf-8")
    assert len(read_document(path).warnings) == (0 if is_certain else 1)


def test_an_encoding_shows_only_late(tmp_path):
    pieces = pieces_of(tmp_path / "late.txt", (f"{COUNT}\n" * 800 + "仓库每周三盘点。" * 3).encode("gbk"))
    assert pieces[-1].text.endswith("仓库每周三盘点。")


def test_a_stray_nul_is_a_space(tmp_path):
    assert pieces_of(tmp_path / "a.txt", "Lamps\0are mended.\0\0\0")[0].text == "Lamps are mended."


def test_one_bad_byte_spoils_one_character(tmp_path):
    path = tmp_path / "cut.txt"
    assert pieces_of(path, f"{SAYING}\n仓库".encode()[:-1])[0].text == f"{SAYING}\n仓\ufffd"
    assert "line 2" in read_document(path).warnings[0]


@pytest.mark.parametrize("end", ["\r\n", "\r", "\r\r\n", "\u2028"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", f"Chapter 1\n\n{textwrap.fill(COUNT, 40)}\n\n{REPAIR}\n"),
        ("a.md", f"# Care\n\n{textwrap.fill(COUNT, 40)}\n\n- one\n- two\n"),
        ("a.csv", 'item,note\nlamp,"two\nlines"\ndesk,oak\n'),
        ("a.jsonl", '{"a": 1}\n{"a": 2}\n'),
    ],
)
def test_line_ends(tmp_path, name, text, end):
    saved = codecs.BOM_UTF16_BE + text.replace("\n", end).encode("utf-16-be")
    assert pieces_of(tmp_path / name, saved) == pieces_of(tmp_path / name, text)


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
@pytest.mark.parametrize(
    "title",
    [
        *("第一章", "第一章 总则", "第一章总则", "第十二回 风雪夜归人，灯火照孤村", "第三条", "第 3 节 保管"),
        *("学而篇", "学而第一", "学而篇第一", "论语·学而篇", "卷一", "卷之三", "学而", "一、总则"),
        *("Chapter 3", "CHAPTER IV. The Storm", "Part Two", "Article 7", "2.1 Returns", "Opening Hours"),
        "5. Limits of Liability.",
    ],
)
def test_titles(tmp_path, title, gap):
    body = COUNT if title.isascii() else SAYING
    pieces = pieces_of(tmp_path / "a.txt", gap.join([body, title, body, body]))
    assert placed(pieces) == [(None, body), (title, title + gap + body), (title, body)]


@pytest.mark.parametrize(
    "line",
    [
        "第三章讲的是保管。",
        "第三条规定的期限为两年。",
        "Chapter 3 explains why.",
        "Total: 12",
        "- Milk",
        "谢谢！",
    ],
)
def test_lines_that_are_no_titles(tmp_path, line):
    assert {piece.heading for piece in pieces_of(tmp_path / "a.txt", f"{COUNT}\n\n{line}\n\n{REPAIR}")} == {
        None
    }


def test_articles_nest_in_chapters_after_a_table_of_contents(tmp_path):
    contents = "\n".join(f"第{number}章 规则" for number in "一二三四五")
    text = f"{contents}\n\n第一章 规则\n第一条 周三盘点。\n第二条　保修两年。\n第二章 规则\n第三条 可退货。"
    assert [(piece.heading, piece.lines) for piece in pieces_of(tmp_path / "law.txt", text)] == [
        (None, (1, 5)),
        ("第一章 规则 > 第一条", (7, 8)),
        ("第一章 规则 > 第二条", (9, 9)),
        ("第二章 规则 > 第三条", (10, 11)),
    ]


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_hard_wrapped_paragraphs_stay_whole(tmp_path, gap):
    paragraphs = [textwrap.fill(f"{text} {text} That is all.", 60) for text in (COUNT, REPAIR, COUNT)]
    assert [piece.text for piece in pieces_of(tmp_path / "a.txt", gap.join(paragraphs))] == paragraphs


@pytest.mark.parametrize("title", ["{}", "【{}】", "# {}", "论语·{}"])
@pytest.mark.parametrize(
    ("after_title", "gap", "indent", "margin"),
    [("\n", "\n", "", 999), ("\n\n", "\n\n", "", 999), ("\n\n", "\n", "　　", 999), ("\n", "\n", "", 30)],
)
def test_the_analects(tmp_path, test_data, title, after_title, gap, indent, margin):
    chapters = json.loads((test_data / "analects/lunyu.json").read_text("utf-8"))
    text = "论语\n\n" + gap.join(
        title.format(chapter["chapter"])
        + after_title
        + gap.join(textwrap.fill(indent + saying, margin) for saying in chapter["paragraphs"])
        for chapter in chapters
    )
    pieces = pieces_of(tmp_path / "lunyu.txt", text)
    names = [title.format(chapter["chapter"]).strip("【】# ") for chapter in chapters]
    assert list(dict.fromkeys(piece.heading for piece in pieces)) == names
    (found,) = (piece for piece in pieces if "学而不思则罔" in piece.text)
    assert (found.heading, found.text) == (names[1], "子曰：“学而不思则罔，思而不学则殆。”")


def test_markdown(tmp_path):
    code = "```sh\n# not a title\n\nmake all && make install && make clean\n```"
    text = f"---\nby: us\n---\n# The *Shop*\n\n{COUNT}\n\nRepairs\n-------\n{REPAIR}\n\n## Build\n{code}\n"
    assert [(piece.heading, piece.lines) for piece in pieces_of(tmp_path / "a.md", text)] == [
        (None, (1, 3)),
        ("The Shop", (4, 6)),
        ("The Shop > Repairs", (8, 10)),
        ("The Shop > Build", (12, 17)),
    ]


@pytest.mark.parametrize("above", ["", "sep={}\n", "Stock list\n\n"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_separators(tmp_path, separator, above):
    table = io.StringIO()
    rows = [["item", "price", "note"], ["lamp", "1,50", 'the "old"; one'], [], ["台灯", "", "two\nlines"]]
    csv.writer(table, delimiter=separator).writerows(rows)
    pieces = pieces_of(tmp_path / "a.csv", above.format(separator) + table.getvalue())
    shift = above.count("\n")
    assert [(piece.text, piece.lines) for piece in pieces[-2:]] == [
        ('item: lamp | price: 1,50 | note: the "old"; one', (2 + shift, 2 + shift)),
        ("item: 台灯 | note: two\nlines", (4 + shift, 5 + shift)),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lamp,3\ndesk,4\n", ["lamp | 3", "desk | 4"]),
        ("item,note\n", ["item | note"]),
        ("note\nRed, or blue.\nGreen, or not.\n", ["note", "Red | or blue.", "Green | or not."]),
        ("a,b\n1,2,3\n4\n", ["a: 1 | b: 2 | 3", "a: 4"]),
        ('a,b\n1,"open\n2,shut\n', ["a: 1 | b: open", "a: 2 | b: shut"]),
    ],
)
def test_odd_tables_lose_nothing(tmp_path, text, expected):
    assert [piece.text for piece in pieces_of(tmp_path / "a.csv", text)] == expected


def test_json_lines(tmp_path):
    path = tmp_path / "a.jsonl"
    first = json.dumps({"title": "保修", "text": "two\nyears \ud800", "tags": ["a", "b"], "by": {"id": None}})
    pieces = pieces_of(path, f'{first}\n\n{{"cut": \n{{"price": {{"net": 1.50}}, "sold": true}}\n')
    assert [(piece.heading, piece.lines, piece.text) for piece in pieces] == [
        ("保修", (1, 1), "title: 保修 | text: two\nyears \ufffd | tags: a | b"),
        (None, (4, 4), "price.net: 1.50 | sold: true"),
    ]
    assert "invalid JSON on line 3" in read_document(path).warnings[0]
