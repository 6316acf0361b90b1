"""The kernel calls that take a batch of whole sequences through an encoder."""

import numpy as np
from numpy.typing import NDArray

from stoker.jit.kernel import Call
from stoker.jit.pool import Plan
from stoker.jit.targets.base import Target
from stoker.kernels import dense, encoder_rows, residual, rowwise
from stoker.kernels.activations import Encoding
from stoker.kernels.bidirectional import Spans, attend
from stoker.kernels.buffers import Encoded, Rows, padded_vector
from stoker.kernels.functions import tanh
from stoker.kernels.matmul import matmul
from stoker.kernels.panels import look_up
from stoker.models.families.bert import EncoderLayer, EncoderSpec, LayerNorm
from stoker.models.parts import Linear, Vector
from stoker.models.weights import Weights


class Stream:
    """The buffers of all tokens, or of one token of each item. Every layer uses the same."""

    def __init__(self, spec: EncoderSpec, capacity: int, keys: "Stream | None" = None) -> None:
        self.chunks = dense.Chunks(capacity)
        self.count = count = self.chunks.tokens
        self.spans = Spans(count, keys.count if keys else count, spec.longest)
        self.rows, self.queries, self.mixed = (Rows(count, spec.embedding.columns) for _ in range(3))
        self.hidden = Rows(count, spec.layers[0].up.rows)
        self.shorts: dict[Rows, dense.Shorts] = {}
        self.encoded: dict[tuple[Rows, Encoding], Encoded] = {}


class EncoderGraph:
    """Whoever runs `plan` first fills the arrays and sets both streams."""

    def __init__(self, spec: EncoderSpec, weights: Weights, target: Target, capacity: int) -> None:
        self.ids, self.types, self.positions = (np.zeros(capacity, np.int64) for _ in range(3))
        self.bounds = np.zeros(capacity + 1, np.int64)  # each item's first row, then the end
        self.chosen = np.zeros(capacity, np.int64)  # the row that stands for each item, if one does
        self.tokens = Stream(spec, capacity)
        self.items = Stream(spec, capacity, self.tokens)
        self._spec, self._weights, self._target = spec, weights, target
        self._keys, self._values = (Rows(self.tokens.count, spec.embedding.columns) for _ in range(2))
        self._phases: list[list[Call]] = []
        self._embed()
        for layer in spec.layers[:-1]:
            self._layer(layer, self.tokens)
        self._last_layer(spec.layers[-1])
        self.out = self._head()
        self.plan = Plan(self._phases)

    def _then(self, *calls: Call) -> None:
        self._phases.append(list(calls))

    def _embed(self) -> None:
        spec, rows = self._spec, self.tokens.rows
        self._then(look_up(self._target, self._weights.matrices[spec.embedding], self.ids, rows))
        for table, indices in ((spec.types, self.types), (spec.positions, self.positions)):
            self._then(encoder_rows.add_rows(self._target, rows, self._table(table), indices))
        self._norm(spec.norm, rows)

    def _layer(self, layer: EncoderLayer, wanted: Stream) -> None:
        tokens, seen = self.tokens, ((layer.key, self._keys), (layer.value, self._values))
        if wanted is tokens:
            self._project(tokens, tokens.rows, (layer.query, tokens.queries), *seen)
        else:
            self._project(tokens, tokens.rows, *seen)
            self._project(wanted, wanted.rows, (layer.query, wanted.queries))
        self._then(
            attend(
                self._target,
                self._spec.heads,
                wanted.spans,
                wanted.queries,
                self._keys,
                self._values,
                wanted.mixed,
            )
        )
        self._project(wanted, wanted.mixed, (layer.output, wanted.rows), add=True)
        self._norm(layer.attention_norm, wanted.rows)
        self._project(wanted, wanted.rows, (layer.up, wanted.hidden))
        self._then(encoder_rows.activate(self._target, self._spec.activation, wanted.hidden))
        self._project(wanted, wanted.hidden, (layer.down, wanted.rows), add=True)
        self._norm(layer.output_norm, wanted.rows)

    def _last_layer(self, layer: EncoderLayer) -> None:
        pooling, tokens, items = self._spec.purpose.pooling, self.tokens, self.items
        if pooling in ("cls", "last"):  # of the other rows, only the keys and values are needed
            self._then(residual.gather(self._target, tokens.rows, self.chosen, items.rows))
            self._layer(layer, items)
        else:
            self._layer(layer, tokens)
            self._then(
                encoder_rows.pool(
                    self._target, tokens.rows, self.bounds, items.rows, largest=pooling == "max"
                )
            )

    def _head(self) -> Rows:
        items = self.items
        if self._spec.classifier:
            pooler, output = self._spec.classifier
            logits = Rows(items.count, output.rows)
            self._project(items, items.rows, (pooler, items.mixed))
            self._then(encoder_rows.activate(self._target, tanh, items.mixed))
            self._project(items, items.mixed, (output, logits))
            return logits
        if self._spec.purpose.normalise:
            self._then(encoder_rows.normalise(self._target, items.rows))
        return items.rows

    def _norm(self, norm: LayerNorm, rows: Rows) -> None:
        weights, bias = (self._weights.vectors[vector.name] for vector in (norm.weights, norm.bias))
        self._then(encoder_rows.layer_norm(self._target, rows, weights, bias, norm.epsilon))

    def _project(self, stream: Stream, rows: Rows, *outputs: tuple[Linear, Rows], add: bool = False) -> None:
        """Multiplies the rows by each matrix, in the form that its format takes."""
        target = self._target
        encodings: dict[object, Call] = {}
        products = []
        for linear, out in outputs:
            matrix, bias = self._weights.matrices[linear], self._bias(linear)
            kind, encoding = dense.input_kind(matrix.format), matrix.format.encoding
            if kind is Rows:
                products.append(dense.dense(target, matrix, rows, stream.chunks, bias, out, add=add))
            elif kind is dense.Shorts:
                shorts = stream.shorts[rows] = stream.shorts.get(rows) or dense.Shorts(rows)
                encodings[shorts] = dense.shorten(target, rows, shorts)
                products.append(dense.dense(target, matrix, shorts, stream.chunks, bias, out, add=add))
            else:
                if (rows, encoding) not in stream.encoded:
                    stream.encoded[rows, encoding] = Encoded(rows.count, rows.width, encoding)
                encoded = stream.encoded[rows, encoding]
                encodings[encoded] = rowwise.encode(target, rows, encoded)
                products.append(matmul(target, matrix, encoded, out, bias=bias, add=add))
        self._then(*encodings.values())
        self._then(*products)

    def _bias(self, linear: Linear) -> NDArray[np.float32]:
        whole = self._weights.vectors[f"{linear.name}.bias"]
        return padded_vector(whole[linear.first :][: linear.rows])

    def _table(self, table: Vector) -> NDArray[np.float32]:
        count, width = table.shape
        rows = self._weights.vectors[table.name][: count * width].reshape(count, width)
        padding = self.tokens.rows.stride - width
        return np.pad(rows, [(0, 0), (0, padding)]) if padding else rows
