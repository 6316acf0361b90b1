"""From LLVM text to code loaded in this process, where it stays."""

import ctypes
import functools
import hashlib
import os
import sys
import threading
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from stoker.devices.cpu.jit import cache
from stoker.devices.cpu.jit.builder import Builder
from stoker.devices.cpu.jit.machine import Machine, host
from stoker.devices.cpu.jit.symbols import undefined_symbols
from stoker.errors import UnsupportedError

REGISTERED_SYMBOLS = frozenset({"fmaf", "memcpy", "memset"})
_OPTIONS = "O3 sroa"  # part of the cache's key: change it with `compile_object`

_lock = threading.Lock()
_addresses: dict[str, int] = {}
if sys.platform != "win32":
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def load(name: str, builder: Builder) -> int:
    """The address of a kernel's code, compiled now or taken from the cache."""
    machine = builder.target.machine
    identity = (llvmlite.__version__, llvm.llvm_version_info, _OPTIONS, machine, builder.source(name))
    symbol = f"{name}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}"
    with _lock:
        if symbol not in _addresses:
            code = cache.read(symbol)
            if code is None:
                code = compile_object(builder.source(symbol), machine)
                cache.write(symbol, code)
            _addresses[symbol] = link(code, symbol)
        return _addresses[symbol]


def link(code: bytes, symbol: str) -> int:
    """Loads an object and gives its function's address. For one thread at a time."""
    engine = _engine()
    for needed in undefined_symbols(code):
        _register(needed)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _keep_forever(code)  # the engine reads the object where it lies
    return int(engine.get_function_address(symbol))


def compile_object(source: str, machine: Machine) -> bytes:
    generator = _code_generator(machine)
    code: bytes = generator.emit_object(_module(source, generator))
    if unknown := undefined_symbols(code) - REGISTERED_SYMBOLS:
        raise UnsupportedError(
            f"On {machine.cpu} ({machine.triple}) a kernel would call {', '.join(sorted(unknown))}, "
            "which Stoker does not provide."
        )
    return code


def assembly(source: str, machine: Machine) -> str:
    """What `compile_object` makes, for people to read."""
    generator = _code_generator(machine)
    generator.set_asm_verbosity(True)  # which marks spills and loops
    return str(generator.emit_assembly(_module(source, generator)))


def _module(source: str, generator: Any) -> Any:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = generator.triple, str(generator.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # a kernel's tiling is final: no unrolling or reassociation on top
    passes.run(module, llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options()))
    return module


def _code_generator(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=3, jit=True
    )


@functools.cache
def _engine() -> Any:
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise UnsupportedError(f"This system does not let Stoker run its kernels: {error.strerror}") from None
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _code_generator(host()))
    _keep_forever(engine)
    return engine


def _keep_forever(thing: object) -> None:
    """Past the interpreter's shutdown too."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _register(symbol: str) -> None:
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    llvm.add_symbol(symbol, ctypes.cast(library[symbol], ctypes.c_void_p).value)
