"""Which of the files in a folder or a repository is the model that was asked for."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from stoker.convert.recipes import FLOAT_TYPES, SHORT_NAMES, TYPES
from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.weights import has_safetensors, has_weights
from stoker.sources.picking.listing import Listed, base_name, gguf_files, gguf_models, is_type, normal

DEFAULT_TYPE, SMALLER_TYPE = "Q8_0", "Q4_K_M"
"""A checkpoint becomes the first in one pass. The second is llama.cpp's default."""

_NOT_RUN = re.compile(r"Q4_0_[48]_[48]|NVFP4|Q[12]_0|IQ[0-9]_(K|BN).*|.*_R[48]")  # withdrawn, or of a fork
# A file's size is all that a listing tells. Beside it come the program, and the state of a usual context.
_OVERHEAD_SHARE, _OVERHEAD_BYTES = 0.1, 400 * 10**6


@dataclass(frozen=True)
class Ready:
    """A GGUF model: one file, or all its shards."""

    files: list[str]


@dataclass(frozen=True)
class Convertible:
    """A checkpoint, to be converted to this type."""

    type_name: str


def choose(names: Collection[str], choice: str | None, origin: str) -> Ready | Convertible:
    """`choice` is a tag or a file's name. A GGUF file that fits it spares a conversion."""
    if "adapter_config.json" in names and "config.json" not in names and not gguf_models(names):
        raise ModelFileError(
            f"{origin} is an adapter, not a whole model. Give it to its base model, with --lora."
        )
    models, wanted = gguf_models(names), normal(choice or DEFAULT_TYPE)
    named = [each for each in gguf_files(names) if wanted in map(normal, map(base_name, each.files))]
    matches = named or _tagged(models, wanted) or _tagged(models, wanted := SHORT_NAMES.get(wanted, wanted))
    if not matches and (converts_by_default(names) if choice is None else has_weights(names)):
        if wanted not in (makeable := ("F32", *TYPES)):
            ready = f" Its GGUF files: {_offered(models)}." if models else ""
            raise UnsupportedError(
                f"{origin} cannot be converted to {choice}. Ask for one of {', '.join(makeable)}, "
                f"or name a GGUF model of that type.{ready}"
            )
        return Convertible(wanted)
    if not matches and not models:
        raise ModelFileError(_nothing_usable(names, origin))
    if choice is not None and not matches:
        raise ModelFileError(f"{origin} has no {choice} model. It has: {_offered(models)}.")
    return _only(matches or models, origin)


def converts_by_default(names: Collection[str]) -> bool:
    models = gguf_models(names)
    return not _tagged(models, DEFAULT_TYPE) and (has_safetensors(names) if models else has_weights(names))


def choose_for_memory(
    sizes: Mapping[str, int], at_hand: Collection[str], memory: int, origin: str
) -> tuple[Ready, Listed | None]:
    """Among a repository's GGUF models, if no type was named. With it comes the one that did not fit."""
    models = [each for each in gguf_models(sizes) if all(name in sizes for name in each.files)]
    if not models:
        raise ModelFileError(_nothing_usable(sizes, origin))
    models = [each for each in models if not _NOT_RUN.fullmatch(each.type_name or "")] or models
    whole = [each for each in models if all(name in at_hand for name in each.files)]
    models = whole or [each for each in models if any(name in at_hand for name in each.files)] or models

    def size(model: Listed) -> int:
        return sum(sizes[name] for name in model.files)

    def rank(model: Listed) -> tuple[bool, bool, bool, int]:
        kind = model.type_name
        return (
            kind != DEFAULT_TYPE,
            kind != SMALLER_TYPE,
            kind is None or kind in FLOAT_TYPES,
            size(model) if kind in FLOAT_TYPES else -size(model),
        )

    ranked = sorted(models, key=rank)
    best = next((each for each in ranked if fits(size(each), memory)), min(ranked, key=size))
    alike = [each for each in models if each.type_name == best.type_name]
    chosen = _only(_tagged(alike, best.tag) if best.tag else alike, origin)
    return chosen, None if ranked[0].tag == best.tag else ranked[0]


def fits(file_bytes: int, memory: int) -> bool:
    return file_bytes * (1 + _OVERHEAD_SHARE) + _OVERHEAD_BYTES <= memory


def choose_original(names: Collection[str], choice: str | None, origin: str) -> Ready | Convertible:
    """What is best to quantize: unless `choice` names a GGUF file, the weights with the most bits."""
    if choice is not None:
        return choose(names, choice, origin)
    present = {model.type_name for model in gguf_models(names)}
    unquantized = next((kind for kind in ("F32", "BF16", "F16") if kind in present), None)
    converts = has_safetensors(names) if unquantized else has_weights(names)
    return Convertible("F32") if converts else choose(names, unquantized, origin)


def _tagged(models: Sequence[Listed], wanted: str) -> list[Listed]:
    """A type is matched whole, so that F16 is not BF16. Q4_K_XL also finds UD-Q4_K_XL."""
    if exact := [each for each in models if each.tag == wanted]:
        return exact
    if is_type(wanted):
        return [each for each in models if each.type_name == wanted]
    return [each for each in models if each.has_word(wanted)]


def _only(candidates: Sequence[Listed], origin: str) -> Ready:
    """One model may be published twice: whole and in shards, or in two folders."""
    candidates = [each for each in candidates if not any(map(each.is_variant_of, candidates))]
    if len({(each.stem, each.tag) for each in candidates}) > 1:
        raise ModelFileError(
            f"{origin} holds several models. Add one of these after a colon: {_offered(candidates)}."
        )
    return Ready(candidates[0].files)


def _offered(models: Sequence[Listed]) -> str:
    """What to write after the colon for each: its tag where that is enough, or else its name."""
    models = sorted(models, key=lambda each: each.files)
    tags = [each.tag for each in models]
    return ", ".join(each.tag if each.tag and tags.count(each.tag) == 1 else each.name for each in models)


def _nothing_usable(names: Collection[str], origin: str) -> str:
    if others := gguf_files(names):
        listed = ", ".join(each.name for each in others[:3])
        return f"{origin} holds no whole model, only parts of one or files that go with one: {listed}."
    return f"{origin} holds no model: there is no .gguf file, .safetensors file or pytorch_model.bin in it."
