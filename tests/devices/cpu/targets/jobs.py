"""Checks that alter Stoker, so each has a process: given JOB and MODELS, it prints JSON."""

import functools
import json
import multiprocessing
import sys
import tempfile
import warnings
from pathlib import Path

from devices.cpu.targets.machines import ELSEWHERE, EMULATED

from stoker.devices.cpu.jit import kernel
from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.compiler import compile_object
from stoker.devices.cpu.jit.symbols import undefined_symbols
from stoker.devices.cpu.targets import choose_target
from stoker.errors import StokerWarning, UnsupportedError

_met = []  # each kernel's function and variant


def emulated(name, models):
    from devices.cpu.targets import emulation, workload

    from stoker.measure import selftest

    with tempfile.TemporaryDirectory() as folder:
        emulation.emulate(*EMULATED[name], Path(folder))
        target = choose_target(name)
        found = workload.everything(target, models)
        if name == "neon":  # without FMA, these take qemu minutes
            found["selftest"] = selftest.digest(models, target, workload.THREADS, 43)
            found["long"] = workload.long_context(target, models)
    return found


def cross_compiled(models):
    """Runs the workload here to meet its kernels, and compiles each for the other systems."""
    decorate = kernel.kernel

    def noting(write):
        @functools.wraps(write)
        def noted(builder, *variant, **named):
            _met.append((write, variant, named))
            write(builder, *variant, **named)

        return decorate(noted)

    kernel.kernel = noting
    from devices.cpu.targets import workload

    results = workload.everything(choose_target(), models)
    long = workload.long_context(choose_target(), models)
    with multiprocessing.get_context("fork").Pool(2) as processes:
        symbols = dict(zip(ELSEWHERE, processes.map(_needs, ELSEWHERE, 1), strict=True))
    met = sorted({f"{write.__module__}.{write.__name__}" for write, _, _ in _met})
    return {"results": results, "long": long, "kernels": met, "symbols": symbols}


def _needs(name):
    target, needs = ELSEWHERE[name], set()
    for write, variant, named in _met:
        write(builder := Builder(target), *variant, **named)
        try:
            needs |= undefined_symbols(compile_object(builder.source("kernel"), target.machine))
        except UnsupportedError as error:
            needs.add(f"{write.__name__}{variant}: {error}")
    return sorted(needs)


if __name__ == "__main__":
    warnings.simplefilter("error", StokerWarning)
    job, models = sys.argv[1], Path(sys.argv[2])
    print(json.dumps(emulated(job, models) if job in EMULATED else cross_compiled(models)))
