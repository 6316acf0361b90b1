import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.errors import InputError, StokerWarning
from stoker.measure.evaluation.questions import read_questions

EXPECTED = [
    ('Which, of "these";\nburns?', ("Ice", "Coal, mostly", "Sand"), 1),
    ("锅炉里的水烧开以后，推动活塞的是什么？", ("蒸汽", "煤炭", "空气"), 0),
    ("A stoker's input is", ("None", "query", "Fuel"), 2),
]


def as_csv(row, *header, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([*header, *(row(q, list(c), a) for q, c, a in EXPECTED)])
    return text.getvalue()


def as_jsonl(row):
    return "\n".join(json.dumps(row(q, list(c), a), ensure_ascii=False) for q, c, a in EXPECTED)


def plain(question, choices, answer):
    return [question, *choices, "ABC"[answer]]


HEADER = ["question", "A", "B", "C", "answer"]
LAYOUTS = {
    "Hendrycks": as_csv(plain),
    "spaces round quotes, and no-break ones": as_csv(plain).replace('?",', '?" , ').replace("s i", "s\xa0i"),
    "semicolons": as_csv(plain, delimiter=";"),
    "tabs": as_csv(plain, HEADER, delimiter="\t"),
    "Excel's hint, a title and empty rows": "sep=;\n"
    + as_csv(plain, ["Quiz"], [""] * 5, HEADER, delimiter=";"),
    "C-Eval": as_csv(lambda *row: [7, *plain(*row), "why"], ["id", *HEADER, "explanation"]),
    "CMMLU": as_csv(lambda *row: [7, *plain(*row)], ["", "Question", "A", "B", "C", "Answer"]),
    "Chinese names, an unused column, full-width letters": as_csv(
        lambda q, c, a: ["ＡＢＣ"[a], q, *c, ""], ["答案", "题目", "选项A", "选项B", "选项C", "选项D"]
    ),
    "numbered from 1": as_csv(
        lambda q, c, a: [q, *c, a + 1.0], ["Question", "Option 1", "Option 2", "Option 3", "Correct answer"]
    ),
    "NumPy's lists": as_csv(
        lambda q, c, a: [q, f"[{' '.join(map(repr, c))}]", a], ["question", "choices", "answer"]
    ),
    "Hugging Face": as_jsonl(lambda q, c, a: {"question": q, "subject": "s", "choices": c, "answer": a}),
    "answers as text": as_jsonl(lambda q, c, a: {"question": q, "options": c, "answer": c[a].upper()}),
    "lettered choices": as_jsonl(
        lambda q, c, a: {
            "question": q,
            "options": [f"({letter}) {choice}" for letter, choice in zip("ABC", c, strict=True)],
            "label": f"{'abc'[a]}) {c[a]}",
        }
    ),
    "ARC": as_jsonl(
        lambda q, c, a: {"question": q, "choices": {"text": c, "label": list("123")}, "answerKey": "123"[a]}
    ),
    "an array": json.dumps([dict(zip(HEADER, plain(*row), strict=True)) for row in EXPECTED], indent=2),
}


@pytest.fixture
def read(tmp_path):
    def read(content, answers=None):
        path = tmp_path / "quiz.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [(q.text, q.choices, q.answer) for q in read_questions(path, answers)]

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_questions(read, layout, encoding):
    assert read(LAYOUTS[layout].encode(encoding)) == EXPECTED


@pytest.mark.parametrize("encoding", ["gbk", "utf-16-le"])
def test_an_unmarked_encoding_is_found_and_named(read, encoding):
    with pytest.warns(StokerWarning, match="is read as (gb18030|utf-16-le)"):
        assert read(LAYOUTS["C-Eval"].encode(encoding)) == EXPECTED


def test_a_folder_gives_the_questions_of_all_its_files(tmp_path):
    for name in ("b.csv", "a.jsonl", "README.md"):
        (tmp_path / name).write_text(LAYOUTS["ARC" if name == "a.jsonl" else "CMMLU"], "utf-8", newline="")
    places = [question.place for question in read_questions(tmp_path)]
    assert places == [*(f"a.jsonl, line {n}" for n in (1, 2, 3)), *(f"b.csv, line {n}" for n in (2, 4, 5))]


@pytest.mark.parametrize(
    ("content", "readings"),
    [
        ("Q?,x,y,z,1\nR?,x,y,z,2", {"from-0": [1, 2], "from-1": [0, 1]}),
        ("Q?,3,0,7,0\nR?,2,5,1,2", {"from-0": [0, 2], "text": [1, 0]}),
        ("Blood type?,O,A,B,B", {"letter": [1], "text": [2]}),
    ],
)
def test_an_ambiguous_answer_is_named_and_an_option_settles_it(read, content, readings):
    with pytest.raises(InputError, match="line 1: .* Add " + " or ".join(f"--answers {k}" for k in readings)):
        read(content)
    for kind, answers in readings.items():
        assert [answer for *_, answer in read(content, kind)] == answers


@pytest.mark.parametrize(("choices", "other"), [(["x", "y"], "from-1"), (["1", "7"], "text")])
def test_mmlus_own_layout_counts_from_0_and_says_so(read, choices, other):
    content = json.dumps({"question": "Q?", "choices": choices, "answer": 1})
    with pytest.warns(StokerWarning, match=f"indices from 0.* --answers {other}"):
        assert read(content) == [("Q?", tuple(choices), 1)]
    assert read(content, other) == [("Q?", tuple(choices), 0)]
    with pytest.raises(InputError, match="no row settles it"):
        read(content.replace("choices", "options"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no questions"),
        ("question,A,B,answer\n", "holds no questions"),
        (b"PAR1\0\1", "is a Parquet file"),
        (
            '"Two\nlines",x,y,A\n\nQ?,x,y,C',
            "line 4: the answer 'C', read as a letter, does not name one of the 2",
        ),
        ("Q?,x,y,A\nQ?,x,y,AB", "line 2: the answer 'AB'"),
        ("Q?,x,y,0\nQ?,x,y,0\nQ?,x,y,2", "line 3: the answer '2', read as an index from 0"),
        ("Q?,x,y,A\nWell, Q?,x,y,A\nQ?,x,y,B", "line 2 has 5 cells, but most rows have 4"),
        ("question,A,B,answer\nWell, Q?,x,y,A", "line 2 has more cells than the header"),
        ('Q?,x,y,A\n"Q?,x,y,A\nQ?,x,y,B', "line 2: a quote is not closed"),
        ('Q?,x,y,A\n\n\n"Q?,x,y,A', "line 4: a quote is not closed"),
        ("1,Q?,x,y,A\n2,R?,x,y,B", "first column holds numbers"),
        ("id,question,A,B\n0,Q?,x,y", "line 2: there is no answer"),
        ("id,stem,A,B,answer\n0,Q?,x,y,A", "line 2: there is no question"),
        ("question,A,B,D,answer\nQ?,x,y,z,A", "skip a letter"),
        ("question,A,B,B,answer\nQ?,x,y,z,A", "two columns are named 'b'"),
        ("Q?,x,y,A\nquestion,A,B,answer\nQ?,x,y,A", "line 1 is a row of cells above the header"),
        ('{"question": "Q?", "choices": ["x"], "answer": 0}', "line 1: .* This has 1"),
        ('{"question": "Q?", "choices": ["x", "y"], "answer": [0, 1]}', "line 1: there should be one text"),
        ('{"question": "\\ud800", "choices": ["x", "y"], "answer": 0}', "line 1: .* not valid Unicode"),
        ('{"text": "Q?"}', "line 1: there is no question"),
        ('{"question": "Q?"}\n\n{"question": ', "line 3: this is not valid JSON"),
    ],
)
def test_a_bad_row_is_named_by_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


CELLS = st.text('xyz煤 ,;"\n', min_size=1, max_size=8).map(lambda cell: f"x{cell}y")


@settings(max_examples=60)
@given(st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_cells_come_back_as_they_were_written(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([*row, "B"] for row in rows)
    assert [[q.text, *q.choices] for q in read_questions(path)] == rows
