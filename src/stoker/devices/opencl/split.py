"""A decoder on the CPU and a GPU together. Each product runs where its matrix lies, and what follows it runs
there too. A buffer is copied over when the other side first reads it.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.kernels.buffers import Rows
from stoker.devices.opencl.driver import Gpu
from stoker.devices.opencl.graph import GpuGraph
from stoker.devices.opencl.pages import Slabs
from stoker.devices.opencl.timeline import Timeline
from stoker.devices.opencl.weights import GpuMatrix, SplitWeights
from stoker.models.device import Brake, Feed, Floats
from stoker.models.lora import Adapter
from stoker.models.parts import Activation, ClampedSwiglu, Linear, Norm, Vector
from stoker.models.rope import Rope
from stoker.models.state import KeysAndValues, Recurrence, StateSpec

Side = Any  # one of the two graphs
Source = Callable[[Side], Any]


@dataclass(eq=False)
class _Routing:
    """It is made where its experts turn out to lie. It also stands for the count of its slots."""

    make: Callable[[Side], tuple[Any, Extent]]
    side: Side = None
    made: Any = None
    slots: Any = None


@dataclass(eq=False)
class _Both:
    role: str
    count: Extent | _Routing
    width: int
    holders: list[Side] = field(default_factory=list)  # of its latest content


class SplitGraph:
    def __init__(
        self,
        cpu: Cpu,
        gpu: Gpu,
        weights: SplitWeights,
        batch: int,
        state_layers: Mapping[StateSpec, int],
        slabs: Mapping[StateSpec, Slabs],
    ) -> None:
        far = Counter({state: own.page_bytes // state.heads.layer_bytes for state, own in slabs.items()})
        self._host = host = cpu.graph(weights.host, batch, Counter(state_layers) - far)
        self.tokens, self.outputs = counts = host.tokens, host.outputs
        self._timeline = Timeline(gpu, *counts)
        self._device = GpuGraph(self._timeline, weights, counts, slabs, self._rotations)
        self._weights, self._threads, self._slabs = weights, cpu.threads, slabs
        self._side: Side = host
        self._keepers: dict[KeysAndValues, Side] = {}  # of the last layer that wrote each memory
        self._rows: dict[tuple[str, object, int], _Both] = {}
        self._scheduled = 0  # of the CPU's phases
        self._adapters = weakref.WeakKeyDictionary[Adapter, Adapter]()

    def rows(self, role: str, count: Extent | _Routing, width: int) -> _Both:
        return self._rows.setdefault((role, count, width), _Both(role, count, width))

    def embed(self, table: Linear, out: _Both) -> None:
        self._side = self._host
        self._host.embed(table, self._written(out))

    def splice(self, rows: _Both, part: int) -> None:
        self._side.splice(self._written(rows, add=True), part)

    def gather(self, *pairs: tuple[_Both, _Both], first: int = 0) -> None:
        self._side.gather(*[(self._read(rows), self._written(out)) for rows, out in pairs], first=first)

    def scale(self, rows: _Both, factor: float | Vector) -> None:
        self._side.scale(self._written(rows, add=True), factor)

    def soft_cap(self, rows: _Both, cap: float) -> None:
        self._side.soft_cap(self._written(rows, add=True), cap)

    def norm(self, norm: Norm, rows: _Both, out: _Both, *, add: bool) -> None:
        self._side.norm(norm, self._read(rows), self._written(out, add=add), add=add)

    def normed(self, norm: Norm | None, rows: _Both) -> Source:
        return lambda side: side.normed(norm, self._read(rows))

    def gated(self, activation: Activation | ClampedSwiglu, gate: _Both, up: _Both) -> Source:
        return lambda side: side.gated(activation, self._read(gate), self._read(up))

    def gated_heads(self, norm: Norm, size: int, rows: _Both, gate: _Both) -> Source:
        return lambda side: side.gated_heads(norm, size, self._read(rows), self._read(gate))

    def project(self, source: Source, *outputs: tuple[Linear, _Both], add: bool = False) -> None:
        side = self._go_to(outputs[0][0])
        side.project(
            source(side), *[(linear, self._written(out, add=add)) for linear, out in outputs], add=add
        )

    def route(self, scores: _Both, *how: Any) -> tuple[_Routing, _Routing]:
        routing = _Routing(lambda side: side.route(self._read(scores), *how))
        return routing, routing

    def project_by_experts(
        self, source: Source, routing: _Routing, *outputs: tuple[Linear, _Both], spread: bool = False
    ) -> None:
        side = self._go_to(outputs[0][0])
        if routing.side is None:
            routing.side, (routing.made, routing.slots) = side, routing.make(side)
        inputs, results = source(side), [(linear, self._written(out)) for linear, out in outputs]
        side.project_by_experts(inputs, routing.made, *results, spread=spread)

    def mix(
        self, results: _Both, routing: _Routing, shared: tuple[_Both, _Both] | None, out: _Both, *, add: bool
    ) -> None:
        extra = shared and tuple(map(self._read, shared))
        self._side.mix(self._read(results), routing.made, extra, self._written(out, add=add), add=add)

    def attend(
        self,
        memory: KeysAndValues,
        rope: Rope,
        scale: float,
        heads: Sequence[tuple[_Both, Norm | None]],
        out: _Both,
        **how: Any,
    ) -> None:
        self._side = self._keepers[memory] = self._side if len(heads) > 1 else self._keepers[memory]
        own = [(self._written(rows, add=True), norm) for rows, norm in heads]
        self._side.attend(memory, rope, scale, own, self._written(out), **how)

    def recur(
        self,
        state: Recurrence[Any],
        channels: _Both,
        taps: Vector,
        gates: tuple[_Both, _Both],
        decay: Sequence[Vector],
        out: _Both,
    ) -> None:
        self._side.recur(
            state, self._read(channels), taps, tuple(map(self._read, gates)), decay, self._written(out)
        )

    def scan(
        self,
        state: Recurrence[Any],
        channels: _Both,
        taps: tuple[Vector, Vector | None],
        steps: _Both,
        by_head: Sequence[Vector],
        gate: _Both,
        out: _Both,
    ) -> None:
        read = self._read
        self._side.scan(state, read(channels), taps, read(steps), by_head, read(gate), self._written(out))

    def convolve(
        self, state: Recurrence[Any], rows: _Both, gates: tuple[_Both, _Both], taps: Vector, out: _Both
    ) -> None:
        self._side.convolve(state, self._read(rows), tuple(map(self._read, gates)), taps, self._written(out))

    def show(self, rows: _Both) -> Callable[[], Floats]:
        self._side = self._host
        return self._host.show(self._read(rows))

    def finish(self, out: _Both) -> None:
        self._side = self._host
        self._out: Rows = self._read(out)
        self._schedule_host()
        self._host.finish(self._out)

    def run(
        self,
        feeds: Sequence[Feed],
        ids: list[int],
        positions: list[int],
        outputs: list[int],
        long: bool,
        brake: Brake | None,
    ) -> Floats:
        plan = self._host.begin([self._near(feed) for feed in feeds], ids, positions, outputs)
        self._step = plan, long, brake
        self._device.begin(feeds, outputs)
        self._timeline.run(long=long, brake=brake)
        return self._out.values

    def _near(self, feed: Feed) -> Feed:
        """As the CPU sees it."""
        adapter = feed.adapter
        if adapter and adapter not in self._adapters:
            own = {s: x for s, x in adapter.changes.items() if s.looked_up or not self._is_far(s.linear)}
            self._adapters[adapter] = replace(adapter, changes=own)
        pages = {state: table.host if state in self._slabs else table for state, table in feed.pages.items()}
        return replace(feed, pages=pages, adapter=adapter and self._adapters[adapter])

    def _is_far(self, linear: Linear) -> bool:
        return isinstance(self._weights.matrices[linear], GpuMatrix)

    def _go_to(self, linear: Linear) -> Side:
        self._side = self._device if self._is_far(linear) else self._host
        return self._side

    def _on(self, side: Side, rows: _Both) -> Any:
        count = rows.count.slots if isinstance(rows.count, _Routing) else rows.count
        return (self._host if side is self._host else self._timeline).rows(rows.role, count, rows.width)

    def _read(self, rows: _Both) -> Any:
        if rows.holders and self._side not in rows.holders:
            near, far = self._on(self._host, rows), self._on(self._device, rows)
            self._schedule_host()
            if self._side is self._host:
                self._timeline.download(far, near)
            else:
                self._timeline.upload(near, far)
            rows.holders.append(self._side)
        return self._on(self._side, rows)

    def _written(self, rows: _Both, *, add: bool = False) -> Any:
        own = self._read(rows) if add else self._on(self._side, rows)
        rows.holders = [self._side]
        return own

    def _rotations(self, rope: Rope, count: Extent) -> Rows:
        angles = self._host.rotations(rope, count)
        self._schedule_host()
        return angles

    def _schedule_host(self) -> None:
        """The CPU's phases wait for a copy, since nothing else can tell when they ran."""
        first, self._scheduled = self._scheduled, len(self._host.phases)
        if first < (stop := self._scheduled):
            self._timeline.then(partial(self._run_host, first, stop))

    def _run_host(self, first: int, stop: int) -> None:
        plan, long, brake = self._step
        plan.part(first, stop, len(self._host.phases)).run(self._threads, long=long, brake=brake)
