"""An int8 copy of an ONNX model, by ONNX Runtime's dynamic quantization."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stoker.convert.onnx_graph import graphs_in, read_graph
from stoker.devices.onnx.session import Session, package, reason
from stoker.errors import InputError, ModelFileError, StokerError, UnsupportedError, warn
from stoker.files.diagnosis import open_binary

_QUANTIZED = {"MatMulInteger", "DynamicQuantizeMatMul", "MatMulNBits", "QAttention", "DequantizeLinear"}
# Not Conv: ONNX Runtime runs its integer form slower than float32, or not at all.
_OPERATORS = ["MatMul", "Attention", "LSTM", "Gather", "Transpose", "EmbedLayerNormalization"]
_MOST_IN_ONE_FILE = 2_000_000_000  # protobuf ends at 2 GiB


def write_int8(source: Path, destination: Path) -> None:
    """A model too large for one file also gets `destination` + ".data". The copy is opened once, to check."""
    quantization = package("onnxruntime.quantization")
    model, nbytes = _read_whole(source)
    if _operators(model) & _QUANTIZED:
        raise InputError(f"{source} is already quantized. Start from the float32 model.")
    if any(value.name.startswith("past") for value in model.graph.input):
        message = "Int8 can change a causal model's answers much. Check the copy, or use GGUF's Q8_0."
        warn(message)
    try:
        with _no_advice():
            quantization.quantize_dynamic(
                model,
                destination,
                _OPERATORS,
                # Seven bits keep AVX2's sums from saturating, and a scale for each column wins back more.
                weight_type=quantization.QuantType.QInt8,
                per_channel=True,
                reduce_range=True,
                use_external_data_format=nbytes > _MOST_IN_ONE_FILE,
                extra_options={"EnableSubgraph": True},
            )
    except OSError:
        raise
    except Exception as error:
        raise UnsupportedError(f"ONNX Runtime cannot quantize {source}: {reason(error)}.") from error
    del model
    if not _operators(read_graph(destination)[0]) & {*_QUANTIZED, "DynamicQuantizeLSTM"}:
        raise InputError(f"{source} has no float32 matrices to quantize.")
    try:
        Session(destination, 1, "none", None)
    except StokerError as error:
        why = reason(error.__cause__) if isinstance(error.__cause__, Exception) else error
        raise UnsupportedError(f"An int8 copy of {source} would not run. Is it float32? ({why})") from error


def _read_whole(source: Path) -> tuple[Any, int]:
    """The model and its bytes. `onnx.load` refuses data behind a link, which is how hubs' caches hold it."""
    model, external = read_graph(source)
    nbytes = source.stat().st_size
    for place, tensors in external.items():
        with open_binary(path := source.parent / place) as file:
            nbytes += (size := path.stat().st_size)
            for tensor in tensors:
                stated = {entry.key: entry.value for entry in tensor.external_data}
                start, length = (stated.get(key, "0") for key in ("offset", "length"))
                if not (start + length).isdecimal() or int(start or 0) + int(length or 0) > size:
                    raise ModelFileError(f"{path} is cut short, or is not the data of {source.name}.")
                file.seek(int(start or 0))
                tensor.raw_data = file.read(int(length or 0) or -1)
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
    return model, nbytes


def _operators(model: Any) -> set[str]:
    return {node.op_type for graph in graphs_in(model.graph) for node in graph.node}


@contextmanager
def _no_advice() -> Iterator[None]:
    """The quantizer writes to the root logger, and would set it up as its own."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
