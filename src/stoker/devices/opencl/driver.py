"""One OpenCL device: its memory, its queue and its programs. Its driver's faults become `DeviceError`."""

import functools
import os
import re
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from stoker.devices.opencl import sources
from stoker.errors import DeviceError
from stoker.models.device import DeviceFull
from stoker.system import storage
from stoker.system.sizes import megabytes

_OPTIONS = ["-cl-fp32-correctly-rounded-divide-sqrt", "-w"]
# For the desktop and the driver: OpenCL cannot say what is free.
_SHARE_SPARED, _LEAST_SPARED = 0.1, 512 << 20
_OUT_OF_MEMORY = ("MEM_OBJECT_ALLOCATION_FAILURE", "INVALID_BUFFER_SIZE", "OUT_OF_HOST_MEMORY")


class Buffer:
    def __init__(self, handle: Any, nbytes: int) -> None:
        self.handle, self.nbytes = handle, nbytes


class Gpu:
    def __init__(self, label: str, device: Any) -> None:
        self.label, self.name, self.driver = label, device.name.strip(), device.driver_version.strip()
        self.is_real = bool(device.type & cl.device_type.GPU)
        self.memory: int = device.global_mem_size
        self.largest: int = device.max_mem_alloc_size
        self.shares_memory = _shares_memory(device)
        marks = f"{device.vendor} {device.name} {device.extensions}"
        self.dots = [dot for mark, dot in sources.DOTS.items() if re.search(mark, marks)]
        """Those that it may have. The first is used."""
        self._device, self._process = device, os.getpid()
        self._programs: dict[tuple[str, str], Any] = {}
        self._taken: dict[object, int] = {}
        self._lock = threading.RLock()
        self._queue: Any = None

    def __str__(self) -> str:
        return f"{self.label} ({self.name})"

    @property
    def room(self) -> int:
        spared = max(int(self.memory * _SHARE_SPARED), _LEAST_SPARED)
        return max(self.memory - spared - sum(self._taken.copy().values()), 0)

    @property
    def queue(self) -> Any:
        """The only one, so all work keeps its order."""
        with self._lock:
            self._queue = self._queue or cl.CommandQueue(cl.Context([self._device]))
            return self._queue

    @contextmanager
    def faults(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise DeviceError(f"{self} cannot be used in a forked process. Start the process by spawning.")
        try:
            yield
        except cl.Error as error:
            if any(code in str(error) for code in _OUT_OF_MEMORY):
                raise self.lack_of_memory() from error
            raise DeviceError(f"The driver of {self} failed: {str(error).splitlines()[0]}.") from error

    def lack_of_memory(self) -> DeviceError:
        return DeviceFull(
            f"{self} has run out of its {megabytes(self.memory)} of memory. Close other programs that use "
            "it, or give it fewer layers (-ngl)."
        )

    def kernel(self, source: str, name: str) -> Any:
        """A fresh one, whose arguments are its own."""
        with self.faults(), self._lock:
            if (key := (source, self.dots[0])) not in self._programs:
                self._programs[key] = self._built(sources.with_dot(*key), name)
            return cl.Kernel(self._programs[key], name)

    def allocate(self, nbytes: int, *, zeroed: bool = False) -> Buffer:
        size = -(-max(nbytes, 1) // 16) * 16
        with self.faults():
            buffer = Buffer(cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, size), nbytes)
            if zeroed:
                cl.enqueue_fill_buffer(self.queue, buffer.handle, np.zeros(1, np.uint32), 0, size)
        self._taken[key := object()] = size
        weakref.finalize(buffer, self._taken.pop, key).atexit = False
        return buffer

    def holding(self, array: NDArray[Any]) -> Buffer:
        self.write(buffer := self.allocate(array.nbytes), array)
        return buffer

    def write(self, buffer: Buffer, array: NDArray[Any], offset: int = 0, *, waits: bool = True) -> Any:
        """Unless it waits, the caller keeps the result until the queue is done: dropping that would wait."""
        with self.faults():
            content = np.ascontiguousarray(array) if waits else np.array(array)
            return array.size and cl.enqueue_copy(
                self.queue, buffer.handle, content, dst_offset=offset, is_blocking=waits
            )

    def read(self, buffer: Buffer, out: NDArray[Any], offset: int = 0) -> None:
        with self.faults():
            if out.size:
                cl.enqueue_copy(self.queue, out, buffer.handle, src_offset=offset)

    def copy(self, source: Buffer, start: int, buffer: Buffer, offset: int, nbytes: int) -> None:
        with self.faults():
            cl.enqueue_copy(
                self.queue,
                buffer.handle,
                source.handle,
                byte_count=nbytes,
                src_offset=start,
                dst_offset=offset,
            )

    def finish(self) -> None:
        with self.faults():
            self.queue.finish()

    def _built(self, text: str, name: str) -> Any:
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self.queue.context, text)
                return program.build(_OPTIONS, cache_dir=str(storage.home() / "opencl"))
        except cl.Error as error:
            lines = str(error).splitlines()
            cause = next((line for line in lines[1:] if "error" in line.lower()), lines[0])
            raise DeviceError(f"The driver of {self} cannot build the kernel {name}: {cause:.300}") from error


@functools.cache
def gpus() -> list[Gpu]:
    """Graphics cards first, then graphics chips, then the rest. Without a driver there are none."""
    found = []
    for platform in _or_none(cl.get_platforms):
        found += [device for device in _or_none(platform.get_devices) if device.available]
    found.sort(key=lambda x: (not x.type & cl.device_type.GPU, _shares_memory(x), -x.global_mem_size))
    return [Gpu(f"opencl:{number}", device) for number, device in enumerate(found)]


def _or_none(listing: Any) -> list[Any]:
    try:
        return list(listing())
    except cl.Error:
        return []


def _shares_memory(device: Any) -> bool:
    try:
        return bool(device.host_unified_memory)
    except cl.Error:  # OpenCL 2 made the question optional
        return False
