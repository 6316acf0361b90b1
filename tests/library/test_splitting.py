import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.library.document import Block, Document
from stoker.library.index.splitting import LARGEST, split
from stoker.library.readers import read_document

PARTS = [
    *(
        "\n",
        "\n",
        "\n\n",
        " ",
        "    ",
        "\t",
        "\f",
        "\u3000",
        "# ",
        "- ",
        "1. ",
        "> ",
        "```",
        "===",
        "---",
        "|",
    ),
    *("第一章", "第三条 ", "Chapter 2", "Title", "A whole sentence stands here.", "学而时习之，不亦说乎？"),
    *("and so on " * 9, "x" * 90, "🐼", "Why?", "Note:", "[a]: b"),
]


def count(text):
    return 2 + len(re.findall(r"[a-zA-Z]{1,5}|\S", text))


def texts_of(*paragraphs, limit=None):
    return [piece.text for piece in split(Document([Block(text) for text in paragraphs]), count, limit)]


@pytest.mark.parametrize("suffix", ["txt", "md"])
@given(st.lists(st.sampled_from(PARTS), max_size=60), st.integers(12, 200))
def test_pieces_fit_stand_at_their_lines_and_lose_no_word(suffix, parts, limit):
    text = "".join(parts) + "End."
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"a.{suffix}")).write_bytes(text.encode())
        pieces = split(read_document(path), count, limit)
    for piece in pieces:
        first, last = piece.lines
        assert piece.text in "\n".join(text.split("\n")[first - 1 : last])
        assert piece.text == piece.text.strip() != ""
        assert piece.text.count("\n") == last - first
        assert count(f"{piece.heading or ''}\n{piece.text}") <= limit
    assert re.findall(r"\w", "".join(piece.text for piece in pieces)) == re.findall(r"\w", text)


@pytest.mark.parametrize(
    "sentence", ["Dr. Li paid 3.5 dollars, e.g. for J. Smith's lamp. ", "他说：“仓库每周三盘点，不得出货。”"]
)
def test_long_paragraphs_are_cut_evenly_between_sentences(sentence):
    texts = texts_of((sentence * 21).strip(), limit=128)
    sizes = [text.count(sentence.strip()) for text in texts]
    assert texts == [(sentence * size).strip() for size in sizes]
    assert sum(sizes) == 21
    assert min(sizes) * 2 > max(sizes)


def test_paragraphs_stay_apart_and_crumbs_join_what_they_belong_to():
    first, second = (
        "The warehouse is counted every Wednesday morning.",
        "Lamps are repaired free for two whole years.",
    )
    assert texts_of(first, second) == [first, second]
    assert texts_of(first, "Thanks.", second) == [f"{first}\n\nThanks.", second]
    for lead in ("How long will you repair my lamp for nothing at all?", "--repair=<years>"):
        assert texts_of(first, lead, second) == [first, f"{lead}\n\n{second}"]


@pytest.mark.parametrize("unit", ["x", "字", "word ", "。", "A. "])
def test_one_huge_line_is_measured_a_few_times_over(unit):
    text, measured = (unit * (100_000 // len(unit))).strip(), []

    def counting(part):
        measured.append(len(part))
        return count(part)

    pieces = split(Document([Block(text)]), counting, 128)
    assert "".join(piece.text for piece in pieces).replace(" ", "") == text.replace(" ", "")
    assert sum(measured) < 5 * len(text)
    assert max(len(piece.text.encode()) for piece in split(Document([Block(text)]))) <= LARGEST
