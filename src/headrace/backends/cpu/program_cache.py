"""The cache of whole programs, beside their kernels, so that a later process need not plan.

An entry's key is the request's fingerprint, the target and the version of our source. It holds
the program with its kernels' symbols, and refers to the graph's ops and variables by number. It
also holds a digest of each large constant whose values a pass looked at, and serves only a graph
in which those are the same.
"""

from __future__ import annotations

import functools
import hashlib
import io
import pickle
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headrace._garbage import uncollected
from headrace.backends.cpu.executable import NativeExecutable
from headrace.backends.cpu.llvm import cache
from headrace.backends.cpu.llvm.compiler import Compiled, symbol
from headrace.backends.cpu.llvm.target import Target, current_target, warmed_targets
from headrace.backends.cpu.vm.program import Program
from headrace.compiler.assumptions import Shapes
from headrace.compiler.fingerprint import Fingerprint, digest_of, fingerprint
from headrace.compiler.pickling import UNSTORABLE, Pickler, Unpickler
from headrace.compiler.plan import Interface, Plan, Request
from headrace.compiler.weights import SMALL, Weight, WeightStore
from headrace.ir.dtypes import Array
from headrace.ir.stored_array import StoredArray
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage, frozen

_MAX_CONSTANT_BYTES = 1 << 20  # of one that a pass made, and that the entry would have to hold


class ProgramEntry:
    """The place of one request in the cache. Make it before the plan, and ask it first."""

    def __init__(self, request: Request, example: Shapes, weights: WeightStore) -> None:
        self._request, self._example, self._weights = request, example, weights
        with uncollected():
            self._fingerprint = fingerprint(request)

    @uncollected()
    def read(self) -> tuple[Interface, NativeExecutable] | None:
        """As with a new plan, code that was warmed comes before code for this very CPU."""
        if self._fingerprint:
            for target in dict.fromkeys([*warmed_targets(), current_target()]):
                for example in (None, self._example):
                    stored = cache.read(_key(self._fingerprint, target, example))
                    if stored and (found := self._restored(stored, self._fingerprint.shared)):
                        return found[0], NativeExecutable(found[1])
        return None

    @uncollected()
    def write(self, plan: Plan, program: Program) -> None:
        """Stores nothing if another thread has edited the graph meanwhile."""
        known = self._fingerprint
        if not known or not _are_same(known, fingerprint(self._request)):
            return
        shared = list(enumerate(known.shared))
        if any(isinstance(x, VariableStorage) and x.latest in plan.inspected for _, x in shared):
            return
        digests = [
            (number, digest_of(x.value))
            for number, x in shared
            if isinstance(x, Constant) and x.stored.size > SMALL and x.stored in plan.inspected
        ]
        symbols = {slot: symbol(x, program.target) for slot, x in program.routines.items()}
        text = io.BytesIO()
        try:
            writer = _Writer(text, known.shared)
            writer.dump((digests, symbols, plan.interface, replace(program, routines={})))
        except UNSTORABLE:
            return
        by_sizes = plan.assumptions or plan.assumptions.undecided
        key = _key(known, program.target, self._example if by_sizes else None)
        cache.write(key, zlib.compress(text.getbuffer(), 1))

    def _restored(self, stored: bytes, shared: Sequence[Any]) -> tuple[Interface, Program] | None:
        try:
            reader = _Reader(io.BytesIO(zlib.decompress(stored)), shared, self._weights)
            digests, symbols, interface, program = reader.load()
            if any(digest_of(shared[number].value) != digest for number, digest in digests):
                return None
            codes = {name: cache.read(name) for name in set(symbols.values())}
            routines = {
                slot: Compiled(x, code) for slot, x in symbols.items() if (code := codes[x])
            }
            if len(routines) == len(symbols):
                return interface, replace(program, routines=routines)
        except Exception:  # whatever is wrong with the entry, a new plan replaces it
            pass
        return None


def _key(known: Fingerprint, target: Target, example: Shapes | None) -> str:
    """A plan that assumes something of its feeds' sizes goes by the example it was made for."""
    parts = cache.source_version(*known.folders), np.__version__, target, known.digest, example
    return f"Program_{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}"


def _are_same(before: Fingerprint, now: Fingerprint | None) -> bool:
    return bool(
        now and (now.digest, *map(id, now.shared)) == (before.digest, *map(id, before.shared))
    )


def _shared(number: int, of_graph: Sequence[object]) -> object:
    """The graph's op or storage of this number. A pickle holds only the number."""
    return of_graph[number]


class _Writer(Pickler):
    def __init__(self, file: io.BytesIO, shared: Sequence[object]) -> None:
        super().__init__(file)
        self._numbers = {id(item): number for number, item in enumerate(shared)}

    def reducer_override(self, item: Any) -> Any:
        if (number := self._numbers.get(id(item))) is not None:
            return _shared, (number,)
        if isinstance(item, Weight):
            return Weight, (item.op, item.inputs, item.index)
        if isinstance(item, Constant) and item.stored.nbytes <= _MAX_CONSTANT_BYTES:
            return _constant, (item.value,)
        if isinstance(item, VariableStorage | StoredArray):
            raise pickle.PicklingError("the program holds data that the graph does not")
        return super().reducer_override(item)


def _constant(value: Array) -> Constant:
    return Constant(frozen(value))


class _Reader(Unpickler):
    def __init__(self, file: io.BytesIO, shared: Sequence[object], weights: WeightStore) -> None:
        super().__init__(file)
        in_graph = functools.partial(_shared, of_graph=shared)
        self._bound: dict[object, Any] = {_shared: in_graph, Weight: weights.derive}

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._bound.get(found, found)
