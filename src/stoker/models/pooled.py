"""A decoder that stops short of the vocabulary: it gives its last state, or a few tokens' logits."""

from stoker.frozen import frozen
from stoker.models.decoder import Decoder, DecoderSpec
from stoker.models.device import Device, Rows
from stoker.models.parts import Linear, Vector
from stoker.models.weights import Weights


@frozen
class PooledSpec:
    decoder: DecoderSpec  # its head is its embedding, so that no other is loaded
    answers: tuple[Linear, ...]  # a row each

    @property
    def parts(self) -> tuple[Linear | Vector, ...]:
        return (*self.decoder.parts, *self.answers)


class PooledDecoder(Decoder):
    """A step gives the state after the final norm, or the first answer's logit less the second's."""

    def __init__(self, spec: PooledSpec, weights: Weights, device: Device, *, batch: int):
        self._answers = spec.answers
        super().__init__(spec.decoder, weights.for_vectors(), device, batch=batch)

    def _build_head(self, rows: Rows) -> Rows:
        graph, norm = self.graph, self.spec.norm
        out: Rows = graph.rows("pooled", rows.count, 1 if self._answers else rows.width)
        if self._answers:
            wanted, unwanted = self._answers
            graph.project(graph.normed(norm, rows), (unwanted, out))
            graph.scale(out, -1)
            graph.project(graph.normed(norm, rows), (wanted, out), add=True)
        else:
            graph.norm(norm, rows, out, add=False)
        return out
