"""The instruction sets that kernels are tuned for, and the choice among them."""

import os

from stoker.devices.cpu.jit.machine import host
from stoker.devices.cpu.targets.avx2 import Avx2
from stoker.devices.cpu.targets.avx512 import Avx512
from stoker.devices.cpu.targets.avxvnni import AvxVnni
from stoker.devices.cpu.targets.base import Target
from stoker.devices.cpu.targets.guard import guarded
from stoker.devices.cpu.targets.neon import Neon
from stoker.errors import InputError

FASTEST_FIRST = (Avx512, AvxVnni, Avx2, Neon, Target)


def available_targets() -> list[Target]:
    """Those that this CPU claims to run, the fastest first."""
    return [kind(host()) for kind in FASTEST_FIRST if host().has(*kind.requires)]


def choose_target(name: str | None = None) -> Target:
    """The target named here or by `STOKER_TARGET`, or else the fastest. Portable if it fails its check."""
    name = str(name or os.environ.get("STOKER_TARGET", "")).strip().lower()
    targets = available_targets()
    for target in targets:
        if name in ("", target.name):
            return guarded(target)
    choices = " or ".join(target.name for target in targets)
    raise InputError(
        f"Stoker has no target {name!r} for this CPU. Set STOKER_TARGET to {choices}, or unset it."
    )
