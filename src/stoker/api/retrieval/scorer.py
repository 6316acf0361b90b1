"""`stoker.TensorScorer`: a user's own ONNX model that scores a query's vector against documents' vectors."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker.api.formats import format_of, onnx
from stoker.cancel import stop_if_cancelled
from stoker.convert.onnx_graph import graphs_in, read_graph
from stoker.devices.onnx.session import Port, Session
from stoker.engine.gatherer import Gatherer
from stoker.errors import InputError, ModelFileError, UnsupportedError
from stoker.options import Loading
from stoker.progress import Progress, reporting

_Pair = tuple[NDArray[Any], NDArray[Any]]
_BATCH_VALUES = 1 << 20


class TensorScorer:
    """The graph has two inputs, each with a row a pair, and gives a score a pair. Threads may share one."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        threads: int | None = None,
        *,
        query_input: str | None = None,
        optimization: str | None = None,
        provider: str | None = None,
        progress: Progress | bool = True,
    ) -> None:
        """`query_input` is by default the input with "query" in its name, or the first."""
        if format_of(source, Loading()) is not onnx:
            raise UnsupportedError(f"{os.fsdecode(source)} is no ONNX model, which a TensorScorer needs.")
        options = Loading(threads=threads, provider=provider, optimization=optimization)
        with reporting(progress) as report:
            session, _ = onnx.open_session(source, options, report)
        self.path = session.path
        self._query, self._document = _inputs(session, query_input)
        self.inputs = (self._query, self._document)
        self._gatherer: Gatherer[_Pair, float] = Gatherer(
            partial(_run, session, self._query, self._document, alone=_shares_a_scale(session.path)),
            lambda pair: pair[0].size + pair[1].size,
            _BATCH_VALUES,
        )

    def score(self, query: ArrayLike, documents: Iterable[ArrayLike]) -> NDArray[np.float32]:
        """One score a document. Neither has a batch axis: it is one vector, and a list or matrix of them."""
        if not np.iterable(documents):
            raise InputError(f"documents should be a list of vectors, not {type(documents).__name__}.")
        sizes: dict[str, int] = {}
        vector = _checked(query, self._query, "The query", sizes)
        pairs = []
        for number, document in enumerate(documents):
            stop_if_cancelled()
            pairs.append((vector, _checked(document, self._document, f"Document {number}", dict(sizes))))
        return np.array(self._gatherer.map(pairs), np.float32)


def _inputs(session: Session, query_name: str | None) -> tuple[Port, Port]:
    ports = sorted(
        session.inputs.values(), key=lambda port: (port.name != query_name, "query" not in port.name.lower())
    )
    takes = f"{session.path.name} takes {', '.join(map(str, session.inputs.values()))}"
    if len(ports) != 2 or not all(port.dtype and port.shape for port in ports) or len(ports[1].shape) < 2:
        raise UnsupportedError(f"{takes}. A TensorScorer fills two inputs: queries and documents, in rows.")
    if query_name not in (None, ports[0].name):
        raise InputError(f"There is no input {query_name!r:.60}: {takes}.")
    if any(len(port.shape) > 1 and port.size(0) not in (None, 1) for port in ports):
        raise UnsupportedError(f"{takes}, a fixed number of rows. Export it with a dynamic first axis.")
    return ports[0], ports[1]


def _shares_a_scale(path: Path) -> bool:
    """Dynamic quantization takes one scale from all rows of a run, so each would move the others' scores."""
    graphs = graphs_in(read_graph(path)[0].graph)
    return any(node.op_type.startswith("DynamicQuantize") for graph in graphs for node in graph.node)


def _checked(value: ArrayLike, port: Port, what: str, sizes: dict[str, int]) -> NDArray[Any]:
    """`sizes` has those of the named axes so far: the same name is the same size."""
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(port.dtype, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{what} is not an array of {port.dtype} numbers.") from None
    axes = port.shape[1:] or port.shape
    fits = (
        array.size
        and array.ndim == len(axes)
        and all(
            size == (sizes.setdefault(axis, size) if isinstance(axis, str) else axis)
            for size, axis in zip(array.shape, axes, strict=True)
            if axis != ""
        )
    )
    if not fits:
        raise InputError(f"{what} has the shape {list(array.shape)}, which is not one row of {port}.")
    if not np.isfinite(array).all():
        raise InputError(f"{what} holds NaN, infinity or a number too large for {port.dtype}.")
    return array


def _run(
    session: Session, query: Port, document: Port, pairs: Sequence[_Pair], *, alone: bool = False
) -> list[float]:
    """Pairs of equal shapes share a run, as far as the graph's first axes allow. Nothing is padded."""
    one_query = len(query.shape) == 1 or query.size(0) == 1
    groups: defaultdict[object, list[int]] = defaultdict(list)
    for place, (first, second) in enumerate(pairs):
        alike = (id(first) if one_query else first.shape, second.shape)
        groups[place if alone or document.size(0) == 1 else alike].append(place)
    output, scores = session.output(), np.empty(len(pairs), np.float32)
    for places in groups.values():
        queries = np.stack([pairs[place][0] for place in (places[:1] if one_query else places)])
        inputs = {
            query.name: queries[0] if len(query.shape) == 1 else queries,
            document.name: np.stack([pairs[place][1] for place in places]),
        }
        (values,) = session.run([output.name], inputs)
        if values.size != len(places):
            raise UnsupportedError(f"{session.path.name} gives {output}, which is not one score a pair.")
        scores[places] = values.ravel()
    if not np.isfinite(scores).all():
        raise ModelFileError(f"{session.path.name} computed NaN or infinity for these vectors.")
    return list(scores)
