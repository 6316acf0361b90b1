import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from text.vocabularies import BYTE_LEVEL, SENTENCEPIECE, build, controls, extended, golden

from stoker.errors import InputError, ModelFileError, StokerWarning, UnsupportedError
from stoker.files.gguf import open_gguf
from stoker.text.templates.template import ChatTemplate
from stoker.text.tokenizers import bytelevel, merging
from stoker.text.tokenizers.pretokenizers import PRETOKENIZERS
from stoker.text.tokenizers.tokenizer import Tokenizer

BOTH = pytest.mark.parametrize("vocabulary", [BYTE_LEVEL, SENTENCEPIECE], ids=["gpt2", "llama"])
TOKENS, MERGES = BYTE_LEVEL["tokens"], BYTE_LEVEL["merges"]


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_the_public_cases_pass(test_data, name):
    path = test_data / "tokenizers" / f"ggml-vocab-{name}.gguf"
    tokenizer = Tokenizer(open_gguf(path).metadata)
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        ids = list(map(int, line.split()))
        assert tokenizer.encode(text) == ids
        assert tokenizer.decode(ids) == text


def test_smollm_matches_transformers(smollm_f16):
    metadata, expected = open_gguf(smollm_f16).metadata, golden("smollm")
    tokenizer = Tokenizer(metadata)
    for text, ids in expected["cases"]:
        assert tokenizer.encode(text, add_special=True, parse_special=True) == ids
    text, ids = expected["missing_byte"]
    with pytest.warns(StokerWarning, match="no token for the byte 0x04"):
        assert tokenizer.encode(text) == ids
    template = ChatTemplate.from_metadata(metadata, tokenizer)
    assert template.encode(expected["chat"]["messages"]) == expected["chat"]["ids"]


@pytest.mark.filterwarnings("ignore:.*does not name its pre-tokenizer")
@pytest.mark.parametrize("name", PRETOKENIZERS)
def test_each_pretokenizer_matches_llama_cpp_whole_and_by_parts(name, monkeypatch):
    expected = golden("byte_level")
    [ids] = [case["ids"] for case in expected["cases"] if name in case["names"]]
    tokenizer = build(BYTE_LEVEL, pre=name)
    assert tokenizer.encode(expected["text"]) == ids
    monkeypatch.setattr(bytelevel, "_PART_LENGTH", 1)
    assert tokenizer.encode(expected["text"]) == ids


def test_robertas_pairs_have_two_separators_even_if_the_file_does_not_say():
    tokenizer = build(BYTE_LEVEL, pre="roberta-bpe")
    assert tokenizer.pairing.separators == 2


@pytest.mark.parametrize("name", ["qwen2", "qwen35"])
def test_combining_marks_are_cut_as_in_llama_cpp_and_not_normalized(name):
    tokenizer = build(extended(BYTE_LEVEL, ["eÌ"], 1), pre=name, merges=[*MERGES, "e Ì"])
    ids = tokenizer.encode("e\u0301e\u0301")
    assert ids == golden("byte_level")["marks"][name]
    assert (len(TOKENS) in ids) == (name == "qwen35")


def test_text_is_composed_only_if_the_file_says_so():
    plain, composing = build(BYTE_LEVEL), build(BYTE_LEVEL, **{"normalizer.nfc": True})
    assert composing.encode("nai\u0308ve") == plain.encode("na\u00efve") != plain.encode("nai\u0308ve")


def test_a_damaged_merge_deep_in_the_list_is_named_when_it_applies():
    tokenizer = build(BYTE_LEVEL, merges=[*MERGES * 5, "q z", *MERGES * 5])
    assert tokenizer.encode("Hello") == build(BYTE_LEVEL).encode("Hello")
    with pytest.raises(ModelFileError, match="missing token 'qz'"):
        tokenizer.encode("qz")


def test_ranks_survive_equal_hashes_a_full_memo_and_pickling(monkeypatch):
    text = golden("byte_level")["text"]
    tokenizer = build(BYTE_LEVEL)
    ids, pickled = tokenizer.encode(text), pickle.dumps(tokenizer)
    monkeypatch.setattr(merging, "hash", lambda entry: -len(entry) << 40, raising=False)
    monkeypatch.setattr(merging, "_MEMO_ENTRIES", 3)
    assert build(BYTE_LEVEL).encode(text) == ids
    assert pickle.loads(pickled).encode(text[::-1]) == build(BYTE_LEVEL).encode(text[::-1])


def test_sentencepiece_matches_its_oracles():
    expected, tokenizer = golden("sentencepiece"), build(SENTENCEPIECE)
    for text, ids in expected["cases"]:
        assert tokenizer.encode(text) == ids
    text, ids = expected["marked"]
    assert tokenizer.encode(text, parse_special=True) == ids
    text, ids = expected["tied"]
    assert build(SENTENCEPIECE, scores=[0.0] * tokenizer.size).encode(text) == ids


def test_a_sentencepiece_token_may_span_words():
    tokenizer = build(extended(SENTENCEPIECE, ["x▁", "x▁x"], 1), add_space_prefix=False)
    assert tokenizer.encode("x x") == [tokenizer.size - 1]


