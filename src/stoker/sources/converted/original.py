"""A model's safetensors, at hand and ready to become a GGUF file of any type."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stoker.convert import checkpoint
from stoker.convert.recipes import CONVERSION_TYPES
from stoker.files.gguf import open_gguf
from stoker.files.weights import open_weights
from stoker.progress import Progress
from stoker.sources.converted.conversions import CacheEntry
from stoker.system import storage


@dataclass(frozen=True)
class Safetensors:
    """Its methods write in the cache entry's folder, so their caller holds its lock."""

    description: checkpoint.Description
    weights: Collection[str]
    entry: CacheEntry

    def write(self, type_name: str, destination: Path, progress: Progress) -> None:
        if type_name in CONVERSION_TYPES:
            checkpoint.convert(self.description, self.weights, type_name, destination, progress)
            return
        from stoker.convert.quantizing.quantizer import Quantizer  # imports LLVM

        with self.lossless(progress) as path, destination.open("wb") as file:
            Quantizer(open_gguf(path), type_name, progress=progress).write(file)

    @contextmanager
    def lossless(self, progress: Progress) -> Iterator[Path]:
        """A conversion that keeps every bit of the matrices, and goes when the block ends."""
        tensors = open_weights([self.description.folder / name for name in self.weights]).values()
        kinds = {tensor.type.name for tensor in tensors if len(tensor.shape) > 1} - {"I8"}  # MXFP4 stays
        with storage.scratch_path(self.entry.folder) as path:
            self.write(kinds.pop() if kinds in ({"F16"}, {"BF16"}) else "F32", path, progress)
            yield path
