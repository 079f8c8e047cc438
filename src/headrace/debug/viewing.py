"""`hr.debug.view`: a graph as a page, with what a run of it shows."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from headrace.backends.reference.interpreter import Iterations, Values
from headrace.debug.trial import Keys, Stepwise, Trial, require_graph
from headrace.functional.tensor import Node, Tensor
from headrace.model import Graph
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Variable
from headrace.runtime.plans import backend_named
from headrace.runtime.profile import StepProfile
from headrace.runtime.session import Feeds
from headrace.viz.content import PRODUCTS, Measurements, Seen
from headrace.viz.page import Page

_PROFILED_RUNS = 5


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
    """A page to save or to show in a notebook. With feeds, it has each node's time and values."""
    require_graph(graph)
    backend_named(backend)
    summary = graph.summary()
    if feeds is None:
        return Page(graph, summary, title)
    # A first run would time imports and first allocations.
    Stepwise(Trial(graph, feeds, fetches), training).run(None, timeout)
    run, stepwise = Measurements(backend), Stepwise(Trial(graph, feeds, fetches), training)
    stepwise.run(_Meter(stepwise, run), timeout)
    if backend == "native":
        _time_natively(Trial(graph, feeds, fetches), run, training, threads, timeout)
    return Page(graph, summary, title, run)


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


def _time_natively(
    trial: Trial, run: Measurements, training: bool, threads: int | None, timeout: float | None
) -> None:
    """A fused step is named by its last node, but its time goes to its product, if it has one."""
    for node in trial.graph.nodes:
        node.origin = None  # so that each has a label of its own
    labelled = {node.label: node for node in trial.graph.nodes}
    steps = trial.graph.profile(
        trial.feeds,
        list(trial.results.values()),
        training=training,
        threads=threads,
        timeout=timeout,
        runs=_PROFILED_RUNS,
    ).steps
    ends = {labelled[step.node] for step in steps if step.node in labelled}
    ops: defaultdict[str, list[str]] = defaultdict(list)
    for step, ms in zip(steps, _own_times(steps), strict=True):
        if last := labelled.get(step.node):
            name = (_product_before(last, ends) or last).name
            run.native_ms[name] = run.native_ms.get(name, 0.0) + ms
            ops[name].append(" + ".join(step.ops))
    run.steps = {name: ", ".join(texts) for name, texts in ops.items()}


def _own_times(steps: Sequence[StepProfile]) -> list[float]:
    times, latest = [step.ms for step in steps], {}
    for place, step in enumerate(steps):
        latest[step.depth] = place
        if step.depth:
            times[latest[step.depth - 1]] -= step.ms
    return [max(ms, 0.0) for ms in times]


def _product_before(last: Node, ends: set[Node]) -> Node | None:
    """The nearest one that is no step's end, and whose result only this step reads."""
    members = [last]
    for node in members:
        if isinstance(node.op, PRODUCTS):
            return node
        before = (x.producer for x in node.inputs if set(x.readers).issubset(members))
        members += [x for x in before if x not in ends and x not in members and x.inputs]
    return None
