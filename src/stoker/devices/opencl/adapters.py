"""Adapters on a GPU. Each is copied there at its first step, and its tokens get launches of their own."""

import itertools
import weakref
from collections.abc import Sequence
from functools import partial

from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.kernels.matmul.low_rank import GROUP, UP_LIMIT
from stoker.devices.opencl import sources
from stoker.devices.opencl.products import Encoded
from stoker.devices.opencl.timeline import ITEMS, Changing, GpuRows, Launch, Timeline
from stoker.models.device import Feed
from stoker.models.lora import Adapter, Site


class Adapting:
    def __init__(self, timeline: Timeline, tokens: Extent, outputs: Extent) -> None:
        self._timeline, self._counts = timeline, (tokens, outputs)
        self._first, self._length, self._ranks = Extent(tokens.capacity), Extent(tokens.capacity), Changing()
        self._pieces: dict[Extent, list[tuple[Adapter, int, int]]] = {}
        self._launches = weakref.WeakKeyDictionary[Adapter, dict[Site, Sequence[Launch]]]()

    def note(self, site: Site, inputs: Encoded, out: GpuRows) -> None:
        self._timeline.then(partial(self._adapt, site, inputs, out))

    def set(self, feeds: Sequence[Feed]) -> None:
        self._pieces.clear()
        if not any(feed.adapter for feed in feeds):
            return
        for count in self._counts:
            self._pieces[count], start = [], 0
            for adapter, alike in itertools.groupby(feeds, lambda feed: feed.adapter):
                length = sum(len(feed.tokens) if count is self._counts[0] else feed.outputs for feed in alike)
                self._pieces[count] += [(adapter, start, length)] if adapter else []
                start += length

    def _adapt(self, site: Site, inputs: Encoded, out: GpuRows) -> None:
        for adapter, first, length in self._pieces.get(out.count, ()):
            if site in adapter.changes:
                launches = self._launches.setdefault(adapter, {})
                if site not in launches:
                    launches[site] = self._built(adapter, site, inputs, out)
                self._first.set(first)
                self._length.set(length)
                for launch in launches[site]:
                    launch()

    def _built(self, adapter: Adapter, site: Site, inputs: Encoded, out: GpuRows) -> Sequence[Launch]:
        gpu, (down, scales, up), length = self._timeline.gpu, adapter.changes[site], self._length.view
        text, groups = sources.source("low_rank", UP_LIMIT=float(UP_LIMIT)), len(scales)
        needed = 4 * (GROUP + 1) * groups * self._length.capacity
        if self._ranks.buffer is None or self._ranks.buffer.nbytes < needed:
            self._ranks.buffer = gpu.allocate(needed)
        return (
            Launch(
                gpu,
                gpu.kernel(text, "go_down"),
                (inputs, inputs.block, self._first, groups, down, scales, self._ranks),
                lambda: length[0] * groups,
            ),
            Launch(
                gpu,
                gpu.kernel(text, "go_up"),
                (self._first, self._length, groups, up, self._ranks, out),
                lambda: -(-length[0] * out.stride // ITEMS),
            ),
        )
