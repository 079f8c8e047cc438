"""`hr.debug.view`: a graph as a page, with what a run of it shows."""

from __future__ import annotations

import time

import numpy as np

from headrace.backends.reference.interpreter import Iterations, Values
from headrace.debug.checking import Fault, check
from headrace.debug.timing import native_steps
from headrace.debug.trial import Keys, Stepwise, Trial, require_graph, results_of
from headrace.functional.tensor import Node, Tensor
from headrace.model import Graph
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Variable
from headrace.runtime.plans import backend_named
from headrace.runtime.session import Feeds
from headrace.viz.measurements import Measurements, Seen, TimedStep
from headrace.viz.page import Page


def view(
    graph: Graph,
    feeds: Feeds = None,
    fetches: Keys | None = None,
    *,
    title: str = "Graph",
    training: bool = False,
    backend: str = "native",
    threads: int | None = None,
    timeout: float | None = None,
) -> Page:
    """Draws the graph as an interactive HTML page, which you can save or show in a notebook.

    Args:
        graph: The graph to draw.
        feeds: The input values, as for `Graph.run`. If you give them, the graph is run, and the
            page shows each node's shapes, range of values and time.
        fetches: The tensors that the run computes. Without feeds, the page opens at the first one.
        title: The title of the page.
        training: Whether layers such as dropout run in training mode.
        backend: The back end to time, `"native"` or `"numpy"`.
        threads: The number of threads, as for `Graph.run`.
        timeout: The time limit for each run, in seconds.

    Returns:
        A `Page`.

    Example:
        >>> g = hr.load("examples/digits/digits.pb")
        >>> hr.debug.view(g, title="Digits").save("digits.html")
    """
    require_graph(graph)
    backend_named(backend)
    summary, results = graph.summary(), results_of(graph, fetches)
    if feeds is None:
        start = None if fetches is None else next(iter(results.values()), None)
        return Page(graph, summary, title, start=start)
    # This run also takes the imports and first allocations, which the next would time.
    found = check(graph, feeds, fetches, training=training, timeout=timeout)
    run = Measurements(backend)
    run.faults = [_tensor_of(graph, x) for x in filter(None, (found.first, *found.faults))]
    stepwise = Stepwise(Trial(graph, feeds, fetches), training)
    stepwise.run(_Meter(stepwise, run), timeout)
    if backend == "native":
        run.steps = native_steps(Trial(graph, feeds, fetches), training, threads, timeout)
    else:
        run.steps = [TimedStep(ms, "", (name,), (name,)) for name, ms in run.numpy_ms.items()]
    return Page(graph, summary, title, run)


def _tensor_of(graph: Graph, fault: Fault) -> str:
    """A tensor that only the plan has, within a deferred node, goes by that node's result."""
    x = graph.ir.lookup(fault.tensor)
    if x is not None and (x.producer.label == fault.node or not fault.inputs):
        return x.name
    outputs = (y for y in reversed(graph.tensors) if y.producer.label == fault.node)
    return next((y.name for y in outputs), fault.tensor)


class _Meter:
    """An observer that times nodes. Its own time, and a body's, counts for no node around it."""

    def __init__(self, stepwise: Stepwise, run: Measurements) -> None:
        self._originals, self._run = stepwise.plan.originals, run
        self._copies = stepwise.plan.copies
        self._open: list[Node] = []
        self._since = 0.0
        for x, value in stepwise.feeds.items():
            self._see(x, value)

    def started(self, node: Node, values: Values, iterations: Iterations) -> None:
        self._charge()
        self._open.append(node)
        self._since = time.perf_counter()

    def ended(self, node: Node, values: Values, iterations: Iterations) -> None:
        self._charge()
        while self._open.pop() is not node:  # the test that ends a loop has no end itself
            pass
        if original := self._originals.get(node):
            self._run.calls[original.name] = self._run.calls.get(original.name, 0) + 1
            if not isinstance(node.op, Constant | Variable):
                own = [self._copies.get(x) for x in original.outputs]
                for x, copy in zip(original.outputs, own, strict=True):
                    self._see(x, values.get(copy) if copy in node.outputs else None)
        self._since = time.perf_counter()

    def _charge(self) -> None:
        if self._open and (node := self._originals.get(self._open[-1])):
            elapsed, times = (time.perf_counter() - self._since) * 1e3, self._run.numpy_ms
            times[node.name] = times.get(node.name, 0.0) + elapsed

    def _see(self, x: Tensor, value: object) -> None:
        if isinstance(value, np.ndarray):
            if x.name in self._run.tensors:
                self._run.tensors[x.name].add(value)
            else:
                self._run.tensors[x.name] = Seen.of(value)
