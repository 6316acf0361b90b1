"""Measures what this machine allows: how fast it reads memory, and how fast it multiplies."""

import statistics
import time

import numpy as np

from stoker.devices.cpu.jit.memory import allocate
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.kernels import limits
from stoker.devices.cpu.targets.base import Target
from stoker.system.memory import free_memory

_READ_BYTES = 512 << 20  # well past the caches of an ordinary CPU
_STREAMS = (1, 2, 4, 8)
_UNITS_A_THREAD = 256


def read_bandwidth(target: Target, threads: int) -> float:
    """Bytes a second, with the number of streams that suits this machine best."""
    room = free_memory()
    size = min(_READ_BYTES, room.memory // 2) if room else _READ_BYTES
    memory = allocate(
        (max(size // 4 // limits.STRETCH_WORDS, 1) * limits.STRETCH_WORDS,), np.uint32, huge=True
    )
    memory.fill(1)
    sums = np.zeros(len(memory) // limits.STRETCH_WORDS, np.uint32)
    plans = (Plan([[limits.read(target, memory, streams, sums)]]) for streams in _STREAMS)
    return memory.nbytes / min(_seconds(plan, threads) for plan in plans)


def multiply_add_rate(target: Target, threads: int) -> float:
    """Products of an 8-bit input and a small weight that are added up in a second."""
    call, products = limits.multiply_add(target, np.zeros(_UNITS_A_THREAD * threads, np.int32))
    return products / _seconds(Plan([[call]]), threads)


def _seconds(plan: Plan, threads: int) -> float:
    samples = []
    for _ in range(7):
        started = time.perf_counter()
        plan.run(threads)
        samples.append(time.perf_counter() - started)
    return statistics.median(samples)
