"""Which sentences and rows may answer a question, before any model weighs them."""

import pytest

import stoker
from stoker.library.ask.statements import abridged, candidates

SALES = "# Sales\n\n| Region | Kettles |\n| --- | --- |\n| United States | 1683 |\n| Canada | 1983 |\n"
FOUNDED = "# Firms\n\n| Firm | Year | Staff |\n| --- | --- | --- |\n| Acme | 1983 | 12 |\n"
STAFF = "| Team | Extension |\n| --- | --- |\n| Legal | 4630 |\n| IT | 4417 |\n"
SEASONS = "| 球队 | 赛季 | 进球数 |\n| --- | --- | --- |\n| 海港 | 2018 | 61 |\n"
PRICES = "以下价格含税。\n\n| 产品 | 价格 | 保修期 |\n| --- | --- | --- |\n| 电水壶 | 199元 | 24个月 |\n"


@pytest.mark.parametrize(
    ("text", "question", "rows"),
    [
        (SALES, "How many kettles went to the US in all?", ["Region: United States | Kettles: 1683"]),
        (SALES, "How many kettles went to the U.S. in all?", ["Region: United States | Kettles: 1683"]),
        (SALES, "How many kettles went to the UK in all?", []),
        (STAFF, "What is the extension for IT?", ["Team: IT | Extension: 4417"]),
        (SEASONS, "海港2019赛季的进球数是多少？", []),
        (PRICES, "冰箱的保修期是多久？", []),
        (FOUNDED, "How many staff had Acme in 1983?", ["Firm: Acme | Year: 1983 | Staff: 12"]),
        (FOUNDED, "How many staff had Acme in 2025?", []),
    ],
)
def test_a_row_counts_only_if_the_question_names_it(tmp_path, text, question, rows):
    (tmp_path / "table.md").write_text(text, encoding="utf-8")
    with stoker.Library(tmp_path / "library.db", None, None) as library:
        library.add(tmp_path / "table.md")
        found = candidates(question, library.search(question), lambda word, passage: False)
    assert [each.text for each in found if ": " in each.text] == rows


def test_a_wide_row_keeps_its_first_cell_and_those_asked_for():
    row = "District: Colombo | Dengue: 104 | Typhus: 3 | Measles: 0 | Mumps: 170"
    assert abridged(row, {"mump", "colombo"}, 50) == "District: Colombo | Dengue: 104 | Mumps: 170"
    assert abridged(row, {"colombo"}, 50) == abridged(row, {"mump"}, 450) == row
    assert abridged(row.replace("Mumps", "Mumps clinics"), {"mump"}, 60).count("|") == 4
