import random

import pytest
from text.vocabularies import BYTE_LEVEL, SENTENCEPIECE, build, extended

from stoker.errors import InputError
from stoker.text.turn import Layout, TurnReader


class TextStream:
    def __init__(self, tokenizer, stops=(), starts_text=False):
        self.reader = TurnReader(tokenizer, Layout(starts_text), stops)

    def push(self, token):
        return "".join(event.text for event in self.reader.push(token))

    def finish(self):
        return "".join(event.text for event in self.reader.finish())


def pushed(pieces, stops):
    tokenizer = build(extended(BYTE_LEVEL, sorted(set(pieces) - set(BYTE_LEVEL["tokens"])), 4))
    ids = {tokenizer.piece(token): token for token in range(tokenizer.size)}
    stream = TextStream(tokenizer, stops)
    return [*(stream.push(ids[piece.encode()]) for piece in pieces), stream.finish()], stream.reader.stopped


def test_a_stop_that_starts_inside_a_token_and_spans_three():
    assert pushed(["oneST", "O", "Ptwo", "three"], ["STOP"]) == (["one", "", "", "", ""], True)


def test_what_only_looked_like_a_stop_is_released():
    assert pushed(["oneST", "AR", "ST"], ["STOP"]) == (["one", "STAR", "", "ST"], False)


def test_a_stop_is_seen_as_soon_as_it_is_certain():
    tokenizer = build(BYTE_LEVEL)
    stream = TextStream(tokenizer, ["q", "qz"])
    stream.push(*tokenizer.encode("q"))
    assert stream.reader.stopped


def test_the_earliest_stop_wins_however_the_text_is_cut():
    chance = random.Random(1)

    def word(longest):
        return "".join(chance.choices("qz熊", k=chance.randint(1, longest)))

    for _ in range(300):
        pieces, stops = [word(3) for _ in range(5)], [word(5) for _ in range(3)]
        text = "".join(pieces)
        end = min((text.index(stop) for stop in stops if stop in text), default=None)
        shown, stopped = pushed(pieces, stops)
        assert ("".join(shown), stopped) == (text[:end], end is not None)


def test_only_whole_characters_are_shown():
    tokenizer = build(SENTENCEPIECE, add_space_prefix=False)
    ids = tokenizer.encode("熊猫🐼")
    stream = TextStream(tokenizer)
    assert [stream.push(token) for token in ids] == ["", "", "熊", "", "", "猫", "", "", "", "🐼"]
    assert (stream.push(ids[0]), stream.finish()) == ("", "\ufffd")


@pytest.mark.parametrize(
    ("vocabulary", "starts_text", "expected"),
    [(SENTENCEPIECE, True, " a b"), (SENTENCEPIECE, False, "  a b"), (BYTE_LEVEL, True, " a b")],
)
def test_control_tokens_and_the_dummy_space_give_no_text(vocabulary, starts_text, expected):
    tokenizer = build(vocabulary)
    stream = TextStream(tokenizer, starts_text=starts_text)
    assert "".join(map(stream.push, [tokenizer.bos, *tokenizer.encode(" a b"), tokenizer.eos])) == expected


@pytest.mark.parametrize("stops", [[""], [1], ["\ud800"], None])
def test_bad_stops_are_refused(stops):
    with pytest.raises(InputError, match=r"[Ss]top string"):
        TextStream(build(BYTE_LEVEL), stops)
