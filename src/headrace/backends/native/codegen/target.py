"""The CPU that code is generated for."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm

from headrace.errors import UnsupportedError
from headrace.graph.dtypes import DType


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


# For each instruction set of x86-64: the features that it needs, LLVM's name for a CPU that has
# just those, and its vector registers.
X86_LEVELS = {
    "avx512": (("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512cd"), "x86-64-v4", 64, 32),
    "avx2": (("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe"), "x86-64-v3", 32, 16),
    "sse2": ((), "x86-64", 16, 16),
}


def current_target() -> Target:
    """This CPU, with the instruction set capped by HEADRACE_ISA if that is set."""
    return _host(os.environ.get("HEADRACE_ISA", "").lower() or "avx512")


@functools.cache
def _host(cap: str) -> Target:
    if cap not in X86_LEVELS:
        raise UnsupportedError(f"HEADRACE_ISA must be one of {', '.join(X86_LEVELS)}, not '{cap}'.")
    llvm.initialize_native_target()
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if not triple.startswith("x86_64"):
        return Target(triple, cpu, "", 16, 32)
    features = llvm.get_host_cpu_features()
    usable = [name for name, (needs, *_) in X86_LEVELS.items() if all(map(features.get, needs))]
    level = cap if cap in usable else usable[0]
    _, generic, vector_bytes, registers = X86_LEVELS[level]
    if level != usable[0]:
        return Target(triple, generic, "", vector_bytes, registers)
    return Target(triple, cpu, features.flatten(), vector_bytes, registers)
