"""The README's examples, as they are written, but with the smallest model and short replies."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from markdown_it import MarkdownIt
from support.paths import ROOT
from support.processes import STOKER, python
from support.servers import serving

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
RULES = "# Rules\n\nA loan lasts three weeks.\n\nA late book costs 40 cents a day.\n"
EXPECTED = {"run": r"\w", "chat": r"\w", "ask": r"(?s)40 cents.*\[1\] \S*rules\.md"}


def examples(page="README.md"):
    tokens = MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8"))
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


LINES = [line for language, code in examples() if language == "sh" for line in code.splitlines()]
SERVE, TEST = "stoker serve", "python3 start.py test"  # the second is what runs this


@pytest.fixture(scope="module")
def address():
    [line] = [line for line in LINES if line.startswith(SERVE)]
    with serving(*shlex.split(line, comments=True)[2:], "-m", SMALLEST) as server:
        yield server.url


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("line", [line for line in LINES if not line.startswith((SERVE, TEST))])
def test_a_command(line, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "rules.md").write_text(RULES)
    # From any other environment, start.py would first install one.
    is_set_up = Path(sys.prefix).resolve() == (ROOT / ".venv").resolve()
    start = [sys.executable, str(ROOT / "start.py")] if is_set_up else STOKER
    found = re.search(r"(stoker|python3 start\.py) (\w+)", line)
    program = shlex.join(STOKER if found[1] == "stoker" else start)
    flags = f"-m {SMALLEST} -n 40 --seed 1"
    done = subprocess.run(
        line.replace(found[0], f"{program} {found[2]} {flags}"),
        shell=True,
        cwd=tmp_path,
        input="Hello!\n" if found[2] == "chat" else "",
        capture_output=True,
        encoding="utf-8",
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    assert re.search(EXPECTED[found[2]], done.stdout)


@pytest.mark.parametrize("code", [code for language, code in examples() if language == "python"], ids=len)
def test_a_program(code, address):
    assert python(code.replace("http://127.0.0.1:8080", address), no_proxy="127.0.0.1").strip()


def test_the_server_has_a_page(address):
    assert "<title>" in httpx2.get(address, trust_env=False).raise_for_status().text


def test_no_example_is_left_out():
    assert {language for language, _ in examples()} == {"sh", "python"}


def test_the_chinese_readme_has_the_same_code_and_figures():
    assert examples("README.zh-CN.md") == examples()
    english, chinese = (
        sorted(
            re.findall(
                r"([\d.]*\d)(?:x(?=[ ,.])| 倍| MB)", " ".join((ROOT / page).read_text("utf-8").split())
            )
        )
        for page in ("README.md", "README.zh-CN.md")
    )
    assert english == chinese


def test_the_chinese_start_page_has_the_same_code():
    assert examples("docs/start.zh-CN.md") == examples("docs/start.md") != []