@BOTH
def test_decoding_undoes_encoding(vocabulary):
    tokenizer = build(vocabulary)
    parts = st.sampled_from(["<s>", "</s>", "<think>", " ", "\n", "a"]) | st.characters(codec="utf-8")

    @settings(derandomize=True, deadline=None, database=None)
    @given(st.lists(parts.filter(lambda part: part != "▁")).map("".join))
    def check(text):
        assert tokenizer.decode(tokenizer.encode(text)) == text
        assert tokenizer.decode(tokenizer.encode(text, parse_special=True), special=True) == text

    check()


@BOTH
def test_one_very_long_word(vocabulary):
    tokenizer, text = build(vocabulary), "al" * 50_000 + " " * 50_000 + "1"
    assert tokenizer.decode(tokenizer.encode(text)) == text


@BOTH
def test_special_tokens_are_added_once_and_read_on_request(vocabulary):
    tokenizer = build(vocabulary, add_bos_token=True, add_eos_token=True)
    for text in ("a", "<s>a", "<s><s>a</s>"):
        ids = tokenizer.encode(text, add_special=True, parse_special=True)
        assert ids == [tokenizer.bos, *tokenizer.encode("a"), tokenizer.eos]
        assert tokenizer.decode(np.array(ids)) == "a"
        assert controls(tokenizer, tokenizer.encode(text)) == []


def test_no_merge_makes_a_control_token():
    vocabulary = extended(BYTE_LEVEL, ["qz"], 3)
    tokenizer = build(vocabulary, pre="llama-bpe", merges=[*MERGES, "q z"])
    assert tokenizer.encode("qz") == [TOKENS.index("q"), TOKENS.index("z")]


def test_the_longest_marker_wins():
    tokenizer = build(extended(BYTE_LEVEL, ["<think>!"], 4))
    assert tokenizer.encode("<think>!<think>") == [len(TOKENS), TOKENS.index("<think>")]


def test_end_tokens_include_known_markers_even_if_typed_as_text():
    tokenizer = build(BYTE_LEVEL, token_type=None, eom_token_id=TOKENS.index("<|user|>"))
    assert set(controls(tokenizer, tokenizer.end_tokens)) == {"</s>", "<|im_end|>", "<|end|>", "<|user|>"}
    as_html = build(BYTE_LEVEL, token_type=None, eos_token_id=None)
    assert TOKENS.index("</s>") not in as_html.end_tokens


def test_a_character_without_a_token_is_never_lost_silently():
    kinds = [5 if kind == 6 else kind for kind in SENTENCEPIECE["token_type"]]
    with pytest.warns(StokerWarning, match="'ж'"):
        assert build(SENTENCEPIECE, token_type=kinds).encode("ж")[-1] == 0
    with pytest.raises(InputError, match="'ж'"):
        build(SENTENCEPIECE, token_type=[3, *kinds[1:]]).encode("ж")


def test_a_missing_pretokenizer_is_warned_of():
    with pytest.warns(StokerWarning, match="does not name its pre-tokenizer"):
        build(BYTE_LEVEL, pre=None)


@pytest.mark.parametrize("key", ["pre", "model"])
def test_an_unknown_kind_is_refused_by_name(key):
    with pytest.raises(UnsupportedError, match="'novel'"):
        build(BYTE_LEVEL, **{key: "novel"})


@pytest.mark.parametrize(
    ("vocabulary", "changes", "cause"),
    [
        (BYTE_LEVEL, {"tokens": []}, "at least one token"),
        (BYTE_LEVEL, {"tokens": ["a", *TOKENS[1:]]}, "'a' is listed 2 times"),
        (BYTE_LEVEL, {"token_type": [1, 1]}, "token_type has 2 entries"),
        (BYTE_LEVEL, {"token_type": [9] * len(TOKENS)}, "from 0 to 6"),
        (BYTE_LEVEL, {"eos_token_id": len(TOKENS)}, "eos_token_id"),
        (BYTE_LEVEL, {"bos_token_id": None, "add_bos_token": True}, "bos_token_id is missing"),
        (BYTE_LEVEL, {"merges": None}, "merges"),
        (BYTE_LEVEL, {"merges": ["ab"]}, "not two tokens"),
        (BYTE_LEVEL, {"merges": ["q z"]}, "missing token 'qz'"),
        (BYTE_LEVEL, {"merges": ["qq z"]}, "missing token 'qq'"),
        (BYTE_LEVEL, {"merges": ["</think> </think>"]}, "missing token '</think></think>'"),
        (SENTENCEPIECE, {"scores": [0.0]}, "scores has 1 entries"),
        (SENTENCEPIECE, {"scores": [np.nan] * len(SENTENCEPIECE["tokens"])}, "NaN"),
        (extended(SENTENCEPIECE, ["<0xZZ>"], 6), {}, "byte token '<0xZZ>'"),
    ],
)
def test_damaged_metadata_is_named(vocabulary, changes, cause, capfd):
    with pytest.raises(ModelFileError, match=f"small.gguf.*{cause}"):
        build(vocabulary, **changes)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("token", [-1, len(TOKENS), 1.0, "1", None, True])
def test_a_bad_id_is_refused(token):
    tokenizer = build(BYTE_LEVEL)
    for use in (tokenizer.piece, tokenizer.is_control, lambda bad: tokenizer.decode([0, bad])):
        with pytest.raises(InputError, match="not a token id"):
            use(token)


@pytest.mark.parametrize(("text", "cause"), [(b"a", "not bytes"), ("a\ud83d", r"U\+D83D at character 1")])
def test_bad_text_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        build(BYTE_LEVEL).encode(text)
