import numpy as np
import pytest

from stoker.engine.shortlist import Coverage, Shortlist

VOCABULARY = 64000  # 4,000 bands


def favouring(*tokens):
    logits = np.zeros(VOCABULARY, np.float32)
    logits[list(tokens)] = 9
    return logits


def follow(shortlist, text, logits):
    """The bands for each token of the text but the first."""
    for count in range(1, len(text)):
        shortlist.logits = logits
        yield shortlist.bands(text[:count])


def test_it_has_the_text_and_the_candidates_wherever_they_lie_and_then_the_lowest_ids():
    shortlist = Shortlist(Coverage(0.2), VOCABULARY)
    shortlist.logits = favouring(40000, 63999)
    assert shortlist.bands([50000, 3, 50016]).tolist() == [*range(996), 2500, 3125, 3126, 3999]


def test_all_is_scored_until_the_model_has_shown_its_candidates():
    assert Shortlist(Coverage(0.2), 33).bands([1]).tolist() == [0, 1, 2]


def test_a_language_of_high_ids_is_covered_by_the_smallest_share():
    words = range(48000, 52000, 16)
    text = np.random.default_rng(0).choice(words, 200).tolist()
    lists = list(follow(Shortlist(Coverage(0.2), VOCABULARY), text, favouring(*words)))
    assert all(token // 16 in bands for token, bands in zip(text[1:], lists, strict=True))
    assert len(lists[-1]) == 500


def test_a_text_that_keeps_leaving_the_list_gets_the_whole_vocabulary_and_a_later_one_a_list_again():
    coverage, text = Coverage(0.2), np.random.default_rng(1).integers(VOCABULARY, size=100).tolist()
    *_, last = follow(Shortlist(coverage, VOCABULARY), text, favouring(0))
    assert len(last) == 4000
    *_, last = follow(Shortlist(coverage, VOCABULARY), [1, 2] * 200, favouring(0))
    assert len(last) < 4000


@pytest.mark.parametrize(("cost", "share"), [(0.005, 1), (0.05, 1 / 2), (0.2, 1 / 4), (0.4, 1 / 8)])
def test_the_dearer_the_matrix_the_less_of_it_is_scored(cost, share):
    assert Coverage(cost).share == share
