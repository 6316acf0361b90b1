import json
import sys

import pytest
from support.processes import stoker

QUESTION = "How much does a late book cost a day?"


@pytest.fixture
def ask(tmp_path, smollm_q8):
    for folder, text in {
        "rules": "# Fines\n\nA late book costs 40 cents a day.\n",
        "ferry": "It sails.",
    }.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "notes.md").write_text(text)

    def ask(*arguments, **more):
        flags = ("-m", smollm_q8, "-c", 1024, "--keyword-only")
        return stoker("ask", *flags, *arguments, STOKER_HOME=str(tmp_path / "home"), **more)

    return ask


def test_one_command_indexes_answers_and_cites_and_each_folder_has_its_own_library(ask, tmp_path):
    done = ask("--docs", tmp_path / "rules", QUESTION)
    place = f"[1] {tmp_path / 'rules' / 'notes.md'}, line 3, Fines"
    assert done.stdout.splitlines()[-2:] == [place, "    A late book costs 40 cents a day."]
    assert "1 added" in done.stderr

    other = json.loads(ask("--docs", tmp_path / "ferry", "--json", stdin=QUESTION.encode()).stdout)
    assert (other["declined"], other["citations"]) == (True, [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "no question"), ([QUESTION], "no library"), (["--docs", "nowhere", QUESTION], "nowhere")],
)
def test_a_mistake_gets_one_line(ask, arguments, cause):
    done = ask(*arguments)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr


def test_search_takes_docs_too(tmp_path):
    (tmp_path / "rules.md").write_text("A late book costs 40 cents a day.")
    flags = ("--keyword-only", "--json", "--docs", tmp_path / "rules.md")
    done = stoker("search", *flags, "late book", STOKER_HOME=str(tmp_path / "home"))
    assert json.loads(done.stdout)["text"] == "A late book costs 40 cents a day."


def test_a_refusal_shows_the_nearest_passage_as_no_answer(ask, tmp_path):
    done = ask("--docs", tmp_path / "rules", "How much does a late ferry to Berlin cost?")
    assert done.stdout.strip() == "The documents do not answer this question."
    assert "Nearest, but no answer" in done.stderr
    assert "40 cents" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a terminal")
def test_a_terminal_takes_a_follow_up(tmp_path):
    import pexpect

    (tmp_path / "fees.md").write_text(
        "The fee for a late book is 40 cents. The fee for a late map is 2 euros."
    )
    flags = [
        "--keyword-only",
        "-c",
        "2048",
        "-l",
        str(tmp_path / "a.db"),
        "--docs",
        str(tmp_path / "fees.md"),
    ]
    with pexpect.spawn(
        sys.executable, ["-m", "stoker", "ask", *flags], encoding="utf-8", timeout=300
    ) as child:
        for typed, expected in [("What is the fee for a late book?", "cents"), ("And for a map?", "euros")]:
            child.expect(">>>")
            child.send(f"{typed}\r")
            child.expect(rf"(?s)\[1\] \S+fees.md.*{expected}")
        child.expect(">>>")
        child.sendeof()
        child.expect(pexpect.EOF)
        assert child.wait() == 0
