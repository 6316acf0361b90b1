"""The check of a target on its first use on a CPU: a wrong one would give wrong text without a word."""

import contextlib
import functools
import hashlib
import inspect
from pathlib import Path

import llvmlite

from stoker.devices.cpu.jit import cache
from stoker.devices.cpu.targets.base import Target
from stoker.errors import warn


def guarded(target: Target) -> Target:
    """The target if it gives the known answers, or else a portable one."""
    if not (fault := _fault(target)):
        return target
    portable = Target(target.machine)
    if _fault(portable):  # LLVM gives it too the instructions that the CPU claims
        portable = Target(target.machine.plain())
    warn(
        f"The {target.name} kernels failed their check on this CPU ({target.machine.cpu}): {fault}. "
        "Stoker uses slower, portable ones. STOKER_TARGET chooses another target."
    )
    return portable


@functools.cache
def _fault(target: Target) -> str:
    """Empty if there is none."""
    identity = (llvmlite.__version__, target, _definition(type(target)))
    key = f"verdict_{target.name}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}"
    if (verdict := cache.read(key)) is None:
        verdict = _check(target).encode()
        cache.write(key, verdict)
    return verdict.decode()


def _definition(kind: type[Target]) -> list[bytes]:
    """Its source, so that a target that has changed is checked again."""
    sources = []
    for ancestor in kind.__mro__:
        with contextlib.suppress(OSError, TypeError):  # `object` has no file, nor has a frozen program
            sources.append(Path(inspect.getfile(ancestor)).read_bytes())
    return sources


def _check(target: Target) -> str:
    # Only a first start needs these, and they import this package.
    import numpy as np

    from stoker.devices.cpu.jit.kernel import Kernel
    from stoker.devices.cpu.jit.rehearsal import Crashed, rehearse
    from stoker.devices.cpu.targets.probe import Probe

    probe = Probe(target)
    try:
        found = rehearse(probe.builder, probe.given, probe.found_bytes)
    except Crashed as crash:
        return f"they crashed ({crash})"
    if found is None:
        given, results = np.frombuffer(probe.given, np.uint8), np.zeros(probe.found_bytes, np.uint8)
        Kernel("probe", probe.builder).bind(1, given=given, found=results).run_here()
        found = results.tobytes()
    mistakes = probe.mistakes(found)
    return f"wrong results from {', '.join(mistakes)}" if mistakes else ""
