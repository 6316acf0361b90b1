import random

import pytest

from stoker.engine.speculation import Lookup, Odds, Pace, best_length


def follow(prompt, reply, cost=0.25):
    """The steps that a reply takes, and the drafted tokens that they check."""
    lookup, tokens, steps, checked = Lookup(len(prompt)), [*prompt, reply[0]], 0, 0
    while rest := reply[len(tokens) - len(prompt) :]:
        draft = lookup.propose(tokens, min(11, len(rest) - 1), cost)
        right = next((place for place, token in enumerate(draft) if token != rest[place]), len(draft))
        tokens += rest[: right + 1]
        steps, checked = steps + 1, checked + len(draft)
    return steps, checked


def test_a_copy_is_drafted_in_long_runs():
    text = random.Random(0).choices(range(1000), k=300)
    steps, checked = follow([*text, 1000], text)
    assert steps < 45
    assert checked < 300


def test_an_edit_costs_a_few_steps():
    text = random.Random(1).choices(range(1000), k=300)
    edited = [*text[:100], 1001, 1002, *text[110:]]
    assert follow([*text, 1000], edited)[0] < follow([*text, 1000], text)[0] + 8


def test_a_short_loop_is_drafted_past_its_own_end():
    assert follow([1, 2, 3] * 4, [1, 2, 3] * 40)[0] < 25


def test_text_whose_repeats_are_chance_soon_gets_no_drafts():
    text = random.Random(2).choices(range(6), k=1200)
    assert follow(text[:200], text[200:])[1] < 60


def test_nothing_is_drafted_where_a_guess_costs_as_much_as_a_step():
    text = list(range(200))
    assert follow(text, text, cost=1) == (199, 0)


@pytest.mark.parametrize(("chance", "length"), [(0.25, 0), (0.6, 2), (1.0, 8)])
def test_the_length_of_a_draft_follows_its_chances(chance, length):
    assert best_length([chance] * 8, 0.25) == length


def test_the_cost_of_a_guess_is_learned():
    pace = Pace()
    for _ in range(40):
        pace.record(1, 0.010)
        pace.record(5, 0.034)
    assert pace.cost == pytest.approx(0.6, abs=0.02)


def test_a_draft_model_is_trusted_by_its_record_at_each_doubt():
    odds = Odds(0.1)
    for _ in range(200):
        odds.record(0.001, True)
        odds.record(0.9, False)
    assert (odds.chance(0.002), odds.chance(0.8), odds.mean) == pytest.approx((1, 0, 0.5), abs=0.02)
    # Half of its guesses win a token and cost 0.2 to check, so a guess is worth 0.4.
    assert odds.pays_to_guess(1, 0.2)
    assert not odds.pays_to_guess(0.3, 0.2)
    odds.cost = 0.45
    assert not odds.pays_to_guess(1, 0.2)


def test_a_dozen_wrong_guesses_in_a_row_stop_a_guesser_until_one_is_right():
    odds = Odds(0.01)
    for _ in range(12):
        assert odds.pays_to_guess(1, 0.1)
        odds.record(0.9, False)
    assert (odds.pays_to_guess(1, 0.1), odds.pays_to_check(0.9, 0.1)) == (False, False)
    odds.record(0.9, True)
    assert (odds.pays_to_guess(1, 0.1), odds.pays_to_check(0.9, 0.1)) == (True, True)
