"""Measures what a GPU allows: how fast it reads its memory, and how fast it multiplies."""

import statistics
import time
from collections.abc import Callable

from stoker.devices.opencl import sources
from stoker.devices.opencl.driver import Gpu
from stoker.devices.opencl.timeline import ITEMS, Timeline

_READ_BYTES = 1 << 30  # well past any cache
_BYTES_A_GROUP = 32 * 16 * ITEMS
_GROUPS, _LEAST_SECONDS = 4096, 0.02


def read_bandwidth(gpu: Gpu) -> float:
    groups, timeline = max(min(_READ_BYTES, gpu.largest, gpu.room // 2) // _BYTES_A_GROUP, 1), Timeline(gpu)
    buffers = gpu.allocate(groups * _BYTES_A_GROUP, zeroed=True), gpu.allocate(4 * groups * ITEMS)
    for _ in range(4):  # so that the last wait counts for little
        timeline.launch(sources.source("limits"), "read_all", lambda: groups, *buffers)
    return 4 * groups * _BYTES_A_GROUP / seconds(timeline.run)


def multiply_add_rate(gpu: Gpu) -> float:
    turns, sums = 16, gpu.allocate(4 * _GROUPS * ITEMS)
    while True:
        timeline = Timeline(gpu)
        timeline.launch(sources.source("limits"), "multiply_only", lambda: _GROUPS, turns, sums)
        if (taken := seconds(timeline.run)) > _LEAST_SECONDS:
            return 32 * turns * _GROUPS * ITEMS / taken
        turns *= 4


def seconds(run: Callable[[], object]) -> float:
    samples = []
    for _ in range(4):
        started = time.perf_counter()
        run()
        samples.append(time.perf_counter() - started)
    return statistics.median(samples[1:])  # a driver may compile in the first
