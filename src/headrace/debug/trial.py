"""Runs that leave the user's graph as it was."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from headrace.backends.reference.interpreter import Interpreter, NumpyBackend, Observer
from headrace.compiler.assumptions import shapes_of
from headrace.compiler.planner import make_plan
from headrace.edits.copying import copy
from headrace.errors import GraphError
from headrace.functional.builder import Key, listed
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.ops.lists.items import Items
from headrace.runtime import calls
from headrace.runtime.plans import limits_for
from headrace.runtime.session import Feeds

Keys = Key | Iterable[Key]


class Trial:
    """A copy of a graph, with its feeds and results. It draws what the graph's next run would."""

    def __init__(self, graph: Graph, feeds: Feeds, fetches: Keys | None) -> None:
        require_graph(graph)
        self._source = graph
        self.graph = copy(graph)
        self.graph.session.plans.runs.count = graph.session.plans.runs.count
        self.feeds = {
            self.own(x): v for x, v in graph.session.fed(graph.session.as_feeds(feeds)).items()
        }
        self.results = {name: self.own(x) for name, x in results_of(graph, fetches).items()}

    def own(self, key: Key) -> Tensor:
        """The copy of a tensor of the user's graph."""
        return self.graph.ir.names.values[self._source[key].name]


class Stepwise:
    """A trial's run, node by node in NumPy.

    Its observer sees the plan's own nodes and raw values. That spares what a listener's events
    cost, which grows with the length of each list that the run holds.
    """

    def __init__(self, trial: Trial, training: bool) -> None:
        fed, self._results = list(trial.feeds), trial.results
        request, arrays = calls.request_for(
            fed, list(trial.feeds.values()), list(trial.results.values()), training
        )
        self.plan = make_plan(
            request, NumpyBackend(), trial.graph.session.plans.weights, shapes_of(arrays)
        )
        self.feeds = {x: arrays[fed.index(x)] for x in self.plan.feeds}
        self._run_number = np.array(trial.graph.session.plans.runs.count, np.uint64)

    def run(self, observer: Observer | None, timeout: float | None) -> dict[str, Any]:
        """The results that this run has."""
        plan = self.plan
        arguments = [*self.feeds.values(), *[self._run_number] * plan.draws]
        values = Interpreter(plan).run(arguments, limits_for(1, timeout), observer)
        return {
            name: values[plan.places[x]]
            for name, x in self._results.items()
            if x not in plan.taken or values[plan.taken[x]]
        }


def kept(value: Any) -> Any:
    """An observed value as users get them. The NumPy kernels write no input, so it stays as is."""
    return value.elements() if isinstance(value, Items) else value


def require_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise GraphError(f"Expected a graph, not {type(graph).__name__}. Open a file with hr.load.")


def results_of(graph: Graph, fetches: Keys | None) -> Mapping[str, Tensor]:
    if fetches is None:
        return graph.outputs
    tensors = [(key, graph.ir.find(key, graph.ir.outputs)) for key in listed(fetches)]
    return {key if isinstance(key, str) else x.name: x for key, x in tensors}


def places(loops: Iterable[tuple[str, int]]) -> list[str]:
    """A line for each loop around a node, outermost first."""
    return [f"  in iteration {count} of {loop}" for loop, count in loops]
