"""Which sentences and rows may answer a question, before any model weighs them."""

import pytest

import stoker
from stoker.library.ask.choosing.quantities import lacks_number, lacks_unit
from stoker.library.ask.choosing.statements import candidates
from stoker.library.ask.excerpts import abridged, around
from stoker.library.ask.words import words_of

SALES = "# Sales\n\n| Region | Kettles |\n| --- | --- |\n| United States | 1683 |\n| Canada | 1983 |\n"
FOUNDED = "# Firms\n\n| Firm | Year | Staff |\n| --- | --- | --- |\n| Acme | 1983 | 12 |\n"
STAFF = "| Team | Extension |\n| --- | --- |\n| Legal | 4630 |\n| IT | 4417 |\n"
SEASONS = "| 球队 | 赛季 | 进球数 |\n| --- | --- | --- |\n| 海港 | 2018 | 61 |\n"
PRICES = "以下价格含税。\n\n| 产品 | 价格 | 保修期 |\n| --- | --- | --- |\n| 电水壶 | 199元 | 24个月 |\n"


def found_for(tmp_path, text, question):
    (tmp_path / "notes.md").write_text(text, encoding="utf-8")
    with stoker.Library(tmp_path / "library.db", None, None) as library:
        library.add(tmp_path / "notes.md")
        return candidates(question, library.search(question), lambda word, passage: False)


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
    found = found_for(tmp_path, text, question)
    assert [each.text for each in found if ": " in each.text] == rows


def test_a_wide_row_keeps_its_first_cell_and_those_asked_for():
    row = "District: Colombo | Dengue: 104 | Typhus: 3 | Measles: 0 | Mumps: 170"
    assert abridged(row, {"mump", "colombo"}, 50) == "District: Colombo | Dengue: 104 | Mumps: 170"
    assert abridged(row, {"colombo"}, 50) == abridged(row, {"mump"}, 450) == row
    assert abridged(row.replace("Mumps", "Mumps clinics"), {"mump"}, 60).count("|") == 4


@pytest.mark.parametrize(
    ("listed", "asked", "counts"),
    [
        ("Daniel", "Danielle", False),
        ("Danielle", "Daniel", False),
        ("Simon", "Simone", False),
        ("Simone", "Simone", True),
        ("Oct-2015", "October", True),
        ("October", "Oct", True),
        ("Oct-2015", "August", False),
    ],
)
def test_a_name_is_not_its_stem_and_a_month_is_its_short_form(tmp_path, listed, asked, counts):
    table = f"| Key | Total |\n| --- | --- |\n| {listed} | 4417 |\n"
    assert bool(found_for(tmp_path, table, f"What is the total for {asked}?")) == counts


def test_a_lead_in_answers_only_with_its_list(tmp_path):
    text = "Bring these papers:\n\n- a passport\n- a photograph"
    first, *_ = found_for(tmp_path, f"{text}\n\nWe open at 9.", "Which papers must I bring?")
    assert first.text.split() == text.split()
    assert found_for(tmp_path, "Bring these papers to the office:", "Which papers must I bring?") == []


def test_a_long_statement_is_cut_to_the_clauses_around_the_answer(tmp_path):
    filler = "".join(f"第{n}区的住户可以使用公共花园和地下车库，" for n in range(8))
    (statement,) = found_for(tmp_path, f"{filler}押金是三百元，{filler}退房时归还。", "押金是多少？")
    shown = around(statement, words_of("三百元"))
    assert shown == f"…{shown[1:-1]}…"
    assert shown[1:-1] in statement.text
    assert "车库，押金是三百元，第0区" in shown
    assert 300 < len(shown.encode()) <= 450
    assert around(statement, words_of("五万卢布")) is None


@pytest.mark.parametrize(
    ("question", "text", "lacks"),
    [
        ("手机有多重？", "搭载6.7英寸屏幕。", True),
        ("手机有多重？", "整机仅185g。", False),
        ("本科线是多少分？", "现将2023年的实施办法印发给你们。", True),
        ("一个队最多几人？", "每队不超过3名队员。", False),
        ("产假有多少天？", "产假为六个月。", False),
        ("On which day is it closed?", "茶馆每天上午九点开门。", True),
        ("What share of the staff are women?", "The firm employs 40 women.", True),
        ("What share of the staff are women?", "A third of the staff are women.", False),
        ("How many days of leave do I get?", "Grade: Senior | Leave: 27", False),
        ("How much does the kettle weigh?", "Part: Lid | Price: 9 euros", True),
        ("Who runs the depot?", "Ann runs it.", False),
    ],
)
def test_a_number_in_another_unit_is_not_what_was_asked(question, text, lacks):
    assert lacks_unit(question, text) == lacks


@pytest.mark.parametrize(
    ("opening", "kept"), [("We do not pay for these: ", True), ("We do not pay for fines, ", False)]
)
def test_a_part_is_never_shown_without_the_denial_that_governs_it(tmp_path, opening, kept):
    items = "".join(f"drinks and films in hotel room {n}, " for n in range(12))
    (statement,) = found_for(tmp_path, f"{opening}{items}upgrades, {items}and clothes.", "Who pays upgrades?")
    shown = around(statement, words_of("upgrades"))
    assert shown.startswith(opening) and "upgrades" in shown if kept else shown is None


def test_a_date_or_the_number_of_a_notice_is_no_amount():
    notice = "关于印发分组方案（1.0版）的通知（医保办发〔2020〕29号），2020年6月12日"
    assert lacks_number("方案有多少组？", notice)
    assert not lacks_number("方案有多少组？", f"{notice}，共618组")
    assert not lacks_number("方案是什么时候印发的？", notice)
