"""Long runs give the tokens of the whole, in bounded memory, and can be cancelled."""

import itertools
import random
import subprocess
import sys
import threading
import unicodedata

import pytest
import tokenizers
from support.paths import TESTS
from text.tokenizers.encoder_cases import GOLDEN, converted, opened
from text.vocabularies import BYTE_LEVEL, SENTENCEPIECE, build, golden
from tokenizers import models, pre_tokenizers

from stoker.cancel import Cancelled, cancelled_by
from stoker.text.tokenizers import bytelevel, merging, wordwise
from stoker.text.tokenizers.lean_splitting import words_of
from stoker.text.tokenizers.pretokenizers import PRETOKENIZERS

KINDS = {
    "gpt2": lambda: build(BYTE_LEVEL, pre="qwen2", **{"normalizer.nfc": True}),
    "llama": lambda: build(SENTENCEPIECE),
    "bert": lambda: opened(converted("uncased")),
    "added": lambda: opened(converted("added")),
    "t5": lambda: opened(converted("unigram")),
    "t5-unspaced": lambda: opened(converted("unigram") | {"add_space_prefix": False}),
}
FRAGMENTS = [
    *" \t\r\n\x1c\x85\xa0\u3000aZéÉǅʰ熊한ſ\u0301\u0903²Ⅷ٣7./$|(。🐼\U00010400",
    "'S",
    "'ll",
    "'",
    "  ",
    "2024",
]


@pytest.mark.parametrize("seed", range(30))
def test_merging_by_windows_equals_the_librarys_bpe(seed, monkeypatch):
    chance, pieces, merges = random.Random(seed), ["a", "b"], []
    while len(merges) < 12:
        if "".join(pair := (chance.choice(pieces), chance.choice(pieces))) not in pieces:
            merges.append(pair)
            pieces.append("".join(pair))
    chance.shuffle(merges)
    theirs = models.BPE({piece: id for id, piece in enumerate(pieces)}, merges)
    ranks = {pair: rank for rank, pair in enumerate(merges)}
    for window in (1, 3, 16):
        monkeypatch.setattr(merging, "_WINDOW", window)
        word = "".join(chance.choice(pieces) * chance.choice([1, 1, 9]) for _ in range(40))
        assert merging.merge(word, lambda *pair: ranks.get(pair)) == [t.value for t in theirs.tokenize(word)]


def test_a_last_character_may_change_every_earlier_window(monkeypatch):
    monkeypatch.setattr(merging, "_WINDOW", 4)
    word = "".join(map(chr, range(100, 201)))
    costs = {pair: -place for place, pair in enumerate(itertools.pairwise(word))}  # from the right
    assert merging.merge(word, lambda *pair: costs.get(pair)) == [
        word[0],
        *(word[at : at + 2] for at in range(1, 101, 2)),
    ]


@pytest.mark.parametrize(
    "patterns", sorted({each.patterns for each in PRETOKENIZERS.values()}), ids=lambda _: ""
)
def test_words_are_cut_as_the_library_cuts_them(patterns):
    theirs = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(tokenizers.Regex(p), "isolated") for p in patterns]
    )
    chance = random.Random(1)
    anything = [
        chr(chance.choice([chance.randrange(0xD800), chance.randrange(0xE000, 0x20000)])) for _ in range(999)
    ]
    texts = [
        "".join(chance.choices(FRAGMENTS, k=20_000)),
        "".join(chance.choices(FRAGMENTS * 30 + anything, k=9000)),
    ]
    for text in (*texts, golden("byte_level")["text"], "a  ", "a \n", "7"):
        assert list(words_of(text, patterns)) == [word for word, _ in theirs.pre_tokenize_str(text)]


def test_a_text_is_composed_by_parts_as_a_whole(monkeypatch):
    monkeypatch.setattr(bytelevel, "_PART_LENGTH", 1)
    text = "".join(
        random.Random(2).choices("ae 熊\u0301\u0323\u1100\u1161\u11a8가\u0b47\u0b3e=\u0338", k=3000)
    )
    tokenizer = KINDS["gpt2"]()
    assert tokenizer.decode(tokenizer.encode(text)) == unicodedata.normalize("NFC", text)


@pytest.mark.parametrize("name", ["added", "unigram_added"])
def test_a_text_with_no_safe_cut_is_read_by_windows(name, monkeypatch):
    monkeypatch.setattr(wordwise, "_LONGEST_WORD", 7)
    monkeypatch.setattr(wordwise, "_MARGIN", 40)
    theirs = tokenizers.Tokenizer.from_file(str(GOLDEN / name / "tokenizer.json"))
    added = [token.content for token in theirs.get_added_tokens_decoder().values() if not token.special]
    text = " ".join(random.Random(3).choices([*added, "The", "stoker's", "熊猫", "coal,"], k=300))
    assert (
        wordwise.Wordwise(theirs, None, " ").encode(text) == theirs.encode(text, add_special_tokens=False).ids
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("unit", [" a", "a", "熊", "a.", "\n "])
def test_a_long_text_is_cancelled_and_a_short_one_never(kind, unit):
    tokenizer, left = KINDS[kind](), threading.Event()
    left.set()
    with cancelled_by(left):
        tokenizer.encode(unit * 300)
        with pytest.raises(Cancelled):
            tokenizer.encode(unit * 300_000)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize("kind", KINDS)
def test_four_million_of_one_character_take_little_memory(kind):
    script = f"""
import re
from pathlib import Path
from text.tokenizers.test_long_texts import KINDS
tokenizer = KINDS[{kind!r}]()
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) << 10
before = peak()
tokenizer.encode(" " * 4_000_000)
print(peak() - before)
"""
    grown = subprocess.check_output([sys.executable, "-c", script], cwd=TESTS)
    assert int(grown) < 40 * 4_000_000
