"""The instruction sets that kernels are tuned for, and the choice among them."""

import os

from stoker.errors import InputError
from stoker.jit.machine import host
from stoker.jit.targets.avx2 import Avx2
from stoker.jit.targets.base import Target

_FASTEST_FIRST = (Avx2, Target)


def available_targets() -> list[Target]:
    """Those that this CPU can run, the fastest first."""
    return [kind(host()) for kind in _FASTEST_FIRST if host().has(*kind.requires)]


def choose_target(name: str | None = None) -> Target:
    """The target named here or by `STOKER_TARGET`, or else the fastest."""
    name = str(name or os.environ.get("STOKER_TARGET", "")).strip().lower()
    targets = available_targets()
    for target in targets:
        if name in ("", target.name):
            return target
    choices = " or ".join(target.name for target in targets)
    raise InputError(
        f"Stoker has no target {name!r} for this CPU. Set STOKER_TARGET to {choices}, or unset it."
    )
