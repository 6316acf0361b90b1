"""test_wine.py runs on Linux, and starts the other files in a Windows Python."""

import sys

import pytest
from support.chat_cases import TEMPLATE
from support.rewriting import rewrite

from stoker.measure.synthetic import write_model
from stoker.measure.synthetic_encoder import write_encoder

collect_ignore = ["test_wine.py"] if sys.platform == "win32" else ["test_commands.py", "test_open_files.py"]

WORDPIECE = {
    "tokenizer.ggml.model": "bert",
    "tokenizer.ggml.tokens": ["[UNK]", "[CLS]", "[SEP]", "▁仓", "▁库", "▁book", *map(str, range(250))],
    "tokenizer.ggml.unknown_token_id": 0,
    "tokenizer.ggml.bos_token_id": 1,
    "tokenizer.ggml.seperator_token_id": 2,
}


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "我的 模型"
    folder.mkdir()
    write_model(folder / "plain", ["F16"])
    keys = {"tokenizer.chat_template": TEMPLATE, "llama.context_length": 8192}
    rewrite(folder / "plain", folder / "对话.gguf", metadata=keys)
    for name, reranks in {"向量.gguf": False, "排序.gguf": True}.items():
        write_encoder(folder / "plain", reranks=reranks)
        rewrite(folder / "plain", folder / name, metadata=WORDPIECE)
    return folder


@pytest.fixture
def model(models):
    return models / "对话.gguf"


@pytest.fixture(autouse=True)
def here(models, tmp_path, monkeypatch):
    """The current folder, with two notes. No hub is asked."""
    notes = tmp_path / "张三 的文档" / "笔记[1]"
    notes.mkdir(parents=True)
    (notes / "规则.md").write_bytes("# 规则\r\n\r\n图书逾期每天罚款四角。\r\n".encode())
    (notes / "loans.md").write_bytes(b"# Loans\r\n\r\nA loan lasts three weeks.\r\n")
    monkeypatch.chdir(notes.parent)
    monkeypatch.setenv("STOKER_HOME", str(models / "缓存"))
    monkeypatch.setenv("STOKER_LIBRARY", str(notes.parent / "书库.db"))
    monkeypatch.setenv("HF_HOME", str(models / "下载"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return notes.parent
