"""Finding what can guess ahead for a model without being asked: its own head, or a draft that is on disk."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stoker.errors import StokerError, warn
from stoker.families import describe_predictor, restated
from stoker.families.gemmas.gemma4_assistant import ARCHITECTURE, describe_assistant
from stoker.families.qwens.qwen35 import ollama_head
from stoker.files.gguf import GGUFFile, open_gguf
from stoker.files.metadata import Metadata
from stoker.frozen import frozen
from stoker.models.decoder import DecoderSpec
from stoker.models.padding import padded_vector
from stoker.models.predictor import PredictorSpec
from stoker.models.reading.keys import Keys
from stoker.models.weights import Weights
from stoker.options import Loading
from stoker.progress import Progress
from stoker.sources.onnx_files import is_onnx
from stoker.sources.picking.listing import is_named_as_head
from stoker.sources.resolving import resolve

# A draft's bytes, as a share of those that the model reads for a token.
_LARGEST_DRAFT, _BEST_DRAFT = 1 / 6, 1 / 20


@frozen
class FoundHead:
    file: GGUFFile
    spec: PredictorSpec
    less_one: frozenset[str] = frozenset()  # the norms that are stored without their added 1

    def ready(self, loaded: Weights) -> Weights:
        norms = {name: padded_vector(x + 1) for name, x in loaded.vectors.items() if name in self.less_one}
        return replace(loaded, vectors=loaded.vectors | norms)


def named_head(draft: object, progress: Progress) -> GGUFFile | None:
    """The file of `draft=`, if that is a head and no whole model."""
    if isinstance(draft, str | os.PathLike) and not is_onnx(draft):
        file = open_gguf(resolve(draft, progress))
        return file if file.metadata.get("general.architecture") == ARCHITECTURE else None
    return None


def find_head(
    file: GGUFFile, stored: GGUFFile, served: DecoderSpec, options: Loading, progress: Progress
) -> FoundHead | None:
    """`stored` is the file before it was restated, which still has the tensors of Ollama's head."""
    if options.draft is not None:
        named = named_head(options.draft, progress)
        return FoundHead(named, describe_assistant(named, served, options.kv_type)) if named else None
    try:
        if spec := describe_predictor(file, options.kv_type):
            return FoundHead(file, spec)
    except StokerError as error:
        warn(f"{error} The model runs without its head for guessing ahead.")
    if tensors := ollama_head(stored, len(Keys(file).layers)):
        whole = replace(file, tensors={**file.tensors, **tensors})
        with suppress(StokerError):  # such as experts that lie one by one, which the user cannot change
            if spec := describe_predictor(whole, options.kv_type):
                return FoundHead(whole, spec, frozenset(x for x in tensors if x.endswith("norm.weight")))
    for path in _heads_beside(file):
        with suppress(StokerError):
            if (beside := open_gguf(path)).metadata.get("general.architecture") == ARCHITECTURE:
                return FoundHead(beside, describe_assistant(beside, served, options.kv_type))
    return None


def _heads_beside(file: GGUFFile) -> list[Path]:
    """The smallest first."""
    if file.metadata.get("general.architecture") != "gemma4":
        return []
    folder = file.path.parent
    paths = [
        *folder.glob("[Mm][Tt][Pp]/*.gguf"),
        *(x for x in folder.glob("*.gguf") if is_named_as_head(x.name)),
    ]
    return sorted(filter(Path.is_file, paths), key=lambda path: path.stat().st_size)


def differing_tokens(model: Metadata, draft: Metadata) -> int:
    """0 if they are close enough: sizes of one family may differ in the padding at the end."""
    ours, theirs = (each.texts("tokenizer.ggml.tokens") for each in (model, draft))
    different = sum(a != b for a, b in zip(ours, theirs, strict=False)) + abs(len(ours) - len(theirs))
    return different if different > len(ours) // 100 else 0


def drafts_on_disk(model: Metadata, step_bytes: int) -> Iterator[GGUFFile]:
    """The store's chat models that have this one's tokens and are much smaller, the most fitting first."""
    from stoker.sources.store.catalog import listed
    from stoker.sources.store.facts import facts_in

    sizes: dict[Path, int] = {}
    for stored in listed():
        with suppress(OSError):
            sizes |= {path: path.stat().st_size for path in stored.files[:1] if path.suffix != ".onnx"}
    small = [path for path, size in sizes.items() if 0 < size <= step_bytes * _LARGEST_DRAFT]
    for path in sorted(small, key=lambda path: abs(math.log(sizes[path] / step_bytes / _BEST_DRAFT))):
        with suppress(StokerError):
            file = restated(open_gguf(path))
            fits = file.size <= step_bytes * _LARGEST_DRAFT and facts_in(file).kind == "chat"
            if fits and not differing_tokens(model, file.metadata):
                yield file
