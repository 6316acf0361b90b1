"""An adapter as PEFT saves it: with transformers' names and order of rows."""

import math
import re
from collections.abc import Mapping

from stoker.errors import ModelFileError, UnsupportedError
from stoker.families.adapters.stored import EMBEDDING, HEAD, Factors, StoredAdapter, rank_of, unsupported
from stoker.families.base import NOT_FOR_TEXT, Family
from stoker.files.metadata import Metadata
from stoker.files.names import some_of
from stoker.files.settings import as_settings
from stoker.files.tensors import TensorInfo

_PREFIX = "base_model.model."
# Some trainers leave the adapter's own name in, as in lora_A.default.weight.
_FACTOR = re.compile(r"(.{1,200})\.lora_(?:embedding_)?([AB])(?:\.(?!weight|bias)[\w-]+)?(?:\.weight)?")
_COPY = re.compile(r"(.+?)(?:\.base_layer)?\.weight")
_TEXT_MODEL = re.compile(r"(?:(?:model|language_model)\.)*(?:layers\.(\d{1,4})\.)?(.+)")
_TABLES = {"embed_tokens": EMBEDDING, "lm_head": HEAD}
_REFUSED = {
    "use_dora": "is a DoRA",
    "alora_invocation_tokens": "is an activated LoRA",
    "invocation_string": "is an activated LoRA",
    "layer_replication": "repeats layers",
    "target_parameters": "changes experts or other parameters",
    "trainable_token_indices": "has embeddings of its own for some tokens",
    "lora_bias": "has biases",
}
# Any other switch or table of PEFT's is a variant that computes otherwise.
_VARIANT = re.compile(
    r"use_(?!rslora).*|(?!(runtime|megatron|eva|loftq|corda|astra|lora_ga|velora)_).*_config"
)
_CHANGING_THE_BASE = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")
_MOST_PATTERNS, _MOST_REPEATS = 10_000, 4


def check_config(config: Metadata, name: str) -> None:
    if (kind := config.text("peft_type", "LORA").upper()) != "LORA":
        raise unsupported(name, f"has the peft_type {kind!r:.40}")
    if (task := config.text("task_type", "CAUSAL_LM")) != "CAUSAL_LM":
        raise UnsupportedError(f"The adapter {name} is for the task {task!r:.40}, and not for writing text.")
    for key, value in config.items():
        if value and (key in _REFUSED or _VARIANT.fullmatch(key)):
            raise unsupported(name, f"{_REFUSED.get(key, 'is a variant of LoRA')} ({key:.40})")
    if (start := str(config.get("init_lora_weights"))).lower().startswith(_CHANGING_THE_BASE):
        raise unsupported(name, f"needs a base that its training changed (init_lora_weights is {start:.40})")


def peft_adapter(
    config: Metadata, tensors: Mapping[str, TensorInfo], name: str, family: type[Family]
) -> StoredAdapter:
    """Of a config that was checked. What it has for images and sound is left out, as it is of the model."""
    pairs: dict[str, dict[str, TensorInfo]] = {}
    tables, whole = [], []
    for tensor in tensors.values():
        key = tensor.name.removeprefix(_PREFIX)
        if NOT_FOR_TEXT.match(key):
            continue
        if found := _FACTOR.fullmatch(key):
            if pairs.setdefault(found[1], {}).setdefault(found[2], tensor) is not tensor:
                raise ModelFileError(f"{name} holds several adapters for {found[1]}. Save each one alone.")
        elif (found := _COPY.fullmatch(key)) and (table := _TABLES.get(found[1].rpartition(".")[2])):
            tables.append((table, tensor))  # PEFT saves these beside any change to them
        else:
            whole.append(key)
    if config.get("modules_to_save"):
        whole += [
            tensor.name.removeprefix(_PREFIX) for _, tensor in tables if ".base_layer." not in tensor.name
        ]
    if whole:
        cause = " (modules_to_save)" if config.get("modules_to_save") else ""
        raise unsupported(name, f"replaces {some_of(whole)}{cause}")
    alphas, root = _Alphas(config), config.flag("use_rslora", False)
    factors = []
    for module, pair in pairs.items():
        if "experts" in module.split("."):
            raise unsupported(name, f"changes experts ({module})")
        if len(pair) < 2:
            raise ModelFileError(f"The adapter {name} is damaged: it has only one factor of {module}.")
        rank = rank_of(name, module, pair["A"], pair["B"])  # so rank_pattern has nothing to add
        scale = alphas.of(module) / (math.sqrt(rank) if root else rank)
        factors.append(Factors(module, _gguf_names(module, family), pair["A"], pair["B"], scale))
    return StoredAdapter(
        name,
        config.text("base_model_name_or_path", ""),
        factors,
        in_checkpoint_order=True,
        in_every_layer=_targets_every_layer(config),
        tables=tables,
    )


def _gguf_names(module: str, family: type[Family]) -> list[str]:
    found = _TEXT_MODEL.fullmatch(module)
    assert found
    layer, rest = found.groups()
    names = (family.adapted if layer else _TABLES | family.adapted).get(rest, "").split()
    return [f"blk.{int(layer)}.{name}" for name in names] if layer else names


def _targets_every_layer(config: Metadata) -> bool:
    targets = config.get("target_modules")
    if "layers_to_transform" in config or config.get("exclude_modules") or not isinstance(targets, list):
        return False
    return not any(re.search(r"(^|\.)\d+\.", str(target)) for target in targets)


class _Alphas:
    """PEFT takes the first pattern that matches the end of a module's name, from a dot on."""

    def __init__(self, config: Metadata) -> None:
        self._usual = config.number("lora_alpha", 8)
        alphas = as_settings(config.get("alpha_pattern", {}), f"{config.origin}: alpha_pattern")
        if len(alphas) > _MOST_PATTERNS:
            raise config.wrong("alpha_pattern", f"at most {_MOST_PATTERNS:,} patterns")
        self._patterns = [(_compiled(key, alphas.origin), alphas.number(key)) for key in alphas]

    def of(self, module: str) -> float:
        return next((alpha for pattern, alpha in self._patterns if pattern.match(module)), self._usual)


def _compiled(pattern: str, origin: str) -> re.Pattern[str]:
    """Repeated groups, or many repeats, could take `re` for ever."""
    if re.search(r"\)[*+{]", pattern) or len(re.findall(r"[*+{]", pattern)) > _MOST_REPEATS:
        raise UnsupportedError(f"{origin} has too many repeats in {pattern!r:.60}. List the modules instead.")
    try:
        return re.compile(rf"(.*\.)?({pattern})$")
    except (re.error, RecursionError, OverflowError):
        raise ModelFileError(f"{origin} has {pattern!r:.60}, which is no regular expression.") from None
