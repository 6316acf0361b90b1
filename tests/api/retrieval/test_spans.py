import json

import pytest
from support.paths import TESTS

from stoker.api.retrieval.spans import SpanFinder
from stoker.sources.defaults import LIBRARY_READER

CASES = json.loads((TESTS / "golden" / "spans.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def finder():
    return SpanFinder(LIBRARY_READER, None, False)


@pytest.mark.parametrize("case", CASES)
def test_it_marks_what_transformers_marks(finder, case):
    span = finder.find(case["question"], case["text"])
    assert span.margin == pytest.approx(case["margin"], abs=0.5)
    assert case["margin"] < 0 or case["text"][span.start : span.end] == case["answer"]


def test_a_span_lies_after_the_start_and_within_what_fits(finder):
    text = "It opened in 1998. It opened in 2004."
    span = finder.find("When did it open?", text, text.index("It opened in 2004"))
    assert text[span.start : span.end] == "2004"
    assert finder.find("When did it open?", "word " * 600 + text, 3000) is None
