"""Writing a converted model, a few rows at a time."""

import errno
import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from stoker.convert.ranges import check_range
from stoker.errors import ModelFileError, warn
from stoker.families.checkpoints.placement import Placement
from stoker.files.reader import TensorReader, widened
from stoker.files.tensors import TYPES_BY_NAME, TensorInfo, TensorType
from stoker.progress import Progress

_CHUNK_VALUES = 1 << 18  # NumPy's temporaries then stay in the processor's cache
_F16, _F32, _MXFP4 = (TYPES_BY_NAME[name] for name in ("F16", "F32", "MXFP4"))
_MXFP4_NAN = 255  # as a scale
_FILE_TYPES = {"F32": 0, "F16": 1, "Q8_0": 7, "BF16": 32}
# The least magnitude that rounds to infinity: as a half, as Q8_0's half scale, and as a bfloat16.
_OVERFLOW = {"F16": 65520.0, "Q8_0": 65520.0 * 127, "BF16": math.ldexp(511, 119)}
_SCALAR_TYPES = {
    bool: gguf.GGUFValueType.BOOL,
    int: gguf.GGUFValueType.UINT32,
    float: gguf.GGUFValueType.FLOAT32,
    str: gguf.GGUFValueType.STRING,
}


def write_gguf(
    destination: Path,
    values: Mapping[str, Any],
    computed: Mapping[str, NDArray[np.float32]],
    placements: Sequence[Placement],
    stored: Mapping[str, TensorInfo],
    type_name: str,
    progress: Progress,
) -> None:
    """Matrices are stored as `type_name` where their width allows it, and vectors as F32. MXFP4 stays."""
    listing = planned_types(computed, placements, type_name)
    kinds = {name: kind for name, (_, kind) in listing.items()}
    _warn_of_widths(placements, TYPES_BY_NAME[type_name])
    total = sum(kind.nbytes(math.prod(shape)) for shape, kind in listing.values())
    _check_room(destination, total)
    stamped = {**values, "general.file_type": _FILE_TYPES[type_name], "general.quantization_version": 2}
    _write_header(destination, stamped, listing)

    task, done = f"Converting {values['general.name']} to {type_name}", 0
    with destination.open("ab") as file, TensorReader(mmap=False) as reader:
        tensors: list[Iterator[NDArray[Any]]] = [iter([array]) for array in computed.values()]
        tensors += [
            _repacked(reader, place, stored)
            if place.mxfp4_rows
            else _encoded(reader, place, stored, kinds[place.name])
            for place in placements
        ]
        for chunks in tensors:
            file.write(_padding(file.tell()))
            for chunk in chunks:
                done += file.write(chunk.data)
                progress(task, done, total)
        file.write(_padding(file.tell()))


def planned_types(
    computed: Mapping[str, NDArray[np.float32]], placements: Sequence[Placement], type_name: str
) -> dict[str, tuple[tuple[int, ...], TensorType]]:
    """Each tensor's shape and type, in the order of writing."""
    listing = {name: (array.shape, _F32) for name, array in computed.items()}
    for place in placements:
        kind = _wanted_type(place, TYPES_BY_NAME[type_name])
        listing[place.name] = place.shape, _F16 if place.shape[-1] % kind.block_values else kind
    return listing


def _wanted_type(place: Placement, wanted: TensorType) -> TensorType:
    return _MXFP4 if place.mxfp4_rows else _F32 if place.exact or len(place.shape) == 1 else wanted


def _warn_of_widths(placements: Sequence[Placement], wanted: TensorType) -> None:
    if awkward := [x for x in placements if x.shape[-1] % _wanted_type(x, wanted).block_values]:
        others = f" and {len(awkward) - 1} more" if len(awkward) > 1 else ""
        warn(
            f"{wanted.name} needs widths that are multiples of {wanted.block_values}. "
            f"Stored as F16 instead: {awkward[0].name} (width {awkward[0].shape[-1]}){others}."
        )


