"""One run, from the caller's feeds and fetches to their values."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiler.backend import Limits
from headrace.compiler.plan import Request
from headrace.concurrency.deadlines import Deadline, next_wait
from headrace.errors import FeedError
from headrace.functional.tensor import Node, Tensor
from headrace.ir.names import quoted
from headrace.runtime.feeds import fitted, untied_sizes
from headrace.runtime.listeners import Listener, require_listeners
from headrace.runtime.observer import watches_nodes
from headrace.runtime.plans import ABSENT, PlanCache, Prepared, backend_named, limits_for, not_taken


def request_for(
    feeds: Sequence[Tensor], values: Sequence[Any], fetches: Sequence[Tensor | Node], training: bool
) -> tuple[Request, list[Any]]:
    """The request, and the values as its plan takes them."""
    arrays = [fitted(tensor, value) for tensor, value in zip(feeds, values, strict=True)]
    untied = untied_sizes(feeds, arrays)
    ranks = tuple(getattr(array, "ndim", None) for array in arrays)
    return Request(tuple(feeds), ranks, tuple(fetches), bool(training), untied), arrays


def execute(
    plans: PlanCache,
    request: Request,
    arrays: Sequence[Any],
    backend: str,
    limits: Limits,
    listeners: Sequence[Listener],
) -> list[Any]:
    require_listeners(listeners)
    watching = [listener for listener in listeners if watches_nodes(listener)]
    if watching:
        backend_named(backend)  # a wrong name is an error with listeners too
    prepared = plans.prepared(request, "numpy" if watching else backend, arrays, limits.deadline)
    return prepared.run(arrays, limits, watching)


async def in_thread(run: Callable[[], Any], deadline: Deadline) -> Any:
    """Awaits a run in the event loop's executor. Time in that one's queue counts as the run's."""
    import asyncio

    def checked() -> Any:
        started.set()
        deadline.check()
        return run()

    started = threading.Event()
    running = asyncio.ensure_future(asyncio.to_thread(checked))
    try:
        while not (started.is_set() or running.done()):
            await asyncio.wait([running], timeout=next_wait(deadline))
        return await running
    finally:
        deadline.cancel()
        running.cancel()


def require_present(fetches: Sequence[Tensor | Node], values: list[Any]) -> None:
    """Only a declared output may lie in a branch that was not taken. It is then set to None."""
    for place, fetch in enumerate(fetches):
        if values[place] is ABSENT and isinstance(fetch, Tensor):
            if fetch not in (fetch.graph.ir.outputs or {}).values():
                raise not_taken(fetch)
            values[place] = None


def _restored(
    graph: Any,
    feeds: Sequence[Tensor],
    outputs: Sequence[Tensor | str],
    single: bool,
    options: dict[str, Any],
) -> Any:
    """What pickles call, and so its name and arguments stay. A string names a node."""
    fetches = [graph.node(x) if isinstance(x, str) else x for x in outputs]
    return graph.function(feeds, fetches[0] if single else fetches, **options)


class Function:
    """What `g.function` gives: call it with one array for each of its inputs."""

    def __init__(
        self,
        graph: object,
        plans: PlanCache,
        listeners: Sequence[Listener],
        request: Callable[[], Request],
        single: bool,
        backend: str,
        threads: int | None,
        timeout: float | None,
    ) -> None:
        self._plans = plans
        self._listeners = listeners  # the graph's own list, so that later ones count too
        self._current_request = request
        self._request, self._generation = request(), plans.generation
        self._single = single
        self._backend, self._threads = backend, threads
        self._limits, self._timeout = limits_for(threads, timeout), timeout
        self._last: tuple[list[tuple[Any, ...]], Prepared] | None = None
        self._graph = graph  # last, so that it is dropped after the tensors above

    def __call__(self, *values: Any) -> Any:
        if self._generation != self._plans.generation:
            self._request, self._last = self._current_request(), None
            self._generation = self._plans.generation
        limits = self._limits
        if self._timeout is not None:
            limits = Limits(limits.threads, Deadline(self._timeout))
        # Arrays like those of the last call need no checks, and go straight to the executable.
        last = self._last
        forms = [(x.dtype, x.shape) if type(x) is np.ndarray else None for x in values]
        if last is not None and last[0] == forms and not self._listeners:
            results = last[1].executable.run(values, limits)
        else:
            results = self._checked_call(values, limits)
        return results[0] if self._single else results

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the graph. By default, the machine that loads it chooses the threads."""
        feeds, _, fetches, training, _ = self._current_request()
        outputs = [x if isinstance(x, Tensor) else x.name for x in fetches]
        options: dict[str, Any] = {"training": training, "backend": self._backend}
        options |= {"threads": self._threads, "timeout": self._timeout}
        return _restored, (self._graph, feeds, outputs, self._single, options)

    def _checked_call(self, values: Sequence[Any], limits: Limits) -> list[Any]:
        feeds, _, fetches, training, _ = self._request
        if len(values) != len(feeds):
            names = quoted(x.name for x in feeds) or "no feeds"
            raise FeedError(f"The function takes {names}, but was given {len(values)} values.")
        request, arrays = request_for(feeds, values, fetches, training)
        results = execute(self._plans, request, arrays, self._backend, limits, self._listeners)
        require_present(fetches, results)
        if not self._listeners and all(x.type.items is None and x.dtype != object for x in feeds):
            prepared = self._plans.prepared(request, self._backend, arrays)
            if prepared.is_direct:
                self._last = [(x.dtype, x.shape) for x in arrays], prepared
        return results
