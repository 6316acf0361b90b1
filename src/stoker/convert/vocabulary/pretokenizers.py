"""Byte-level BPE in tokenizer.json: which of GGUF's named pre-tokenizers its steps amount to."""

from collections.abc import Mapping
from typing import Any

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.metadata import Metadata
from stoker.text.tokenizers.pretokenizers import PRETOKENIZERS

(_GPT2_WORDS,) = PRETOKENIZERS["gpt-2"].patterns
# A name is known by its splits, and by whether it takes a word in the vocabulary whole.
# Of the names that share those, the first is the usual one.
_NAMES = {(known.patterns, known.ignore_merges): name for name, known in reversed(PRETOKENIZERS.items())}
# gpt-oss takes words whole and Phi-4-mini does not, to the same effect: each token merges to itself.
_NAMES[PRETOKENIZERS["gpt-4o"].patterns, True] = "gpt-4o"


def steps(stage: Mapping[str, Any] | None) -> list[Mapping[str, Any]]:
    """The steps of a normalizer, a pre-tokenizer or a post-processor, with sequences flattened."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    parts = stage.get("normalizers") or stage.get("pretokenizers") or stage.get("processors") or []
    return [step for part in parts for step in steps(part)]


def merge_pairs(tokenizer: Metadata) -> list[tuple[str, str]]:
    """Older files write a merge as "a b", newer ones as ["a", "b"]."""
    vocabulary, pairs = tokenizer["model"]["vocab"], []
    for merge in tokenizer["model"]["merges"]:
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        if not (left in vocabulary and right in vocabulary and left + right in vocabulary):
            raise ModelFileError(f"{tokenizer.origin} merges {left!r} and {right!r}, outside its vocabulary.")
        pairs.append((left, right))
    return pairs


def is_byte_level(tokenizer: Metadata) -> bool:
    return any(step["type"] == "ByteLevel" for step in steps(tokenizer.get("pre_tokenizer")))


def pre_tokenizer_name(tokenizer: Metadata) -> str:
    model, stage = tokenizer["model"], steps(tokenizer["pre_tokenizer"])
    splits = tuple(_escape_line_ends(split) for step in stage if (split := _split(step)))
    name = _NAMES.get((splits, bool(model.get("ignore_merges"))))
    if name is None or stage[-1]["type"] != "ByteLevel":
        raise UnsupportedError(
            f"{tokenizer.origin} has a pre-tokenizer that Stoker does not know "
            f"({' + '.join(step['type'] for step in stage)}). Another would give the model wrong tokens."
        )
    for step in steps(tokenizer.get("normalizer")):
        if step["type"] != "NFC":
            raise UnsupportedError(f"{tokenizer.origin} has a {step['type']!r} normalizer; {name} has none.")
    for option in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            raise UnsupportedError(f"{tokenizer.origin} sets {option}, which GGUF cannot record.")
    return name


def _escape_line_ends(pattern: str) -> str:
    return pattern.replace("\r", r"\r").replace("\n", r"\n")


def _split(step: Mapping[str, Any]) -> str | None:
    """What a step splits on: None for nothing, and its type if it is of no known form."""
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return _GPT2_WORDS if step.get("use_regex", True) else None
        case {"type": "Digits", "individual_digits": True}:
            return r"\p{N}"
        case {"type": "Digits"}:
            return r"\p{N}+"
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False}:
            return pattern
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Removed", "invert": True}:
            return pattern  # the same, for patterns that leave no gaps
    return str(step["type"])
