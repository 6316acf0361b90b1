"""What a graph does in a run, in order: launches of kernels, copies, and the CPU's work between them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.kernels.buffers import Rows, require
from stoker.devices.opencl.driver import Buffer, Gpu
from stoker.models.device import Brake, Braked, ambient_brake
from stoker.models.padding import ROW_MULTIPLE, round_up

ITEMS = 64
_BURST = 16  # actions between two looks at the brake


class Changing:
    """A buffer that may be replaced between runs."""

    def __init__(self, buffer: Buffer | None = None) -> None:
        self.buffer = buffer


@runtime_checkable
class Several(Protocol):
    """It stands for several arguments, as a macro of common.cl does."""

    def arguments(self) -> Sequence["Argument"]: ...


Argument = int | float | np.int64 | NDArray[Any] | Buffer | Changing | Extent | Several | None


class GpuRows:
    """As `Rows`, padded with zeros."""

    def __init__(self, gpu: Gpu, count: Extent, width: int) -> None:
        self.count, self.width, self.stride = count, width, round_up(width, ROW_MULTIPLE)
        self.buffer = gpu.allocate(4 * count.capacity * self.stride, zeroed=True)

    def arguments(self) -> Sequence[Argument]:
        return self.buffer, self.stride

    def by_numbers(self) -> int:
        """The groups of a kernel with an item for each number."""
        return -(-self.count.view[0] * self.stride // ITEMS)


class Launch:
    """A kernel on its arguments, which it keeps alive. An array becomes a buffer that never changes."""

    def __init__(
        self,
        gpu: Gpu,
        kernel: Any,
        arguments: Sequence[Argument],
        groups: Callable[[], int],
        items: int = ITEMS,
    ) -> None:
        self._queue, self._kernel, self._groups, self._items = gpu.queue, kernel, groups, items
        flat = [x for each in arguments for x in (each.arguments() if isinstance(each, Several) else [each])]
        self._bound = [gpu.holding(x) if isinstance(x, np.ndarray) else x for x in flat]
        self.changing = {place: x for place, x in enumerate(flat) if isinstance(x, Extent | Changing)}
        with gpu.faults():
            require(len(flat) == kernel.num_args, "all its arguments")
            for place, argument in enumerate(self._bound):
                self._set(place, current(argument))

    def prepared(self) -> Callable[[], object] | None:
        """For as long as no count or buffer changes. None if it has nothing to do."""
        if not (groups := self._groups()):
            return None
        for place, argument in self.changing.items():
            if (value := current(argument)) != self._bound[place]:
                self._set(place, value)
        return partial(
            cl.enqueue_nd_range_kernel, self._queue, self._kernel, (groups * self._items,), (self._items,)
        )

    def __call__(self) -> None:
        if enqueue := self.prepared():
            enqueue()

    def _set(self, place: int, value: Any) -> None:
        self._bound[place] = value
        if isinstance(value, Buffer):
            value = value.handle
        elif isinstance(value, int | float):
            value = np.float32(value) if isinstance(value, float) else np.int32(value)
        self._kernel.set_arg(place, value)


def current(argument: Any) -> Any:
    if isinstance(argument, Extent):
        return argument.view[0]
    return argument.buffer if isinstance(argument, Changing) else argument


class Timeline:
    def __init__(self, gpu: Gpu, *counts: Extent) -> None:
        """The size of a launch may follow from these counts, and from its arguments."""
        self.gpu = gpu
        self._actions: list[Launch | Callable[[], object]] = []
        self._watched: dict[Extent | Changing, None] = dict.fromkeys(counts)
        self._prepared_for: list[object] | None = None
        self._prepared: list[Callable[[], object]] = []
        self._writes: list[object] = []
        self._rows: dict[tuple[str, Extent, int], GpuRows] = {}

    def rows(self, role: str, count: Extent, width: int) -> GpuRows:
        if (role, count, width) not in self._rows:
            self._rows[role, count, width] = GpuRows(self.gpu, count, width)
        return self._rows[role, count, width]

    def launch(
        self,
        source: str,
        name: str,
        groups: Extent | Callable[[], int],
        *arguments: Argument,
        items: int = ITEMS,
    ) -> None:
        count = partial(current, groups) if isinstance(groups, Extent) else groups
        launch = Launch(self.gpu, self.gpu.kernel(source, name), arguments, count, items)
        self.watch(*launch.changing.values(), *([groups] if isinstance(groups, Extent) else []))
        self._actions.append(launch)

    def watch(self, *changing: Extent | Changing) -> None:
        self._watched |= dict.fromkeys(changing)

    def then(self, action: Callable[[], object]) -> None:
        self._actions.append(action)

    def send(self, buffer: Buffer | Changing, array: NDArray[Any]) -> None:
        """Now, without waiting."""
        if isinstance(buffer, Changing):
            if buffer.buffer is None or buffer.buffer.nbytes < array.nbytes:
                buffer.buffer = self.gpu.allocate(2 * array.nbytes)
            buffer = buffer.buffer
        self._writes.append(self.gpu.write(buffer, array, waits=False))

    def upload(self, rows: Rows, out: GpuRows) -> None:
        self.then(lambda: self.send(out.buffer, rows.memory[: rows.count.view[0]]))

    def download(self, rows: GpuRows, out: Rows) -> None:
        self.then(lambda: self.gpu.read(rows.buffer, out.memory[: out.count.view[0]]))

    def run(self, *, long: bool = False, brake: Brake | None = None) -> None:
        """A `long` one queues only a little ahead of the device, so that it can end soon."""
        for _ in self.bursts(long=long, brake=brake):
            pass

    def bursts(self, *, long: bool, brake: Brake | None = None) -> Iterator[None]:
        queue, brake, earlier = self.gpu.queue, brake or ambient_brake.get(), None
        with self.gpu.faults():
            if (now := [current(each) for each in self._watched]) != self._prepared_for:
                self._prepared_for = None
                ready = (each.prepared() if isinstance(each, Launch) else each for each in self._actions)
                self._prepared, self._prepared_for = list(filter(None, ready)), now
            for first in range(0, len(self._prepared), _BURST):
                for action in self._prepared[first : first + _BURST]:
                    action()
                marker = cl.enqueue_marker(queue) if long else None
                queue.flush()
                if earlier:
                    earlier.wait()
                if brake and brake.cell.value:
                    raise Braked
                earlier = marker
                yield
            queue.finish()  # which a last download has done, unless it had no rows
            self._writes.clear()
