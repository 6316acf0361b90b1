"""GGUF's little-endian values, read in order and never past the end of the file."""

import struct
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from stoker.errors import ModelFileError

_BOOL, _STRING, _ARRAY = 7, 8, 9
_NUMBERS = {
    kind: struct.Struct(f"<{code}")
    for kind, code in zip((0, 1, 2, 3, 4, 5, 6, _BOOL, 10, 11, 12), "BbHhIifBQqd", strict=True)
}
_UINT32, _UINT64 = _NUMBERS[4], _NUMBERS[10]
_MAX_NESTING = 8
_READ_AHEAD = 1 << 20
_BATCH, _BATCH_BYTES = 2048, 40 * 1024
# No header is this large, so a length beyond it is damage and not a cut.
_MAX_PLAUSIBLE_BYTES = 1 << 30


class Seekable(Protocol):
    def seek(self, position: int, /) -> object: ...

    def read(self, nbytes: int, /) -> bytes: ...


class Cursor:
    def __init__(self, file: Seekable, path: Path, size: int) -> None:
        self._file = file
        self._path = path
        self._size = size
        self._window = b""  # the part of the file that starts at _window_start
        self._window_start = 0
        self._at = 0  # within the window

    @property
    def position(self) -> int:
        return self._window_start + self._at

    def damaged(self, problem: str) -> ModelFileError:
        return ModelFileError(f"{self._path} is damaged: {problem}. Download it again.")

    def require(self, nbytes: int) -> None:
        """Refuse a count or a length that the rest of the file cannot hold."""
        if nbytes > _MAX_PLAUSIBLE_BYTES:
            raise self.damaged(f"before byte {self.position:,}, its header asks for {nbytes:,} bytes more")
        missing = self.position + nbytes - self._size
        if missing > 0:
            raise ModelFileError(
                f"{self._path} is cut short inside its header, after {self._size:,} bytes: at least "
                f"{missing:,} more of the header, and all that follows, are missing. Download it again."
            )

    def take(self, nbytes: int) -> bytes:
        if self._at + nbytes > len(self._window):
            self._refill(nbytes)
        self._at += nbytes
        return self._window[self._at - nbytes : self._at]

    def uint32(self) -> int:
        return int.from_bytes(self.take(_UINT32.size), "little")

    def uint64(self) -> int:
        return int.from_bytes(self.take(_UINT64.size), "little")

    def string(self) -> str:
        encoded = self.take(self.uint64())
        try:
            return encoded.decode()
        except UnicodeDecodeError:
            raise self.damaged(f"the text before byte {self.position:,} is not UTF-8") from None

    def value(self) -> Any:
        """A type, then a value of that type."""
        kind = self.uint32()
        if kind == _STRING:
            return self.string()
        if kind == _ARRAY:
            return self._array(depth=1)
        layout = self._layout(kind)
        (number,) = layout.unpack(self.take(layout.size))
        return bool(number) if kind == _BOOL else number

    def _array(self, depth: int) -> Any:
        if depth > _MAX_NESTING:
            raise self.damaged(f"its arrays are nested more than {_MAX_NESTING} deep")
        kind, count = self.uint32(), self.uint64()
        if kind == _STRING:
            return self._strings(count)
        if kind == _ARRAY:
            self.require(count * (_UINT32.size + _UINT64.size))
            return [self._array(depth + 1) for _ in range(count)]
        layout = self._layout(kind)
        numbers = np.frombuffer(self.take(count * layout.size), layout.format)
        return numbers != 0 if kind == _BOOL else numbers

    def _strings(self, count: int) -> list[str]:
        self.require(count * _UINT64.size)
        strings: list[str] = []
        while len(strings) < count:
            batch = min(count - len(strings), _BATCH)
            if batch == _BATCH:  # vocabularies are nearly all of the time that a header takes
                short, nbytes = _short_strings(self._window[self._at : self._at + _BATCH_BYTES], batch)
                strings += short
                self._at += nbytes
                if len(short) > _BATCH // 8:
                    continue
                batch = _BATCH // 8  # past whatever stopped it, at a pace that bounds the wasted work
            strings += [self.string() for _ in range(batch)]
        return strings

    def _layout(self, kind: int) -> struct.Struct:
        if kind not in _NUMBERS:
            raise self.damaged(f"the value before byte {self.position:,} has the unknown type {kind}")
        return _NUMBERS[kind]

    def _refill(self, nbytes: int) -> None:
        self.require(nbytes)
        start = self.position
        self._file.seek(start)
        self._window = self._file.read(min(max(nbytes, _READ_AHEAD), self._size - start))
        self._window_start, self._at = start, 0
        if len(self._window) < nbytes:
            raise ModelFileError(f"{self._path} shrank while it was being read.")


def _short_strings(data: bytes, limit: int) -> tuple[list[str], int]:
    """The leading strings of 1 to 255 bytes, and their size, found without a loop. It may stop early."""
    if len(data) < 8:
        return [], 0
    # Take every byte for the start of a length. The real ones chain: each ends where the next starts.
    lengths = np.ndarray(len(data) - 7, "<i8", data, strides=1)
    starts = np.flatnonzero((lengths > 0) & (lengths < 256))[: limit + 1]
    if len(starts) == 0 or starts[0] != 0:
        return [], 0
    chained = starts[:-1] + 8 + lengths[starts[:-1]] == starts[1:]
    count = int(np.argmin(np.append(chained, False)))
    run = np.frombuffer(data, np.uint8, starts[count]).copy()
    run[starts[:count]] = 0  # each length is now eight zeros, a separator if the text has none
    if np.count_nonzero(run) != len(run) - 8 * count:
        return [], 0
    try:
        return run.tobytes().decode().split("\0" * 8)[1:], len(run)
    except UnicodeDecodeError:
        return [], 0
