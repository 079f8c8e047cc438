"""A graph's plans, ready to run, in a bounded cache."""

from __future__ import annotations

import copy
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from headrace._garbage import uncollected
from headrace.backends.cores import available_cores
from headrace.backends.reference.interpreter import Interpreter, NumpyBackend
from headrace.compiler.assumptions import Shapes, shapes_of
from headrace.compiler.backend import Backend, Executable, Limits
from headrace.compiler.plan import Interface, Request
from headrace.compiler.planner import make_plan
from headrace.compiler.weights import WeightStore
from headrace.concurrency.deadlines import Deadline, uncounted
from headrace.concurrency.locks import ForkSafeMutex, Lock
from headrace.errors import GraphError, RunError, require_limits
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING
from headrace.ir.graph import closed
from headrace.ir.packed import Packed
from headrace.runtime.listeners import Listener
from headrace.runtime.observer import ListenerDispatcher

if TYPE_CHECKING:
    from headrace.backends.cpu.backend import NativeBackend

MAX_PLANS = 32
ABSENT: Any = object()  # in place of a tensor in a branch that was not taken

_Key: TypeAlias = tuple[Request, str, int]


def backend_named(name: str) -> Backend:
    if name == "numpy":
        return NumpyBackend()
    if name == "native":
        return _native_backend()
    raise GraphError(f"There is no back end {name!r}. Choose 'native' or 'numpy'.")


@uncollected()
def _native_backend() -> NativeBackend:
    from headrace.backends.cpu.backend import NativeBackend  # a stored program needs no passes

    return NativeBackend()


def limits_for(threads: int | None, timeout: float | None) -> Limits:
    """Those of one run, which starts now."""
    require_limits(threads, timeout)
    return Limits(threads or available_cores(), None if timeout is None else Deadline(timeout))


class RunCounter:
    """Numbers the runs that draw random numbers."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = ForkSafeMutex()

    def take(self) -> int:
        with self._lock.mutex:
            self.count += 1
            return self.count - 1


class Prepared:
    """A plan's executable. Takes the request's feeds, and gives one value a fetch."""

    def __init__(
        self, request: Request, interface: Interface, executable: Executable, runs: RunCounter
    ) -> None:
        self._needed, self._draws, self._places, self._taken, self._assumptions = interface
        self._runs = runs
        self.executable = executable
        # Whether the executable's own feeds and results are those of the request.
        self.is_direct = (
            self._needed == tuple(range(len(request.feeds)))
            and self._places == tuple(range(len(request.fetches)))
            and not self._draws
            and all(flag is None for flag in self._taken)
            and not any(isinstance(x, Tensor) and x.dtype == STRING for x in request.fetches)
        )

    def serves(self, feeds: Sequence[Any]) -> bool:
        return not self._assumptions or self._assumptions.hold_for(shapes_of(feeds))

    def run(
        self, feeds: Sequence[Any], limits: Limits, listeners: Sequence[Listener] = ()
    ) -> list[Any]:
        results = self.run_packed(feeds, limits, listeners)
        return results if self.is_direct else [_as_array(x) for x in results]

    def run_packed(
        self, feeds: Sequence[Any], limits: Limits, listeners: Sequence[Listener] = ()
    ) -> list[Any]:
        """Leaves the strings that the plan holds packed as they are."""
        executable, arguments = self.executable, [feeds[index] for index in self._needed]
        if self._draws:
            arguments.append(np.array(self._runs.take(), np.uint64))
        if listeners and isinstance(executable, Interpreter):
            observer = ListenerDispatcher(executable.plan, listeners)
            results = executable.run(arguments, limits, observer)
        else:
            results = executable.run(arguments, limits)
        return results if self.is_direct else self._by_fetch(results)

    def _by_fetch(self, results: list[Any]) -> list[Any]:
        values: list[Any] = []
        given = set()
        for place, flag in zip(self._places, self._taken, strict=True):
            if place is None:
                values.append(None)
            elif flag is not None and not results[flag]:
                values.append(ABSENT)
            else:
                values.append(copy.deepcopy(results[place]) if place in given else results[place])
                given.add(place)
        return values

    def close(self) -> None:
        self.executable, self.is_direct = _Closed(), False


def _as_array(result: Any) -> Any:
    return result.objects.copy() if isinstance(result, Packed) else result


class _Closed:
    def run(self, feeds: Sequence[Any], limits: Limits) -> list[Any]:
        raise closed()


def not_taken(fetch: Tensor) -> RunError:
    owner = fetch.producer.block.owner
    return RunError(
        f"'{fetch.name}' has no value in this run: it lies in a branch "
        f"of '{owner.name if owner else ''}' that was not taken."
    )


class PlanCache:
    """A graph's prepared plans, by request and back end."""

    def __init__(self) -> None:
        self.weights = WeightStore()
        self._plans: OrderedDict[_Key, Prepared] = OrderedDict()
        self._alive: weakref.WeakSet[Prepared] = weakref.WeakSet()  # functions keep theirs
        self.runs = RunCounter()
        self._lock = ForkSafeMutex()
        self._closed = False
        self.generation = 0  # of the graph: each edit starts a new one

    def require_open(self) -> None:
        if self._closed:
            raise closed()

    def prepared(
        self,
        request: Request,
        backend_name: str,
        feeds: Sequence[Any] = (),
        deadline: Deadline | None = None,
    ) -> Prepared:
        """The cached plan, or a new one. Only threads that want the same plan wait for it."""
        if found := self._cached(request, backend_name, feeds)[1]:
            return found
        with Lock(writes=frozenset([(self, request, backend_name)]), deadline=deadline):
            generation, (key, found) = self.generation, self._cached(request, backend_name, feeds)
            if found:
                return found
            with uncounted(deadline):
                made = self._executable(request, backend_name, shapes_of(feeds))
                prepared = Prepared(request, *made, self.runs)
            with self._lock.mutex:
                self.require_open()
                self._alive.add(prepared)
                if generation == self.generation:
                    self._plans[key] = prepared
                # Freeing code waits for LLVM, and so must not happen under the lock.
                _evicted = self._plans.popitem(last=False) if len(self._plans) > MAX_PLANS else None
            return prepared

    def _executable(
        self, request: Request, backend_name: str, example: Shapes
    ) -> tuple[Interface, Executable]:
        """From a program that some process has stored, or else from a new plan."""
        if backend_name != "native":
            backend = backend_named(backend_name)
            plan = make_plan(request, backend, self.weights, example)
            return plan.interface, backend.prepare(plan)
        with uncollected():  # LLVM takes long to import
            from headrace.backends.cpu.program_cache import ProgramEntry

        entry = ProgramEntry(request, example, self.weights)
        if found := entry.read():
            return found
        plan = make_plan(request, native := _native_backend(), self.weights, example)
        executable = native.prepare(plan)
        entry.write(plan, executable.program)
        return plan.interface, executable

    def _cached(
        self, request: Request, backend_name: str, feeds: Sequence[Any]
    ) -> tuple[_Key, Prepared | None]:
        """A request has several plans only where one makes assumptions that these feeds break."""
        key = request, backend_name, 0
        with self._lock.mutex:
            self.require_open()
            while found := self._plans.get(key):
                if found.serves(feeds):
                    self._plans.move_to_end(key)
                    break
                key = request, backend_name, key[2] + 1
        return key, found

    def forget(self) -> None:
        with self._lock.mutex:
            self._plans.clear()
            self.generation += 1

    def close(self) -> None:
        with self._lock.mutex:
            self._closed = True
            self._plans.clear()
            for prepared in list(self._alive):
                prepared.close()
