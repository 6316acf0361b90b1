"""Makes this process run all its native code on an emulated CPU.

Python and LLVM stay here, at full speed. The kernels and the pool's threads run under qemu, in
emulator.c, on memory that both processes map at one address.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import struct
import subprocess
from pathlib import Path

import numpy as np

from stoker.devices.cpu import adapters, targets
from stoker.devices.cpu.jit import compiler, kernel, memory, pool, rehearsal
from stoker.devices.cpu.kernels.attention.pages import PageTable
from stoker.devices.cpu.kernels.drawing import Drawer
from stoker.devices.cpu.striding import Strider
from stoker.models import device

START, SIZE = 0x2000_0000_0000, 2 << 30
CODE_BYTES = 1 << 20  # room for one kernel


class Emulator:
    def __init__(self, machine, cpu, folder):
        self._machine, self._folder, self._free = machine, folder, START
        system = machine.triple.partition("-")[0]
        self._tools = f"{system}-linux-gnu-"
        source, program = Path(__file__).with_name("emulator.c"), folder / "emulator"
        subprocess.run([f"{self._tools}gcc", "-O2", "-static", source, "-o", program, "-lm"], check=True)
        shared = os.memfd_create("shared")
        os.ftruncate(shared, SIZE)
        map_at = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)(("mmap", ctypes.CDLL(None)))
        assert map_at(START, SIZE, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, shared, 0) == START
        command = [f"qemu-{system}", "-cpu", cpu, program, *map(str, (shared, START, SIZE))]
        self._guest = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[shared], cwd=folder
        )
        offers = (offer.split("=") for offer in self._guest.stdout.readline().decode().split())
        self.functions = {name: int(address, 16) for name, address in offers}

    def take(self, size, alignment=64):
        """The address of zeros that are never given back."""
        address = self._free + -self._free % alignment
        self._free = address + max(size, 1)
        assert self._free <= START + SIZE
        return address

    def call(self, address, *arguments):
        words = [argument or 0 for argument in arguments]
        self._guest.stdin.write(struct.pack("5q", address, *words, *[0] * (4 - len(words))))
        self._guest.stdin.flush()
        answer = self._guest.stdout.read(8)
        assert answer, f"the emulated program ended with {self._guest.wait()}"
        return struct.unpack("q", answer)[0]

    def load(self, name, builder):
        assert builder.target.machine in (self._machine, self._machine.plain())
        return self._link(builder.source("kernel"), builder.target.machine)

    @functools.cache  # noqa: B019 - it lasts as long as the process
    def _link(self, source, machine):
        unlinked, linked = self._folder / "kernel.o", self._folder / "kernel"
        unlinked.write_bytes(compiler.compile_object(source, machine))
        start = self.take(CODE_BYTES, CODE_BYTES)
        known = [f"--defsym={name}={address}" for name, address in self.functions.items()]
        place = [f"-Ttext-segment={start:#x}", "--entry=kernel"]
        subprocess.run([f"{self._tools}ld", *known, *place, unlinked, "-o", linked], check=True)
        image = linked.read_bytes()
        entry, table, header_size, count = struct.unpack_from("<QQ14xHH", image, 24)
        for header in range(table, table + count * header_size, header_size):
            kind, offset, address, size = struct.unpack_from("<I4xQQ8xQ", image, header)
            if kind == 1:  # PT_LOAD
                assert start <= address <= start + CODE_BYTES - size
                ctypes.memmove(address, image[offset : offset + size], size)
        return entry


class Mirrors:
    """Shared copies of the arrays that kernels are given from ordinary memory."""

    def __init__(self, emulator):
        self._emulator, self._copies = emulator, {}

    def address(self, array):
        if START <= array.ctypes.data < START + SIZE:
            return array.ctypes.data
        whole = _whole(array)
        if id(whole) not in self._copies:
            self._copies[id(whole)] = whole, self._emulator.take(whole.nbytes)
        return self._copies[id(whole)][1] + array.ctypes.data - whole.ctypes.data

    def moved(self, address):
        """Into the copy of the array that holds it. One with no copy is read by no kernel."""
        offsets = ((address - whole.ctypes.data, whole, copy) for whole, copy in self._copies.values())
        found = (copy + offset for offset, whole, copy in offsets if 0 <= offset < whole.nbytes)
        return next(found, None) or self._emulator.take(8)

    @contextlib.contextmanager
    def kept_alike(self, calls):
        arrays = {id(_whole(a)) for call in calls for a in call._arguments if isinstance(a, np.ndarray)}
        pairs = [self._copies[key] for key in arrays & self._copies.keys()]
        for whole, copy in pairs:
            ctypes.memmove(copy, whole.ctypes.data, whole.nbytes)
        yield
        for whole, copy in pairs:
            if whole.flags.writeable:
                ctypes.memmove(whole.ctypes.data, copy, whole.nbytes)


def _whole(array):
    return _whole(array.base) if isinstance(array.base, np.ndarray) else array


class Altered:
    """A module with some of its names replaced."""

    def __init__(self, module, **names):
        vars(self).update(vars(module) | names)


def emulate(machine, cpu, folder):
    """For the rest of the process. `cpu` is qemu's name for the machine."""
    emulator = Emulator(machine, cpu, folder)
    mirrors = Mirrors(emulator)

    def region(_, length, alignment=mmap.PAGESIZE, **flags):
        kind = type("Region", (ctypes.c_uint8 * length,), {"madvise": lambda *advice: None})
        return kind.from_address(emulator.take(length, alignment))

    def shared(values, dtype):
        values = np.asarray(values, dtype)
        copy = np.frombuffer(region(None, values.nbytes, 64), dtype).reshape(values.shape)
        copy[:] = values
        return copy

    def function_at(address):
        return functools.partial(emulator.call, address)

    def prototype(*signature):
        return function_at

    def cell():
        return ctypes.c_int64.from_address(emulator.take(8))

    word, run_here, run = kernel._word, kernel.Call.run_here, pool.Plan.run

    def mirrored_run_here(call):
        with mirrors.kept_alike([call]):
            run_here(call)

    def mirrored_run(plan, *arguments, **named):
        with mirrors.kept_alike(plan._calls):
            run(plan, *arguments, **named)

    targets.host = pool.host = lambda: machine
    compiler.load = emulator.load
    rehearsal.rehearse = lambda *arguments: None
    memory.mmap = Altered(mmap, mmap=region)
    kernel.np = Altered(np, array=shared, empty=lambda *form: shared(np.empty(*form), form[1]))
    pool.np = Altered(np, tile=lambda *given: shared(np.tile(*given), np.int64))
    kernel._Entry, kernel.Call.run_here, pool.Plan.run = function_at, mirrored_run_here, mirrored_run
    kernel._word = lambda given: mirrors.address(given) if isinstance(given, np.ndarray) else word(given)
    pool.ctypes = Altered(ctypes, CFUNCTYPE=prototype, PYFUNCTYPE=prototype)
    device.ctypes = Altered(ctypes, c_int64=cell)
    pool._address_of, pool._NEVER_PULLED = emulator.functions.__getitem__, device.Brake()
    # These give kernels an address inside an array.
    adapters.np = Altered(np, zeros=lambda *form: shared(np.zeros(*form), form[1]))
    table, draw, strider = PageTable.__init__, Drawer.draw, Strider.__init__
    Strider.__init__ = lambda *given: strider(*given[:-1], [*map(mirrors.moved, given[-1])])
    Drawer.draw = lambda self, scores, *more: draw(self, shared(scores, np.float32), *more)
    PageTable.__init__ = lambda self, addresses, *more: table(self, shared(addresses, np.int64), *more)
