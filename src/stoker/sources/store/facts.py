"""What a stored model is, from its file's header."""

import functools
import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stoker.convert.recipes import RECIPES
from stoker.errors import StokerError
from stoker.families import restated
from stoker.families.qwens import qwen3_retrieval
from stoker.files.gguf import GGUFFile, open_gguf
from stoker.models.sequences import purpose_of
from stoker.sources.store.catalog import Stored

Kind = Literal["chat", "embedding", "rerank", "classifier", "reading", "onnx", "unreadable", "none"]
_MIXES = {recipe.file_type: name for name, recipe in RECIPES.items()}
_UNITS = {"B": 10**9, "M": 10**6, "K": 10**3}


@dataclass(frozen=True)
class Facts:
    kind: Kind = "none"
    family: str = ""
    weights: int = 0
    type: str = ""
    context: int = 0
    width: int = 0
    file_bytes: int = 0

    @property
    def weights_in_short(self) -> str:
        """Such as 7.6B."""
        unit = next((unit for unit, size in _UNITS.items() if self.weights >= size), None)
        return f"{self.weights / _UNITS[unit]:.1f}{unit}" if unit else str(self.weights or "")


def facts_of(stored: Stored) -> Facts:
    """Of the kind "none" if its weights are not here."""
    if not stored.files:
        return Facts()
    try:
        status = stored.files[0].stat()
        return _facts(stored.files[0], status.st_size, status.st_mtime_ns)
    except (StokerError, OSError):
        return Facts("unreadable")


def opened_header(stored: Stored) -> GGUFFile | None:
    return restated(open_gguf(stored.files[0])) if facts_of(stored).family else None


@functools.lru_cache(1024)
def _facts(path: Path, size: int, modified: int) -> Facts:
    if path.suffix.lower() == ".onnx":
        return Facts("onnx", file_bytes=size)
    return facts_in(open_gguf(path))


def facts_in(file: GGUFFile) -> Facts:
    with suppress(StokerError):  # loading it says why
        file = restated(file)
    metadata, purpose = qwen3_retrieval.as_published(file.metadata, purpose_of(file.metadata, file.tensors))
    family = metadata.text("general.architecture", "")
    kind: Kind = "chat" if purpose.kind == "generation" else purpose.kind
    if metadata.text("general.type", "model") != "model":
        kind = "none"
    elif kind == "rerank" and purpose.labels[1:] and {*purpose.labels} != {"yes", "no"}:
        kind = "classifier"
    by_type: Counter[str] = Counter()
    for tensor in file.tensors.values():
        by_type[tensor.type.name] += math.prod(tensor.shape)
    commonest = max(by_type, key=by_type.__getitem__, default="")
    stated = _MIXES.get(number) if isinstance(number := metadata.get("general.file_type"), int) else None
    width = metadata.integer(f"{family}.embedding_length", 0)
    return Facts(kind, family, by_type.total(), stated or commonest, purpose.limit or 0, width, file.size)
