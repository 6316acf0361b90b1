"""The tree that the page draws a reply from."""

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from stoker.server.page.markdown import render

SAMPLE = """# Title

Some *slanted*, **bold** and `a < b` text, with [a link](https://example.org/?a=1&b=2).

3. three
4. four
   - inner

> quoted

| a | b |
| - | - |
| 1 | 2 |
"""
PIECES = ["# h", "- a", "  - b", "1. c", "2", ".", "```", "```py", "    d", "> q", "| a |", "| - |", "a | b"]
PIECES += ["---", "===", "*e*", "$$", "#", "🐼", " ", "\n", "\n", "\n\n", "\r\n", "\r"]


def whole(text):
    return render(text, finished=True)["settled"]


def elements(nodes):
    for node in nodes:
        if not isinstance(node, str):
            yield node
            yield from elements(node["children"])


def text_of(nodes):
    return "".join(node if isinstance(node, str) else text_of(node["children"]) for node in nodes)


def as_html(node):
    if isinstance(node, str):
        return html.escape(node)
    attributes = "".join(f' {name}="{html.escape(value)}"' for name, value in node["attributes"].items())
    return f"<{node['tag']}{attributes}>{''.join(map(as_html, node['children']))}</{node['tag']}>"


def test_the_tree_is_what_a_markdown_renderer_writes():
    expected = MarkdownIt("commonmark").enable("table").render(SAMPLE)
    assert "".join(map(as_html, whole(SAMPLE))) == expected.replace("\n", "")


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "<img src=x onerror=alert(1)> List<int> &lt; <!-- hidden -->",
        "[a](javascript:alert(1)) [b](JaVaScRiPt:x) [c](data:text/html,x) [d](file:///x) <vbscript:x>",
        "[e](/v1/models) [f](//example.org) [g](&#106;avascript:x)",
        "[1]: https://example.org",
    ],
)
def test_html_and_unsafe_links_stay_text(text):
    assert [node["tag"] for node in elements(whole(text))] == ["p"]
    assert text_of(whole(text)) == text


def test_an_image_is_only_a_link():
    assert [node["tag"] for node in elements(whole("![a](https://example.org/a.png)"))] == ["p", "a"]


@pytest.mark.parametrize("language", ["python", "c", "html", "unheard-of", ""])
@pytest.mark.parametrize("code", ["", "\n\tif x:  # <b>\n\t\treturn 'a'\n", "\ufeffx = 1", "x\n" * 5000])
def test_code_is_kept_to_the_character(language, code):
    assert text_of(whole(f"```{language}\n{code}\n```")) == code


def test_code_is_coloured():
    [block] = whole("```Python\nreturn 'a' # b\n```")
    roles = {text_of([span]): span["attributes"]["role"] for span in elements(block["children"])}
    assert roles == {"return": "keyword", "'a'": "string", "# b": "comment"}


@pytest.mark.parametrize("text", ["*" * 3000 + "deep" + "*" * 3000, "> " * 90 + "deep", "> " * 500 + "deep"])
def test_deep_nesting_keeps_its_text(text):
    assert len(list(elements(whole(text)))) < 60
    assert re.fullmatch("[> ]*deep", text_of(whole(text)))


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=24))
def test_streaming_gives_the_same_blocks(pieces):
    blocks, rest = [], ""
    for character in "".join(pieces):
        step = render(rest + character, finished=False)
        assert (rest + character).endswith(step["rest"])
        blocks, rest = blocks + step["settled"], step["rest"]
    assert blocks + whole(rest) == whole("".join(pieces))


def test_only_the_last_block_is_sent_again():
    assert render(SAMPLE + "\nOne\nmore", finished=False)["rest"] == "One\nmore"


