"""A tokenizer's files as GGUF's `tokenizer.*` metadata."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stoker.convert.vocabulary import sentencepiece
from stoker.convert.vocabulary.encoders import (
    ENCODER_MODELS,
    UNIGRAM_MODEL,
    WORD_LIST,
    read_encoder_vocabulary,
    with_roles,
)
from stoker.convert.vocabulary.pretokenizers import is_byte_level, merge_pairs, pre_tokenizer_name, steps
from stoker.convert.vocabulary.special_tokens import pair_metadata, special_metadata
from stoker.convert.vocabulary.tokens import Token
from stoker.errors import ModelFileError, UnsupportedError, warn
from stoker.files.metadata import Metadata
from stoker.files.settings import expected_structure, read_settings, read_text
from stoker.text.tokenizers.vocabulary import Kind

VOCABULARY_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    WORD_LIST,
    UNIGRAM_MODEL,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)

MERGES_FILES = ("vocab.json", "merges.txt")  # all that older checkpoints of RoBERTa have

_MAX_TOKENS = 1 << 22
# llama.cpp's scores for tokens that no merge makes.
_ADDED_SCORE, _PADDING_SCORE = -1000.0, -10000.0
# Some tokenizers forget to mark these as special.
_LOOKS_LIKE_CONTROL = re.compile(r"<\|.*\|>|<｜.*｜>|<pad>|<mask>|<2mass>|\[@BOS@\]|<unused.*>")
# Gemma 4 marks these as special, but a reply's thoughts and tool calls cannot be read without them.
_VISIBLE = re.compile(r'<\|(channel|tool_call|tool_response)>|<(channel|tool_call|tool_response)\|>|<\|"\|>')
# Gemma 3's sizes without vision share a tokenizer with the others, and lack this token's row on purpose.
_IMAGE_PLACEHOLDER = "<image_soft_token>"


def vocabulary_metadata(folder: Path, config: Metadata, generation: Metadata) -> dict[str, Any]:
    tokenizer = read_settings(folder / "tokenizer.json", required=False) or _from_merges(folder, config)
    settings = read_settings(folder / "tokenizer_config.json", required=False)
    with expected_structure(tokenizer.origin):
        tokens, values = _base_vocabulary(folder, tokenizer, settings, config)
    with expected_structure(f"The tokenizer in {folder}"):
        for number, text, special in _added_tokens(folder, tokenizer, settings):
            tokens[number] = _added_token(text, special)
        table = _table(tokens, config, folder)
        roles = read_settings(folder / "special_tokens_map.json", required=False)
        settings_with_roles = Metadata({**roles, **settings}, settings.origin)
        if values["model"] in ENCODER_MODELS:
            values |= with_roles(table, values["model"], tokenizer, settings_with_roles)
            values["token_type_count"] = config.integer(
                "type_vocab_size", 2 if values["model"] == "bert" else 1
            )
        else:
            texts = [token.text for token in table]
            values |= special_metadata(texts, tokenizer, settings_with_roles, config, generation)
        values |= pair_metadata(tokenizer)
        values["tokens"] = [token.text for token in table]
        values["token_type"] = np.array([token.kind for token in table], np.int32)
        if values["model"] not in ("gpt2", "bert"):
            values["scores"] = np.array([token.score for token in table], np.float32)
        if values["model"] == "gemma4":  # Its tokenizer leaves the BOS to the chat template.
            values["add_bos_token"] = "bos_token_id" in values
        templates = chat_templates(folder, settings)
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()} | templates


def _from_merges(folder: Path, config: Metadata) -> Metadata:
    """The tokenizer.json that transformers would make of them."""
    words, merges = (folder / name for name in MERGES_FILES)
    if config.get("model_type") != "roberta" or not (words.exists() and merges.exists()):
        return Metadata({}, str(folder / "tokenizer.json"))
    numbers, lines = dict(read_settings(words)), read_text(merges).splitlines()
    special = [token for token in ("<s>", "<pad>", "</s>", "<unk>", "<mask>") if token in numbers]
    ends = {"cls": ["<s>", numbers.get("<s>")], "sep": ["</s>", numbers.get("</s>")]}
    pairs = [line for line in lines if line and not line.startswith("#version")]
    return Metadata(
        {
            "model": {"type": "BPE", "vocab": numbers, "merges": pairs},
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
            "post_processor": {"type": "RobertaProcessing", **ends},
            "added_tokens": [{"id": numbers[token], "content": token, "special": True} for token in special],
        },
        str(words),
    )


def _base_vocabulary(
    folder: Path, tokenizer: Metadata, settings: Metadata, config: Metadata
) -> tuple[dict[int, Token], dict[str, Any]]:
    if encoder := read_encoder_vocabulary(folder, tokenizer, settings):
        return encoder
    model = tokenizer["model"] if tokenizer else {}
    kind = model.get("type", "BPE" if "merges" in model else None)  # the oldest files do not say
    if kind == "BPE" and is_byte_level(tokenizer):
        values: dict[str, Any] = {
            "model": "gpt2",
            "pre": pre_tokenizer_name(tokenizer),
            "add_space_prefix": False,
        }
        if any(step["type"] == "NFC" for step in steps(tokenizer.get("normalizer"))):
            values["normalizer.nfc"] = True
        tokens = {number: Token(text) for text, number in model["vocab"].items()}
        return tokens, values | {"merges": _merges(tokenizer)}
    if kind == "BPE" and model.get("byte_fallback") and config.text("model_type", "").startswith("gemma4"):
        pieces = sentencepiece.from_tokenizer_json(tokenizer)
        if not pieces.add_space_prefix:
            tokens = {number: replace(token, score=_ADDED_SCORE) for number, token in pieces.tokens.items()}
            return tokens, {"model": "gemma4", "add_space_prefix": False, "merges": _merges(tokenizer)}
    if (folder / "tokenizer.model").exists():
        pieces = sentencepiece.read_model(folder / "tokenizer.model")
    elif kind == "BPE" and model.get("byte_fallback"):
        pieces = sentencepiece.from_tokenizer_json(tokenizer)
    elif tokenizer:
        raise UnsupportedError(
            f"{tokenizer.origin} is a {kind!r} tokenizer, not byte-level BPE, SentencePiece or WordPiece."
        )
    else:
        raise ModelFileError(
            f"{folder} has no tokenizer.json and no tokenizer.model, {WORD_LIST} or {UNIGRAM_MODEL}."
        )
    prefix = settings.flag("add_prefix_space", pieces.add_space_prefix)
    return pieces.tokens, {"model": "llama", "pre": "default", "add_space_prefix": prefix}


def _merges(tokenizer: Metadata) -> list[str]:
    return [" ".join(pair) for pair in merge_pairs(tokenizer)]


def _added_tokens(folder: Path, tokenizer: Metadata, settings: Metadata) -> Iterator[tuple[int, str, bool]]:
    """Id, text and whether it is special, from each place that transformers has kept them, oldest first."""
    for text, number in read_settings(folder / "added_tokens.json", required=False).items():
        yield number, text, False
    for token in tokenizer.get("added_tokens", []):
        yield token["id"], token["content"], bool(token.get("special"))
    for number, token in settings.get("added_tokens_decoder", {}).items():
        yield int(number), token["content"], bool(token.get("special"))


def _added_token(text: str, special: bool) -> Token:
    if (special or _LOOKS_LIKE_CONTROL.fullmatch(text)) and not _VISIBLE.fullmatch(text):
        return Token(text, Kind.CONTROL, _ADDED_SCORE)
    # These are matched against the text as it is typed.
    return Token(text.replace(sentencepiece.SPACE, " "), Kind.USER_DEFINED, _ADDED_SCORE)


def _table(tokens: dict[int, Token], config: Metadata, folder: Path) -> list[Token]:
    """One token for each row of the embeddings, which are often padded to a round number."""
    if not tokens:
        raise ModelFileError(f"The tokenizer in {folder} has no tokens.")
    for number, token in tokens.items():
        if type(number) is not int or not 0 <= number < _MAX_TOKENS:
            raise ModelFileError(f"The tokenizer in {folder} gives {token.text!r} the invalid id {number!r}.")
    size = config.integer("vocab_size", max(tokens) + 1, low=1, high=_MAX_TOKENS)
    beyond = [
        token for number, token in tokens.items() if number >= size and token.text != _IMAGE_PLACEHOLDER
    ]
    if any(token.kind not in (Kind.CONTROL, Kind.USER_DEFINED) for token in beyond):
        raise ModelFileError(
            f"The tokenizer in {folder} has {max(tokens) + 1:,} tokens, but the model has only {size:,}."
        )
    if beyond:
        warn(
            f"The model has no embeddings for {len(beyond)} added token(s), such as {beyond[0].text!r}. "
            "They are left out."
        )
    return [
        tokens.get(number) or Token(f"[PAD{number}]", Kind.UNUSED, _PADDING_SCORE) for number in range(size)
    ]


def chat_templates(folder: Path, settings: Metadata) -> dict[str, Any]:
    if (folder / "chat_template.jinja").exists():
        return {"tokenizer.chat_template": read_text(folder / "chat_template.jinja")}
    if "chat_template" not in settings:
        settings = read_settings(folder / "chat_template.json", required=False)
    if "chat_template" not in settings:
        return {}
    if not isinstance(settings["chat_template"], list):
        return {"tokenizer.chat_template": settings.text("chat_template")}
    named = {
        re.sub("[^A-Za-z0-9]", "_", entry["name"]): Metadata(entry, settings.origin).text("template")
        for entry in settings["chat_template"]
    }
    values: dict[str, Any] = {"tokenizer.chat_template": named.pop("default")} if "default" in named else {}
    values |= {f"tokenizer.chat_template.{name}": template for name, template in named.items()}
    return values | {"tokenizer.chat_templates": list(named)} if named else values
