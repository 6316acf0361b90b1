"""What a checkpoint is for, from its config.json and the files that sentence-transformers adds."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from stoker.convert.dense import DenseModule, dense_files, read_dense
from stoker.errors import UnsupportedError
from stoker.families.checkpoints.config import labels_of, section
from stoker.files.metadata import Metadata
from stoker.files.settings import expected_structure, read_settings, read_text
from stoker.models.sequences import DENSE, KEYS, Pooling

_MODULES = "modules.json"
_TRANSFORMER = "sentence_bert_config.json"
_PROMPTS = "config_sentence_transformers.json"
_POOLING = re.compile(r"\w*Pooling/config\.json")
_AFTER_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")  # their positions start past its id
_NO_LIMIT = 2**31 - 1  # transformers writes 1e30 for none
_POOLINGS: dict[str, Pooling] = {"mean": "mean", "cls": "cls", "max": "max", "lasttoken": "last"}
_CHAIN = re.compile(r"Transformer(, LogitScore|, Pooling(, Dense)*(, Normalize)?)?")


def purpose_files(names: Collection[str]) -> list[str]:
    """Those of `names` that sentence-transformers adds, with the small weights of its Dense modules."""
    settings = (x for x in names if x in (_MODULES, _TRANSFORMER, _PROMPTS) or _POOLING.fullmatch(x))
    return sorted([*settings, *dense_files(names)])


def purpose_metadata(folder: Path) -> dict[str, Any]:
    """The keys that `purpose_of` reads. A model for generation has none."""
    config = read_settings(folder / "config.json", required=False)
    named = "".join(config.texts("architectures")[:1]) if "architectures" in config else ""
    modules = dict(_modules(folder))
    generates = named.endswith(("ForCausalLM", "ForConditionalGeneration", "LMHeadModel"))
    if "Pooling" in modules:
        kind, pooling = "embedding", _pooling(folder, modules["Pooling"])
    elif "LogitScore" in modules:
        kind, pooling = "rerank", "last"
    elif named.endswith("ForSequenceClassification"):
        kind, pooling = "rerank", "cls"
    elif named.endswith("ForQuestionAnswering"):
        kind, pooling = "reading", "none"
    elif generates or not named:
        return {}
    else:
        kind, pooling = "embedding", "mean"  # as sentence-transformers does with a bare model
    transformer = read_settings(folder / _TRANSFORMER, required=False)
    keys = {
        "kind": kind,
        "pooling": pooling,
        "normalise": "Normalize" in modules,
        "lower_case": transformer.flag("do_lower_case", False),
        **({} if modules or kind != "embedding" else {"assumed": True}),
        **(_classes(config) if named.endswith("ForSequenceClassification") else {}),
        **_limit(folder, config, transformer),
        **_prompts(read_settings(folder / _PROMPTS, required=False)),
    }
    dense = {DENSE: [module.activation for module in dense_modules(folder)]} if "Dense" in modules else {}
    return {f"{KEYS}.{key}": value for key, value in keys.items()} | dense


def dense_modules(folder: Path) -> list[DenseModule]:
    return [read_dense(folder, place) for name, place in _modules(folder) if name == "Dense"]


def first_position(config: Metadata) -> int:
    """The row of the position table that a sequence's first token takes."""
    return config.integer("pad_token_id", 1) + 1 if config.get("model_type") in _AFTER_PADDING else 0


def _classes(config: Metadata) -> dict[str, Any]:
    labels, problem = labels_of(config), config.text("problem_type", "")
    return ({"labels": labels} if labels[1:] else {}) | ({"problem": problem} if problem else {})


def _modules(folder: Path) -> list[tuple[str, str]]:
    """The class and the folder of each."""
    if not (path := folder / _MODULES).exists():
        return []
    with expected_structure(path):
        listed = [
            (one["type"].rpartition(".")[2], one["path"].strip("/")) for one in json.loads(read_text(path))
        ]
    if not _CHAIN.fullmatch(chain := ", ".join(name for name, _ in listed if name != "Dropout")):
        raise UnsupportedError(
            f"{path} lists the modules {chain[:200]}. Stoker runs a Transformer, then Pooling, "
            "then any Dense modules, then Normalize."
        )
    return listed


def _pooling(folder: Path, place: str) -> Pooling:
    if not _POOLING.fullmatch(name := f"{place}/config.json"):
        raise UnsupportedError(f"{folder / _MODULES} has Pooling in {place[:60]!r}. Move it to 1_Pooling.")
    settings = read_settings(folder / name)
    if isinstance(settings.get("pooling_mode"), list):
        modes = settings.texts("pooling_mode")
    elif "pooling_mode" in settings:
        modes = [settings.text("pooling_mode")]
    else:  # older files have a flag for each
        flags = (key for key in settings if key.startswith("pooling_mode_") and settings.flag(key))
        modes = [re.sub(r"^pooling_mode_|_tokens?$", "", key) for key in flags] or ["mean"]
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        raise UnsupportedError(
            f"{settings.origin} asks for the pooling {' and '.join(modes)[:100]!r}. "
            f"Stoker has one of: {', '.join(_POOLINGS)}."
        )
    if modes != ["lasttoken"] and not settings.flag("include_prompt", True):
        raise UnsupportedError(f"{settings.origin} turns include_prompt off. Stoker pools over all tokens.")
    return _POOLINGS[modes[0]]


def _limit(folder: Path, config: Metadata, transformer: Metadata) -> dict[str, int]:
    if "max_seq_length" in transformer:
        limit = transformer.integer("max_seq_length", low=1)
    else:
        tokenizer = read_settings(folder / "tokenizer_config.json", required=False)
        limit = int(min(tokenizer.number("model_max_length", _NO_LIMIT, low=1), _NO_LIMIT))
    if "max_position_embeddings" in config:
        first = first_position(config)
        limit = min(limit, config.integer("max_position_embeddings", low=first + 1) - first)
    return {"limit": limit} if limit < _NO_LIMIT else {}


def _prompts(settings: Metadata) -> dict[str, str]:
    prompts = section(settings, "prompts")
    keys = {f"prompt.{name}": prompts.text(name) for name in prompts}
    if "default_prompt_name" in settings:
        keys["default_prompt"] = settings.text("default_prompt_name")
        if keys["default_prompt"] not in prompts:
            raise settings.wrong("default_prompt_name", "the name of one of its prompts")
    return keys
