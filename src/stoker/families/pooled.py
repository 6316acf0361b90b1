"""The description of a decoder that embeds or reranks."""

from collections.abc import Sequence
from dataclasses import replace

from stoker.errors import ModelFileError, UnsupportedError
from stoker.families import describe
from stoker.files.gguf import GGUFFile
from stoker.models.parts import Linear
from stoker.models.pooled import PooledSpec
from stoker.models.weights import READABLE

_CLASSIFIER = "cls.output"


def describe_pooled(
    file: GGUFFile, answers: Sequence[tuple[str, int]] = (), context: int | None = None
) -> PooledSpec:
    """`answers` are words and their tokens. llama.cpp's converter moves their rows to a classifier."""
    classifier = file.tensors.get(f"{_CLASSIFIER}.weight") if answers else None
    others = {name: tensor for name, tensor in file.tensors.items() if tensor is not classifier}
    spec = describe(replace(file, tensors=others), context)
    head, rows = spec.head, [token for _, token in answers]
    if classifier:
        labels = file.metadata.texts(f"{file.metadata.text('general.architecture')}.classifier.output_labels")
        head, words = Linear(_CLASSIFIER, len(labels), spec.head.columns), [word for word, _ in answers]
        if sorted(labels) != sorted(words) or classifier.type.name not in READABLE:
            raise UnsupportedError(
                f"{file.path.name} has a classifier that is not for {' and '.join(words)}."
            )
        if classifier.shape != head.shape:
            raise ModelFileError(
                f"{file.path.name}: {classifier.name} has the shape {classifier.shape}, not {head.shape}."
            )
        rows = [labels.index(word) for word in words]
    if not all(row < head.rows for row in rows):
        raise ModelFileError(f"{file.path.name} has more tokens than {head.tensor} has rows.")
    chosen = tuple(Linear(head.name, 1, head.columns, first=row, fused_rows=head.rows) for row in rows)
    return PooledSpec(replace(spec, head=spec.embedding), chosen)
