"""Search by keywords."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker import InputError, Library
from stoker.library.search import keywords

TEXTS = {
    "usb": "新版USB接口的保修期为两年",
    "stock": "倉庫每週三盤點，\n裡面的貨物要數兩遍。",
    "cafe": "The CAFÉ on Straße 9 was inspected by the WHO.",
    "syntax": "NEAR the door, AND NOT behind it.",
    "hindi": "पुस्तकालय सोमवार को बंद रहता है।",
    "korean": "도서관은 월요일에 쉽니다.",
    "wrapped": "本合同的违约\n    金为三成。",
    "decoy": "本合同的金违约为三成。",
}


def library_of(folder, texts):
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    library = Library(folder / "library.db", None, None)
    assert not library.add(folder).skipped
    return library


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    with library_of(tmp_path_factory.mktemp("keywords"), TEXTS) as opened:
        yield opened


@pytest.mark.parametrize(
    ("question", "name"),
    [
        *[(question, "usb") for question in ("保修", "USB接口", "ｕｓｂ", "保修期為", "修")],
        *[(question, "stock") for question in ("仓库", "盘点", "里", "周")],
        *[
            (question, "cafe")
            for question in ("cafe", "cafe\u0301", "STRASSE", "inspections", "Where is WHO?")
        ],
        *[(question, "syntax") for question in ("NOT", 'NEAR("door', "terms:door*", "door\0'; --")],
        ("सोमवार", "hindi"),
        ("도서관", "korean"),
        ("违约金", "wrapped"),
    ],
)
def test_what_is_found(library, question, name):
    assert library.search(question)[0].text == TEXTS[name]


@settings(max_examples=100)
@given(st.text(min_size=1).filter(str.strip))
def test_any_text_is_a_question(library, text):
    assert all(passage.score > 0 for passage in library.search(text))
    assert TEXTS["syntax"] in [passage.text for passage in library.search(f"{text} door", 9)]


@pytest.mark.parametrize(
    ("question", "k"),
    [(" ", 1), (None, 1), ("\ud800", 1), ("a" * 100_001, 1), ("a", 0), ("a", 1.5)],
    ids=range(6),
)
def test_bad_questions(library, question, k):
    with pytest.raises(InputError):
        library.search(question, k)


@pytest.mark.parametrize("budget", [10**6, 300])
def test_scores_follow_bm25_even_past_the_budget(tmp_path, monkeypatch, budget):
    monkeypatch.setattr(keywords, "_BUDGET", budget)
    draw = random.Random(1)
    words, odds = [f"w{rank}" for rank in range(60)], [1 / (rank + 1) for rank in range(60)]
    texts = [draw.choices(words, odds, k=draw.randint(5, 40)) for _ in range(80)]
    mean = sum(map(len, texts)) / len(texts) + 1  # the file's name is a word of each

    def bm25(question, text):
        total = 0
        for word in question:
            holders, count = sum(word in other for other in texts), text.count(word)
            weight = math.log(1 + (len(texts) - holders + 0.5) / (holders + 0.5))
            total += weight * count * 2.2 / (count + 1.2 * (0.5 + 0.5 * (len(text) + 1) / mean))
        return total

    with library_of(tmp_path, {str(name): " ".join(text) for name, text in enumerate(texts)}) as library:
        for _ in range(10):
            question = [*words[:3], *draw.sample(words[10:], 3)]
            found = library.search(" ".join(question), 3)
            expected = [bm25(question, passage.text.split()) for passage in found]
            assert expected[0] == max(bm25(question, text) for text in texts)
            assert [passage.score / found[0].score for passage in found] == pytest.approx(
                [score / expected[0] for score in expected]
            )


def test_a_passage_is_helped_by_its_neighbours_but_needs_a_word_of_its_own(tmp_path):
    price = "Replacing it takes three days and costs forty pounds."
    texts = {
        file: f"The {name} stands in the yard behind the old shed.\n\n{price}\n\n"
        "Nobody has painted it for many years now, sadly."
        for file, name in (("x", "boiler"), ("y", "crane"))
    }
    with library_of(tmp_path, texts) as library:
        assert len(library.search("crane")) == 1
        best = library.search("crane replacing costs")[0]
        assert (best.text, best.source) == (price, str(tmp_path / "y.txt"))
