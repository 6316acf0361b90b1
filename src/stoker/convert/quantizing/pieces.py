"""A GGUF file's tensors as other types, a few megabytes at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from stoker.convert.ranges import check_range
from stoker.convert.recipes import FLOAT_TYPES
from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.kernels.quantizing.blocks import LARGEST_HALF
from stoker.devices.cpu.kernels.quantizing.encoder import Encoder, block_values
from stoker.devices.cpu.targets.base import LANES
from stoker.errors import UnsupportedError
from stoker.files.reader import TensorReader, widened
from stoker.files.tensors import TensorInfo, TensorType

_PIECE_VALUES = 2 << 20
_BRAIN_FLOAT_LIMIT = (math.ldexp(255, 120), "The file is likely damaged.")


class Pieces:
    """Each piece is [row, byte], and lasts until the next is asked for. Rows count through all experts."""

    def __init__(self, reader: TensorReader, cpu: Cpu) -> None:
        self.cpu = cpu
        self._reader = reader
        self._encoder = Encoder(cpu.target, cpu.threads)

    def of(
        self, tensor: TensorInfo, rows: range, kind: TensorType, importance: NDArray[np.float32] | None = None
    ) -> Iterator[NDArray[np.uint8]]:
        """All pieces but the last are whole panels."""
        for part in _parts(tensor, rows):
            with self._stored(tensor, part) as stored:
                if kind is tensor.type:
                    _check_peak(float(np.abs(_decoded(stored, kind)).max()), tensor, kind)
                    yield stored
                    continue
                block_bytes = kind.nbytes(block_values(kind.name))
                floats, source = _as_floats(stored, tensor.type)
                encoded, peak = self._encoder.encode(floats, source, kind.name, block_bytes, importance)
            _check_peak(peak, tensor, kind)
            yield np.ascontiguousarray(encoded[:, : kind.nbytes(tensor.shape[-1])])

    def row_energies(
        self, tensor: TensorInfo, rows: range, gains: NDArray[np.float32]
    ) -> NDArray[np.float64]:
        """For each row, the sum of its squares times their columns' gains."""
        energies = []
        for part in _parts(tensor, rows):
            with self._stored(tensor, part) as stored:
                energies.append(self._encoder.energies(*_as_floats(stored, tensor.type), gains))
        return np.concatenate(energies, dtype=np.float64)

    def floats(self, tensor: TensorInfo, rows: range) -> NDArray[np.float32]:
        with self._stored(tensor, rows) as stored:
            values = np.array(_decoded(stored, tensor.type))
        _check_peak(float(np.abs(values).max()), tensor, tensor.type)
        return values

    @contextmanager
    def _stored(self, tensor: TensorInfo, rows: range) -> Iterator[NDArray[np.uint8]]:
        row_bytes = tensor.type.nbytes(tensor.shape[-1])
        with self._reader.bytes(tensor, rows.start * row_bytes, rows.stop * row_bytes) as data:
            yield data.reshape(-1, row_bytes)


def _parts(tensor: TensorInfo, rows: range) -> Iterator[range]:
    at_once = max(_PIECE_VALUES // (tensor.shape[-1] * LANES), 1) * LANES
    return (rows[first : first + at_once] for first in range(0, len(rows), at_once))


def _as_floats(stored: NDArray[np.uint8], kind: TensorType) -> tuple[NDArray[np.uint8], str]:
    return (stored, kind.name) if kind.name in FLOAT_TYPES else (_decoded(stored, kind).view(np.uint8), "F32")


def _decoded(stored: NDArray[np.uint8], kind: TensorType) -> NDArray[np.float32]:
    if kind.name in FLOAT_TYPES:
        return widened(stored, kind)
    import gguf

    try:
        with np.errstate(all="ignore"):  # a damaged scale shows in the values
            return np.ascontiguousarray(gguf.dequantize(stored, gguf.GGMLQuantizationType(kind.id)))
    except (NotImplementedError, ValueError):
        raise UnsupportedError(f"Stoker cannot decode tensors of the type {kind.name}.") from None


def _check_peak(peak: float, tensor: TensorInfo, kind: TensorType) -> None:
    largest, way_out = _BRAIN_FLOAT_LIMIT if kind.name == "BF16" else (LARGEST_HALF, "Ask for BF16.")
    check_range(peak, tensor, kind, math.inf if kind is tensor.type else largest, way_out)
