"""The processor and system that code is compiled for."""

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str  # as LLVM lists them: "+avx2,-avx512f"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def has(self, *features: str) -> bool:
        return {f"+{feature}" for feature in features} <= set(self.features.split(","))


@functools.cache
def host() -> Machine:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # where LLVM cannot list them, the CPU's name implies them
        features = ""
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
