"""Small tokenizers laid out as Gemma's and Phi-3's, which tools/make_vocabulary_goldens.py makes."""

import json
import shutil

import numpy as np
import pytest
from support.paths import TESTS
from text.vocabularies import SENTENCEPIECE, build, controls, extended

from stoker.convert.vocabulary.metadata import vocabulary_metadata
from stoker.files.metadata import Metadata
from stoker.files.settings import as_settings, read_settings
from stoker.text.templates.template import ChatTemplate
from stoker.text.tokenizers.tokenizer import Tokenizer

GOLDEN = TESTS / "golden" / "vocabulary"
FAMILIES = pytest.mark.parametrize("family", ["gemma3", "gemma4", "phi3"])


def expected(family):
    return json.loads((GOLDEN / f"{family}.json").read_bytes())


def converted(folder, **changes):
    config = as_settings({**read_settings(folder / "config.json"), **changes}, "config.json")
    values = vocabulary_metadata(folder, config, as_settings({}, "generation_config.json"))
    return {key.removeprefix("tokenizer.ggml."): value for key, value in values.items()}


@FAMILIES
def test_llama_cpps_file_is_read_as_the_oracles_read_it(family):
    oracle = expected(family)
    tokenizer = build(oracle["vocabulary"])
    for text, ids in oracle["llama.cpp"]:
        assert tokenizer.encode(text, add_special=True, parse_special=True) == ids
    for text, ids in oracle["tokenizers"]:
        assert tokenizer.decode(tokenizer.encode(text)) == text
        # For Phi-3 the library omits the dummy space before a real one; SentencePiece does not.
        if not (tokenizer.adds_space and text.startswith(" ")):
            assert tokenizer.encode(text) == ids
    assert [tokenizer.piece(token).hex() for token in range(len(oracle["pieces"]))] == oracle["pieces"]


@FAMILIES
def test_conversion_gives_what_llama_cpps_gives(family):
    ours, theirs = converted(GOLDEN / family), expected(family)["vocabulary"]
    for key in ("model", "tokens", "token_type", "scores", "merges", "bos_token_id", "eos_token_id"):
        assert np.array_equal(ours.get(key), theirs.get(key)), key
    assert build(ours).adds_space == build(theirs).adds_space
    # This Phi-3 adds no BOS in transformers. llama.cpp's converter does not record that.
    assert ours["add_bos_token"] == (family != "phi3")


@pytest.mark.parametrize("family", ["gemma3", "phi3"])
def test_a_folder_as_transformers_5_saves_it(family, tmp_path):
    folder = shutil.copytree(GOLDEN / family, tmp_path / family)
    (folder / "tokenizer.model").unlink()
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    del settings["added_tokens_decoder"]
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    tokenizer = build(converted(folder), add_bos_token=True)
    for text, ids in expected(family)["llama.cpp"]:
        assert tokenizer.encode(text, add_special=True, parse_special=True) == ids


def test_gemmas_tokenizer_model_alone_keeps_its_runs_of_spaces_and_its_turns(tmp_path):
    for name in ("tokenizer.model", "config.json"):
        shutil.copy(GOLDEN / "gemma3" / name, tmp_path)
    tokenizer = build(converted(tmp_path))
    for text, ids in expected("gemma3")["tokenizers"]:
        assert (tokenizer.encode(text), tokenizer.decode(ids)) == (ids, text)
    assert controls(tokenizer, tokenizer.encode("<start_of_turn>", parse_special=True)) == ["<start_of_turn>"]


def test_gemma_3_with_vision_has_the_image_token_and_padding():
    values = converted(GOLDEN / "gemma3", vocab_size=403)
    assert values["tokens"][400:] == ["<image_soft_token>", "[PAD401]", "[PAD402]"]
    assert values["token_type"][400:].tolist() == [3, 5, 5]


def test_gemma_4_may_carry_another_tokenizer():
    assert converted(GOLDEN / "phi3", model_type="gemma4_text")["model"] == "llama"


@pytest.mark.parametrize(
    ("family", "ends"),
    [
        ("gemma3", {"<eos>", "<end_of_turn>"}),
        ("gemma4", {"<eos>", "<turn|>", "<|tool_response>"}),
        ("phi3", {"</s>", "<|endoftext|>", "<|end|>"}),
    ],
)
def test_what_ends_a_reply(family, ends):
    oracle = expected(family)
    tokenizer = build(oracle["vocabulary"])
    assert set(controls(tokenizer, tokenizer.end_tokens)) == ends
    # llama.cpp also stops Gemma 3 at this HTML tag.
    assert {tokenizer.piece(token) for token in tokenizer.end_tokens ^ set(oracle["ends"])} <= {b"</s>"}
    assert controls(tokenizer, tokenizer.encode("".join(ends) + "</s>")) == []


def test_gemma_4_shows_its_channels_and_always_starts_with_bos():
    tokenizer = build(expected("gemma4")["vocabulary"], add_bos_token=False)
    visible = '<|channel>a<channel|><|tool_call><|"|><tool_call|>'
    ids = tokenizer.encode(f"<|turn>{visible}<turn|>", add_special=True, parse_special=True)
    assert (ids[0], tokenizer.decode(ids)) == (tokenizer.bos, visible)


def test_phi_3_strips_after_the_markers_of_its_template_only():
    tokenizer = build(converted(GOLDEN / "phi3"))
    template = ChatTemplate("<|user|>\n{{ messages[0].content }}<|end|>\n<|assistant|>\n", tokenizer)
    user, end, assistant = tokenizer.encode("<|user|><|end|><|assistant|>", parse_special=True)
    ids = template.encode([{"role": "user", "content": "a<|end|>\nb"}])
    assert ids == [user, *tokenizer.encode("a<|end|>\nb"), end, assistant]
    assert tokenizer.decode(ids) == "a<|end|>\nb"


@pytest.mark.parametrize(("name", "strips"), [("Phi-3.5-mini", True), ("Mistral-7B", False)])
def test_phi_3_is_also_known_by_its_name(name, strips):
    values = {
        f"tokenizer.ggml.{key}": np.array(value) if key in ("scores", "token_type") else value
        for key, value in extended(SENTENCEPIECE, ["<|end|>"], 3).items()
    }
    tokenizer = Tokenizer(Metadata(values | {"general.name": name}))
    assert (len(tokenizer.encode("<|end|>\n", parse_special=True)) == 1) == strips
