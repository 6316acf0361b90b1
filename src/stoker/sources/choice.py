"""Which of the files in a folder or a repository is the model that was asked for."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from stoker.convert.recipes import SHORT_NAMES, TYPES
from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.safetensors import has_weights
from stoker.files.shards import ShardName

DEFAULT_TYPE = "Q8_0"
"""What safetensors become in one pass. The other types are quantized from a lossless conversion."""

_OTHER_SPELLINGS = {"FP16": "F16", "FP32": "F32"}
_NOT_A_MODEL = re.compile(r"^\.|mmproj|(^|[-_.])imatrix\.gguf$", re.IGNORECASE)
_TYPE_IN_NAME = re.compile(r"(?<![A-Z0-9])([IT]?Q[0-9](?:_[A-Z0-9]+)*|B?F16|F32|MXFP4)(?![A-Z0-9])")


@dataclass(frozen=True)
class Ready:
    """A GGUF model: one file, or all its shards."""

    files: list[str]


@dataclass(frozen=True)
class Convertible:
    """Safetensors, to be converted to this type."""

    type_name: str


def choose(names: Collection[str], choice: str | None, origin: str) -> Ready | Convertible:
    """`choice` is a type or a file's name. A GGUF file that fits it spares a conversion."""
    models = _gguf_models(names)
    convertible = has_weights(names)
    wanted = _normal(choice or DEFAULT_TYPE)
    matches = [name for name in models if _fits(name, wanted)]
    if not matches:
        wanted = SHORT_NAMES.get(wanted, wanted)
        matches = [name for name in models if _fits(name, wanted)]
    if not matches and convertible:
        if wanted not in (makeable := ("F32", *TYPES)):
            ready = f" Its GGUF files: {_listed(models)}." if models else ""
            raise UnsupportedError(
                f"{origin} cannot be converted to {choice}. Ask for one of {', '.join(makeable)}, "
                f"or name a GGUF model of that type.{ready}"
            )
        return Convertible(wanted)
    if not models:
        raise ModelFileError(_nothing_usable(names, origin))
    if choice is not None and not matches:
        raise ModelFileError(f"{origin} has no {choice} model. It has: {_listed(models)}.")
    candidates = matches or list(models)
    if len(candidates) > 1:
        raise ModelFileError(
            f"{origin} holds several models. Add one of these after a colon: {_listed(candidates)}."
        )
    return Ready(models[candidates[0]])


def choose_original(names: Collection[str], choice: str | None, origin: str) -> Ready | Convertible:
    """What is best to quantize: unless `choice` names a GGUF file, the weights with the most bits."""
    if choice is not None:
        return choose(names, choice, origin)
    present = {_type_in(name) for name in _gguf_models(names)}
    unquantized = next((kind for kind in ("F32", "BF16", "F16") if kind in present), None)
    return Convertible("F32") if has_weights(names) else choose(names, unquantized, origin)


def _gguf_models(names: Collection[str]) -> dict[str, list[str]]:
    """Each model's files, by the name of the first that is there."""
    models: dict[str, list[str]] = {}
    seen: set[str] = set()
    for name in sorted(names):
        if name.lower().endswith(".gguf") and not _NOT_A_MODEL.search(_base(name)) and name not in seen:
            shard = ShardName.parse(name)
            models[name] = shard.all_names() if shard else [name]
            seen.update(models[name])
    return models


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _normal(text: str) -> str:
    text = text.upper()
    for spelling, usual in _OTHER_SPELLINGS.items():
        text = text.replace(spelling, usual)
    return text


def _type_in(name: str) -> str | None:
    # The last one: model-F16-Q4_K_M.gguf was made from F16.
    found: list[str] = _TYPE_IN_NAME.findall(_normal(name))
    return found[-1] if found else None


def _fits(name: str, wanted: str) -> bool:
    return wanted in (_type_in(name), _normal(_base(name)))


def _listed(models: Collection[str]) -> str:
    """What to write after the colon for each: its type where that is enough, or else its name."""
    types = [_type_in(name) for name in models]
    return ", ".join(
        kind if kind and types.count(kind) == 1 else _base(name)
        for name, kind in zip(models, types, strict=True)
    )


def _nothing_usable(names: Collection[str], origin: str) -> str:
    if any(name.endswith((".bin", ".pt", ".pth")) for name in names):
        return f"{origin} has its weights as PyTorch pickles only. Stoker needs safetensors or GGUF."
    return f"{origin} holds no model: there is no .gguf or .safetensors file in it."
