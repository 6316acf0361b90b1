"""Measures what this machine allows: how fast it reads memory, and how fast it multiplies."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stoker.devices.cpu.jit.memory import allocate
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.kernels import limits
from stoker.devices.cpu.kernels.matmul.panels import Matrix
from stoker.devices.cpu.targets.base import Reading, Target

_STREAMS = (1, 2, 4, 8)
_UNITS_A_THREAD = 256
_TRIALS = 5  # of each way to read, in turn
_LEAST_SECONDS = 0.08


def read_gauge(target: Target, threads: int, matrices: Sequence[Matrix]) -> Callable[[], float]:
    """Each call times a plain read of them, in the way that suits this machine best, in bytes a second."""
    words = [_whole_stretches(matrix.panels.reshape(-1)) for matrix in matrices]
    words = [each for each in words if len(each)] or [allocate((limits.STRETCH_WORDS,), np.uint32)]
    sums = [np.zeros(len(each) // limits.STRETCH_WORDS, np.uint32) for each in words]
    ways = {replace(way, streams=streams) for way in (Reading(), target.reading) for streams in _STREAMS}
    plans = [
        Plan([[limits.read(target, each, way, own) for each, own in zip(words, sums, strict=True)]])
        for way in ways
    ]
    rounds = [[_seconds(plan, threads, 0) for plan in plans] for _ in range(_TRIALS)]
    standings = np.median([np.divide(seconds, np.median(seconds)) for seconds in rounds], axis=0)
    best, nbytes = plans[standings.argmin()], sum(each.nbytes for each in words)
    return lambda: nbytes / _seconds(best, threads)


def _whole_stretches(content: NDArray[np.uint8]) -> NDArray[np.uint32]:
    return content[: len(content) - len(content) % (4 * limits.STRETCH_WORDS)].view(np.uint32)


def multiply_add_rate(target: Target, threads: int) -> float:
    """Products of an 8-bit input and a small weight that are added up in a second."""
    call, products = limits.multiply_add(target, np.zeros(_UNITS_A_THREAD * threads, np.int32))
    return products / _seconds(Plan([[call]]), threads)


def _seconds(plan: Plan, threads: int, least: float = _LEAST_SECONDS) -> float:
    """The mean, as in a reply's speed, of as many runs as fill the `least` seconds."""
    runs, started = 0, time.perf_counter()
    while True:
        plan.run(threads)
        runs += 1
        if (spent := time.perf_counter() - started) >= least:
            return spent / runs
