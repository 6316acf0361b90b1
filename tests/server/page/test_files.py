"""The page's files, as they are served."""

import ast
import mimetypes
import re
from importlib.resources import files
from pathlib import Path
from urllib.parse import urljoin

import pytest
from fastapi.testclient import TestClient

from stoker.server.app import create_app
from stoker.server.config import Config

TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}


@pytest.fixture(scope="module")
def client():
    with TestClient(create_app(Config()), base_url="http://127.0.0.1:8080") as opened:
        yield opened


@pytest.mark.parametrize("page", ["/", "/docs"])
def test_all_that_a_page_names_is_served_with_its_type(client, page, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")  # as in many a Windows registry
    waiting, seen = [page], set()
    while waiting:
        response = client.get(path := waiting.pop())
        assert response.status_code == 200, path
        assert response.headers["Content-Type"].split(";")[0] == TYPES.get(path.split(".")[-1], "text/html")
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert "unsafe" not in response.headers["Content-Security-Policy"]
        if "swagger" not in path:
            named = re.findall(r'(?:src=|<link .*href=|^import .* from )"(.*?)"', response.text, re.MULTILINE)
            waiting += {urljoin(path, name) for name in named} - seen
            seen.update(waiting)
    assert len(seen) >= 4


def test_an_unchanged_file_is_not_sent_again(client):
    tag = client.get("/").headers["ETag"]
    assert client.get("/", headers={"If-None-Match": tag}).status_code == 304
    assert client.get("/docs", headers={"If-None-Match": tag}).status_code == 200


@pytest.mark.parametrize("name", ["markdown.py", "..%2Fapp.py", "scripts", "scripts%5Cmain.js", "docs.html"])
def test_nothing_else_is_served(client, name):
    assert client.get(f"/assets/{name}").status_code == 404


def test_markdown_has_a_limit(client):
    response = client.post("/page/markdown", json={"text": "a" * 200_001, "finished": True})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "text")


def test_both_languages_have_every_label_and_all_are_used():
    page = files("stoker.server.page")
    scripts = {file.name: file.read_text("utf-8") for file in page.joinpath("scripts").iterdir()}
    english, chinese = (re.findall(r"^( +)(\w+):", scripts[f"labels-{tag}.js"], re.M) for tag in ("en", "zh"))
    assert english == chinese
    used = set(re.findall(r"\blabels\.(?!js)(\w+)", "".join(scripts.values())))
    used |= set(re.findall(r'data-(?:text|name|hint)="(\w+)"', (page / "index.html").read_text("utf-8")))
    assert used == {name for indent, name in english if len(indent) == 2}


def spelt(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(each.value if isinstance(each, ast.Constant) else "{}" for each in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def test_the_chinese_causes_are_the_servers_and_cover_what_a_file_can_cause():
    script = files("stoker.server.page").joinpath("scripts/causes-zh.js").read_text("utf-8")
    english = [ast.literal_eval(key) for key in re.findall(r"""^  (".*?"|'.*?'):""", script, re.M)]
    root = Path(str(files("stoker")))
    trees = {path: ast.parse(path.read_text("utf-8")) for path in root.rglob("*.py")}
    written = "\n".join(spelt(node) for tree in trees.values() for node in ast.walk(tree))
    pairs = {pair for each in english for pair in re.findall(r"(?=\b([a-z]{4,} [a-z]{4,})\b)", each)}
    assert {pair for pair in pairs if pair not in written} <= {
        "changed since",
        "gone since",
        "unreadable since",
        "should have",
    }
    known = re.compile("|".join(".*".join(map(re.escape, each.split("{}"))) for each in english))
    raised = [
        spelt(node.args[0])
        for path, tree in trees.items()
        for node in ast.walk(tree)
        if "readers" in path.parts
        and isinstance(node, ast.Call)
        and getattr(node.func, "id", "") == "InputError"
    ]
    assert [each for each in raised if each and not known.fullmatch(each)] == ["{} is {}."]