@pytest.mark.parametrize(
    "text",
    [
        *("2*3*4", "sun*flower*99", "2**3**4", "(a+b)*(c+d)*(e)", "长*宽*高", "*.txt and *.md", "a_b_c"),
        *("SELECT COUNT(*) FROM a and COUNT(*) FROM b", "SELECT a.*, b.* FROM a", "f(*, a) and g(*, b)"),
        *("*.py, src/*.js", "*.* or *.*", "test_*.py and a_*.py", "a/* and b/*", '["*", "*"]', "x[*].y[*]"),
        *('"**/*.py", "**/*.js"', "src/**/a.py and lib/**/b.py", "**/build/** and a/**, b/**"),
        *("__FILE__", "__MACOSX__", "__GNUC_MINOR__ and __x86_64__", "__dirName__"),
        *(
            r"\\nas01\backup",
            r"C:\_old\*.txt",
            r"see .\src\_main.py",
            r"^\d+\.\d+$",
            "__init__.py and __main__",
        ),
        *(
            "$5 or $10",
            "from $5-$10",
            "$HOME/$USER",
            "US$3 and US$4",
            "5$ and 6$",
            "$ 5 or $ 6",
            r"$\unheard{x}$",
        ),
    ],
)
def test_values_stay_as_written(text):
    assert [node["tag"] for node in elements(whole(text))] == ["p"]
    assert text_of(whole(text)) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**注意：**这是", "<strong>注意：</strong>这是"),
        ("叫**“名字”**的和**乙**。", "叫<strong>“名字”</strong>的和<strong>乙</strong>。"),
        ("**Note:**this, **5**kg", "<strong>Note:</strong>this, <strong>5</strong>kg"),
        ("__Bold__ _a_ *2*3*4*", "<strong>Bold</strong> <em>a</em> <em>2*3*4</em>"),
        (
            "**.env**, **src/**, **/etc/hosts**",
            "<strong>.env</strong>, <strong>src/</strong>, <strong>/etc/hosts</strong>",
        ),
        (
            '(*a*), *"b"*, *c.* *d*/*e*',
            "(<em>a</em>), <em>&quot;b&quot;</em>, <em>c.</em> <em>d</em>/<em>e</em>",
        ),
        ("**COUNT(*)** and *all*.", "<strong>COUNT(*)</strong> and <em>all</em>."),
        (r"\*a\* my\_name", "*a* my_name"),
    ],
)
def test_marks_that_are_meant_as_marks(text, expected):
    assert as_html(whole(text)[0]) == f"<p>{expected}</p>"


@pytest.mark.parametrize(
    ("text", "display"),
    [
        (r"So $\frac{a_1}{b}$.", "inline"),
        (r"是\(\frac{a_1}{b}\)。", "inline"),
        (r"So $ \frac{a_1}{b} $.", "inline"),
        (r"So $$\frac{a_1}{b}$$", "block"),
        ("So\n\\[\n\\frac{a_1}{b}\n=\n- 1\n\\]", "block"),
        ("1. So\n   $$\n   \\begin{aligned}x &= \\frac{a_1}{b}\\\\ y &< 2\\end{aligned}\n   $$", "block"),
    ],
)
def test_a_formula_is_mathml(text, display):
    found = {node["tag"]: node for node in elements(whole(text))}
    assert found["math"]["attributes"]["display"] == display
    assert [text_of([part]) for part in found["mfrac"]["children"]] == ["a1", "b"]
    assert not set("\\&$") & set(text_of(whole(text)))


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [*"{}^_&\\ x1", r"\frac", r"\left(", r"\right", r"\begin{cases}", r"\text", r"\sqrt["]
        ),
        max_size=12,
    )
)
def test_any_formula_is_drawn_or_shown(pieces):
    assert whole(f"a \\({''.join(pieces)}\\)")[0]["tag"] == "p"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("| `a|b` | last |", ["a|b", "last"]),
        (r"`a || b\|c` | last", ["a || b|c", "last"]),
        ("| `a|b` | c | d |", ["a|b", "c | d"]),
        ("| $P(a|b)$ | last |", ["P(a|b)", "last"]),
        ("| $5 | $6 | $7 |", ["$5", "$6 | $7"]),
        ("| ` | ` |", ["`", "`"]),
        ("| a |", ["a", ""]),
    ],
)
@pytest.mark.parametrize("margin", ["", "> "])
def test_a_row_loses_no_cell(row, expected, margin):
    found = elements(whole("".join(f"{margin}{line}\n" for line in ("| x | y |", "| - | - |", row))))
    assert [text_of([node]) for node in found if node["tag"] == "td"] == expected
