"""Tensors from and to the protocol's two forms: raw bytes, and typed contents."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.server.errors import ApiError

# NumPy's type, and the field of the typed contents. Halves have none.
_TYPES = {
    "BOOL": ("?", "bool"),
    **{f"INT{8 * size}": (f"<i{size}", "int64" if size == 8 else "int32") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": (f"<u{size}", "uint64" if size == 8 else "uint32") for size in (1, 2, 4, 8)},
    "FP16": ("<f2", ""),
    "FP32": ("<f4", "float"),
    "FP64": ("<f8", "double"),
    "BYTES": ("O", "bytes"),
}
_MOST_AXES = 8
_RUN = 1 << 16  # values converted at once, while no other thread can run Python


def datatype_of(dtype: object) -> str:
    return next(name for name, (own, _) in _TYPES.items() if np.dtype(own).name == str(dtype))


@dataclass(frozen=True)
class Input:
    """Its shape is checked at once, and its values only when they are read."""

    name: str
    datatype: str
    shape: tuple[int, ...]
    contents: Any
    raw: bytes | None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def wrong(self, reason: str) -> ApiError:
        return ApiError(400, f"The input {self.name!r:.80} {reason}.", param=self.name)

    def numbers(self) -> NDArray[Any]:
        dtype, field = _TYPES[self.datatype]
        if self.datatype == "BYTES":
            raise self.wrong("should hold numbers, not BYTES")
        if self.raw is not None:
            self._check_amount(len(self.raw), self.size * np.dtype(dtype).itemsize, "bytes")
            return np.frombuffer(self.raw, dtype).reshape(self.shape)
        if not field:
            raise self.wrong(f"is {self.datatype}, which can only be sent raw")
        values = getattr(self.contents, field)
        self._check_amount(len(values), self.size, f"{self.datatype} values")
        array = np.empty(self.size, dtype)
        for start in range(0, self.size, _RUN):
            try:
                array[start : start + _RUN] = values[start : start + _RUN]
            except OverflowError:
                raise self.wrong(f"holds a value that is too large for {self.datatype}") from None
        return array.reshape(self.shape)

    def texts(self) -> list[str]:
        """A column, as Triton's clients send for batches, counts as a list."""
        if self.datatype != "BYTES" or self.size != max(self.shape, default=1):
            raise self.wrong(f"should be a list of BYTES, not {self.datatype} {list(self.shape)}")
        values = self.contents.bytes if self.raw is None else self._split(self.raw)
        self._check_amount(len(values), self.size, "strings")
        try:
            return [value.decode() for value in values]
        except UnicodeDecodeError:
            raise self.wrong("holds a string that is not UTF-8") from None

    def _split(self, raw: bytes) -> list[bytes]:
        """Each string follows its length, in four bytes."""
        values: list[bytes] = []
        end = 0
        while end < len(raw) and len(values) < self.size:
            start = end + 4
            end = start + int.from_bytes(raw[end:start], "little")
            values.append(raw[start:end])
        self._check_amount(len(raw), end, "bytes")
        return values

    def _check_amount(self, given: int, needed: int, unit: str) -> None:
        if given != needed:
            raise self.wrong(f"has {given:,} {unit}, but its shape {list(self.shape)} takes {needed:,}")


def read_inputs(request: Any, names: tuple[str, ...]) -> list[Input]:
    """In the order of `names`, which are those that the model takes."""
    given = [tensor.name for tensor in request.inputs[: len(names) + 1]]
    if sorted(given) != sorted(names):
        raise ApiError(400, f"The model takes the inputs {list(names)}, not {given!r:.200}.", param="inputs")
    if request.raw and len(request.raw) != len(names):
        raise ApiError(400, f"raw_input_contents has {len(request.raw)} entries for {len(names)} inputs.")
    inputs = {}
    for place, tensor in enumerate(request.inputs):
        raw = request.raw[place] if request.raw else None
        shape = tuple(tensor.shape[: _MOST_AXES + 1])
        inputs[tensor.name] = one = Input(tensor.name, tensor.datatype, shape, tensor.contents, raw)
        if one.datatype not in _TYPES:
            raise one.wrong(f"has the datatype {one.datatype!r:.40}, which is none of {', '.join(_TYPES)}")
        if len(shape) > _MOST_AXES or min(shape, default=1) < 1:
            raise one.wrong(f"has the shape {list(shape)}. Give up to {_MOST_AXES} axes, each of 1 or more")
        if raw is not None and tensor.contents.ListFields():
            raise one.wrong("has both raw and typed contents")
        if tensor.parameters:
            raise one.wrong(f"has the parameter {tensor.parameters[0].key!r:.80}, which is not supported")
    return [inputs[name] for name in names]


def write_output(response: Any, name: str, values: NDArray[Any], *, raw: bool) -> None:
    datatype = datatype_of(values.dtype)
    dtype, field = _TYPES[datatype]
    tensor = response.outputs.add(name=name, datatype=datatype, shape=values.shape)
    if raw:
        response.raw.append(values.astype(dtype).tobytes())
        return
    for start in range(0, values.size, _RUN):
        getattr(tensor.contents, field).extend(values.ravel()[start : start + _RUN].tolist())
