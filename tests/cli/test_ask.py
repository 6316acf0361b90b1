import json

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
