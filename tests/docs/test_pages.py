"""The docs lead where they say, and the command reference is the commands'."""

import re
import runpy
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from support.paths import ROOT

DOCS = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*ROOT.glob("README*.md"), ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *DOCS]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    parsed, seen = tokens(page), Counter()
    for place, token in enumerate(parsed):
        if token.type == "heading_open":
            title = "".join(part.content for part in parsed[place + 1].children)
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def relative_links(page):
    """Each as a file and an anchor."""
    for part in (part for token in tokens(page) for part in token.children or ()):
        link = urlsplit(part.attrGet("href") or part.attrGet("src") or "")
        if not link.scheme and (link.path or link.fragment):
            yield (page.parent / unquote(link.path)).resolve() if link.path else page, unquote(link.fragment)


def broken_links(page):
    return [
        f"{file.name}#{anchor}"
        for file, anchor in relative_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_broken_one_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `x`'s use\n\n[a](#the-xs-use) [b](a.md#gone) ![c](c.png) `[d](d.md)`\n")
    assert broken_links(page) == ["a.md#gone", "c.png#"]


@pytest.mark.parametrize("readme", ["README.md", "README.zh-CN.md"])
def test_the_readme_lists_every_page(readme):
    assert set(DOCS) - {file for file, _ in relative_links(ROOT / readme)} == set()


def test_the_command_reference_is_up_to_date():
    tool = runpy.run_path(str(ROOT / "tools" / "make_command_reference.py"))
    is_current = all(page.read_text(encoding="utf-8") == text for page, text in tool["pages"]().items())
    assert is_current, "Run: python tools/make_command_reference.py"
