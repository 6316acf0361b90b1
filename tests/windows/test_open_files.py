"""Windows neither replaces nor deletes a file that is open, and some programs let no one read theirs."""

import _winapi
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.document_cases import pdf, typeset
from support.processes import stoker
from support.rewriting import rewrite
from support.servers import serving
from windows.commands import SAYS_HELLO, json_lines, output, result

pytestmark = pytest.mark.slow


@contextmanager
def kept_from_all(path):
    handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)


def test_quantize_over_an_open_file_says_so_and_keeps_it(model, here):
    Path("小.gguf").write_bytes(b"earlier")
    before = sorted(here.iterdir())
    with Path("小.gguf").open("rb"):
        done = stoker("quantize", model, "小.gguf", "Q8_0", "--force")
    assert done.returncode == 1
    assert "小.gguf" in done.stderr
    assert ".partial" not in done.stderr
    assert (Path("小.gguf").read_bytes(), sorted(here.iterdir())) == (b"earlier", before)
    output("quantize", model, "小.gguf", "Q8_0", "--force")
    assert "Q8_0" in result("inspect", "小.gguf")["types"]


def test_a_chat_that_cannot_be_saved_leaves_the_earlier_one(model):
    chat = ("chat", "-m", model, *SAYS_HELLO)
    output(*chat, stdin="第一句\n/save 会话.stoker\n".encode())
    with Path("会话.stoker").open("rb") as file:
        done = stoker(*chat, stdin="第二句\n/save 会话.stoker\n".encode())
        assert "第一句".encode() in file.read()
    assert "Error" in done.stderr
    assert "会话.stoker" in done.stderr
    assert ".partial" not in done.stderr
    assert sorted(os.listdir()) == ["会话.stoker", "笔记[1]"]  # noqa: PTH208


def test_a_served_model_and_its_weight_cache_can_be_replaced(model):
    shutil.copy(model, "用.gguf")
    run = ("run", "-m", "用.gguf", "问候", "-n", 4, "--temp", 0, "--logprobs", 1)
    with serving("-m", "用.gguf", "--weight-cache") as server:
        body = {"prompt": "a", "max_tokens": 4, "temperature": 0, "logprobs": 1}
        before = server.http.post("/v1/completions", json=body).json()["choices"]
        rewrite(model, "新.gguf", metadata={"general.name": "New"})
        output("quantize", "新.gguf", "用.gguf", "Q8_0", "--force")
        assert result(*run, "--weight-cache")["logprobs"] == result(*run)["logprobs"]
        assert server.http.post("/v1/completions", json=body).json()["choices"] == before


def test_a_document_that_cannot_be_read_for_now_stays_in_the_library():
    rules = Path("笔记[1]", "规则.md")
    output("index", "笔记[1]", "--keyword-only")
    with kept_from_all(rules):
        done = stoker("index", "笔记[1]", "--keyword-only", "--rebuild")
    assert done.returncode == 1
    assert "规则.md" in done.stderr
    assert "四角" in json_lines("search", "罚款", "--keyword-only")[0]["text"]
    rules.write_text("逾期每天罚款六角。", "utf-8")
    with rules.open("rb"):
        assert result("index", "笔记[1]", "--keyword-only")["changed"] == 1


def test_an_upload_and_its_entry_change_together(model, models):
    embedder = ("--embedder", models / "向量.gguf")
    output("index", r"笔记[1]\loans.md", *embedder)
    with serving(
        "-m", model, *embedder, "--reranker", models / "排序.gguf", "--library", "书库.db"
    ) as server:

        def put(month):
            content = pdf(typeset(f"The boiler is inspected in {month}."))
            return server.http.put("/v1/documents/报告.pdf", content=content)

        def found():
            results = server.http.post("/v1/search", json={"query": "boiler"}).json()["results"]
            return [passage["text"].split()[-1] for passage in results if "boiler" in passage["text"]]

        put("March").raise_for_status()
        path = Path(put("April").raise_for_status().json()["source"])
        with path.open("rb"):
            for refused in (put("May"), server.http.delete("/v1/documents/报告.pdf")):
                assert refused.status_code not in (200, 500)
                assert "报告.pdf" in refused.json()["error"]["message"]
                assert found() == ["April."]
        assert b"April" in path.read_bytes()
        server.http.delete("/v1/documents/报告.pdf").raise_for_status()
        assert (found(), list(path.parent.iterdir())) == ([], [])
