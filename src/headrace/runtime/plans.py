"""A graph's plans, ready to run, in a bounded cache."""

from __future__ import annotations

import copy
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace._garbage import uncollected
from headrace.backends.cores import available_cores
from headrace.backends.reference.interpreter import Interpreter, NumpyBackend
from headrace.compiler.assumptions import shapes_of
from headrace.compiler.backend import Backend, Executable, Limits
from headrace.compiler.plan import Plan, Request
from headrace.compiler.planner import make_plan
from headrace.compiler.weights import WeightStore
from headrace.concurrency.deadlines import Deadline, uncounted
from headrace.concurrency.locks import ForkSafeMutex, Lock
from headrace.errors import GraphError, RunError
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING
from headrace.ir.graph import closed
from headrace.ir.packed import Packed
from headrace.runtime.listeners import Listener
from headrace.runtime.observer import ListenerDispatcher

MAX_PLANS = 32
ABSENT: Any = object()  # in place of a tensor in a branch that was not taken

_Key: TypeAlias = tuple[Request, str, int]


def backend_named(name: str) -> Backend:
    if name == "numpy":
        return NumpyBackend()
    if name == "native":
        with uncollected():  # LLVM takes long to import
            from headrace.backends.cpu.backend import NativeBackend

        return NativeBackend()
    raise GraphError(f"There is no back end {name!r}. Choose 'native' or 'numpy'.")


def limits_for(threads: int | None, timeout: float | None) -> Limits:
    """Those of one run, which starts now."""
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise GraphError(f"threads must be a positive integer or None, not {threads!r}.")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise GraphError(f"timeout must be a number of seconds or None, not {timeout!r}.")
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
    """A plan with its executable. Takes the request's feeds, and gives one value a fetch."""

    def __init__(self, request: Request, plan: Plan, backend: Backend, runs: RunCounter) -> None:
        self._fetches = request.fetches
        self._plan: Plan | None = plan
        self._runs = runs
        self._assumptions = plan.assumptions
        places = {x: index for index, x in enumerate(request.feeds)}
        self._needed = [places[x] for x in plan.feeds]
        self.executable: Executable = backend.prepare(plan)
        # Whether the executable's own feeds and results are those of the request.
        self.is_direct = (
            plan.feeds == request.feeds
            and tuple(plan.places) == request.fetches
            and not (plan.draws or plan.taken)
            and not any(x.dtype == STRING for x in plan.places)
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
        plan, executable = self._plan, self.executable
        if plan is None:
            raise closed()
        arguments = [feeds[index] for index in self._needed]
        if plan.draws:
            arguments.append(np.array(self._runs.take(), np.uint64))
        if listeners and isinstance(executable, Interpreter):
            results = executable.run(arguments, limits, ListenerDispatcher(plan, listeners))
        else:
            results = executable.run(arguments, limits)
        return results if self.is_direct else self._by_fetch(plan, results)

    def _by_fetch(self, plan: Plan, results: list[Any]) -> list[Any]:
        values: list[Any] = []
        given = set()
        for fetch in self._fetches:
            if not isinstance(fetch, Tensor):
                values.append(None)
            elif fetch in plan.taken and not results[plan.taken[fetch]]:
                values.append(ABSENT)
            else:
                value = results[plan.places[fetch]]
                values.append(copy.deepcopy(value) if fetch in given else value)
                given.add(fetch)
        return values

    def close(self) -> None:
        self._plan, self.is_direct = None, False
        self.executable = _Closed()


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
                backend = backend_named(backend_name)
                plan = make_plan(request, backend, self.weights, shapes_of(feeds))
                prepared = Prepared(request, plan, backend, self.runs)
            with self._lock.mutex:
                self.require_open()
                self._alive.add(prepared)
                if generation == self.generation:
                    self._plans[key] = prepared
                # Freeing code waits for LLVM, and so must not happen under the lock.
                _evicted = self._plans.popitem(last=False) if len(self._plans) > MAX_PLANS else None
            return prepared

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
