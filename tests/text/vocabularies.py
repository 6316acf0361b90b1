"""The small vocabularies that tools/make_text_goldens.py wrote, as tokenizers."""

import json

import numpy as np
from support.paths import TESTS

from stoker.files.metadata import Metadata
from stoker.text.tokenizers.tokenizer import Tokenizer


def golden(name):
    path = TESTS / "golden" / "text" / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8"))


BYTE_LEVEL = golden("byte_level")["vocabulary"]
SENTENCEPIECE = golden("sentencepiece")["vocabulary"]


def build(vocabulary, **changes):
    """A change to None removes the key."""
    values = {
        f"tokenizer.ggml.{key}": np.array(value) if key in ("scores", "token_type") else value
        for key, value in (vocabulary | changes).items()
        if value is not None
    }
    return Tokenizer(Metadata(values, "small.gguf"))


def extended(vocabulary, tokens, kind):
    more = {"tokens": tokens, "token_type": [kind] * len(tokens), "scores": [0.0] * len(tokens)}
    return vocabulary | {key: vocabulary[key] + added for key, added in more.items() if key in vocabulary}


def controls(tokenizer, ids):
    return [tokenizer.piece(token).decode() for token in ids if tokenizer.is_control(token)]
