"""Compiled kernels, and calls to them with their arguments bound."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit import compiler
from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.targets.base import Target

Variant = ParamSpec("Variant")
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


class Extent:
    """A count, such as a step's tokens, that changes between runs of the same calls."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.cell = np.array([capacity], np.int64)
        self.view = self.cell.data  # for one number, many times quicker than NumPy

    def set(self, count: int) -> None:
        if not 0 <= count <= self.capacity:
            raise ValueError(f"{count} is past the capacity of {self.capacity}")
        self.view[0] = count


Argument = int | float | NDArray[Any] | Extent | None


class Call:
    """One kernel on its arguments, which it keeps alive. It has `units * times` units of work."""

    def __init__(self, kernel: "Kernel", arguments: list[Argument], units: Extent, times: int, scratch: int):
        self.name, self.address = kernel.name, kernel.address
        self.words = np.array([_word(argument) for argument in arguments], np.int64)
        self.units = units
        self.times = times
        self.scratch_bytes = scratch
        self._arguments = arguments

    def run_here(self) -> None:
        """On the calling thread alone, outside the GIL."""
        scratch = np.empty(self.scratch_bytes, np.uint8) if self.scratch_bytes else None
        self._enter(self.units.view[0] * self.times, None if scratch is None else scratch.ctypes.data)

    @functools.cached_property
    def _enter(self) -> Callable[[int, int | None], None]:
        return functools.partial(_Entry(self.address), self.words.ctypes.data, 0)


class Kernel:
    def __init__(self, name: str, builder: Builder) -> None:
        self.name, self.address = name, compiler.load(name, builder)
        self._parameters = builder.parameters

    def bind(self, units: Extent | int, /, *, times: int = 1, scratch: int = 0, **named: Argument) -> Call:
        if named.keys() != set(self._parameters):
            raise TypeError(f"the kernel takes {self._parameters}, not {list(named)}")
        extent = units if isinstance(units, Extent) else Extent(units)
        return Call(self, [named[name] for name in self._parameters], extent, times, scratch)


def kernel(
    write: Callable[Concatenate[Builder, Variant], None],
) -> Callable[Concatenate[Target, Variant], Kernel]:
    """Turns a function that writes a kernel into one that gives it compiled, once for each variant."""

    @functools.wraps(write)
    @functools.cache
    def compiled(target: Target, /, *variant: Variant.args, **named: Variant.kwargs) -> Kernel:
        builder = Builder(target)
        write(builder, *variant, **named)
        return Kernel(write.__name__.strip("_"), builder)

    return compiled  # type: ignore[return-value]


def _word(argument: Argument) -> int:
    if isinstance(argument, Extent):
        argument = argument.cell
    if isinstance(argument, np.ndarray):
        if not argument.flags.c_contiguous:
            raise ValueError("a kernel's array must be contiguous")
        return argument.ctypes.data
    if isinstance(argument, float):
        return int(struct.unpack("q", struct.pack("d", argument))[0])
    return argument or 0
