"""The vocabularies of encoders: BERT's WordPiece and XLM-RoBERTa's Unigram."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stoker.convert.vocabulary import sentencepiece
from stoker.convert.vocabulary.pretokenizers import steps
from stoker.convert.vocabulary.sentencepiece import SPACE
from stoker.convert.vocabulary.tokens import Token
from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.metadata import Metadata
from stoker.files.settings import as_settings, read_text
from stoker.text.tokenizers.vocabulary import Kind
from stoker.text.tokenizers.wordpiece import MAX_WORD_LENGTH, USUAL_WORD_LENGTH

WORD_LIST, UNIGRAM_MODEL = "vocab.txt", "sentencepiece.bpe.model"
# What transformers calls a token's role, and the token that has it unless the settings name another.
_USUAL_ROLES = {
    "bert": {"cls": "[CLS]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]"},
    "t5": {"cls": "<s>", "sep": "</s>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"},
}
ENCODER_MODELS = tuple(_USUAL_ROLES)
# GGUF's names for them, with its spelling.
_GGUF_ROLES = {
    "cls": ("bos",),
    "sep": ("eos", "seperator"),
    "unk": ("unknown",),
    "pad": ("padding",),
    "mask": ("mask",),
}
# These take tokenizer.json as it is. The others build their normalizer from tokenizer_config.json.
_PLAIN_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")

Base = tuple[dict[int, Token], dict[str, Any]]


def read_encoder_vocabulary(folder: Path, tokenizer: Metadata, settings: Metadata) -> Base | None:
    """The tokens and the keys under `tokenizer.ggml`, or None for a tokenizer of another kind."""
    if tokenizer:
        model = tokenizer["model"]
        # The oldest files give no type.
        if model.get("type", "WordPiece" if "max_input_chars_per_word" in model else None) == "WordPiece":
            return _wordpiece(tokenizer, settings)
        if model.get("type", "Unigram" if "unk_id" in model else None) == "Unigram":
            return _unigram(tokenizer)
    elif (folder / "tokenizer.model").exists():
        return None
    elif (folder / WORD_LIST).exists():
        lines = read_text(folder / WORD_LIST).removesuffix("\n").split("\n")
        return _word_list({line.rstrip(): number for number, line in enumerate(lines)}, settings)
    elif (folder / UNIGRAM_MODEL).exists():
        return _fairseq_unigram(folder / UNIGRAM_MODEL)
    return None


def with_roles(table: list[Token], model: str, tokenizer: Metadata, settings: Metadata) -> dict[str, Any]:
    """Types the special tokens in `table` and spells it as GGUF does. Gives the keys that name them."""
    numbers = {token.text: number for number, token in enumerate(table)}
    values: dict[str, Any] = {"add_bos_token": True, "add_eos_token": True}
    stated = _stated_roles(tokenizer)
    if tokenizer and settings.get("tokenizer_class") in _PLAIN_CLASSES and "cls" not in stated:
        raise _not_framed(tokenizer)
    for role, usual in _USUAL_ROLES[model].items():
        named = stated.get(role) or settings.get(f"{role}_token", usual)
        text = named["content"] if isinstance(named, Mapping) else named
        if text in numbers:
            kind = Kind.UNKNOWN if (role, model) == ("unk", "t5") else Kind.CONTROL
            table[numbers[text]] = Token(text, kind)
            values |= {f"{name}_token_id": numbers[text] for name in _GGUF_ROLES[role]}
        elif role in ("cls", "sep", "unk"):
            raise ModelFileError(f"The tokenizer in {Path(settings.origin).parent} lacks its token {text!r}.")
    if model == "bert":
        table[:] = map(_phantom_space, table)
    return values


def _stated_roles(tokenizer: Metadata) -> dict[str, str]:
    """What tokenizer.json itself uses, which counts for more than the settings."""
    model = tokenizer.get("model", {})
    roles = {"unk": model["vocab"][model["unk_id"]][0] if "unk_id" in model else model.get("unk_token")}
    for step in steps(tokenizer.get("post_processor")):
        match step:
            case {"cls": [start, _], "sep": [end, _]}:
                roles |= {"cls": start, "sep": end}
            case {"single": [{"SpecialToken": start}, {"Sequence": _}, {"SpecialToken": end}]}:
                roles |= {"cls": start["id"], "sep": end["id"]}
            case _:
                raise _not_framed(tokenizer)
    return roles


def _not_framed(tokenizer: Metadata) -> UnsupportedError:
    return UnsupportedError(
        f"{tokenizer.origin} does not put one token before a text and one after it, as an encoder needs."
    )


def _phantom_space(token: Token) -> Token:
    if token.kind not in (Kind.NORMAL, Kind.USER_DEFINED):
        return token
    continues = token.kind == Kind.NORMAL and token.text.startswith("##")
    return Token(token.text[2:] if continues else SPACE + token.text, token.kind)


def _wordpiece(tokenizer: Metadata, settings: Metadata) -> Base:
    model = tokenizer["model"]
    normalizer = steps(tokenizer.get("normalizer"))
    kinds = [step["type"] for step in normalizer + steps(tokenizer.get("pre_tokenizer"))]
    if kinds != ["BertNormalizer", "BertPreTokenizer"] or not normalizer[0].get("clean_text", True):
        raise UnsupportedError(
            f"{tokenizer.origin} prepares text for WordPiece otherwise than BERT ({' + '.join(kinds)})."
        )
    if model.get("continuing_subword_prefix", "##") != "##":
        raise UnsupportedError(f"{tokenizer.origin} continues words with another mark than '##'.")
    options = {
        "do_lower_case": normalizer[0].get("lowercase"),
        "strip_accents": normalizer[0].get("strip_accents"),
        "tokenize_chinese_chars": normalizer[0].get("handle_chinese_chars"),
    }
    if settings.get("tokenizer_class") not in _PLAIN_CLASSES:
        options |= settings
    tokens, values = _word_list(model["vocab"], as_settings(options, settings.origin))
    longest = as_settings(model, tokenizer.origin).integer(
        "max_input_chars_per_word", USUAL_WORD_LENGTH, low=1, high=MAX_WORD_LENGTH
    )
    return tokens, values | {"max_word_length": longest}


def _word_list(numbers: Mapping[str, int], options: Metadata) -> Base:
    lowercase = options.flag("do_lower_case", True)
    return {number: Token(text) for text, number in numbers.items()}, {
        "model": "bert",
        "pre": "default",
        "normalizer.lowercase": lowercase,
        "normalizer.strip_accents": options.flag("strip_accents", lowercase),
        "normalizer.chinese_chars": options.flag("tokenize_chinese_chars", True),
    }


def _unigram(tokenizer: Metadata) -> Base:
    model = tokenizer["model"]
    if model.get("byte_fallback"):
        raise UnsupportedError(f"{tokenizer.origin} is a Unigram tokenizer with byte fallback.")
    charsmap, squeezes, prefix = b"", False, None
    for step in (*steps(tokenizer.get("normalizer")), *steps(tokenizer.get("pre_tokenizer"))):
        match step:
            case {"type": "Precompiled"} if not charsmap:
                charsmap = base64.b64decode(step["precompiled_charsmap"] or "")
            case {"type": "WhitespaceSplit" | "Strip"}:
                squeezes = True
            case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " " | "\u2581"}:
                squeezes = True
            case {"type": "Metaspace", "replacement": "\u2581"} if step.get("split", True):
                prefix = step.get("prepend_scheme") != "never" and step.get("add_prefix_space") is not False
            case _:
                raise UnsupportedError(
                    f"{tokenizer.origin} has a {step['type']!r} step, which Unigram in GGUF lacks."
                )
    if prefix is None:
        raise UnsupportedError(f"{tokenizer.origin} has no 'Metaspace' step, which Unigram in GGUF needs.")
    tokens = [Token(text, Kind.NORMAL, float(score)) for text, score in model["vocab"]]
    return dict(enumerate(tokens)), _unigram_values(charsmap, squeezes, prefix)


def _fairseq_unigram(path: Path) -> Base:
    """XLM-RoBERTa has four special tokens in place of SentencePiece's three, and a mask at the end."""
    pieces = sentencepiece.read_unigram_model(path)
    first = [Token(text, Kind.CONTROL) for text in ("<s>", "<pad>", "</s>", "<unk>")]
    tokens = [*first, *list(pieces.tokens.values())[3:], Token("<mask>", Kind.CONTROL)]
    return dict(enumerate(tokens)), _unigram_values(
        pieces.charsmap, pieces.squeezes_spaces, pieces.add_space_prefix
    )


def _unigram_values(charsmap: bytes, squeezes: bool, prefix: bool) -> dict[str, Any]:
    values = {
        "model": "t5",
        "pre": "default",
        "add_space_prefix": prefix,
        "remove_extra_whitespaces": squeezes,
    }
    return values | ({"precompiled_charsmap": np.frombuffer(charsmap, np.uint8)} if charsmap else {})
