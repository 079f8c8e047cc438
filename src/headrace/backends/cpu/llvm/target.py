"""The CPU that code is generated for."""

from __future__ import annotations

import functools
import os
from dataclasses import replace
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.llvm import cache
from headrace.backends.cpu.llvm.emitter import inside_llvm
from headrace.errors import UnsupportedError
from headrace.ir.dtypes import DType


@immutable
class Target:
    """A CPU as LLVM names it, with the size and number of its vector registers."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers
    standalone: bool = False  # for a shared library: position-independent, and without NumPy
    layout: Target | None = None  # a lower level in the same library, whose packed weights it reads

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def converts_float16(self) -> bool:
        """Whether it has instructions for that: NEON's, or F16C, which comes with AVX2."""
        return not self.is_x86 or self.vector_bytes >= 32

    def supports(self, feature: str) -> bool:
        """Whether the CPU has a feature, by LLVM's name for it."""
        names = list(_X86_LEVELS)
        own = names[names.index(self.cpu) :] if self.cpu in names else names[-1:] * self.is_x86
        implied = any(feature in _X86_LEVELS[name].needs.split() for name in own)
        return implied or f"+{feature}" in self.features.split(",")


class _Level(NamedTuple):
    """A generation of CPUs, of which each runs the same code."""

    isa: str | None  # as HEADRACE_ISA names it
    needs: str  # features, beyond those of the levels below
    vector_bytes: int
    registers: int


NATIVE = "native"
_ARM64 = "armv8-a"
# By LLVM's names, the best first.
_X86_LEVELS = {
    "x86-64-v4": _Level("avx512", "avx512f avx512bw avx512dq avx512vl avx512cd", 64, 32),
    "x86-64-v3": _Level("avx2", "avx avx2 fma bmi bmi2 f16c lzcnt movbe", 32, 16),
    "x86-64-v2": _Level(None, "sse3 ssse3 sse4.1 sse4.2 popcnt cx16 sahf", 16, 16),
    "x86-64": _Level("sse2", "sse2", 16, 16),
}
X86_CPUS = tuple(_X86_LEVELS)
ISA_CAPS = {level.isa: cpu for cpu, level in _X86_LEVELS.items() if level.isa}


def current_target() -> Target:
    """This CPU, with the instruction set capped by HEADRACE_ISA if that is set."""
    return next(iter(_runnable(os.environ.get("HEADRACE_ISA", "")).values()))


def warmed_targets() -> list[Target]:
    """Those that the cache was warmed for and that this CPU runs, the best first."""
    warmed = cache.warmed_cpus()
    runnable = _runnable(os.environ.get("HEADRACE_ISA", ""))
    return [target for cpu, target in runnable.items() if cpu in warmed]


def target_named(cpu: str) -> Target:
    """This CPU, or a generation of its architecture, which may be a later one."""
    generations = _generations()
    if cpu not in (NATIVE, *generations):
        choices = ", ".join([NATIVE, *generations])
        raise UnsupportedError(f"The CPU must be one of {choices}, not {cpu!r}.")
    return current_target() if cpu == NATIVE else generations[cpu]


def runnable_cpus() -> list[str]:
    """The generations whose code may run here, the best first."""
    return [cpu for cpu in _runnable(os.environ.get("HEADRACE_ISA", "")) if cpu != NATIVE]


def standalone_targets() -> dict[str, Target]:
    """The generations that a shared library can be written for, by name, the best first."""
    targets = _generations("x86_64-unknown-linux-gnu") | _generations("aarch64-unknown-linux-gnu")
    return {cpu: replace(target, standalone=True) for cpu, target in targets.items()}


@inside_llvm()
def _generations(triple: str = "") -> dict[str, Target]:
    """By default, those of this machine's architecture."""
    triple = triple or llvm.get_process_triple()
    if not triple.startswith("x86_64"):
        return {_ARM64: Target(triple, "generic", "", 16, 32)}
    return {
        cpu: Target(triple, cpu, "", level.vector_bytes, level.registers)
        for cpu, level in _X86_LEVELS.items()
    }


@functools.cache
@inside_llvm()
def _runnable(cap: str) -> dict[str, Target]:
    """The targets whose code may run here, by name, the best first."""
    if cap and cap.lower() not in ISA_CAPS:
        raise UnsupportedError(f"HEADRACE_ISA must be one of {', '.join(ISA_CAPS)}, not '{cap}'.")
    llvm.initialize_native_target()
    host, usable = llvm.get_host_cpu_name(), _generations()
    if _ARM64 in usable:
        # LLVM knows no feature of a core that is newer than itself, so NumPy is asked.
        found = np.show_config(mode="dicts")["SIMD Extensions"].items()
        has_dots = any("ASIMDDP" in str(names) for kind, names in found if kind != "not found")
        return {NATIVE: replace(usable[_ARM64], cpu=host, features="+dotprod" * has_dots), **usable}
    features, names = llvm.get_host_cpu_features(), list(_X86_LEVELS)
    for place, level in enumerate(_X86_LEVELS.values()):
        if not all(map(features.get, level.needs.split())):
            usable = {cpu: usable[cpu] for cpu in names[place + 1 :]}
    best, ceiling = next(iter(usable)), ISA_CAPS.get(cap.lower())
    if ceiling in usable and ceiling != best:
        return {cpu: usable[cpu] for cpu in names[names.index(ceiling) :]}
    return {NATIVE: replace(usable[best], cpu=host, features=features.flatten()), **usable}
