"""Every source path that the docs name exists, so that moving a file cannot leave a page behind."""

import re

import pytest
from markdown_it import MarkdownIt
from support.paths import ROOT

PAGES = [*ROOT.glob("README*.md"), ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
PACKAGE = ROOT / "src" / "stoker"
TREES = ("src", "tests", "tools", "benchmarks", "deploy", ".ci")
MODULES = {file.name for tree in TREES for file in (ROOT / tree).rglob("*.py")}
FOLDERS = {file.parent.name for file in PACKAGE.rglob("__init__.py")}
# llama.cpp's converter, a folder of hub repositories, and one of the cache.
OF_OTHERS = ("convert_hf_to_gguf.py", "onnx/", "registry/")


def words(text):
    """Those of code, in a line or in a block."""
    for token in MarkdownIt().enable("table").parse(text):
        for part in token.children or [token]:
            if part.type in ("code_inline", "fence"):
                yield from re.findall(r"[\w.*/<>…-]+", part.content)


def is_source(word):
    """A user's files, such as notes/ and models/a.gguf, are not, and nor is a bare suffix."""
    first, slash, _ = word.partition("/")
    if word in OF_OTHERS or word == ".py" or re.search("[<>…]", word):
        return False
    return word.endswith(".py") or (slash and first in TREES) or (word.endswith("/") and first in FOLDERS)


def exists(path):
    """From the root or from the package. A bare name may be that of any module."""
    return path in MODULES or any(any(base.glob(path.rstrip("/"))) for base in (ROOT, PACKAGE))


def missing(text):
    return [word for word in words(text) if is_source(word) and not exists(word)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_source_path_exists(page):
    assert missing(page.read_text(encoding="utf-8")) == []


def test_a_missing_one_is_noticed():
    text = (
        "`engine/sampler.py` `sampler.py` `start.py` `tools/make_*.py` `notes/` `models/a.gguf`\n"
        "`text/sampler.py` `gone.py` `kernels/`\n\n```sh\npytest tests/docs tests/gone\n```\n"
    )
    assert missing(text) == ["text/sampler.py", "gone.py", "kernels/", "tests/gone"]
