"""The JIT compiler and linker: from descriptions of routines, by the code cache, to addresses."""

from __future__ import annotations

import contextlib
import hashlib
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import llvmlite
import llvmlite.binding as llvm

from headrace import _system
from headrace._immutable import immutable
from headrace.backends.cores import available_cores
from headrace.backends.cpu.llvm import cache, emitter
from headrace.backends.cpu.llvm.code import Code
from headrace.backends.cpu.llvm.target import Target

_ROUTINES_PER_HELPER = 8  # starting a helper takes as long as compiling two or three
_MOST_HELPERS = 4  # writing the IR is a quarter of the work, and holds the GIL
_unused_engines: list[Any] = []


class Routine(Protocol):
    """A function, described so fully by its `repr` that this can be the key of its code."""

    @property
    def arity(self) -> int: ...

    def write(self, code: Code) -> None: ...


@immutable
class Compiled:
    """A routine of a stored program, of which only the symbol and the object code are left."""

    symbol: str
    code: bytes
    arity = 0

    def write(self, code: Code) -> None:
        raise AssertionError("it is compiled already")


class Library:
    """Routines linked together. Their addresses hold as long as this object lives."""

    def __init__(self, routines: Iterable[Routine], target: Target) -> None:
        self._target, self._engine = target, _linked(object_code(routines, target), target)
        weakref.finalize(self, _close, self._engine).atexit = False

    @emitter.inside_llvm()
    def address(self, routine: Routine) -> int:
        return int(self._engine.get_function_address(symbol(routine, self._target)))


@emitter.inside_llvm()
def _linked(objects: Iterable[bytes], target: Target) -> Any:
    machine = emitter.machine_for(target.triple, target.cpu, target.features)
    for name, address in _system.ambiguous_symbols().items():
        llvm.add_symbol(name, address)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    for code in objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _close(engine: Any) -> None:
    """A finaliser must not wait for a lock, so it may leave its engine to the next one."""
    _unused_engines.append(engine)
    if emitter.LLVM_LOCK.acquire(blocking=False):
        try:
            while _unused_engines:
                _unused_engines.pop().close()
        finally:
            emitter.LLVM_LOCK.release()


def symbol(routine: Routine, target: Target) -> str:
    if isinstance(routine, Compiled):
        return routine.symbol
    version = llvmlite.__version__, cache.source_version("backends/cpu", "ops")
    digest = hashlib.sha256(f"{version} {target} {routine!r}".encode()).hexdigest()
    return f"{type(routine).__name__}_{digest[:32]}"


def is_cached(routines: Iterable[Routine], target: Target) -> bool:
    return all(cache.read(symbol(routine, target)) for routine in routines)


def object_code(routines: Iterable[Routine], target: Target) -> list[bytes]:
    """That of each distinct routine. What the cache lacks is compiled, and stored there."""
    named = {symbol(routine, target): routine for routine in routines}
    found = ((x, y.code if isinstance(y, Compiled) else cache.read(x)) for x, y in named.items())
    codes = {name: code for name, code in found if code}
    codes |= _compiled_by_helpers({x: named[x] for x in named if x not in codes}, target)
    for name, routine in named.items():
        if name not in codes:
            codes[name] = compile_routine(routine, target)
            cache.write(name, codes[name])
    return [codes[name] for name in named]


def compile_routine(routine: Routine, target: Target, emit: emitter.Emit = emitter.emit) -> bytes:
    code = Code(symbol(routine, target), routine.arity, target)
    routine.write(code)
    code.give(0)
    linker = "shared" if target.standalone else "jit"
    return emit(target.triple, target.cpu, target.features, linker, str(code.module))


def _compiled_by_helpers(routines: Mapping[str, Routine], target: Target) -> dict[str, bytes]:
    """Whatever fails here is left out. The caller then compiles it, and meets any real error."""
    count = min(len(routines) // _ROUTINES_PER_HELPER, available_cores(), _MOST_HELPERS)
    if count < 2 or not emitter.can_start_helpers():
        return {}
    pending, codes = list(routines), {}

    def work() -> None:
        with contextlib.suppress(Exception), emitter.helper() as emit:
            while pending:
                name = pending.pop()
                codes[name] = compile_routine(routines[name], target, emit)
                cache.write(name, codes[name])

    threads: list[threading.Thread] = []
    try:
        with contextlib.suppress(RuntimeError):  # no more threads can be started
            for _ in range(count - 1):
                (thread := threading.Thread(target=work)).start()
                threads.append(thread)
        work()
    finally:
        pending.clear()
        for thread in threads:
            thread.join()
    return codes