def _check_room(destination: Path, nbytes: int) -> None:
    free = shutil.disk_usage(destination.parent).free
    if nbytes > free:
        reason = f"{os.strerror(errno.ENOSPC)} ({nbytes / 1e6:,.0f} MB needed, {free / 1e6:,.0f} MB free)"
        raise OSError(errno.ENOSPC, reason)


def _write_header(
    destination: Path, values: Mapping[str, Any], listing: Mapping[str, tuple[tuple[int, ...], TensorType]]
) -> None:
    writer = gguf.GGUFWriter(destination, values["general.architecture"])
    for key, value in values.items():
        if isinstance(value, list | np.ndarray):
            writer.add_array(key, value if isinstance(value, list) else value.tolist())
        elif key != "general.architecture":
            writer.add_key_value(key, value, _SCALAR_TYPES[type(value)])
    for name, (shape, kind) in listing.items():
        stored = gguf.GGMLQuantizationType(kind.id)
        writer.add_tensor_info(name, shape, np.dtype(np.float32), kind.nbytes(math.prod(shape)), stored)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    except UnicodeEncodeError as error:
        raise ModelFileError(
            f"The tokenizer holds text that is not Unicode: {error.object[:40]!a}."
        ) from None
    finally:
        writer.close()


def _padding(position: int) -> bytes:
    return bytes(-position % gguf.GGUF_DEFAULT_ALIGNMENT)


def _encoded(
    reader: TensorReader, place: Placement, stored: Mapping[str, TensorInfo], kind: TensorType
) -> Iterator[NDArray[Any]]:
    largest = math.nextafter(_OVERFLOW.get(kind.name, math.inf), 0)
    way_out = "Ask for :F32." if kind.name == "BF16" else "Ask for :BF16."
    for source in place.sources:
        tensor = stored[source.name]
        for rows in _chunks(reader, tensor, source.rows, place.rows_together):
            changed = place.change(rows) if place.change and np.isfinite(rows).all() else rows
            check_range(float(np.abs(changed).max()), tensor, kind, largest, way_out)
            with np.errstate(all="ignore"):  # a block of denormals has a scale of zero, whatever its codes
                encoded = gguf.quantize(changed, gguf.GGMLQuantizationType(kind.id))
            yield np.ascontiguousarray(encoded)


def _repacked(
    reader: TensorReader, place: Placement, stored: Mapping[str, TensorInfo]
) -> Iterator[NDArray[np.uint8]]:
    """A checkpoint's byte i has a block's codes 2i and 2i + 1, and GGUF's i and i + 16."""
    codes, scales = (stored[source.name] for source in place.sources)

    def read(tensor: TensorInfo, expert: int) -> NDArray[np.uint8]:
        size = math.prod(tensor.shape[1:])
        with reader.bytes(tensor, expert * size, (expert + 1) * size) as data:
            return np.array(data.reshape(*scales.shape[1:], -1)[place.mxfp4_rows])

    for expert in range(place.shape[0]):
        pairs, exponents = read(codes, expert), read(scales, expert)
        if (exponents == _MXFP4_NAN).any():
            raise ModelFileError(f"{scales.path} is damaged: {scales.name} holds NaN.")
        first, second = pairs[..., :8], pairs[..., 8:]
        block = np.empty((*exponents.shape[:-1], _MXFP4.block_bytes), np.uint8)
        block[..., :1] = exponents
        block[..., 1::2], block[..., 2::2] = first & 0x0F | second << 4, first >> 4 | second & 0xF0
        yield block


def _chunks(
    reader: TensorReader, tensor: TensorInfo, spans: Sequence[range] | None, together: int
) -> Iterator[NDArray[np.float32]]:
    columns = tensor.shape[-1] if len(tensor.shape) > 1 else 1
    row_bytes, step = tensor.type.nbytes(columns), max(1, _CHUNK_VALUES // (together * columns)) * together
    for span in spans or [range(tensor.nbytes // row_bytes)]:
        for start in span[::step]:
            with reader.bytes(tensor, start * row_bytes, min(start + step, span.stop) * row_bytes) as data:
                rows = widened(data, tensor.type).reshape(-1, columns)
            yield rows
