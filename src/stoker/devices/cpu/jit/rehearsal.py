"""Compiles and runs a kernel in a process of its own, where an illegal instruction harms nobody."""

import ctypes
import dataclasses
import json
import os
import signal
import subprocess
import sys

from stoker.devices.cpu.jit import compiler
from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.machine import Machine, host

_SECONDS = 60
_STARTED = b"The rehearsal starts."  # whatever fails before this is no fault of the kernel's


class Crashed(Exception):
    """The text says how."""


def rehearse(builder: Builder, given: bytes, found_bytes: int) -> bytes | None:
    """What a kernel of two arrays writes to the second. None if no other process can tell."""
    if not sys.executable or getattr(sys, "frozen", False):  # a frozen program would start itself again
        return None
    request = [
        builder.source("kernel"),
        dataclasses.astuple(builder.target.machine),
        given.hex(),
        found_bytes,
    ]
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps(request).encode(),
            capture_output=True,
            timeout=_SECONDS,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            creationflags=flags,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    _, started, found = done.stdout.partition(_STARTED)
    if started and not done.returncode:
        return found[:found_bytes]
    cause = next((one.name for one in signal.Signals if one == -done.returncode), f"status {done.returncode}")
    if not started or cause in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP"):
        return None
    raise Crashed(cause)


def _perform() -> None:
    source, machine, given, found_bytes = json.load(sys.stdin.buffer)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A system that forbids all kernels stops this one.
    compiler.link(compiler.compile_object("define void @nothing() { ret void }", host().plain()), "nothing")
    os.write(1, _STARTED)
    address = compiler.link(compiler.compile_object(source, Machine(*machine)), "kernel")
    arrays = ctypes.create_string_buffer(bytes.fromhex(given)), ctypes.create_string_buffer(found_bytes)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)((ctypes.c_int64 * 2)(*map(ctypes.addressof, arrays)))
    sys.stdout.buffer.write(arrays[1].raw)


if __name__ == "__main__":
    _perform()
