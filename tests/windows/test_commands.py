"""The main path of every command, with Chinese paths and redirected output."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from sources.mock_hub import MockHub
from support.batch_cases import completion, records, request, write_lines
from support.document_cases import docx, pdf, typeset
from support.paths import TESTS
from support.processes import STOKER, stoker
from support.servers import serving
from windows.commands import SAYS_HELLO, json_lines, output, result

pytestmark = pytest.mark.slow

CHECKPOINT = TESTS / "golden" / "convert" / "smollm"


def tokens_of(text):
    """The generated vocabulary has three marks and then the bytes, and puts a space before a text."""
    return [byte + 3 for byte in f" {text}".encode()]


def test_selftest():
    assert output("selftest").startswith("PASS")


def test_run_writes_utf_8_to_a_file(model, here):
    with (here / "回答.txt").open("wb") as file:
        command = [*STOKER, "run", "-m", model, "问候", "--choice", "你好🙂"]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=file, check=True, timeout=240)
    assert (here / "回答.txt").read_text("utf-8") == "你好🙂\n"


def test_a_reader_that_leaves_early_causes_no_error(model):
    command = [*STOKER, "tokenize", "-m", model, "字" * 9000]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_pipe_that_stays_silent_is_not_waited_for(model):
    command = [*STOKER, "run", "-m", model, "问候", *SAYS_HELLO]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        assert process.wait(240) == 0
        assert b"Nothing came" in process.stderr.read()
    for piped in (b"", b"Hello"):
        assert "Nothing came" not in stoker(*command[len(STOKER) :], stdin=piped).stderr


def test_a_prompt_is_never_expanded(model, here):
    for name in ("whyX", "2x3"):
        (here / name).touch()
    words = ["~", "why?", "2*3", "*", "%STOKER_HOME%", "$STOKER_HOME", r"~\*", "镕🙂"]
    ids = output("tokenize", "-m", model, "--ids", *words)
    assert json.loads(ids) == tokens_of(" ".join(words))


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-8-sig"])
def test_piped_text_is_read_as_the_shells_write_it(model, encoding):
    text = "图书馆的规则：每本书可以借三个星期，逾期每天罚款四角。"
    ids = output("tokenize", "-m", model, "--ids", stdin=text.encode(encoding))
    assert json.loads(ids) == tokens_of(text)


def test_chat_saves_over_the_file_that_it_loaded(model):
    output("chat", "-m", model, *SAYS_HELLO, stdin="第一句\r\n/save 会话.stoker\r\n".encode())
    again = ("chat", "-m", model, *SAYS_HELLO, "--load", "会话.stoker")
    assert "你好，世界" in output(*again, stdin="第二句\r\n/save 会话.stoker\r\n".encode())
    assert "第二句".encode() in Path("会话.stoker").read_bytes()


def test_embed_and_rerank(models):
    Path("文本.txt").write_bytes("仓库\r\nbook\r\n".encode())
    embed = ("embed", "-m", models / "向量.gguf")
    from_file, typed = json_lines(*embed, "-f", "文本.txt"), json_lines(*embed, "仓库", "book")
    assert len(typed) == 2
    assert [line["embedding"] for line in from_file] == [line["embedding"] for line in typed]
    ranked = json_lines("rerank", "-m", models / "排序.gguf", "why?", "*", "仓库")
    assert sorted(line["index"] for line in ranked) == [0, 1]


def test_quantize_inspect_eval_and_bench(model):
    shutil.copy(model, "原.gguf")
    Path("文本.txt").write_text("图书逾期每天罚款四角。" * 9, "utf-8")
    output("quantize", "原.gguf", "小.gguf", "Q4_K_M", "--calibrate", "文本.txt")
    assert "Q4_K" in result("inspect", "小.gguf")["types"]
    assert "Q4_K_M" in output("inspect", "原.gguf", "--fit", "1G")
    short = ("-p", 8, "-n", 2, "-r", 1)
    table = output("eval", "*.gguf", "-f", "文本.txt", "-c", 64, *short, "--chart", "图.svg")
    assert "原" in table
    assert "小" in table
    assert "小" in Path("图.svg").read_text("utf-8")
    assert result("bench", "小.gguf", *short)["generation"]["tokens"] == 2


def test_pull_fetches_and_converts():
    with MockHub() as hub:
        hub.files = {path.name: path.read_bytes() for path in CHECKPOINT.iterdir()}
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        address = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
        done = stoker("pull", "org/model", HF_HUB_OFFLINE="0", **address)
        hub.shutdown()
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    assert "缓存" in done.stdout
    assert result("inspect", "org/model")["files"] == [done.stdout.strip()]


def test_index_search_and_ask_with_wildcards(model, models):
    notes = Path("笔记[1]")
    (notes / "报告.pdf").write_bytes(pdf(typeset("The boiler is inspected in March.")))
    docx(notes / "合同.docx", "<w:p><w:r><w:t>租金每月五日支付。</w:t></w:r></w:p>")
    (notes / "旧.txt").write_bytes("仓库的钥匙放在值班室，下班以前必须交还给管理员。".encode("gbk"))
    (notes / "隐藏.md").write_text("hidden")
    subprocess.run(["attrib", "+h", notes / "隐藏.md"], check=True)
    assert result("index", r"笔记[1]\*.md", "--embedder", models / "向量.gguf")["added"] == 2
    assert result("index", r"**\?.txt", "笔记[1]/*.pdf", r"笔记[1]\*.DOCX")["added"] == 3
    for question, name in {"鑰匙?": "旧.txt", "boilers": "报告.pdf", "租金": "合同.docx"}.items():
        assert json_lines("search", question, "--keyword-only")[0]["source"].endswith(name)
    assert result("index", "--remove", r"笔记[1]\*.md") == {"removed": 2}
    missing = stoker("index", r"笔记[1]\*.epub")
    assert (missing.returncode, missing.stderr.strip()) == (1, r"Error: Nothing matches 笔记[1]\*.epub.")
    answer = result("ask", "罚款?", "--docs", r"笔记[1]\*.md", "--keyword-only", "-m", model, "-n", 200)
    assert answer["passages"][0]["source"].endswith("规则.md")


def test_batch_resumes(model, models):
    lines = [completion(0), request("向量", "/v1/embeddings", input="仓库"), completion(1)]
    job = ("batch", write_lines(Path("请求.jsonl"), lines), "结果.jsonl", "-m", model)
    output(*job, "--embedder", models / "向量.gguf")
    whole = records(Path("结果.jsonl"))
    assert [record["response"]["status_code"] for record in whole] == [200] * 3
    Path("结果.jsonl").write_bytes(Path("结果.jsonl").read_bytes()[:-40])
    output(*job, "--embedder", models / "向量.gguf")
    assert [record["custom_id"] for record in records(Path("结果.jsonl"))] == [r["custom_id"] for r in whole]


def test_serve(model, models):
    with serving("-m", model, "--embedder", models / "向量.gguf") as server:
        body = {"messages": [{"role": "user", "content": "问候"}], "max_tokens": 4, "min_tokens": 4}
        reply = server.http.post("/v1/chat/completions", json=body).json()
        assert (reply["model"], reply["usage"]["completion_tokens"]) == ("对话", 4)
        assert "[DONE]" in server.http.post("/v1/chat/completions", json=body | {"stream": True}).text
        assert server.http.post("/v1/embeddings", json={"input": "仓库"}).json()["data"][0]["embedding"]
        assert "<title>" in server.http.get("/").text
        assert server.metrics()
        only_a = ("-n", 3, "--logit-bias", f"{tokens_of('a')[1]}+100")
        assert "aaa" in output("chat", "--url", server.url, *only_a, stdin=b"hi\r\n")
        second = stoker("serve", "-m", model, "--port", server.port)
        assert f"Port {server.port} is in use" in second.stderr
