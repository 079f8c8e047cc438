"""From descriptions of functions to their addresses, by way of the code cache."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import llvmlite.binding as llvm

import headrace.ops
from headrace.backends.native.codegen import cache
from headrace.backends.native.codegen.code import Code
from headrace.backends.native.codegen.target import Target
from headrace.version import __version__


class Routine(Protocol):
    """A function, described so fully by its `repr` that this can be the key of its code."""

    @property
    def arity(self) -> int: ...

    def write(self, code: Code) -> None: ...


class Library:
    """Routines linked together. Their addresses hold as long as this object lives."""

    def __init__(self, routines: Iterable[Routine], target: Target) -> None:
        self._target = target
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
        for name, routine in {symbol(routine, target): routine for routine in routines}.items():
            code = cache.read(name)
            if code is None:
                cache.write(name, code := compile_routine(routine, target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, routine: Routine) -> int:
        return int(self._engine.get_function_address(symbol(routine, self._target)))


def symbol(routine: Routine, target: Target) -> str:
    digest = hashlib.sha256(f"{_generator_version()} {target} {routine!r}".encode()).hexdigest()
    return f"{type(routine).__name__}_{digest[:32]}"


def compile_routine(routine: Routine, target: Target) -> bytes:
    code = Code(symbol(routine, target), routine.arity, target)
    routine.write(code)
    code.give(0)
    machine = _machine(target)
    code.module.triple, code.module.data_layout = target.triple, str(machine.target_data)
    module = llvm.parse_assembly(str(code.module))
    module.verify()
    # The kernels are vectorised and unrolled as they should be; more of it only takes time.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    tuning.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


@functools.cache
def _generator_version() -> str:
    """Covers the source too, since installs from git can differ under one version number."""
    folders = (Path(__file__).parent.parent, Path(headrace.ops.__file__).parent)
    source = hashlib.sha256()
    for path in sorted(path for folder in folders for path in folder.rglob("*.py")):
        source.update(path.read_bytes())
    return f"{__version__} {llvmlite.__version__} {source.hexdigest()}"
