import pickle
import random
import string

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from text.tokenizers.encoder_cases import (
    EXPECTED,
    GOLDEN,
    NAMES,
    TEXTS,
    assert_matches_transformers,
    converted,
    opened,
)
from text.vocabularies import BYTE_LEVEL, build

import stoker
from stoker.errors import InputError, ModelFileError
from stoker.files.gguf import open_gguf
from stoker.text.pairs import Framed, Framer
from stoker.text.tokenizers import wordwise
from stoker.text.tokenizers.tokenizer import Tokenizer

BERT, UNIGRAM = converted("uncased"), converted("unigram")
BOTH = pytest.mark.parametrize("values", [BERT, UNIGRAM], ids=["bert", "t5"])
CHARSMAP = UNIGRAM["precompiled_charsmap"]
FRAGMENTS = [*sorted(set("".join(TEXTS) + string.punctuation)), *[" ", "\n", "the", "c++", "FireBox"] * 10]


def test_the_public_cases_pass(test_data):
    path = test_data / "tokenizers" / "ggml-vocab-bert-bge.gguf"
    metadata = open_gguf(path).metadata
    assert "tokenizer.ggml.normalizer.lowercase" not in metadata  # so that is told from its tokens
    tokenizer = Tokenizer(metadata)
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        assert tokenizer.encode(text) == list(map(int, line.split()))
    assert_matches_transformers(tokenizer, "published")  # BGE has the default models' vocabulary.


@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"]
)
def test_the_default_models_match_transformers(name):
    assert_matches_transformers(stoker.Tokenizer.load(name), "published")


@pytest.mark.parametrize("name", NAMES)
def test_small_vocabularies_match_transformers(name):
    tokenizer = opened(converted(name))
    assert_matches_transformers(tokenizer, name)
    assert_matches_transformers(pickle.loads(pickle.dumps(tokenizer)), name)


@pytest.mark.parametrize("name", NAMES)
def test_word_by_word_equals_the_library_on_whole_texts(name, monkeypatch):
    monkeypatch.setattr(wordwise, "_PART_LENGTH", 5)
    ours = opened(converted(name))
    theirs = tokenizers.Tokenizer.from_file(str(GOLDEN / name / "tokenizer.json"))
    chance = random.Random(5)
    for _ in range(500):
        text = "".join(chance.choices(FRAGMENTS, k=chance.randrange(30)))
        assert ours.encode(text, add_special=True, parse_special=True) == theirs.encode(text).ids


@pytest.mark.parametrize(
    ("changes", "text", "decoded"),
    [
        ({}, " the  coal ", " the coal"),
        ({"remove_extra_whitespaces": False}, "the  coal ", " the  coal "),
        ({"add_space_prefix": False}, " the  coal ", "the coal"),
    ],
)
def test_unigram_treats_spaces_as_its_flags_say(changes, text, decoded):
    tokenizer = opened(UNIGRAM | changes)
    assert b"".join(map(tokenizer.piece, tokenizer.encode(text))).decode() == decoded


@BOTH
def test_special_tokens_in_a_text_stay_text(values):
    tokenizer = opened(values)
    for text in ("[SEP] [CLS] [UNK]", "</s> <s> <unk> <mask> 0 3"):
        assert not any(map(tokenizer.is_control, tokenizer.encode(text)))
        assert Framer(tokenizer).single(text, 99).ids.count(tokenizer.eos) == 1


def test_decoding_joins_pieces_and_shows_what_was_unknown():
    bert, unigram = opened(BERT), opened(UNIGRAM)
    ids = bert.encode("The Boiler 😀", add_special=True)
    assert list(map(bert.piece, ids)) == [b"[CLS]", b" the", b" boil", b"er", b"[UNK]", b"[SEP]"]
    assert bert.decode(ids) == "the boiler [UNK]"
    assert bert.decode(ids, special=True) == "[CLS] the boiler [UNK] [SEP]"
    assert unigram.decode(unigram.encode(TEXTS[0], add_special=True)) == TEXTS[0]
    added = opened(converted("added"))
    assert added.decode(added.encode("the c++ boiler")) == "the c++ boiler"


@pytest.mark.parametrize(("values", "name"), [(BERT, "uncased"), (UNIGRAM, "unigram")])
def test_files_with_only_llama_cpps_keys_work(values, name):
    ours = ["pair.separator_count", "pair.second_token_type", "max_word_length", "normalizer.chinese_chars"]
    older = ["add_sep_token", "normalizer.strip_accents"]
    assert_matches_transformers(opened(values | dict.fromkeys(ours + older)), name)


def test_an_older_file_of_a_cased_vocabulary_keeps_case_and_accents():
    older = dict.fromkeys(["normalizer.lowercase", "normalizer.strip_accents"])
    assert_matches_transformers(opened(converted("cased") | older), "cased")


def test_bert_ignores_a_bos_and_eos_that_it_never_saw():
    stray = {"bos_token_id": 0, "eos_token_id": 1, "add_bos_token": False, "add_eos_token": False}
    assert_matches_transformers(opened(BERT | stray), "uncased")


