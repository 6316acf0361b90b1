"""The bytes of tensors, a range at a time, so that a model is never in memory twice."""

import mmap as mapping
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ModelFileError
from stoker.files.diagnosis import open_binary, unreadable
from stoker.files.tensors import FileStamp, TensorInfo, TensorType


class TensorReader:
    """Maps each range or, where `mmap` is off or the file system has none, reads it into a reused buffer."""

    def __init__(self, mmap: bool = True) -> None:
        self._mmap = mmap
        self._spare_buffers: list[NDArray[np.uint8]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._spare_buffers.clear()

    @contextmanager
    def bytes(
        self, tensor: TensorInfo, start: int = 0, stop: int | None = None
    ) -> Iterator[NDArray[np.uint8]]:
        """Bytes `start` to `stop` of the tensor: read-only, and valid inside the `with` block alone."""
        stop = tensor.nbytes if stop is None else stop
        if not 0 <= start <= stop <= tensor.nbytes:
            raise ValueError(f"{start}:{stop} is outside the {tensor.nbytes} bytes of {tensor.name}")
        offset, count = tensor.offset + start, stop - start
        with open_binary(tensor.path) as file:
            _check_unchanged(file, tensor)
            if tensor.strides:
                yield _gathered(file, tensor, start, stop)
                _check_unchanged(file, tensor)
                return
            pages = _map(file, offset, count) if self._mmap and count else None
            with (
                self._copied(file, tensor, offset, count) if pages is None else _viewed(pages, count) as data
            ):
                yield data
            _check_unchanged(file, tensor)

    @contextmanager
    def _copied(
        self, file: BufferedReader, tensor: TensorInfo, offset: int, count: int
    ) -> Iterator[NDArray[np.uint8]]:
        # A buffer in use is off the list, so ranges that are open together never share one.
        buffer = self._spare_buffers.pop() if self._spare_buffers else None
        if buffer is None or len(buffer) < count:
            buffer = np.empty(count, np.uint8)
        data = buffer[:count]
        try:
            file.seek(offset)
            complete = file.readinto(data.data) == count
        except OSError as error:
            raise unreadable(tensor.path, error) from error
        if not complete:
            raise _changed(tensor, "shrank")
        data.flags.writeable = False
        try:
            yield data
        finally:
            self._spare_buffers.append(buffer)


def widened(data: NDArray[np.uint8], kind: TensorType) -> NDArray[np.float32]:
    """A copy of F32, F16 or BF16 bytes, as float32."""
    if kind.name == "BF16":
        return (data.view("<u2").astype(np.uint32) << 16).view(np.float32)
    return data.view("<f2" if kind.name == "F16" else "<f4").astype(np.float32)


def _gathered(file: BufferedReader, tensor: TensorInfo, start: int, stop: int) -> NDArray[np.uint8]:
    size = tensor.type.block_bytes
    reach = 1 + sum((count - 1) * step for count, step in zip(tensor.shape, tensor.strides, strict=True))
    try:
        stored = np.memmap(file, f"<u{size}", "r", tensor.offset, reach)
    except OSError as error:
        raise unreadable(tensor.path, error) from error
    strides = [size * step * (count > 1) for count, step in zip(tensor.shape, tensor.strides, strict=True)]
    values = np.ndarray(tensor.shape, stored.dtype, stored, strides=strides)
    return values.flat[start // size : stop // size].view(np.uint8)


def _map(file: BufferedReader, offset: int, count: int) -> mapping.mmap | None:
    """A mapping that ends with the range, and starts on the page boundary before it."""
    lead = offset % mapping.ALLOCATIONGRANULARITY
    try:
        return mapping.mmap(file.fileno(), lead + count, access=mapping.ACCESS_READ, offset=offset - lead)
    except (OSError, ValueError):
        return None


@contextmanager
def _viewed(pages: mapping.mmap, count: int) -> Iterator[NDArray[np.uint8]]:
    # The array owns the mapping, which goes with it: a view that is kept too long cannot dangle.
    try:
        yield np.frombuffer(pages, np.uint8, count, len(pages) - count)
    finally:
        if sys.platform != "win32":
            with suppress(OSError):  # refused for locked memory
                pages.madvise(mapping.MADV_DONTNEED)


def _check_unchanged(file: BufferedReader, tensor: TensorInfo) -> None:
    stamp = FileStamp.of(os.fstat(file.fileno()))
    if stamp.size < tensor.offset + tensor.nbytes:
        raise _changed(tensor, "shrank")
    if tensor.stamp not in (None, stamp):
        raise _changed(tensor, "was changed or replaced")


def _changed(tensor: TensorInfo, what: str) -> ModelFileError:
    return ModelFileError(f"{tensor.path} {what} after it was opened. Load it again once it is complete.")
