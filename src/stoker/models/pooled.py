"""A decoder that stops short of the vocabulary: it gives its last state, or a few tokens' logits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stoker.errors import ModelFileError, UnsupportedError
from stoker.files.gguf import GGUFFile
from stoker.jit.targets.base import Target
from stoker.kernels import residual
from stoker.kernels.buffers import Rows
from stoker.models.arena import READABLE
from stoker.models.decoder import Decoder, DecoderSpec
from stoker.models.families import describe
from stoker.models.parts import Linear, Vector
from stoker.models.weights import Weights

_CLASSIFIER = "cls.output"


@dataclass(frozen=True)
class PooledSpec:
    decoder: DecoderSpec  # its head is its embedding, so that no other is loaded
    answers: tuple[Linear, ...]  # a row each

    @property
    def parts(self) -> tuple[Linear | Vector, ...]:
        return (*self.decoder.parts, *self.answers)


def describe_pooled(file: GGUFFile, answers: Sequence[tuple[str, int]] = ()) -> PooledSpec:
    """`answers` are words and their tokens. llama.cpp's converter moves their rows to a classifier."""
    classifier = file.tensors.get(f"{_CLASSIFIER}.weight") if answers else None
    others = {name: tensor for name, tensor in file.tensors.items() if tensor is not classifier}
    spec = describe(replace(file, tensors=others))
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


class PooledDecoder(Decoder):
    """A step gives the state after the final norm, or the first answer's logit less the second's."""

    def __init__(self, spec: PooledSpec, weights: Weights, target: Target, *, threads: int, batch: int):
        self._answers = spec.answers
        super().__init__(spec.decoder, weights, target, threads=threads, batch=batch)

    @property
    def width(self) -> int:
        return self._logits.width

    def _build_head(self, rows: Rows) -> Rows:
        graph, norm = self._graph, self.spec.norm
        if not self._answers:
            state = Rows(rows.count, rows.width)
            weights = graph.norm_weights(norm)
            graph.then(residual.post_norm(self.target, rows, weights, norm.epsilon, state, add=False))
            return state
        (wanted, unwanted), margin = self._answers, Rows(rows.count, 1)
        graph.project(graph.normed(norm, rows), (unwanted, margin))
        graph.then(residual.scale(self.target, margin, -1))
        graph.project(graph.normed(norm, rows), (wanted, margin), add=True)
        return margin
