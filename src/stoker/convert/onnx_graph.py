"""Reading an ONNX file's graph, without the weights that lie beside it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.devices.onnx.session import check_format, package, reason
from stoker.errors import ModelFileError


def read_graph(path: Path) -> tuple[Any, dict[str, list[Any]]]:
    """The model without its external data, and the tensors that lie in each other file."""
    onnx = package("onnx")
    check_format(path)
    try:
        model = onnx.load(str(path), format="protobuf", load_external_data=False)
    except Exception as error:
        raise ModelFileError(f"{path} is damaged, or is no ONNX model: {reason(error)}.") from error
    external: dict[str, list[Any]] = {}
    for graph in graphs_in(model.graph):
        constants = (attribute.t for node in graph.node for attribute in node.attribute)
        for tensor in (*graph.initializer, *constants):
            if onnx.external_data_helper.uses_external_data(tensor):
                place = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
                if Path(place).anchor or ".." in Path(place).parts:
                    raise ModelFileError(f"{path} names data outside its folder: {place[:80]!r}.")
                external.setdefault(place, []).append(tensor)
    return model, external


def graphs_in(graph: Any) -> Iterator[Any]:
    """With those of its branches and loops."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)
