from stoker.cli.output.columns import table


def test_cells_align_by_the_columns_that_they_take_and_stay_text():
    rows = [("仓库", 1), ("cafe\u0301", 20), ("[b]\x1b", 3000), ("x" * 300, 4)]
    assert list(table(("Name", "N"), rows[:3]))[1:] == [
        "Name         N",
        "仓库         1",
        "cafe\u0301        20",
        "[b]\\x1b  3,000",
    ]
    assert list(table(("Name", "N"), rows))[-1] == "x" * 300 + "      4"
