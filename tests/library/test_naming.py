"""A passage is found by its document's name and title, and a clause by its number in any spelling."""

from decimal import Decimal
from pathlib import Path

import pytest

from stoker import Library
from stoker.library.naming import label, title_of
from stoker.library.numerals import numbers_in

LAW = """# 借阅条例

第三条 违反第十二条或者第12条的，依照第十二条处理。

第十二条 读者每次可以借书八册。

第二十一条 阅览室九点开放。
"""
CHARTER = """# Charter

## Article II

### Section 3

Members meet in spring.

## Article III

### Section 2

Dues are paid in autumn, as Article II, Section 3 and article 2, section 3 have it.

## 7.9 Keys

The porter keeps them.
"""


@pytest.fixture
def library(tmp_path):
    (tmp_path / "notes").mkdir()
    with Library(tmp_path / "library.db", None, None) as library:
        yield library


def add(library, **texts):
    for name, text in texts.items():
        (library.path.parent / "notes" / f"{name}.md").write_text(text, encoding="utf-8")
    return library.add(library.path.parent / "notes")


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("第12条说了什么？", "八册"),
        ("第 １２ 條", "八册"),
        ("What does Article XII say?", "八册"),
        ("What is in the twelfth article?", "八册"),
        ("What is in the 21st article?", "九点"),
        ("article twenty-one", "九点"),
        ("What does Article 2, Section 3 say?", "spring"),
        ("What does Art. 3 § 2 say?", "autumn"),
        ("第7.9条是什么？", "porter"),
    ],
)
def test_a_clause_comes_before_those_that_mention_it(library, question, expected):
    add(library, law=LAW, charter=CHARTER)
    assert expected in library.search(question, 1)[0].text


def test_the_subject_may_stand_only_in_the_name_or_the_title(library):
    body = "\n\n## Use\n\nPlug it in.\n\n## Care\n\nWipe it.\n\n## Terms\n\nThe warranty lasts {} months.\n"
    add(library, a="Aurora Kettle" + body.format(30), b="Bora Fan" + body.format(12), toaster=body.format(6))
    for subject, months in (("kettle", 30), ("fan", 12), ("toaster", 6)):
        assert f"{months} months" in library.search(f"How long does the {subject}'s warranty last?")[0].text
    assert library.search("kettle warranty")[0].title == "Aurora Kettle"


def test_a_renamed_file_is_known_by_its_new_name(library):
    add(library, lease="The rent is due on Monday.")
    old = Path(library.documents()[0].source)
    old.rename(old.with_name("tenancy.md"))
    assert add(library).moved == 1
    assert (len(library.search("tenancy")), library.search("lease")) == (1, [])


@pytest.mark.parametrize(
    ("opening", "title"),
    [
        ("# Rules\n\n## Loans\n\nA loan lasts a week.", "Rules"),
        ("小新 Pad\n用户指南\n请先阅读本指南。", "小新 Pad 用户指南"),
        ("The rent is due on Monday.", None),
        ("pulleys and the inner race\nof the bearing", None),
        ("item: lamp | shelf: 4", None),
    ],
)
def test_titles(opening, title):
    assert title_of(opening) == title


def test_a_label_says_nothing_twice():
    assert label("kettle", "Aurora K2", "Aurora K2 > Article II > Article I") == (
        "kettle > Aurora K2 > Article II > Article I"
    )


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("三百六十元，九点，十二月，一百零五个，两万三千", [360, 9, 12, 105, 23_000]),
        ("二〇一九年", [2019]),
        ("twenty five years, or one hundred and six; someone often", [25, 106]),
        ("1,900 and 2,32,822 and ３．１２, in 2021,2022", [1900, 232_822, "3.12", 2021, 2022]),
        ("38.9亿元, $1.5 billion", [3_890_000_000, 1_500_000_000]),
    ],
)
def test_numbers_in_any_spelling(text, values):
    assert list(map(max, numbers_in(text))) == list(map(Decimal, values))
