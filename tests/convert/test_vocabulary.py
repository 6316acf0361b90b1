import json
import random

import pytest
from convert.checkpoints import GOLDEN, edit_json, expected

from stoker.errors import StokerError, StokerWarning
from stoker.sources.resolving import read_metadata

QWEN2_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN35_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def byte_level(*patterns, **options):
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in patterns
    ]
    last = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": not patterns} | options
    return {"type": "Sequence", "pretokenizers": [*splits, last]}


def vocabulary(folder):
    return {key.removeprefix("tokenizer.ggml."): value for key, value in read_metadata(folder).items()}


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False}}, "gpt-2"),
        ({"pre_tokenizer": byte_level(QWEN2_SPLIT), "normalizer": {"type": "NFC"}}, "qwen2"),
        ({"pre_tokenizer": byte_level(QWEN35_SPLIT), "normalizer": {"type": "NFC"}}, "qwen35"),
    ],
)
def test_pre_tokenizers_are_known_by_their_steps(copy_of, changes, name):
    folder = copy_of("smollm")
    edit_json(folder / "tokenizer.json", **changes)
    values = vocabulary(folder)
    assert (values["pre"], values.get("normalizer.nfc", False)) == (name, "normalizer" in changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pre_tokenizer": byte_level(r"\w+")}, r"does not know \(Split \+ ByteLevel\)"),
        ({"pre_tokenizer": byte_level(add_prefix_space=True)}, "does not know"),
        ({"normalizer": {"type": "Lowercase"}}, "'Lowercase' normalizer"),
        ({"model": {"type": "WordLevel"}}, "'WordLevel' tokenizer"),
        ({"model": {"type": "BPE", "vocab": {}}}, "expected structure.*merges"),
        ({"model": {"vocab": {"a": 0, "b": 1}, "merges": ["a b"]}}, "'a' and 'b', outside its vocabulary"),
        ({"model": {"vocab": {"a": "0"}, "merges": []}}, "'a' the invalid id '0'"),
    ],
)
def test_tokenizers_that_gguf_cannot_express(copy_of, changes, message):
    folder = copy_of("smollm")
    edit_json(folder / "tokenizer.json", **changes)
    with pytest.raises(StokerError, match=message):
        read_metadata(folder)


def test_merges_in_their_older_form(copy_of):
    folder = copy_of("smollm")
    model = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    edit_json(
        folder / "tokenizer.json", model=model | {"merges": [" ".join(pair) for pair in model["merges"]]}
    )
    assert vocabulary(folder)["merges"] == expected("smollm")["metadata"]["tokenizer.ggml.merges"]


def test_every_ending_of_a_reply_is_recorded():
    values = vocabulary(GOLDEN / "llama3")
    endings = [values["tokens"][values[f"{role}_token_id"]] for role in ("eos", "eot", "eom")]
    assert endings == ["<|eot_id|>", "<|end_of_text|>", "<|eom_id|>"]


def test_a_fourth_ending_is_reported(copy_of):
    folder = copy_of("llama3")
    edit_json(folder / "generation_config.json", eos_token_id=[281, 282, 283, 285])
    with pytest.warns(StokerWarning, match="not recorded: '<.unmarked.>'"):
        read_metadata(folder)


def test_scores_recovered_from_merges_keep_sentencepieces_order(copy_of):
    folder = copy_of("llama2")
    (folder / "tokenizer.model").unlink()
    ours, theirs = vocabulary(folder), expected("llama2")["metadata"]
    assert ours["tokens"] == theirs["tokenizer.ggml.tokens"]
    assert ours["token_type"].tolist() == theirs["tokenizer.ggml.token_type"]
    assert (ours["model"], ours["add_space_prefix"], ours["add_bos_token"]) == ("llama", True, True)
    merged = [n for n, text in enumerate(ours["tokens"]) if len(text) > 1 and ours["token_type"][n] == 1]
    assert len(merged) > 20
    assert sorted(merged, key=ours["scores"].__getitem__) == sorted(
        merged, key=theirs["tokenizer.ggml.scores"].__getitem__
    )


def test_tokenizer_model_alone(copy_of):
    folder = copy_of("llama2")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    values = vocabulary(folder)
    assert (values["bos_token_id"], values["eos_token_id"], values["add_bos_token"]) == (1, 2, True)
    assert values["tokens"][:325] == expected("llama2")["metadata"]["tokenizer.ggml.tokens"][:325]


def test_a_vocabulary_is_readable_whatever_the_architecture(copy_of):
    folder = copy_of("smollm")
    edit_json(folder / "config.json", architectures=["MambaForCausalLM"])
    assert vocabulary(folder)["tokens"] == expected("smollm")["metadata"]["tokenizer.ggml.tokens"]


@pytest.mark.filterwarnings("ignore::stoker.errors.StokerWarning")
def test_a_damaged_tokenizer_model_raises_only_our_errors(copy_of):
    folder, chance, refused = copy_of("llama2"), random.Random(0), 0
    whole = (folder / "tokenizer.model").read_bytes()
    for _ in range(150):
        at = chance.randrange(len(whole))
        (folder / "tokenizer.model").write_bytes(whole[:at] + chance.randbytes(2) + whole[at + 2 :])
        try:
            read_metadata(folder)
        except StokerError:
            refused += 1
    assert refused > 50


def test_glms_two_leading_tokens_are_left_to_its_template(copy_of):
    folder = copy_of("smollm")
    single = [*({"SpecialToken": {"id": text}} for text in ("[gMASK]", "<sop>")), {"Sequence": {"id": "A"}}]
    edit_json(folder / "tokenizer.json", post_processor={"type": "TemplateProcessing", "single": single})
    with pytest.warns(StokerWarning, match="a raw prompt must begin with it"):
        assert read_metadata(folder)["tokenizer.ggml.add_bos_token"] is False
