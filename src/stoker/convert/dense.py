"""The Dense modules of sentence-transformers, which follow the pooling and lie in folders of their own."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import UnsupportedError
from stoker.families.checkpoints.placement import Placement
from stoker.families.encoders.base import weights
from stoker.files.settings import read_settings
from stoker.files.tensors import TensorInfo
from stoker.files.weights import open_weights
from stoker.models.sequences import FIRST_DENSE

_CONFIG = re.compile(r"\w*Dense/config\.json")
_SAFETENSORS, _PICKLE = "model.safetensors", "pytorch_model.bin"
_ACTIVATIONS = ("Identity", "Tanh", "GELU", "SiLU")
_POOLED = "sentence_embedding"


@dataclass(frozen=True)
class DenseModule:
    folder: Path
    rows: int
    columns: int
    bias: bool
    activation: str

    def tensors(self) -> dict[str, TensorInfo]:
        pickled = (self.folder / _PICKLE).exists() and not (self.folder / _SAFETENSORS).exists()
        held = open_weights([self.folder / (_PICKLE if pickled else _SAFETENSORS)])
        return {f"{self.folder.name}/{name}": tensor for name, tensor in held.items()}


def dense_files(names: Collection[str]) -> Iterator[str]:
    """Of `names`, each module's settings and its small weights."""
    for config in filter(_CONFIG.fullmatch, names):
        forms = (f"{config.partition('/')[0]}/{name}" for name in (_SAFETENSORS, _PICKLE))
        yield from [config, *filter(names.__contains__, forms)][:2]


def read_dense(folder: Path, place: str) -> DenseModule:
    if not _CONFIG.fullmatch(name := f"{place}/config.json"):
        raise UnsupportedError(f"{folder} has a Dense module in {place[:60]!r}. Move it to 2_Dense.")
    settings = read_settings(folder / name)
    activation = settings.text("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(
            f"{settings.origin} has the activation {activation[:40]!r}, not {', '.join(_ACTIVATIONS)}."
        )
    elsewhere = any(settings.text(f"module_{end}_name", _POOLED) != _POOLED for end in ("input", "output"))
    if elsewhere or settings.flag("use_residual", False):
        raise UnsupportedError(f"{settings.origin} asks for more than a matrix on the pooled vector.")
    rows, columns = (settings.integer(f"{end}_features", low=1) for end in ("out", "in"))
    return DenseModule(folder / place, rows, columns, settings.flag("bias", True), activation.lower())


def dense_placements(modules: list[DenseModule]) -> Iterator[Placement]:
    for number, module in enumerate(modules, FIRST_DENSE):
        names = f"{module.folder.name}/linear", f"dense_{number}"
        yield from weights(*names, module.rows, module.columns, bias=module.bias, exact=True)


def dense_sizes(modules: list[DenseModule]) -> dict[str, int]:
    """The keys that llama.cpp reads, without the architecture's prefix."""
    return {
        f"dense_{number}_feat_{end}": size
        for number, module in enumerate(modules, FIRST_DENSE)
        for end, size in (("in", module.columns), ("out", module.rows))
    }
