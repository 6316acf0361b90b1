import json
import shutil

import pytest
from convert.checkpoints import edit_json
from text.tokenizers.encoder_cases import (
    EXPECTED,
    GOLDEN,
    TEXTS,
    assert_matches_transformers,
    converted,
    opened,
)

import stoker
from stoker.errors import StokerError
from stoker.text.pairs import Framer


@pytest.fixture
def copied(tmp_path, home):
    return lambda name: shutil.copytree(GOLDEN / name, tmp_path / name)


def tokenizer_json(folder):
    return json.loads((folder / "tokenizer.json").read_bytes())


def test_wordpiece_is_written_as_llama_cpp_reads_it():
    values = converted("added", vocab_size=400)
    kinds = dict(zip(values["tokens"], values["token_type"].tolist(), strict=True))
    assert [kinds[text] for text in ("[CLS]", "\u2581boil", "er", "\u2581c++", "[PAD399]")] == [3, 1, 1, 4, 5]
    roles = ("bos", "eos", "seperator", "unknown", "padding", "mask")
    assert [values[f"{role}_token_id"] for role in roles] == [3, 4, 4, 2, 0, 5]
    assert (values["model"], values["normalizer.lowercase"], values["normalizer.strip_accents"]) == (
        "bert",
        True,
        False,
    )


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
@pytest.mark.parametrize("name", ["uncased", "cased"])
def test_a_word_list_alone_is_enough(copied, name, encoding, newline):
    folder = copied(name)
    numbers = tokenizer_json(folder)["model"]["vocab"]
    (folder / "vocab.txt").write_text(
        "\n".join(sorted(numbers, key=numbers.get)) + "\n", encoding, newline=newline
    )
    (folder / "tokenizer.json").unlink()
    assert_matches_transformers(opened(converted(folder)), name)


def test_a_sentencepiece_model_alone_is_enough(tmp_path):
    shutil.copy(GOLDEN / "unigram" / "sentencepiece.bpe.model", tmp_path)
    assert_matches_transformers(opened(converted(tmp_path)), "unigram")


@pytest.mark.parametrize("name", ["uncased", "unigram"])
def test_old_files_without_a_type_or_settings_are_known(copied, name):
    folder = copied(name)
    model = tokenizer_json(folder)["model"]
    del model["type"]
    edit_json(folder / "tokenizer.json", model=model)
    (folder / "tokenizer_config.json").unlink()
    assert_matches_transformers(stoker.Tokenizer.load(folder), name)


def test_unigram_in_a_bert_model_keeps_its_own_pairs_and_ignores_the_padding():
    assert_matches_transformers(opened(converted("unigram", vocab_size=400, type_vocab_size=2)), "unigram")


@pytest.mark.parametrize(
    ("kind", "name"), [("BertTokenizer", "cased"), ("PreTrainedTokenizerFast", "uncased")]
)
def test_the_settings_overrule_the_normalizer_only_for_berts_own_class(copied, kind, name):
    folder = copied("uncased")
    edit_json(folder / "tokenizer_config.json", tokenizer_class=kind, do_lower_case=False)
    assert opened(converted(folder)).encode(TEXTS[6], add_special=True) == EXPECTED[name]["ids"][6]


def test_wordpiece_may_join_pairs_as_roberta_does(copied):
    folder = copied("uncased")
    processor = {"type": "RobertaProcessing", "cls": ["[CLS]", 3], "sep": ["[SEP]", 4]}
    edit_json(folder / "tokenizer.json", post_processor=processor)
    found = Framer(opened(converted(folder))).pair("", "", 9)
    assert (found.ids, found.types) == ([3, 4, 4, 4], [0] * 4)


def test_the_token_that_a_decoder_appends_becomes_its_eos(copy_of):
    """As in Qwen3-Embedding, whose vector is that token's."""
    folder = copy_of("smollm")
    appended, eos = (token["content"] for token in tokenizer_json(folder)["added_tokens"][:2])
    single = [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": appended}}]
    edit_json(folder / "tokenizer.json", post_processor={"type": "TemplateProcessing", "single": single})
    edit_json(folder / "tokenizer_config.json", eos_token=eos)
    tokenizer = stoker.Tokenizer.load(folder)
    assert tokenizer.piece(Framer(tokenizer).single("one two three", 2).ids[-1]) == appended.encode()
    assert eos.encode() in map(tokenizer.piece, tokenizer.end_tokens)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("uncased", {"normalizer": {"type": "NFKC"}}, r"otherwise than BERT \(NFKC \+ BertPreTokenizer\)"),
        ("uncased", {"model": {"type": "WordPiece", "continuing_subword_prefix": "@@"}}, "another mark"),
        ("uncased", {"model": {"type": "WordPiece"}}, "expected structure.*vocab"),
        (
            "uncased",
            {"post_processor": {"type": "BertProcessing", "cls": ["x!", 0], "sep": ["y", 0]}},
            "lacks.*'x!'",
        ),
        ("unigram", {"post_processor": {"type": "TemplateProcessing", "single": []}}, "one token before"),
        ("unigram", {"normalizer": {"type": "Lowercase"}}, "'Lowercase' step"),
        (
            "unigram",
            {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "A"}},
            "expected structure",
        ),
        ("unigram", {"pre_tokenizer": None}, "no 'Metaspace' step"),
        ("unigram", {"model": {"type": "Unigram", "byte_fallback": True}}, "byte fallback"),
        ("unigram", {"model": {"type": "Unigram", "vocab": [["a", None]]}}, "expected structure"),
    ],
)
def test_what_cannot_be_converted_is_named(copied, name, changes, message):
    folder = copied(name)
    edit_json(folder / "tokenizer.json", **changes)
    with pytest.raises(StokerError, match=message):
        converted(folder)
