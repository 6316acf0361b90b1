"""What tools/make_encoder_vocabulary_goldens.py wrote."""

import json

from support.paths import TESTS

from stoker.convert.vocabulary.metadata import vocabulary_metadata
from stoker.files.metadata import Metadata
from stoker.text.pairs import Framed, Framer
from stoker.text.tokenizers.tokenizer import Tokenizer

GOLDEN = TESTS / "golden" / "encoder_vocabulary"
EXPECTED = json.loads((GOLDEN / "expected.json").read_bytes())
TEXTS = EXPECTED["texts"]
NAMES = ["uncased", "cased", "added", "unigram", "unigram_added"]


def converted(folder, **config):
    """The keys under `tokenizer.ggml`, for a folder or the name of a golden one."""
    values = vocabulary_metadata(GOLDEN / folder, Metadata(config), Metadata({}))
    return {key.removeprefix("tokenizer.ggml."): value for key, value in values.items()}


def opened(values):
    """A value of None counts as a missing key."""
    present = {f"tokenizer.ggml.{key}": value for key, value in values.items() if value is not None}
    return Tokenizer(Metadata(present, "small.gguf"))


def assert_matches_transformers(tokenizer, name):
    expected, framer = EXPECTED[name], Framer(tokenizer)
    assert [tokenizer.encode(text, add_special=True, parse_special=True) for text in TEXTS] == expected["ids"]
    for frame, cases in ((framer.single, expected["singles"]), (framer.pair, expected["pairs"])):
        for *texts, limit, ids, second, cut in cases:
            types = [0] * (len(ids) - second) + [1] * second
            assert frame(*(TEXTS[index] for index in texts), limit) == Framed(ids, types, cut)