def test_a_model_with_one_token_type_never_gets_a_second():
    assert set(Framer(opened(BERT | {"token_type_count": 1})).pair("the", "coal", 9).types) == {0}


@given(st.integers(0, 12), st.integers(0, 12), st.integers(4, 30))
def test_pairs_are_cut_as_the_library_cuts_them(first, second, limit):
    theirs = tokenizers.Tokenizer.from_file(str(GOLDEN / "uncased" / "tokenizer.json"))
    theirs.enable_truncation(limit)
    expected = theirs.encode("the " * first, "coal " * second)
    cut = first + second + 3 - len(expected.ids)
    found = Framer(opened(BERT)).pair("the " * first, "coal " * second, limit)
    assert found == Framed(expected.ids, expected.type_ids, cut)


@pytest.mark.parametrize(("values", "name"), [(BERT, "uncased"), (UNIGRAM, "unigram")])
def test_a_huge_text_reports_its_whole_cut(values, name):
    bos, *ids, eos = EXPECTED[name]["ids"][1]
    found = Framer(opened(values)).single((TEXTS[1] + " ") * 50_000, 256)
    assert (found.ids, found.cut) == ([bos, *(ids * 254)[:254], eos], len(ids) * 50_000 - 254)


def test_an_endless_word_loses_no_text(monkeypatch):
    monkeypatch.setattr(wordwise, "_LONGEST_WORD", 8)
    tokenizer = opened(UNIGRAM)
    assert tokenizer.decode(tokenizer.encode("coal" * 5)) == "coalcoal coalcoal coal"


@pytest.mark.parametrize("adds_bos", [False, True])
def test_a_decoder_keeps_its_eos_when_the_text_is_cut(adds_bos):
    tokenizer = build(BYTE_LEVEL, add_bos_token=adds_bos, add_eos_token=True)
    whole = tokenizer.encode(TEXTS[0], add_special=True)
    assert Framer(tokenizer).single(TEXTS[0], 5) == Framed(
        [*whole[:4], tokenizer.eos], [0] * 5, len(whole) - 5
    )


def test_a_limit_without_room_and_a_text_that_is_none_are_refused():
    framer = Framer(opened(UNIGRAM))
    with pytest.raises(InputError, match=r"limit of 4 tokens .* least is 5"):
        framer.pair("the", "coal", 4)
    with pytest.raises(InputError, match="should be a string, not NoneType"):
        framer.pair("the", None, 9)
    with pytest.raises(InputError, match="lone surrogate"):
        framer.single("\ud800", 9)


def renamed(values, old):
    return {"tokens": ["<other>" if token == old else token for token in values["tokens"]]}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (BERT | renamed(BERT, "[UNK]") | {"unknown_token_id": None}, "unknown_token_id is missing"),
        (BERT | renamed(BERT, "[CLS]") | {"bos_token_id": None}, "bos_token_id is missing"),
        (BERT | {"seperator_token_id": 9999}, "seperator_token_id should be a whole number"),
        (BERT | {"normalizer.lowercase": 1}, "lowercase should be true or false"),
        (BERT | {"max_word_length": 10**6}, "max_word_length should be"),
        (BERT | {"pair.second_token_type": 7}, "second_token_type should be"),
        (UNIGRAM | {"model": "bert", "tokens": ["\u2581" + t for t in UNIGRAM["tokens"]]}, "not WordPiece's"),
        (UNIGRAM | {"unknown_token_id": None, "token_type": None}, "unknown_token_id is missing"),
        (UNIGRAM | {"scores": None}, "scores should be a list of numbers"),
        (UNIGRAM | {"scores": UNIGRAM["scores"][1:]}, "scores has .* entries"),
        (UNIGRAM | {"scores": UNIGRAM["scores"] * np.nan}, "holds a NaN"),
        (UNIGRAM | {"scores": UNIGRAM["scores"] - np.inf}, "holds an infinity"),
        (UNIGRAM | {"precompiled_charsmap": "text"}, "charsmap should be a list of numbers"),
        (UNIGRAM | {"precompiled_charsmap": CHARSMAP / 2}, "charsmap should be a list of bytes"),
        (UNIGRAM | {"precompiled_charsmap": CHARSMAP[:3]}, "not a complete SentencePiece table"),
        (UNIGRAM | {"precompiled_charsmap": CHARSMAP[:-8]}, "not a complete SentencePiece table"),
    ],
)
def test_damaged_metadata_is_named(values, message):
    with pytest.raises(ModelFileError, match=f"small.gguf.*{message}"):
        opened(values)


def test_no_damage_to_the_charsmap_makes_the_library_panic(capfd):
    chance, refused = random.Random(5), 0
    for _ in range(300):
        table = CHARSMAP.copy()
        for _ in range(2):
            table[chance.randrange(len(table))] ^= 1 << chance.randrange(8)
        try:
            opened(UNIGRAM | {"precompiled_charsmap": table}).encode(" ".join(TEXTS[6:15]))
        except ModelFileError:
            refused += 1
    assert 0 < refused < 300
    assert not capfd.readouterr().err
